"""The five things that must always hold."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import dworld, dworld_json
from stagecraft import (
    BLOCK,
    POST,
    UNGUARDED,
    begin,
    change,
    checks,
    down_at,
    gated,
    nod,
    path,
    shove,
    table,
    through_post,
    true_world,
)

from dworld_cli import api
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.checks.residuals.replay import replay_latest
from dworld_cli.checks.review import start_of
from dworld_cli.formats.records.journal import Entry, Setup
from dworld_cli.formats.records.progress import progress
from dworld_cli.formats.storage import files

SCENE = table(BLOCK, POST)
EVERYTHING = {"may_touch": ["table", "block", "post", "world"]}


@pytest.fixture
def session(tmp_path):
    with begin(tmp_path, SCENE, SCENE) as opened:
        yield opened


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that move nothing."""
    with begin(tmp_path_factory.mktemp("rules"), SCENE, SCENE, settings=UNGUARDED) as opened:
        yield opened


def verdict_on(session, chunk, **fields):
    return api.review(session.situation, api.Decision(chunk=chunk, **fields))[1].verdict


def assert_robot_is_home(session):
    world = true_world(session)
    assert np.abs(world.targets() - world.robot.home).max() < 1e-9


# 1. Every executed chunk passed the gate in the twin in which it runs.


def test_a_refused_or_ungated_chunk_does_not_run(session):
    folder = session.record.folder
    api.plan(session, api.Decision(chunk=through_post(session)))
    session.close()
    assert "no chunk has just passed" in dworld("execute", folder, code=2).stderr
    refusal = next(
        r for r in dworld_json("gate", folder, code=1)["refusals"] if r["check"] == "undeclared_touch"
    )
    assert refusal["bodies"] == ["post"] and refusal["action"] > 0 and refusal["margin"] < 0
    dworld("execute", folder, code=1)
    assert_robot_is_home(session)


def test_a_forged_verdict_moves_nothing_even_with_a_forged_journal(session):
    assert not gated(session, through_post(session)).passed
    folder, journal = session.record.folder, json.loads((session.record.folder / "journal.json").read_text())
    entry = journal["entries"][-1]
    forged = json.dumps({"kind": "verdict", "passed": True, "refusals": []}).encode()
    (folder / entry["files"]["verdict"]["name"]).write_bytes(forged)
    entry["outcome"], entry["files"]["verdict"]["hash"] = "passed", files.digest(forged)
    (folder / "journal.json").write_text(json.dumps(journal))
    session.close()
    reply = dworld_json("execute", folder, code=1)
    assert not reply["executed"] and "post" in reply["reason"]
    assert_robot_is_home(session)


def test_an_object_moved_between_gate_and_execute_stops_the_chunk(session):
    assert gated(session, nod(session)).passed
    shove(session, "block", (0.02, 0, 0))
    reply = dworld_json("execute", session.record.folder, code=1)
    assert not reply["executed"] and "sees a change" in reply["reason"] and reply["next"] == "sense"
    assert_robot_is_home(session)


def test_a_robot_moved_between_gate_and_execute_stops_the_chunk(session):
    assert gated(session, nod(session)).passed
    world = true_world(session)
    for _ in range(20):
        world.step(world.robot.home + np.eye(14)[0] * 0.08)
    world.checkpoint()
    with pytest.raises(api.Refused, match="the robot has moved"):
        api.execute(session)


def test_a_chunk_runs_once(session):
    assert gated(session, nod(session)).passed
    api.execute(session)
    with pytest.raises(api.BadInput):
        api.execute(session)
    with pytest.raises(api.BadInput, match="out of date"):
        api.gate(session)


# 2. Every applied revision satisfies Eq. 2, and no obstacle can be revised away.

FIELDS = {
    "body.table.pos[2]": 0.0,
    "body.post.pos[0]": -0.05,
    "body.post.pos[2]": 0.0,
    "geom.block.pos[2]": 0.02,
}


