"""`dworld doctor` and the conformance suite, on robots with known faults."""

import re
from dataclasses import replace

import numpy as np
import pytest
from arms import Hardware, Ideal, calibrated_file, in_thread
from running import dworld, dworld_json
from scripted import MODELS, Say, call, image_count, in_turn, provider

from dworld_cli.formats.importers.joint_frames import read_frame
from dworld_cli.formats.mjcf import load_spec
from dworld_cli.formats.records.twin import Pose
from dworld_cli.robot import conformance, geometry
from dworld_cli.robot.client.served import connect
from dworld_cli.robot.control.consent import Consent
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.wire import service
from dworld_cli.robot.wire.servo import TargetLimiter
from dworld_cli.toolkit.calibration.linkage import Linkage
from dworld_cli.workflows.doctor import cameras, installation


def examined(tmp_path, *flags, code, fault="", **mounts):
    """The checks by name, and how many targets the robot was sent."""
    description = describe(load_robot(str(calibrated_file(tmp_path / "robot.json", load_robot(), **mounts))))
    driver = Hardware(describe(load_robot()), tmp_path / "log", fault)
    with in_thread(driver, description) as url:
        checks = dworld_json("doctor", "--robot", url, *flags, code=code)["checks"]
    return {check["check"]: check for check in checks}, driver


def test_a_sound_robot_passes_and_its_tolerance_is_measured(tmp_path):
    checks, _ = examined(tmp_path, "--yes", "--out", tmp_path / "measured.json", code=0)
    assert all(checks[name]["ok"] for name in ("rendering", "free motion", "camera left_wrist sees the arm"))
    assert "kappa = 0.0" in checks["camera left_wrist noise"]["detail"]
    assert re.search(r"about [1-5] mm off", checks["camera left_wrist precision"]["detail"])
    assert 0.003 <= load_robot(str(tmp_path / "measured.json")).file.calibration.position_m < 0.0066


def test_without_a_yes_it_only_looks(tmp_path):
    checks, driver = examined(tmp_path, code=0)
    assert checks["free motion"]["ok"] is None and checks["driver reads joints"]["ok"] and not driver.steps


def test_a_wrong_depth_unit_is_named(tmp_path):
    checks, _ = examined(tmp_path, code=1, fault="unit")
    assert "reads 0.1 times" in checks["camera left_wrist sees the arm"]["fix"]


def test_a_camera_that_is_two_centimetres_off_is_caught_before_the_arm_moves(tmp_path):
    mount = load_robot().mount("left_wrist")
    moved = Pose(pos=tuple(np.add(mount.pos, (0, 0, 0.02)).tolist()), quat=mount.quat)
    checks, driver = examined(tmp_path, "--yes", code=1, left_wrist=moved)
    assert "calibrate" in checks["camera left_wrist sees the arm"]["fix"]
    assert checks["camera right_wrist sees the arm"]["ok"] and checks["free motion"]["ok"] is None
    np.testing.assert_allclose(driver.targets(), load_robot().home, atol=1e-3)


@pytest.mark.parametrize("frame", ["00", "02", "05", "07"])
def test_a_real_rig_passes_with_its_precision_and_fails_once_its_camera_is_knocked(outside, frame):
    """An xArm7 before a RealSense at 1.2 m, at the pose that roboreg found."""
    folder = outside / "roboreg_xarm7"
    recorded = read_frame(folder / frame, "camera", "truth.json", None)
    view, joints = recorded.view, np.array(recorded.joints)
    linkage = Linkage.bare(load_spec(folder / "model/xarm7_nohand.xml"), 7, "camera", view.camera_to_world)
    *checks, precision = cameras.check(linkage, joints, view)
    assert [check.ok for check in (*checks, precision)] == [True] * 4
    assert 6 <= int(re.search(r"about (\d+) mm off", precision.detail)[1]) <= 20
    knocked = replace(view, camera_to_world=view.camera_to_world @ geometry.matrix((0, 0, 0.05), np.eye(3)))
    assert [check.ok for check in cameras.check(linkage, joints, knocked)][1] is False


def test_a_robot_that_is_not_there_and_a_name_that_is_wrong():
    with in_thread(None, None) as url:
        pass
    assert "no robot answers" in dworld("doctor", "--robot", url, code=1).stdout
    assert "unknown robot" in dworld("doctor", "--robot", "pandas", code=2).stderr


@pytest.mark.parametrize(
    ("reply", "ok"), [(Say([call("report", colour="Blue")]), True), (Say(text="Hm."), False)]
)
def test_a_model_must_see_and_call_tools(monkeypatch, reply, ok):
    with provider(in_turn(reply), monkeypatch) as requests:
        *_, finding = installation.check(MODELS["openai"])
    assert finding.ok is ok and image_count(requests[0]["messages"]) == 1


def broken_rules(driver_class):
    robot = load_robot()
    with in_thread(driver_class(describe(robot)), describe(robot)) as url:
        Consent(given=True).obtain(link := connect(url)[0], str)
        return {finding.check for finding in conformance.check(link, robot) if finding.ok is False}


class Lockstep(Ideal):
    lockstep = True


class InDegrees(Lockstep):
    def read(self):
        return np.degrees(self.joints)


class Forgetful(Lockstep):
    def step(self, targets):
        return targets + 1e-4


def test_conformance_finds_each_fault(monkeypatch):
    assert not broken_rules(Lockstep)
    assert broken_rules(InDegrees) == {"driver reads joints"}
    assert broken_rules(Forgetful) == {"driver holds still"}
    # Whether it keeps time depends on this machine's load.
    assert broken_rules(Ideal) - {"driver keeps time"} == {"driver captures frames"}
    monkeypatch.setattr(TargetLimiter, "require_allowed", lambda self, targets: None)
    monkeypatch.setattr(service.Service, "_end", lambda self, reason: None)
    assert broken_rules(Ideal) >= {"driver enforces speed", "driver stops", "driver lapses"}
