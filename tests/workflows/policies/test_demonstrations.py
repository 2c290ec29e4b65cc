"""LeRobot data sets. `just lerobot-train` has the real package read one."""

import json
import pickle
import shutil

import cv2
import mujoco
import numpy as np
import practice
import pyarrow.parquet
import pytest
import recorded
from hypothesis import given
from hypothesis import strategies as st
from running import invoked, snapshot

from dworld_cli import api
from dworld_cli.agents.policy.units import JointUnits
from dworld_cli.formats.exports.lerobot_dataset import EpisodeNote
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.policy import Conventions
from dworld_cli.formats.records.journal import Record, Setup
from dworld_cli.formats.robot import Calibration, Encoder
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.workflows.export import practice_scene, subject_of

SMALL = "--format", "lerobot", "--width", 64, "--camera", "head"


def exported(record, out, *options, code=0):
    return invoked("export", record, *SMALL, "--out", out, *options, code=code)


def column(folder, episode, name):
    table = pyarrow.parquet.read_table(folder / f"data/chunk-000/file-{episode:03d}.parquet")
    return np.array(table[name].to_pylist())


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demonstrations") / "data"
    exported(practice.record(), folder, "--episodes", 2, "--jobs", 1)
    return folder


def test_the_index_the_tables_and_the_videos_agree(dataset):
    info, stats = (json.loads((dataset / f"meta/{name}.json").read_text()) for name in ("info", "stats"))
    rows = pyarrow.parquet.read_table(dataset / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
    assert (
        info["features"]["action"]["names"][6] == "left_gripper.pos"
        and len(rows) == info["total_episodes"] == 2
    )
    for episode, row in enumerate(rows):
        assert column(dataset, episode, "index").tolist() == [
            *range(row["dataset_from_index"], row["dataset_to_index"])
        ]
        video = cv2.VideoCapture(dataset / f"videos/observation.images.head/chunk-000/file-{episode:03d}.mp4")
        assert video.get(cv2.CAP_PROP_FRAME_COUNT) == row["length"] and video.get(cv2.CAP_PROP_FPS) == 30
        assert video.read()[1].mean((0, 1))[::-1] / 255 == pytest.approx(
            np.ravel(row["stats/observation.images.head/mean"]), abs=0.06
        )
    states = np.vstack([column(dataset, episode, "observation.state") for episode in (0, 1)])
    assert len(states) == info["total_frames"] and stats["observation.state"]["std"] == pytest.approx(
        states.std(0)
    )
    assert states.std(0).min() > 1e-3


def test_a_demonstrations_actions_lift_the_block_in_the_true_world(dataset, tmp_path):
    robot, starts = load_robot("default", None), []
    (tmp_path / "scene.xml").write_text(practice.SCENE)
    for episode in (0, 1):
        pose = EpisodeNote.load(dataset / f"meta/dworld/episode-{episode:06d}.json").start.bodies["block"]
        world = SimulatedRobot.create(str(tmp_path / "scene.xml"), episode, robot.file)
        world.data.joint("block").qpos[:] = *pose.pos, *pose.quat
        targets = JointUnits(robot, Conventions()).targets(column(dataset, episode, "action"))
        for time in np.arange(0, len(targets) / 30, 0.02):
            world.step(targets[int(time * 30)])
        mujoco.mj_kinematics(world.model, world.data)
        assert world.data.body("block").xpos[2] > 0.04
        starts.append(pose.pos)
    assert np.linalg.norm(np.subtract(*starts)) > 0.005


def test_noise_moves_the_arm_off_the_actions_except_at_the_grasp(dataset, tmp_path):
    exported(practice.record(), tmp_path, "--episodes", 1, "--noise", 0.03)
    actions = column(dataset, 0, "action")
    assert np.array_equal(column(tmp_path, 0, "action"), actions)
    strays = np.abs(column(tmp_path, 0, "observation.state") - column(dataset, 0, "observation.state"))
    closing = np.flatnonzero(actions[:, 6] < 30)[0]
    assert strays[:, :6].max() > 3 and strays[closing, :6].max() < 0.5 and strays[:, 7:].max() < 0.01
    assert (
        "noise is 0 to"
        in exported(practice.record(), tmp_path, "--episodes", 1, "--noise", "nan", code=2).stderr
    )


def test_a_data_set_that_was_cut_off_is_taken_up_to_the_same_result(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "data")
    for name in ("meta/dworld/episode-000001.json", "meta/info.json"):
        (copy / name).unlink()
    exported(practice.record(), copy, "--episodes", 2, "--jobs", 1)
    assert [*snapshot(copy).values()] and sorted(snapshot(copy).values()) == sorted(
        snapshot(dataset).values()
    )


def test_nothing_is_mixed_into_another_data_set_or_folder(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "data")
    before = snapshot(copy)
    assert "seed 0, not 5" in exported(practice.record(), copy, "--episodes", 3, "--seed", 5, code=2).output
    assert "not an empty folder" in exported(practice.record(), tmp_path, "--episodes", 3, code=2).output
    assert snapshot(copy) == before
    (copy / "meta/info.json").write_text('{"total_episodes": 3}')
    assert "did not write" in exported(practice.record(), copy, "--episodes", 4, code=2).output


def test_without_episodes_it_is_what_the_robot_did(tmp_path):
    exported(recorded.toast(), tmp_path, "--policy-option", "fps=10", "--policy-option", "units=si")
    motions = [ran.motion for ran in api.Situation(Record(recorded.toast())).history]
    measured = np.vstack([motion.joints[:-1:5] for motion in motions])
    assert column(tmp_path, 0, "observation.state") == pytest.approx(measured, abs=1e-6)
    assert column(tmp_path, 0, "action")[0] == pytest.approx(motions[0].sent[5], abs=1e-6)
    assert "has not moved" in exported(practice.record(), tmp_path / "none", code=2).output


def test_a_photo_takes_a_robot_and_a_task_and_is_seen_from_its_own_camera(tmp_path):
    view = api.Situation(Record(practice.record())).observation.views[0]
    stored = {"observation": Observation([view]), "twin": practice.twin()}
    photo = Record.create(tmp_path / "photo", Setup(source="rgbd"), "sense", **stored).folder
    options = "--episodes", 1, "--jobs", 1, "--robot", "default"
    assert "--task" in exported(photo, tmp_path / "data", *options, code=2).output
    exported(photo, tmp_path / "data", *options, "--task", practice.TASK, "--base", "0.02,0,0,0.1")
    assert column(tmp_path / "data", 0, "action")[-1, 6] < 50


def test_a_scene_travels_to_another_process():
    scene = practice_scene(subject_of(Record(practice.record()), None, with_robot=True)[0], [])
    assert np.array_equal(pickle.loads(pickle.dumps(scene)).start, scene.start)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--seed", 1], "--seed goes with --episodes"),
        (["--episodes", 1, "--vary", "shift=1"], "valid: camera_m"),
        (["--episodes", 1, "--policy-option", "fps=200"], "fps"),
        (["--episodes", 1, "--policy-option", "gripper_sweep_deg=130"], "hinged"),
        (["--episodes", 1, "--camera", "top"], "unknown camera"),
    ],
)
def test_a_wrong_option_is_named_and_nothing_is_written(tmp_path, options, cause):
    assert cause in exported(practice.record(), tmp_path / "data", *options, code=2).output
    assert not (tmp_path / "data").exists()


@pytest.fixture(scope="module")
def miscounting():
    file = load_robot("default", None).file
    return Robot(file.replace(calibration=Calibration(joints={"left/elbow": Encoder(sign=-1, offset=0.1)})))


@given(st.lists(st.floats(0, 1), min_size=14, max_size=14))
def test_a_policys_numbers_are_the_drivers_in_degrees_and_percent(miscounting, shares):
    low, high = miscounting.rig.range.T
    units, joints = JointUnits(miscounting, Conventions()), low + np.array(shares) * (high - low)
    values = units.actions(joints)
    assert values[[0, 2, 6]] == pytest.approx(
        [*np.degrees([joints[0], 0.1 - joints[2]]), 100 * shares[6]], abs=1e-3
    )
    assert units.targets(values) == pytest.approx(joints, abs=1e-5)
