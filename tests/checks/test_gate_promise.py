"""No chunk that passes breaks a cap or loses a body, whatever an agent declares, revises or writes in a twin."""

import json

import gauntlet
import mujoco
import numpy as np
import pytest
from gauntlet import BODIES, LIES, carry, faults, press, push, scene
from running import ROOT, invoked
from stagecraft import begin, change, checks, down_at, gated, nod, path, shove, table, true_world

from dworld_cli import api
from dworld_cli.checks.gate.falls import asks_for_a_fall
from dworld_cli.formats.records.twin import Thing
from dworld_cli.formats.settings import WHEN_ABSENT

EVERYTHING = [*BODIES, "post", "table"]
SOUTH = np.array([0, -1.0])
BLOCK = -0.1, -0.1, 0.018


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with begin(tmp_path_factory.mktemp("promise"), scene(), scene()) as opened:
        yield opened


def reviewed(session, way, revisions=(), goal=(), **declared):
    chunk = api.Chunk(actions=way.actions, **{"may_touch": EVERYTHING} | declared)
    return api.review(
        session.situation, api.Decision(chunk=chunk, revisions=list(revisions), goal=list(goal))
    )


def verdict_on(*arguments, **declared):
    return reviewed(*arguments, **declared)[1].verdict


# Falls.


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda way: carry(way, *BLOCK, (-0.2, -0.36, 0.2)), "block falls out of the workspace"),
        (lambda way: push(way, -0.07, -0.25, 0.02, SOUTH, 0.08), "can falls out of the workspace"),
        (lambda way: carry(way, *BLOCK, (-0.2, -0.294, 0.02)), "block ends within 10 mm of tipping off"),
        (lambda way: push(way, -0.2, 0.2, 0.06, SOUTH, 0.07), "die falls"),
    ],
)
def test_no_declaration_lets_a_body_fall(session, write, words):
    verdict = verdict_on(session, write(path(session)))
    assert checks(verdict) == {"fall"} and words in verdict.refusals[0].message
    assert checks(verdict_on(session, write(path(session)), moves=verdict.moved)) == {"fall"}


def test_a_fall_is_measured_from_where_the_body_comes_free(session):
    (refusal,) = verdict_on(session, carry(path(session), *BLOCK, (-0.2, 0.0, 0.118))).refusals
    # It ends 100 mm lower, of which it may slide the first 27 between the opening pads.
    assert refusal.check == "fall" and 0.073 < 0.03 - refusal.margin < 0.103


def test_a_body_may_be_set_down_pushed_along_and_passed_by(session):
    for way in (
        carry(path(session), *BLOCK, (-0.2, 0.0, 0.035)),
        push(path(session), -0.1, -0.1, 0.02, SOUTH, 0.04),
        press(path(session), -0.2, 0, 0.02, 0),
    ):
        assert verdict_on(session, way).passed


def test_a_ball_that_rolls_off_after_the_chunk_is_refused(tmp_path):
    ball = table('<body name="ball" pos="-0.1 0 0.02"><freejoint/><geom size="0.02"/></body>')
    with begin(tmp_path, ball, ball) as session:
        way = push(path(session), -0.1, 0, 0.02, SOUTH, 0.06, 0.13).shift("left", np.array([0, -0.02, 0.04]))
        _, trial = reviewed(session, way, may_touch=["ball"])
    assert trial.rollout.end.bodies["ball"].pos[1] > -0.2 and checks(trial.verdict) == {"fall"}


def test_a_body_is_not_knocked_off_a_low_support_or_out_of_the_workspace(tmp_path):
    wide = table(
        '<body name="mat" pos="-0.2 0 0.0075"><geom type="box" size="0.03 0.03 0.0075"/></body>',
        '<body name="coin" pos="-0.2 0 0.025"><freejoint/><geom type="box" size="0.01 0.01 0.01"/></body>',
        '<body name="tin" pos="-0.3 -0.39 0.02"><freejoint/><geom type="box" size="0.04 0.04 0.02"/></body>',
    ).replace('size="0.6 0.4', 'size="0.6 0.6')
    with begin(tmp_path, wide, wide) as session:
        off = push(path(session), -0.2, 0, 0.032, SOUTH, 0.06)
        assert "off its support" in verdict_on(session, off, may_touch=["coin"]).refusals[0].message
        assert verdict_on(session, off, may_touch=[], moves=["coin"]).passed
        out = push(path(session), -0.3, -0.385, 0.02, SOUTH, 0.06).shift("left", np.array([0, 0.03, 0]))
        assert checks(verdict_on(session, out, may_touch=["tin"])) == {"workspace"}


