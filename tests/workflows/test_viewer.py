"""`--view`, read back by Rerun's own reader."""

import sys

import numpy as np
import practice
import pytest
import stagecraft
from running import ROOT, invoked

from dworld_cli import api
from dworld_cli.formats.records.journal import Record

chunk = pytest.importorskip("rerun.chunk")


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    """Rerun otherwise only warns of what it cannot log."""
    monkeypatch.setenv("RERUN_STRICT", "1")


def logged(file, entity, component):
    """Its values, in the order of time."""
    rows = []
    for part in chunk.RrdReader(file).stream():
        if part.entity_path == entity and component in (batch := part.to_record_batch()).column_names:
            rows += zip(batch["episode"].cast("int64").to_pylist(), batch[component].to_pylist(), strict=True)
    return [value for _, value in sorted(rows, key=lambda row: row[0]) if value is not None]


def test_a_record_has_its_points_and_a_twin_that_moves(tmp_path):
    invoked("show", ROOT / "records/ep12", "--view-out", file := tmp_path / "ep12.rrd")
    situation = api.Situation(Record(ROOT / "records/ep12"))
    path = np.reshape(logged(file, "/world/twin/bread", "Transform3D:translation"), (-1, 3))
    assert len(path) > 100 and path[-1] == pytest.approx(
        situation.current.state.bodies["bread"].pos, abs=1e-5
    )
    assert np.linalg.norm(path[-1] - path[0]) > 0.1
    points = np.array(logged(file, "/world/points/left_wrist", "Points3D:positions")[0])
    assert abs(np.median(points[:, 2])) < 0.01
    assert "exists" in invoked("show", ROOT / "records/ep12", "--view-out", file, code=2).output


def test_a_refusal_is_drawn_where_it_happens(tmp_path):
    with stagecraft.begin(tmp_path, practice.SCENE, practice.twin()) as session:
        verdict = stagecraft.gated(session, stagecraft.through_post(session))
    invoked("show", session.record.folder, "--view-out", file := tmp_path / "view.rrd")
    assert logged(file, "/world/refusals", "Points3D:labels") == [
        [str(refusal) for refusal in verdict.refusals]
    ]
    (places,) = logged(file, "/world/refusals", "Points3D:positions")
    assert np.linalg.norm(np.subtract(places, (-0.05, 0.1, 0.08)), axis=1).min() < 0.1


def test_an_episode_is_drawn_as_it_runs_and_one_that_cannot_start_leaves_no_file(tmp_path):
    (scene := tmp_path / "scene.xml").write_text(practice.SCENE)
    practice.twin().save(tmp_path / "twin.json")
    command = (
        "episode",
        "--scene",
        scene,
        "--out",
        tmp_path / "ep",
        "--view-out",
        (file := tmp_path / "view.rrd"),
    )
    invoked(*command, code=2)
    assert not file.exists()
    invoked(
        *command, "--task", practice.TASK, "--twin", tmp_path / "twin.json", "--set", "max_rounds=1", code=1
    )
    assert len(logged(file, "/journal", "TextLog:text")) == len(Record(tmp_path / "ep").entries)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a display")
def test_without_a_display_it_says_what_to_do(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert "--view-out" in invoked("show", ROOT / "records/ep12", "--view", code=2).output
