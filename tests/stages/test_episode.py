"""Whole episodes, through the command line."""

import json
import subprocess
import sys

import pytest
import stagecraft
from running import ROOT, dworld, dworld_json, with_dworld_on_path

from dworld_cli import api

STACK = "stack the red block on the green block"


def solved(truth):
    return all(json.loads(truth.read_text())["solved"].values())


def test_toast_with_no_options_but_the_task(tmp_path):
    task = "Put the bread into the toaster slot and press the lever."
    done = dworld("episode", "--task", task, "--truth-out", "truth.json", "--json", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (result["status"], result["record"], result["scene"]) == ("success", "records/ep1", "toaster")
    assert result["chunks"] >= 4 and result["rounds"] >= result["chunks"] and result["motion_s"] > 5
    assert {"revisions_accepted", "reconstructions", "wall_s"} <= set(result)
    assert sum(result["time"].values()) <= result["wall_s"]
    assert "round 1" in done.stderr and "'toaster'" in done.stderr
    assert solved(tmp_path / "truth.json")
    assert {path.name for path in tmp_path.iterdir()} == {"records", "truth.json"}


@pytest.mark.slow
def test_block_in_the_bowl(tmp_path):
    options = ["--seed", 3, "--out", tmp_path / "record", "--truth-out", tmp_path / "truth.json"]
    assert dworld_json("episode", "--task", "put the blue block in the bowl", *options)["status"] == "success"
    assert solved(tmp_path / "truth.json")


@pytest.mark.slow
def test_the_stages_one_by_one_give_the_same_episode(tmp_path):
    options = ["--task", STACK, "--seed", "2"]
    dworld("episode", *options, "--out", tmp_path / "whole", "--truth-out", tmp_path / "whole.json")
    environment = with_dworld_on_path()
    script = [
        "sh",
        ROOT / "examples/stages.sh",
        tmp_path / "staged",
        *options,
        "--truth-out",
        tmp_path / "staged.json",
    ]
    done = subprocess.run(script, capture_output=True, text=True, env=environment)
    assert done.stdout == "success\n", done.stderr
    assert dworld_json("diff", tmp_path / "whole", tmp_path / "staged", "--atol", 0, "--rtol", 0)["equal"]
    assert (tmp_path / "whole.json").read_text() == (tmp_path / "staged.json").read_text()
    assert solved(tmp_path / "staged.json")


def test_the_example_planner_gets_a_chunk_gated_and_run(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/planner.py", tmp_path / "mine"], capture_output=True, text=True
    )
    assert done.stdout.startswith("ran"), done.stderr
    stages = [entry["stage"] for entry in json.loads((tmp_path / "mine/journal.json").read_text())["entries"]]
    assert stages == ["observe", "sense", "plan", "gate", "intent", "execute"]


@pytest.mark.parametrize(("remark", "rounds", "calls"), [("str(len(situation.entries))", 2, 4), ("''", 1, 1)])
def test_two_idle_rounds_or_the_same_excuse_end_the_episode_with_the_cause(tmp_path, remark, rounds, calls):
    (tmp_path / "idle.py").write_text(
        "from dworld_cli.api import Decision\n"
        "class Idle:\n"
        "    def __init__(self, role, record): pass\n"
        "    def decide(self, situation):\n"
        f"        return Decision(chunk=None, notes='no idea\\x1b[2J' + {remark})\n"
    )
    options = ["--task", "juggle", "--scene", "blocks", "--plan", "idle:Idle", "--set", "repairs=1", "--json"]
    done = dworld("episode", *options, code=1, cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (result["status"], result["rounds"], result["planning_calls"], result["motion_s"]) == (
        "stalled",
        rounds,
        calls,
        0,
    )
    assert "no idea" in result["reason"] and "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--task", "make me a sandwich"], ["toast bread", "--model"]),
        (["--task", " "], ["--task"]),
        (["--task", STACK, "--scene", "moon"], ["moon", "toaster"]),
        (["--task", STACK, "--scene", "missing.xml"], ["missing.xml"]),
        (["--task", STACK, "--twin", "missing.json"], ["missing.json"]),
        (["--task", STACK, "--set", "repair=1"], ["repair", "repairs"]),
        (["--task", STACK, "--set", "stop_m=nan"], ["stop_m"]),
        (["--task", STACK, "--plan", "nowhere:make"], ["nowhere"]),
    ],
)
def test_an_episode_that_cannot_start_says_why_and_leaves_nothing(tmp_path, options, words):
    message = dworld("episode", *options, "--out", "record", code=2, cwd=tmp_path).stderr
    assert all(word in message for word in words), message
    assert not list(tmp_path.iterdir())


def test_a_scene_whose_table_is_not_at_zero_is_refused(tmp_path):
    (tmp_path / "high.xml").write_text(stagecraft.table().replace("0 0 -0.02", "0 0 0.73"))
    assert "z = 0" in dworld("episode", "--task", STACK, "--scene", "high.xml", code=2, cwd=tmp_path).stderr


def test_a_folder_in_use_is_never_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not an empty folder" in dworld("episode", "--task", STACK, "--out", tmp_path, code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_monitor_stops_a_blocked_arm_and_nothing_listed_follows(tmp_path):
    """A pane that no camera can see is missing from the twin and from the depth, so only the arm finds it."""
    pane = '<geom type="box" size="0.005 0.2 0.25" pos="-0.15 0 0.25" rgba="1 1 1 0.02"/>'
    with stagecraft.begin(tmp_path, stagecraft.table(pane), stagecraft.table()) as session:
        way = stagecraft.path(session).shift("left", (0.3, 0, 0), 0.1).capture("left_wrist")
        assert stagecraft.gated(session, api.Chunk(actions=way.actions), later=[api.Chunk()]).passed
        report, situation = api.execute(session), session.situation
        assert "monitor stopped" in report.stopped and "felt a contact" in report.stopped
        assert not situation.progress.listed and not situation.chunks[-1].motion.captures
        robot = situation.machine
        assert abs(situation.targets - situation.joints)[robot.columns("left")].max() < 0.002, (
            "no load is left"
        )


def test_a_capture_in_mid_chunk_is_stored_with_its_pose(tmp_path):
    with stagecraft.begin(tmp_path, stagecraft.table(), stagecraft.table()) as session:
        way = (
            stagecraft.path(session)
            .shift("left", (0, 0, -0.08))
            .capture("left_wrist")
            .shift("left", (0, 0, 0.08))
        )
        assert stagecraft.gated(session, api.Chunk(actions=way.actions)).passed
        assert not api.execute(session).discrepancies
    executed = api.Session(session.record.folder).situation.chunks[-1]
    (capture,), end = executed.motion.captures, executed.observation.views[1]
    assert (capture.name, end.name) == ("left_wrist", "left_wrist")
    assert end.origin[2] - capture.origin[2] == pytest.approx(0.08, abs=0.002)
