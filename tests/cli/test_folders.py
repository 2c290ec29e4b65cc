"""What commands do to the folders and files that a user names."""

import json
import shutil
from pathlib import Path

import pytest
from golden.update import RECORD
from running import invoked, snapshot
from stagecraft import BLOCK, begin, table

from dworld_cli import api
from dworld_cli.formats.mjcf import load_spec
from dworld_cli.formats.records.journal import Journal, Record
from dworld_cli.formats.records.reports import JointScan, Marginal
from dworld_cli.formats.records.twin import State
from dworld_cli.formats.storage.folders import named_or_numbered


def run(*arguments, code=0):
    return invoked(*arguments, code=code).output


def cut(folder, count):
    Journal(entries=Record(folder).entries[:count]).save(folder / "journal.json")
    return folder


def test_commands_that_start_together_get_different_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with named_or_numbered(None, "ep") as first, named_or_numbered(None, "ep") as second:
        assert (first, second) == (Path("records/ep1"), Path("records/ep2"))
    assert not list(tmp_path.iterdir())
    (tmp_path / "records").symlink_to("unmounted")
    assert "cannot write records" in run("episode", "--task", "toast bread", code=2)


def test_a_start_that_was_cut_off_keeps_its_twin_and_the_truth_may_lie_in_the_record(tmp_path):
    truth = tmp_path / "record/truth.json"
    with begin(tmp_path, table(BLOCK), table(BLOCK), truth_out=truth) as session:
        given = session.situation.current
    assert "block" in json.loads(truth.read_text())["bodies"]
    with api.Session(cut(session.record.folder, 1)) as session:
        api.observe(session)
        assert api.sense(session)[0] == given


def test_a_start_that_fails_takes_its_truth_back(tmp_path):
    options = api.Options("nod", scene="table", plan="nowhere:make", truth_out=tmp_path / "new/truth.json")
    with pytest.raises(api.BadInput, match="PYTHONPATH"):
        api.start(tmp_path / "new", options)
    with pytest.raises(api.BadInput, match="directly in"):
        api.start(tmp_path, options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["UP.XML", "scene.mjcf"])
def test_a_model_may_have_any_ending(tmp_path, name):
    (tmp_path / "scene.xml").write_text(table(BLOCK))
    (tmp_path / name).write_text('<mujoco><include file="scene.xml"/></mujoco>', "utf-8-sig")
    assert load_spec(tmp_path / name).compile().geom("block").size[0] == 0.02


def test_out_replaces_its_own_results_and_not_the_users_files(tmp_path):
    record = cut(shutil.copytree(RECORD, tmp_path / "my record"), 1)
    command = "sense", record, "--from", RECORD / "001-twin.json", "--out"
    for out in "out", "out", "other":
        assert f"next: dworld sense '{record}'" in run(*command, tmp_path / out)
    assert {path.name for path in tmp_path.glob("out/[!.]*")} == {"twin.json", "twin.png", "physics.json"}
    twin = api.Twin.load(tmp_path / "out/twin.json")
    twin.replace(mujoco="9.9.9").save(tmp_path / "out/twin.json")
    run("diff", tmp_path / "out", tmp_path / "other")
    before = snapshot(tmp_path)
    assert "twin.json: exists and is not as dworld wrote it" in run(*command, tmp_path / "out", code=2)
    assert snapshot(tmp_path) == before


def test_an_export_leaves_no_chunks_of_the_one_before(tmp_path):
    run("export", RECORD, "--out", tmp_path / "scene")
    (tmp_path / "scene/chunks/chunk2.csv").write_text("edited")
    run("export", cut(shutil.copytree(RECORD, tmp_path / "record"), 2), "--out", tmp_path / "scene")
    assert [path.name for path in tmp_path.glob("scene/chunks/*")] == ["chunk2.csv"]


def test_an_environment_draws_from_a_joint_scan_too(tmp_path):
    record = Record(shutil.copytree(RECORD, tmp_path / "record"))
    mass = record.current("twin", api.Twin).parameters["bread.mass"]
    interval = 0.9 * mass.value, 1.1 * mass.value
    found = Marginal(value=mass.value, unit="kg", range=mass.range, interval=interval, verdict="identified")
    scan = JointScan(
        outcome="consistent", parameters={"bread.mass": found}, twins=[], evaluations=1, chunks=1
    )
    with record.writing():
        record.append("scan", joint=scan)
    run("export", record.folder, "--format", "gym", "--out", tmp_path / "env")
    assert json.loads((tmp_path / "env/environment.json").read_text())["belief"]["bread.mass"] == [*interval]


def test_diff_sees_a_joint_that_is_named_like_an_ignored_field(tmp_path):
    for name, angle in ("a", 0.0), ("b", 1.0):
        api.Twin(mjcf="", state=State(joints={"link": angle})).save(tmp_path / f"{name}.json")
    assert "state.joints.link" in run("diff", tmp_path / "a.json", tmp_path / "b.json", code=1)