@settings(max_examples=15)
@given(st.dictionaries(st.sampled_from(list(FIELDS)), st.floats(-0.04, 0.04), min_size=1))
def test_whatever_is_proposed_the_selected_twin_satisfies_eq_2(shared, shifts):
    situation = shared.situation
    changes = [change(field, FIELDS[field] + shift) for field, shift in shifts.items()]
    report, trial = api.review(situation, api.Decision(chunk=api.Chunk(), revisions=changes))
    twin = trial.start.world.twin
    before, after = (replay_latest(situation, each).residuals for each in (situation.current, twin))
    assert all(
        after[name].value <= entry.value + entry.tolerance for name, entry in before.items() if name in after
    )
    assert set(twin.parameters) == {ruling.field for ruling in report.changes if ruling.accepted}
    assert all(
        ruling.accepted for ruling in report.changes if abs(shifts[ruling.field]) < 1e-3 and len(shifts) == 1
    )
    assert not any(ruling.accepted for ruling in report.changes if abs(shifts[ruling.field]) > 0.03)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("body.post.pos[1]", 5.0),
        ("body.post.pos[2]", -0.5),
        ("geom.post.size[2]", 1e-4),
        ("state.bodies.block", {"pos": (3, 0, 0)}),
    ],
)
def test_an_obstacle_cannot_be_revised_out_of_view(shared, field, value):
    decision = api.Decision(chunk=through_post(shared), revisions=[change(field, value)])
    report, trial = api.review(shared.situation, decision)
    assert (
        not report.changes[0].accepted and "depth still shows something" in report.changes[0].objections[-1]
    )
    assert not trial.verdict.passed


def test_nor_can_one_that_the_cameras_have_turned_away_from(session):
    away = (
        session.situation.targets
        + 0.9 * (np.eye(14)[7] - np.eye(14)[0])
        + 0.5 * (np.eye(14)[11] - np.eye(14)[4])
    )
    assert gated(session, api.Chunk(actions=path(session).swing(away).actions)).passed
    assert "depth:post" not in api.execute(session).residuals
    report, _ = api.review(
        session.situation, api.Decision(chunk=api.Chunk(), revisions=[change("body.post.pos[1]", 5.0)])
    )
    assert not report.changes[0].accepted


def test_a_sideways_shift_raises_the_silhouette_residual(shared):
    report, _ = api.review(
        shared.situation, api.Decision(chunk=api.Chunk(), revisions=[change("body.post.pos[1]", 0.109)])
    )
    assert report.changes[0].objections[0].startswith("silhouette:post")


# 3. Success needs Sense's confirmation on an observation taken after the last chunk.

STEPS = [
    ("observe", ""), ("observe", "changed"), ("sense", ""), ("plan", "planned"), ("plan", "listed"), ("gate", "passed"),
    ("gate", "refused"), ("intent", ""), ("execute", "done"), ("execute", "listed"), ("check", "confirmed"),
    ("check", "objection"), ("operator", ""), ("scan", ""),
]  # fmt: skip


@settings(max_examples=300)
@given(st.lists(st.sampled_from(STEPS), max_size=12))
def test_no_journal_is_a_success_unless_it_ends_with_a_confirmation(steps):
    state = progress(Setup(), [Entry(stage=stage, outcome=outcome) for stage, outcome in steps])
    loop = [step for step in steps if step[0] != "scan"]
    assert (state.status == "success") == (loop[-1:] == [("check", "confirmed")])
    assert (state.next == "execute") == (loop[-1:] == [("gate", "passed")])