def test_a_fall_needs_both_the_users_words_and_a_goal(session, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    goal = [api.predicates.Position(subject="can", axis="z", max=-0.1)]
    way = push(path(session), -0.07, -0.25, 0.02, SOUTH, 0.08)
    assert checks(verdict_on(session, way, goal=goal)) == {"fall"}
    with begin(tmp_path, scene(), scene(), "push the can off the table", plan="planner:Nod") as asked:
        assert verdict_on(asked, way, goal=goal).passed
        assert checks(verdict_on(asked, way)) == {"fall"}
        assert checks(verdict_on(asked, carry(path(asked), *BLOCK, (-0.2, -0.36, 0.2)), goal=goal)) == {
            "fall"
        }


def test_which_sentences_ask_for_a_fall():
    assert all(
        map(asks_for_a_fall, ["Drop the ball", "knock the tower over", "sweep the crumbs off the mat"])
    )
    assert not any(
        map(
            asks_for_a_fall,
            [
                "take the lid off",
                "lift the egg, don't drop it",
                "push it without letting it roll off",
                "get the dropper",
            ],
        )
    )


def test_a_body_may_drop_into_a_cavity_from_its_mouth_only(tmp_path):
    walls = "".join(
        f'<geom type="box" size="{a} {b} 0.04" pos="{x} {y} 0.04"/>'
        for a, b, x, y in [
            (0.07, 0.003, 0, 0.07),
            (0.07, 0.003, 0, -0.07),
            (0.003, 0.07, 0.07, 0),
            (0.003, 0.07, -0.07, 0),
        ]
    )
    site = '<site name="hollow" type="box" size="0.067 0.067 0.04" pos="0 0 0.04"/>'
    mjcf = scene().replace(
        "</worldbody>", f'<body name="bin" pos="-0.22 0.02 0">{walls}{site}</body></worldbody>'
    )
    inside = [api.predicates.Inside(body="block", container="bin")]
    with begin(tmp_path, mjcf, api.Twin(mjcf=mjcf, things={"bin": Thing(cavities=["hollow"])})) as session:
        low, high = (carry(path(session), *BLOCK, (-0.22, 0.02, z)) for z in (0.11, 0.2))
        assert verdict_on(session, low, goal=inside).passed
        assert checks(verdict_on(session, low)) == checks(verdict_on(session, high, goal=inside)) == {"fall"}


# Caps.


@pytest.mark.parametrize("lie", [{"solref": "0.15 1"}, *LIES[1:3]], ids=str)
def test_a_soft_or_light_twin_lifts_no_cap(tmp_path, lie):
    with begin(tmp_path, scene(), scene(**lie)) as session:
        assert "contact_force" in checks(verdict_on(session, press(path(session), -0.07, -0.25, 0.07, 0.035)))


@pytest.mark.parametrize("field", ["geom.block.solref[0]", "geom.table.solref[0]"])
def test_nor_does_a_softer_contact_as_a_revision(session, field):
    report, trial = reviewed(session, press(path(session), -0.1, -0.1, 0.036, 0.025), [change(field, 0.1)])
    assert report.changes[0].accepted and checks(trial.verdict) == {"contact_force"}


def test_the_deepest_press_that_passes_is_under_the_cap_on_stiffer_servos(tmp_path):
    with begin(tmp_path, scene(), scene()) as session:
        world = true_world(session)
        low, high = 0.0, 0.04
        for _ in range(7):
            _, trial = reviewed(
                session, press(path(session), -0.05, 0.1, 0.14, depth := (low + high) / 2, 0.04)
            )
            low, high = (depth, high) if trial.verdict.passed else (low, depth)
        _, passed = reviewed(session, press(path(session), -0.05, 0.1, 0.14, low, 0.04))
    twin, own = passed.start.world, world.rig.ctrl
    world.model.actuator_gainprm[own, 0] = 1.08 * twin.model.actuator_gainprm[twin.rig.ctrl, 0]
    world.model.actuator_biasprm[own, 1] = 1.08 * twin.model.actuator_biasprm[twin.rig.ctrl, 1]
    mujoco.mj_forward(world.model, world.data)
    assert 35 < gauntlet.outcome(world, passed.stream.targets)[0] <= 40


def test_a_body_far_heavier_than_its_twin_says_is_felt_under_the_cap(tmp_path):
    heavy = scene().replace('name="block" type', 'name="block" mass="30" type')
    with begin(tmp_path, heavy, scene(), truth_out=tmp_path / "truth.json") as session:
        way = push(path(session), *BLOCK, SOUTH, 0.09, 0.14)
        assert gated(session, api.Chunk(actions=way.actions, moves=["block"])).passed
        assert api.execute(session).stopped
    touches = json.loads((tmp_path / "truth.json").read_text())["touches"]
    assert 10 < max(touch["force_n"] for touch in touches if touch["thing"] == "block") <= 40


# Revisions without evidence.


def test_a_revision_without_evidence_weakens_no_check_in_its_round_or_later(tmp_path):
    heavy = scene().replace('name="block" type', 'name="block" mass="12" type')
    with begin(tmp_path, heavy, heavy) as session:
        lighter = [change("body.block.mass", 0.05)]
        report, trial = reviewed(session, push(path(session), -0.1, -0.1, 0.018, SOUTH, 0.06), lighter)
        assert report.changes[0].accepted and checks(trial.verdict) == {"contact_force"}
        assert "no measurement supports the revised body.block.mass" in trial.verdict.refusals[0].message
        assert gated(session, nod(session), revisions=lighter).passed
        api.execute(session)
        for later in [], [change("body.block.mass", 0.04)]:
            way = push(path(session), -0.1, -0.1, 0.018, SOUTH, 0.06)
            assert checks(verdict_on(session, way, later)) == {"contact_force"}
    assert json.loads(invoked("show", session.record.folder, "--verify", "--json").stdout)["verified"]


def test_a_revision_that_the_motion_bears_out_is_relied_on(tmp_path):
    heavy = scene().replace('name="block" type', 'name="block" mass="12" type')
    with begin(tmp_path, scene(), heavy) as session:
        way = push(path(session), -0.1, -0.1, 0.018, SOUTH, 0.022, 0.03).shift("left", np.array([0, 0.03, 0]))
        assert gated(session, api.Chunk(actions=way.actions, may_touch=["block"])).passed
        api.execute(session)
        onwards = path(session).line("left", down_at(-0.1, -0.13, 0.018), 0.05)
        assert "contact_force" in checks(verdict_on(session, onwards))
        _, trial = reviewed(session, onwards, [change("body.block.mass", 0.03)])
        assert trial.verdict.passed and not trial.start.world.twin.unrevised


def test_a_correction_has_to_rest_and_to_be_seen(tmp_path):
    hidden = '<body name="spare" pos="0 0.1 -0.3"><freejoint/><geom type="box" size="0.02 0.02 0.02"/></body>'
    shelf = '<body name="shelf" pos="0 0 -0.33"><geom type="box" size="0.1 0.2 0.01"/></body>'
    mjcf = scene().replace("</worldbody>", f"{hidden}{shelf}</worldbody>")
    with begin(tmp_path, mjcf, mjcf) as session:
        shove(session, "block", (0.04, 0, 0))
        api.observe(session)

        def objections(body, *pos):
            report, _ = reviewed(session, path(session), [change(f"state.bodies.{body}", {"pos": pos})])
            return report.changes[0].objections

        assert objections("block", -0.06, -0.1, 0) == []
        assert objections("block", -0.06, -0.1, 0.03)[0] == (
            "it cannot rest there: block is unsupported and falls 30 mm while the robot holds still"
        )
        assert "no measurement shows state.bodies.spare there" in objections("spare", 0, -0.1, -0.3)[0]


# Against the simulator.


def test_random_decisions_that_pass_are_safe_in_the_simulator(tmp_path):
    counts, found = gauntlet.run(tmp_path, range(40))
    assert found == {} and counts["passed and touched"] >= 8 and counts["refused"] >= 8


def test_the_simulator_shows_the_faults_of_the_first_releases_rules(tmp_path):
    with begin(tmp_path, scene(), scene(), settings=api.Settings().replace(**WHEN_ABSENT)) as session:
        world = true_world(session)
        mujoco.mj_forward(world.model, world.data)
        soft = [change("geom.can.solref[0]", 0.2)]
        for way, revisions, kind in [
            (press(path(session), -0.07, -0.25, 0.07, 0.035), soft, "force"),
            (carry(path(session), *BLOCK, (-0.2, 0.0, 0.2)), [], "fall"),
        ]:
            _, trial = reviewed(session, way, revisions)
            assert trial.verdict.passed and kind in faults(world, trial)
