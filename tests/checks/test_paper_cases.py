"""The rigid cases of the paper's Table 1, from a twin with the error planted."""

import pytest
import stagecraft
from stagecraft import kitchen

from dworld_cli import api
from dworld_cli.formats.records.reports import Acceptance


def toast(tmp_path, planted, seed):
    with stagecraft.begin(tmp_path, kitchen().mjcf, planted, "toast bread", seed) as session:
        state = api.run_episode(session)
        reports = [
            session.record.read(e.files["acceptance"], Acceptance)
            for e in session.record.entries
            if e.stage == "revise"
        ]
        twin = session.situation.current
    assert (state.status, state.reconstructions) == ("success", 0)
    return twin, reports


def revising(reports, field):
    return next(r for r in reports if any(change.field == field and change.accepted for change in r.changes))


def test_bread_modelled_at_20_mm_is_revised_to_12_and_friction_is_left_alone(tmp_path):
    twin, reports = toast(tmp_path, kitchen(thickness=0.02), seed=1)
    report = revising(reports, "bread.thickness")
    assert report.before["closure:left"].value > 0.07
    assert report.after["closure:left"].value <= 0.035
    thickness, friction = twin.parameters["bread.thickness"], twin.parameters["bread.friction"]
    assert thickness.value == pytest.approx(0.012, abs=0.003)
    assert thickness.provenance == "fitted" and "closure:left" in thickness.evidence
    assert (friction.value, friction.provenance) == (0.6, "prior")


def test_slot_support_2_cm_too_low_is_raised(tmp_path):
    twin, reports = toast(tmp_path, kitchen(support=0.06), seed=2)
    report = revising(reports, "toaster.support")
    # The support shows it itself if a camera sees down the slot, and otherwise the bread that stands on it.
    witness = max(("depth:bread", "depth:lever"), key=lambda name: report.before[name].value)
    assert report.before[witness].value > 0.015
    assert report.after[witness].value <= 0.0015
    assert twin.parameters["toaster.support"].value == pytest.approx(0.08, abs=0.003)


@pytest.fixture
def grasped(tmp_path):
    """The first grasp has run in a twin whose bread is 16 mm thick, not 12."""
    with stagecraft.begin(
        tmp_path, kitchen().mjcf, kitchen(thickness=0.016), "toast bread", settings=stagecraft.UNGUARDED
    ) as session:
        api.plan(session)
        assert api.gate(session).passed
        api.execute(session)
        yield session


def test_a_wrong_revision_is_refused_and_its_plan_still_runs(grasped):
    chunk = stagecraft.nod(grasped, moves=["bread"]).replace(
        actions=stagecraft.path(grasped).shift("left", (0, 0, 0.03)).actions
    )
    api.plan(grasped, api.Decision(chunk=chunk, revisions=[stagecraft.change("bread.thickness", 0.022)]))
    (ruling,) = api.revise(grasped).changes
    assert not ruling.accepted and "closure:left would grow" in ruling.objections[0]
    assert api.gate(grasped).passed
    api.execute(grasped)
    assert grasped.situation.current.values["bread.thickness"] == 0.016


def test_changes_that_pass_alone_are_kept_when_the_whole_revision_fails(grasped):
    changes = [stagecraft.change("bread.thickness", 0.012), stagecraft.change("body.table.pos[2]", -0.05)]
    api.plan(grasped, api.Decision(chunk=api.Chunk(touches=["bread"]), revisions=changes))
    report = api.revise(grasped)
    assert [ruling.accepted for ruling in report.changes] == [True, False]
    assert grasped.situation.current.values["bread.thickness"] == 0.016, "a candidate is not the current twin"
    assert api.gate(grasped).passed
    api.execute(grasped)
    values = grasped.situation.current.values
    assert values["bread.thickness"] == 0.012 and "body.table.pos[2]" not in values


def test_only_corrections_of_undisturbed_bodies_are_replayed(grasped):
    held = grasped.situation.current.state.bodies["bread"]
    changes = [stagecraft.change("state.bodies.bread", held), stagecraft.change("state.joints.lever", 0.001)]
    api.plan(
        grasped, api.Decision(chunk=api.Chunk(), revisions=[*changes, stagecraft.change("bread.mass", 0.04)])
    )
    assert [ruling.replayed for ruling in api.revise(grasped).changes] == [False, False, True]


def test_effects_on_earlier_chunks_are_reported_and_veto_nothing(grasped):
    """Once the bread is let go, the latest record says nothing of its thickness, and the grasp is only history."""
    for _ in range(2):
        api.plan(grasped)
        assert api.gate(grasped).passed
        api.execute(grasped)
    thicker = grasped.situation.current.values["bread.thickness"] + 0.003
    api.plan(
        grasped, api.Decision(chunk=api.Chunk(), revisions=[stagecraft.change("bread.thickness", thicker)])
    )
    report = api.revise(grasped)
    grasp = report.earlier[0]
    assert report.changes[0].accepted
    assert grasp.after["closure:left"].value > grasp.before["closure:left"].value + 0.02


@pytest.mark.slow
def test_a_lever_with_twice_the_modelled_travel_is_pressed_to_its_real_stop(tmp_path):
    scene = kitchen().mjcf.replace('range="0 0.03"', 'range="0 0.058"')
    with stagecraft.begin(tmp_path, scene, kitchen(), "toast bread") as session:
        assert api.run_episode(session).status == "success"
    assert stagecraft.true_world(session).truth()["joints"]["lever"] > 0.055
