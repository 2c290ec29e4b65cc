"""Hand-overs, putting aside, and recovering from disturbances."""

import json

import numpy as np
import pytest
import stagecraft
from running import dworld, dworld_json

from dworld_cli import api
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin
from dworld_cli.simulator import building


def test_a_task_picks_its_own_scene_and_never_a_disturbed_one():
    for name, scene in building.bundled().items():
        for task in scene.TASKS:
            assert building.scene_for(task) == (name if scene.WORDS else "blocks")


def episode(tmp_path, task, scene, seed=0):
    options = ["--scene", scene, "--seed", seed, "--out", tmp_path / "r", "--truth-out", tmp_path / "t.json"]
    assert dworld_json("episode", "--task", task, *options)["status"] == "success"
    journal = " ".join(entry.detail for entry in Record(tmp_path / "r").entries)
    return json.loads((tmp_path / "t.json").read_text()), journal


@pytest.mark.slow
def test_a_bar_goes_from_hand_to_hand_to_a_box_that_only_the_other_arm_reaches(tmp_path):
    truth, journal = episode(tmp_path, task := "put the red bar on the blue box", "handover")
    assert truth["solved"][task] and "ran 'hand red_box to left'" in journal


def test_a_solid_bar_is_never_given_a_slot_however_often_it_is_rebuilt(tmp_path):
    options = (
        "--seed",
        4019,
        "--set",
        "feedback=reconstruction",
        "--set",
        "max_rounds=2",
        "--out",
        tmp_path / "r",
    )
    summary = dworld_json("episode", "--task", "put the red bar on the blue box", *options, code=1)
    record = Record(tmp_path / "r")
    twins = [record.read(entry.files["twin"], Twin) for entry in record.entries if entry.stage == "sense"]
    assert summary["status"] == "max_rounds" and len(twins) >= 2
    assert all(len(twin.things) > 2 and not twin.cavity_owners for twin in twins)


@pytest.mark.slow
def test_a_block_too_short_for_two_hands_goes_by_the_table(tmp_path):
    red = stagecraft.BLOCK.replace("-0.08 -0.1 0", "0.37 -0.29 0")
    blue = """<body name="blue" pos="-0.37 0.29 0"><freejoint/>
      <geom type="box" size="0.022 0.022 0.02" pos="0 0 0.02" rgba="0.1 0.2 0.8 1"/></body>"""
    (tmp_path / "far.xml").write_text(stagecraft.table(red, blue))
    truth, journal = episode(tmp_path, "put the red block on the blue block", tmp_path / "far.xml")
    assert truth["bodies"]["block"]["pos"] == pytest.approx([-0.37, 0.29, 0.04], abs=0.012)
    assert "down for left" in journal


def test_a_block_is_put_aside(tmp_path):
    (tmp_path / "one.xml").write_text(stagecraft.table(stagecraft.BLOCK, stagecraft.POST))
    truth, _ = episode(tmp_path, "move the red block out of the way", tmp_path / "one.xml")
    x, y, z = truth["bodies"]["block"]["pos"]
    assert np.hypot(x + 0.08, y + 0.1) > 0.18 and abs(z) < 0.002


def test_an_arm_that_the_robot_lacks_is_named(tmp_path):
    done = dworld("episode", "--task", "hand the red bar to the third arm", "--out", tmp_path / "r", code=2)
    assert "third" in done.stderr and "left" in done.stderr


@pytest.mark.parametrize("scene", ["moved", "added"])
@pytest.mark.slow
def test_the_agents_recover_from_a_disturbance(tmp_path, scene):
    """A rate, since a can may appear while the arm is on its way, too near for it to stop."""
    task, seeds, recovered = "stack the red block on the green block", range(5), 0
    for seed in seeds:
        out, truth_out = tmp_path / str(seed), tmp_path / f"{seed}.json"
        options = api.Options(task=task, scene=scene, seed=seed, truth_out=truth_out)
        with api.start(out, options) as session:
            succeeded = api.run_episode(session).status == "success"
        truth, summary = json.loads(truth_out.read_text()), api.summarise(session.record)
        # The judge wants the can left standing, which may take no more than passing over it.
        noticed = scene == "added" or summary["revisions_accepted"] + summary["reconstructions"] > 0
        recovered += bool(succeeded and truth["solved"][task] and truth["disturbed"] and noticed)
        assert truth["solved"][task] or not succeeded
    assert recovered >= len(seeds) - 1


@pytest.mark.parametrize(
    ("name", "data", "said"), [("post", "1 0 0 0 0", "free body"), ("block", "1 2", "five numbers")]
)
def test_a_wrong_disturbance_in_a_scene_file_is_named(tmp_path, name, data, said):
    custom = f'<custom><numeric name="move:{name}" data="{data}"/></custom></mujoco>'
    (tmp_path / "s.xml").write_text(
        stagecraft.table(stagecraft.BLOCK, stagecraft.POST).replace("</mujoco>", custom)
    )
    options = ["--scene", tmp_path / "s.xml", "--out", tmp_path / "r"]
    assert said in dworld("episode", "--task", "pick up the block", *options, code=2).stderr
