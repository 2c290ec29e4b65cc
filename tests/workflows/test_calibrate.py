"""Calibration finds errors that were planted, and moves nothing that it should not."""

import json
import runpy

import numpy as np
import pytest
from arms import in_thread
from hypothesis import given, settings
from hypothesis import strategies as st
from running import ROOT, dworld, dworld_json

from dworld_cli.formats.robot import Flaws
from dworld_cli.robot import geometry
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.simulator import unit
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.toolkit.calibration import pose_selection
from dworld_cli.toolkit.calibration.depth_samples import Sighting
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.hand_eye import Fitter
from dworld_cli.toolkit.calibration.linkage import Linkage
from dworld_cli.toolkit.calibration.table_alignment import levelled

ARM = ROOT / "examples/arm/arm.json"


class Real:
    """The example arm in a scene, passed off as hardware."""

    lockstep = True

    def __init__(self, scene, robot=None):
        self.robot, self.steps, self.truly = robot or load_robot(str(ARM)), [], []
        self.world = world = SimulatedRobot.create(scene, 0, self.robot.file)
        self.read, self.targets, self.capture, self.close = (
            world.read,
            world.targets,
            world.capture,
            world.close,
        )

    def step(self, targets):
        self.steps.append(targets)
        self.truly.append(self.world.data.qpos[self.world.rig.qpos])
        return self.world.step(targets)

    def served(self):
        return in_thread(self, describe(self.robot))


def with_a_wrist_camera(folder, backwards, model=()):
    """The example arm with no other camera, flawed, and with these joints counting the other way."""
    profile, text = json.loads(ARM.read_text()), ARM.with_suffix(".xml").read_text()
    lens = {"width": 320, "height": 240, "fx": 170, "fy": 170, "cx": 159.5, "cy": 119.5}
    mount = {"body": "hand", "pos": [-0.04, 0, -0.03], "quat": [0.707107, 0, 0, -0.707107]}
    profile["cameras"] = {"wrist": {"mount": mount, "intrinsics": lens}}
    for old, new in model:
        assert old in text
        text = text.replace(old, new)
    (folder / "arm.xml").write_text(text)
    (folder / "wrist.json").write_text(json.dumps(profile))
    flaws = Flaws(camera_m=0.1, camera_deg=20, offset_deg=5)
    robot = Robot(unit.flawed(load_robot(str(folder / "wrist.json")), flaws, seed=1))
    truth = unit.stored(robot)
    encoders = truth.encoders | {joint: truth.encoders[joint].replace(sign=-1) for joint in backwards}
    truth.replace(encoders=encoders).save(unit._path(robot.file.calibration.simulated))
    return robot


def assert_careful(arm):
    """The table's plane cannot show the first joint's sign, so that joint must never have gone far."""
    truly = np.array(arm.truly)
    tools = arm.robot.tools(truly)[0][:, 0]
    assert np.max(np.abs(truly - truly[0])[:, 0] * np.linalg.norm(tools[:, :2], axis=1)) < 0.05
    assert tools[:, 2].min() > 0.08


def test_a_wrist_camera_alone_finds_reversed_joints_with_no_large_motion_on_a_guess(tmp_path):
    arm = Real("table", with_a_wrist_camera(tmp_path, ["pan", "elbow", "roll"]))
    with arm.served() as url:
        result = dworld_json("calibrate", "--robot", url, "--out", tmp_path / "out.json", "--yes")
    assert_careful(arm)
    truth, found = unit.stored(arm.robot), result["cameras"]["wrist"]
    assert np.linalg.norm(np.subtract(found["pos"], truth.mounts["wrist"].pos)) < 0.002
    for name, encoder in result["joints"].items():
        allowed = 0.05 if name in result["loose_zeros"] else 0.01
        assert encoder["sign"] == truth.encoders[name].sign
        assert encoder["offset"] == pytest.approx(truth.encoders[name].offset, abs=allowed)


def test_a_sign_that_no_image_shows_is_named_and_not_guessed(tmp_path):
    """A round foot on a table without an edge looks the same from every side."""
    foot = ('type="box" size="0.06 0.045 0.02" pos="-0.01', 'type="cylinder" size="0.05 0.02" pos="0')
    (scene := tmp_path / "plain.xml").write_text(
        '<mujoco><worldbody><geom type="plane" size="0 0 1"/></worldbody></mujoco>'
    )
    arm = Real(str(scene), with_a_wrist_camera(tmp_path, ["pan"], [foot]))
    with arm.served() as url:
        done = dworld("calibrate", "--robot", url, "--out", tmp_path / "out.json", "--yes", code=1)
    assert "which way pan counts" in done.stderr and not (tmp_path / "out.json").exists()
    assert_careful(arm)


def test_a_joint_that_reads_outside_its_range_is_named_before_anything_moves(tmp_path):
    arm = Real("table", with_a_wrist_camera(tmp_path, ["pitch"], [('range="-90 120"', 'range="0 120"')]))
    with arm.served() as url:
        done = dworld("calibrate", "--robot", url, "--out", tmp_path / "out.json", "--yes", code=1)
    assert "pitch reads -1." in done.stderr and not arm.steps


