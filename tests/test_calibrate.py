"""Calibration finds errors that were planted, and moves nothing that it should not."""

import runpy

import numpy as np
import pytest
from arms import in_thread
from running import ROOT, dworld, dworld_json

from dworld_cli.robot import geometry
from dworld_cli.robot.limits import describe
from dworld_cli.robot.loading import load_robot
from dworld_cli.simulator import unit
from dworld_cli.simulator.world import World

ARM = ROOT / "examples/arm/arm.json"


class Real:
    """The example arm in a scene, passed off as hardware."""

    lockstep = True

    def __init__(self, scene):
        self.robot, self.steps = load_robot(str(ARM)), []
        self.world = world = World.create(scene, 0, self.robot.file)
        self.read, self.targets, self.capture, self.close = (
            world.read,
            world.targets,
            world.capture,
            world.close,
        )

    def step(self, targets):
        self.steps.append(targets)
        return self.world.step(targets)

    def served(self):
        return in_thread(self, describe(self.robot))


def test_it_recovers_a_flawed_so101(outside, tmp_path):
    flaws = ("camera_m=0.1", "camera_deg=20", "offset_deg=5", "backlash_deg=1", "reversed=2")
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
    for name, found in result["joints"].items():
        assert found["sign"] == truth.encoders[name].sign
        assert found["offset"] == pytest.approx(truth.encoders[name].offset, abs=np.radians(1.5))
    assert runpy.run_path(str(ROOT / "benchmarks/calibration.py"))["true_errors"](robot, 6).max() < 0.005
    assert not robot.calibrated, "a simulated arm's calibration must not let a real one move"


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
