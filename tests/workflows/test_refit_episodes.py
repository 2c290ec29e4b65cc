"""Refitting episodes on the simulated robot."""

import shutil

import pytest
import recorded
import stagecraft
from running import dworld, dworld_json, invoked, snapshot
from stagecraft import kitchen

from dworld_cli import api
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin
from dworld_cli.workflows.refit import refit


def grasp(folder, seed):
    """One chunk, in a twin whose bread is 16 mm thick and not 12."""
    with stagecraft.begin(folder, kitchen().mjcf, kitchen(thickness=0.016), "toast bread", seed) as session:
        api.plan(session)
        assert api.gate(session).passed
        api.execute(session)
    return session.record.folder


@pytest.mark.slow
def test_two_episodes_give_a_planted_size_and_leave_open_what_they_did_not_test(tmp_path):
    first, second = grasp(tmp_path / "a", 1), grasp(tmp_path / "b", 2)
    other, current = snapshot(second), Record(first).current("twin", Twin)
    report = dworld_json("refit", first, second)
    found = report["parameters"]
    assert found["bread.thickness"]["verdict"] == "identified"
    assert found["bread.thickness"]["after"] == pytest.approx(0.012, abs=0.001)
    for name in ("bread.friction", "bread.mass", "toaster.travel"):
        assert (found[name]["verdict"], found[name]["after"]) == ("not identified", found[name]["before"])
    assert sum(score["count"] for score in report["scores"] if score["measure"] == "closure") == 2
    assert snapshot(second) == other and Record(first).current("twin", Twin) == current
    assert dworld_json("export", first, "--out", tmp_path / "scene")["twin"] == "refit"
    assert "named twice" in dworld("refit", first, first, code=2).stderr

    # A new structure outdates the refit.
    with api.Session(first) as session:
        api.sense(session, kitchen(thickness=0.013).replace(state=current.state))
    assert dworld_json("export", first, "--out", tmp_path / "scene")["twin"] == "current"
    assert "nothing to refit" in dworld("refit", first, code=2).stderr


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """Where one slide ends scatters by as much as 5 % of friction would move it, so there are three."""
    return [recorded.slid(tmp_path_factory.mktemp("slide"), friction=0.25, seed=seed) for seed in range(3)]


def test_friction_comes_from_how_far_a_body_slides(tmp_path, slides):
    report = refit([Record(folder) for folder in slides], out=tmp_path / "out").report
    friction = report.parameters["coaster.friction"]
    assert friction.verdict == "identified" and friction.interval[0] < 0.25 < friction.interval[1]
    assert friction.after == pytest.approx(0.25, rel=0.1)
    assert report.parameters["coaster.mass"].verdict == "not identified" and not report.misfit


def test_a_slide_that_no_values_explain_is_said_first_and_changes_nothing(tmp_path, slides):
    options = "--param", "coaster.friction=0.35:0.9", "--out", tmp_path / "out"
    said = invoked("refit", slides[0], *options, code=1).stdout
    assert said.startswith("The model does not explain the episodes") and "coaster" in said.splitlines()[0]
    assert Twin.load(tmp_path / "out/twin.json").values["coaster.friction"] == 0.4
    assert said.count("identified") == said.count("not identified") == 1


@pytest.mark.slow
def test_a_planted_travel_is_recovered_with_a_chunk_held_out(tmp_path):
    record = Record(shutil.copytree(recorded.toast(), tmp_path / "record"))
    first = refit([record], ["toaster.travel"])
    with record.writing():
        record.append("refit", refit=first.report, refitted=first.twin.with_values({"toaster.travel": 0.042}))
    done = refit([record], ["toaster.travel"])
    assert done.report.parameters["toaster.travel"].after == pytest.approx(0.03, abs=0.001)
    assert done.twin.parameters["toaster.travel"].provenance == "fitted"
    fitted, held_out = (score for score in done.report.scores if score.measure == "depth_mm")
    assert fitted.after < fitted.before
    assert (held_out.held_out, held_out.count + fitted.count) == (True, len(api.Situation(record).chunks))