@pytest.fixture(scope="module")
def fitter():
    return Fitter(Linkage.of(load_robot()), np.random.default_rng(0))


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), play_deg=st.floats(0, 2))
def test_the_table_never_rules_out_the_true_signs_nor_claims_the_first_joints(fitter, seed, play_deg):
    rng, robot, camera = np.random.default_rng(seed), fitter.linkage, "left_wrist"
    count, columns = len(robot.joints), robot.arms[0]
    astray = geometry.matrix(rng.uniform(-0.06, 0.06, 3), geometry.turn_about(rng.uniform(-0.2, 0.2, 3)))
    mounts = fitter.start.mounts | {camera: fitter.start.mounts[camera] @ astray}
    truth = HandEyeEstimate(mounts, rng.choice([-1.0, 1.0], count), np.radians(rng.uniform(-5, 5, count)))
    sightings, nothing = [], np.zeros((0, 3))
    for step in [0, *np.diag(pose_selection.nudges(fitter, [truth], truth.raw(robot.home)))[columns]]:
        raw = truth.raw(robot.home) + step
        slipped = raw + np.radians(play_deg) * rng.choice([-0.5, 0.5], count)
        plane = fitter.camera(truth, Sighting(camera, slipped, nothing, nothing, nothing, None))[2]
        sightings.append(Sighting(camera, raw, nothing, nothing, nothing, plane))
    left = {tuple(each.signs[columns]) for each in levelled(fitter, fitter.start, sightings, columns)}
    assert {(sign, *truth.signs[columns[1:]]) for sign in (1, -1)} <= left and len(left) <= 16


@pytest.mark.slow
def test_it_recovers_a_flawed_so101(outside, tmp_path):
    flaws = (
        "camera_m=0.1",
        "camera_deg=20",
        "offset_deg=5",
        "backlash_deg=1",
        "reversed=2",
        "depth_scale=1.03",
    )
    result = dworld_json(
        *("calibrate", "--robot", "so101", "--robot-model", outside / "robots/so101/so101_new_calib.xml"),
        *(word for flaw in flaws for word in ("--flaw", flaw)),
        *("--seed", 3, "--out", tmp_path / "arm.json"),
    )
    robot = load_robot(str(tmp_path / "arm.json"))
    truth = unit.stored(robot)
    given, true = robot.profile.cameras["front"].mount, truth.mounts["front"]
    assert np.linalg.norm(np.subtract(given.pos, true.pos)) > 0.097
    assert np.degrees(geometry.angle_between(given.quat, true.quat)) > 19.5
    assert robot.file.calibration.depths["front"].of(0.5 * 1.03) == pytest.approx(0.5, abs=0.003)
    for name, found in result["joints"].items():
        assert found["sign"] == truth.encoders[name].sign
        assert found["offset"] == pytest.approx(truth.encoders[name].offset, abs=np.radians(1.5))
    assert runpy.run_path(str(ROOT / "benchmarks/calibration.py"))["true_errors"](robot, 6).max() < 0.005
    assert not robot.calibrated, "a simulated arm's calibration must not let a real one move"


@pytest.mark.slow
def test_a_real_arm_waits_for_the_yes_and_moves_slowly(tmp_path):
    arm, out = Real("table"), tmp_path / "arm.json"
    with arm.served() as url:
        assert "--yes" in dworld("calibrate", "--robot", url, "--out", out, code=2).stderr
        assert not arm.steps and not out.exists()
        dworld("calibrate", "--robot", url, "--out", out, "--yes")
    assert np.abs(np.diff(arm.steps, axis=0))[:, :5].max() / 0.02 < 0.26 * arm.robot.profile.joint_speed
    assert np.abs(arm.steps[-1] - arm.robot.home).max() < 0.03
    assert load_robot(str(out)).calibrated


def test_a_table_that_is_not_clear_is_refused_before_anything_moves(tmp_path):
    (scene := tmp_path / "crate.xml").write_text("""<mujoco><worldbody>
      <geom type="box" size="0.7 0.5 0.02" pos="0.25 0 -0.02"/>
      <geom type="box" size="0.05 0.2 0.06" pos="0.33 0 0.06"/></worldbody></mujoco>""")
    arm = Real(str(scene))
    with arm.served() as url:
        done = dworld("calibrate", "--robot", url, "--out", tmp_path / "arm.json", "--yes", code=1)
    assert "clear the table" in done.stderr
    assert not arm.steps and not (tmp_path / "arm.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "kept.json"], "exists"),
        (["--out", "arm.xml"], "must end in .json"),
        (["--out", "no/arm.json"], "no folder"),
        (["--out", "arm.json", "--flaw", "camera=1"], "valid: backlash_deg"),
        (["--out", "arm.json", "--flaw", "offset_deg=nan"], "field offset_deg"),
        (["--out", "arm.json", "--flaw", "reversed=13"], "has 12 joints"),
    ],
)
def test_bad_options_change_nothing(tmp_path, options, message):
    (tmp_path / "kept.json").write_text("mine")
    assert message in dworld("calibrate", *options, cwd=tmp_path, code=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