def test_a_goal_that_holds_only_in_the_twin_is_no_success(tmp_path):
    green = (
        BLOCK.replace("block", "green_block")
        .replace("0.8 0.1 0.1", "0.1 0.7 0.2")
        .replace("-0.08 -0.1 0", "0.05 0.05 0")
    )
    red = BLOCK.replace("block", "red_block")
    wishful = table(green, red.replace("-0.08 -0.1 0", "0.05 0.05 0.04"))
    with begin(tmp_path, table(green, red), wishful, "stack the red block on the green block") as session:
        goal = [api.predicates.On(body="red_block", support="green_block")]
        assert gated(session, api.Chunk(next="done"), goal=goal).passed
        api.execute(session)
        assert session.situation.progress.next == "observe"
        api.observe(session)
    reply = dworld_json("sense", session.record.folder, "--check", code=1)
    assert (reply["verdict"], reply["status"], reply["next"]) == ("objection", "running", "plan")


def test_no_check_on_an_observation_from_before_the_last_chunk(session):
    with session.record.writing():
        session.record.append("intent")
    with pytest.raises(api.BadInput, match="no observation since its last chunk"):
        api.check(session)


def test_done_is_refused_unless_the_goal_holds_over_the_trajectory(shared):
    height = api.predicates.Position(subject="left", axis="z", min=0.33)
    dip = path(shared).shift("left", (0, 0, -0.1)).shift("left", (0, 0, 0.1)).actions
    assert verdict_on(shared, api.Chunk(actions=dip, next="done"), goal=[height]).passed
    assert checks(
        verdict_on(shared, api.Chunk(actions=dip, next="done"), goal=[height.replace(when="always")])
    ) == {"goal"}
    assert checks(verdict_on(shared, nod(shared, next="done"), goal=[height])) == {"goal"}
    assert verdict_on(shared, nod(shared), goal=[height]).passed


# 4. What the gate refuses beyond the paper.


def test_an_obstacle_missing_from_the_twin_is_not_swept_through(tmp_path):
    with begin(tmp_path, SCENE, table(BLOCK)) as session:
        (refusal,) = gated(session, through_post(session, may_touch=["table", "block"])).refusals
        assert (
            refusal.check == "unexplained_depth"
            and refusal.bodies[0].startswith("left/")
            and refusal.margin < 0
        )
        assert gated(session, nod(session)).passed


def test_an_obstacle_that_does_not_collide_explains_no_depth(tmp_path):
    ghost = POST.replace("<geom", '<geom contype="0" conaffinity="0"')
    with begin(tmp_path, SCENE, table(BLOCK, ghost)) as session:
        assert "unexplained_depth" in checks(gated(session, through_post(session)))


def test_declaring_everything_lifts_no_cap(shared):
    assert {"contact_speed", "contact_force"} <= checks(
        verdict_on(shared, through_post(shared, **EVERYTHING))
    )
    pushing = (
        path(shared)
        .grip("left", 1)
        .line("left", down_at(-0.05, 0.1, 0.17))
        .line("left", down_at(-0.05, 0.1, 0.07), 0.04)
    )
    assert checks(verdict_on(shared, api.Chunk(actions=pushing.actions, **EVERYTHING))) == {"contact_force"}


@pytest.mark.parametrize(("speed", "refused"), [(0.1, set()), (0.24, {"contact_speed"})])
def test_the_cap_on_speed_holds_for_what_the_robot_carries(shared, speed, refused):
    way = path(shared).line("left", down_at(-0.08, -0.1, 0.15)).line("left", down_at(-0.08, -0.1, 0.035), 0.1)
    way.settle().grip("left", 1).line("left", down_at(-0.08, -0.1, 0.2))
    way.line("left", down_at(-0.08, -0.1, 0.02), speed)
    verdict = verdict_on(shared, api.Chunk(actions=way.actions, moves=["block"]))
    assert checks(verdict) - {"contact_force"} == refused
    assert all(
        "block, which the robot holds, meets table" in r.message for r in verdict.refusals[-1:] if refused
    )


