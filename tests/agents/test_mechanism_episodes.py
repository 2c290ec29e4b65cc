"""Whole episodes with drawers, doors, lids and valves, judged by the simulator's truth."""

import json

import pytest
import workshop
from running import dworld_json

from dworld_cli.agents.builtin import sense_evidence
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.predicates import Inside
from dworld_cli.simulator import building


def episode(folder, task, scene, seed=1):
    options = ["--scene", scene, "--seed", seed, "--out", folder / "r", "--truth-out", folder / "t.json"]
    assert dworld_json("episode", "--task", task, *options)["status"] == "success"
    truth = json.loads((folder / "t.json").read_text())
    assert max(touch["force_n"] for touch in truth["touches"]) < 40
    return truth, Situation(Record(folder / "r"))


def bundled(folder, scene, seed):
    (task,) = building.bundled()[scene].TASKS
    truth, situation = episode(folder, task, scene, seed)
    assert truth["solved"][task]
    return situation


def test_a_valve_that_does_not_turn_one_way_is_turned_the_other(tmp_path):
    situation = bundled(tmp_path, "valve", 1)
    assert situation.current.state.joints["valve_knob"] < -1.4
    assert any(executed.chunk.label == "probe valve_knob" for executed in situation.history)
    assert not any(executed.motion.contact for executed in situation.history), "the probe finds the stop"


def test_a_cross_that_slips_in_the_fingers_is_not_claimed_a_spoke_too_far(tmp_path):
    options = ["--scene", "valve", "--seeds", 9888, "--condition", "default", "--out", tmp_path / "b"]
    (row,) = dworld_json("bench", *options)["tasks"]
    assert row["claimed"] <= row["successes"]


def test_only_what_was_seen_in_a_drawer_before_it_was_shut_counts_as_inside(tmp_path):
    situation = bundled(tmp_path, "drawer", 2)
    assert sense_evidence.shut_in(situation, Inside(body="red_block", container="cabinet_front"))
    assert not sense_evidence.shut_in(situation, Inside(body="blue_block", container="cabinet_front"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "seed"), [("lid", 2), ("lid", 5), ("cabinet", 1), ("cabinet", 3), ("buried", 1)]
)
def test_a_bundled_task_with_a_prerequisite(tmp_path, scene, seed):
    bundled(tmp_path, scene, seed)


@pytest.mark.slow
@pytest.mark.parametrize("make", [workshop.open_chest])
def test_furniture_of_another_make(tmp_path, make):
    mjcf, task, judge = make()
    (tmp_path / "scene.xml").write_text(mjcf)
    assert judge(episode(tmp_path, task, tmp_path / "scene.xml")[0])