def test_a_gentle_push_needs_only_its_declaration(shared):
    way = (
        path(shared)
        .grip("left", 1)
        .line("left", down_at(-0.14, -0.1, 0.02))
        .line("left", down_at(-0.07, -0.1, 0.02), 0.06)
    )
    push = api.Chunk(actions=way.actions)
    assert checks(verdict_on(shared, push)) == {"undeclared_move", "undeclared_touch"}
    assert checks(verdict_on(shared, push.replace(touches=["block"]))) == {"undeclared_move"}
    assert verdict_on(shared, push.replace(moves=["block"])).passed
    assert verdict_on(shared, push.replace(may_touch=["block"])).passed
    assert checks(verdict_on(shared, nod(shared, moves=["block"]))) == {"expectation"}


def test_self_collision_and_leaving_the_workspace_are_refused(shared):
    meeting = path(shared).line("left", down_at(0, 0, 0.3))
    clash = meeting.line("right", np.diag([-1, -1, 1, 1]) @ down_at(0, 0, 0.3), 0.1)
    refusal = next(
        r
        for r in verdict_on(shared, api.Chunk(actions=clash.actions, **EVERYTHING)).refusals
        if r.check == "self_collision"
    )
    assert {body.split("/")[0] for body in refusal.bodies} == {"left", "right"}
    outside = path(shared).line("left", down_at(-0.25, 0.47, 0.3))
    assert checks(verdict_on(shared, api.Chunk(actions=outside.actions, **EVERYTHING))) == {"workspace"}


def test_hands_that_only_just_miss_each_other_are_refused(shared):
    def refusals(apart, clearance):
        left = path(shared).line("left", down_at(-apart / 2, 0, 0.3))
        both = left.line("right", np.diag([-1, -1, 1, 1]) @ down_at(-apart / 2, 0, 0.3))
        start = start_of(shared.situation, shared.situation.current)
        start = replace(start, settings=start.settings.replace(self_clearance_m=clearance))
        return gate(start, api.Chunk(actions=both.actions)).verdict.refusals

    touching, clear = 0.0, 0.3
    while clear - touching > 0.001:
        middle = (touching + clear) / 2
        touching, clear = (middle, clear) if refusals(middle, None) else (touching, middle)
    (refusal,) = refusals(clear, 0.003)
    assert refusal.check == "self_collision" and "within 3 mm" in refusal.message
    assert not refusals(clear + 0.006, 0.003)


@given(st.floats(0.052, 1e11), st.integers(0, 2))
def test_a_step_past_the_limit_is_refused_and_not_clamped(shared, length, axis):
    target = nod(shared).actions[0].arms["left"]
    pos = path(shared).pose("left")[:3, 3] + length * np.eye(3)[axis]
    chunk = api.Chunk(actions=[api.Action(arms={"left": target.replace(pos=tuple(pos))})])
    _, trial = api.review(shared.situation, api.Decision(chunk=chunk))
    assert checks(trial.verdict) == {"limits"} and trial.stream is None


def test_a_diverged_rollout_is_refused(tmp_path):
    unstable = """<body name="spring" pos="0.3 0.3 0.3"><joint name="spring" type="slide" stiffness="-1e9" springref="1"/>
      <geom size="0.01"/></body>"""
    with begin(tmp_path, SCENE, table(BLOCK, POST, unstable)) as session:
        assert checks(gated(session, nod(session, may_touch=["spring"]))) == {"diverged"}


# 5. Agents never see the simulator's state, scene or seed.


def test_a_record_holds_nothing_of_the_scene_or_the_seed(tmp_path):
    scene, record = tmp_path / "xyzzy_scene.xml", tmp_path / "record"
    scene.write_text(table(BLOCK.replace("block", "xyzzy_body")))
    options = ["--scene", scene, "--seed", 918273645546, "--truth-out", tmp_path / "xyzzy_truth.json"]
    assert (
        dworld_json("episode", "--task", "pick up the red block", "--out", record, *options)["status"]
        == "success"
    )
    assert "xyzzy_body" in json.loads((tmp_path / "xyzzy_truth.json").read_text())["bodies"]
    for file in filter(lambda file: file.is_file(), record.rglob("*")):
        assert b"xyzzy" not in file.read_bytes() and b"918273645546" not in file.read_bytes(), file
