"""Drafting a profile from a model."""

import json
import re

import cv2
import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from robot_models import linkage_arm, ros_package
from running import ROOT, invoked

from dworld_cli.formats.robot import LinkPose, Profile
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.drafting.draft import draft
from dworld_cli.robot.model import Robot

BOWL = "put the blue block in the bowl"


def drafted(model, folder):
    fields = json.loads(invoked("profile", model, "--out", folder / "out/arm.json", "--json").stdout)
    assert cv2.imread(fields["picture"]).std() > 10
    return load_robot(fields["profile"])


def test_a_ros_package_goes_from_its_urdf_to_a_block_in_the_bowl(tmp_path):
    robot = drafted(ros_package(tmp_path / "bench_arm"), tmp_path)
    arm = robot.profile.arms["arm"]
    assert arm.joints == ["yaw", "lift", "bend", "tilt", "spin"] and robot.profile.joint_speed == 1.5
    assert (arm.gripper.joint, arm.gripper.open, arm.gripper.closed) == ("near", 0.036, 0)
    assert (*arm.tool.pos, arm.gripper.opening_m) == pytest.approx((0, 0, 0.072, 0.072))

    profile = Profile.load(path := tmp_path / "out/arm.json")
    on_tcp = profile.arms["arm"].replace(tool=LinkPose(body="tcp", pos=(0, 0, 0)))
    profile.replace(arms={"arm": on_tcp}).save(path)
    invoked(
        "episode",
        "--task",
        BOWL,
        "--robot",
        path,
        "--out",
        tmp_path / "r",
        "--truth-out",
        tmp_path / "t.json",
    )
    assert json.loads((tmp_path / "t.json").read_text())["solved"] == {BOWL: True}


@settings(max_examples=5)
@given(st.integers(-180, 180), st.integers(-180, 180), st.floats(-0.3, 0.3))
def test_a_linkage_with_friction_is_found_and_closes_however_it_is_mounted(turn, facing, height):
    model = mujoco.MjModel.from_xml_string(linkage_arm(turn, facing, height))
    profile, file = draft(model, "arm", "arm.xml", {})
    robot, arm = Robot(file), file.profile.arms["arm"]
    assert arm.gripper.followers == dict.fromkeys(["finger1", "strut1", "finger-1", "strut-1"], 1)
    assert arm.gripper.opening_m == pytest.approx(0.0769, abs=3e-4)
    assert profile.base.pos[2] == pytest.approx(-height, abs=1e-4)
    data, targets = robot.posed(robot.home), robot.home.copy()
    tool, across = (
        robot.rig.frame(data, arm.tool),
        data.body("robot/finger1").xpos - data.body("robot/finger-1").xpos,
    )
    assert abs(tool[:3, 1] @ across) == pytest.approx(np.linalg.norm(across)) and tool[2, 2] < -0.9
    assert tool[:2, 3] @ (np.cos(np.radians(facing)), np.sin(np.radians(facing))) > 0.1
    robot.set_closure(targets, "arm", 1)
    robot.rig.hold(data, targets)
    mujoco.mj_step(robot.model, data, 200)
    assert robot.closures(data.qpos[robot.rig.qpos]) == pytest.approx(1, abs=0.01)


def test_the_tips_of_a_linkage_are_measured_where_they_reach_farthest(tmp_path):
    (tmp_path / "arm.xml").write_text(linkage_arm())
    profile = json.loads((ROOT / "examples/arm/arm.json").read_text())
    followers = dict.fromkeys(["finger1", "strut1", "finger-1", "strut-1"], 1)
    gripper = {"joint": "crank1", "open": 0, "closed": 0.85, "opening_m": 0.077, "followers": followers}
    profile["arms"]["arm"] |= {"gripper": gripper, "tool": {"body": "hand", "pos": [0, 0, 0.1]}}
    (tmp_path / "arm.json").write_text(json.dumps(profile))
    assert load_robot(str(tmp_path / "arm.json")).profile.arms["arm"].gripper.reach_m == 0.03


def test_doctor_fails_a_gripper_that_does_not_close(tmp_path):
    file = load_robot(str(ROOT / "examples/arm/arm.json")).file
    stuck = file.mjcf.replace('type="slide"', 'type="slide" frictionloss="50" solimpfriction="0.99 0.999"')
    file.replace(mjcf=stuck).save(tmp_path / "stuck.json")
    assert (
        "the gripper of arm was told to close"
        in invoked("doctor", "--robot", tmp_path / "stuck.json", code=1).output
    )


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("aloha", "aloha/aloha.xml"),
        ("panda", "franka_emika_panda/panda.xml"),
        ("so101", "so101/so101_new_calib.xml"),
    ],
)
def test_a_draft_agrees_with_the_shipped_profile(outside, tmp_path, name, model):
    ours, shipped = (
        drafted(outside / "robots" / model, tmp_path),
        load_robot(name, outside / "robots" / model),
    )
    assert ours.joints == shipped.joints and ours.arms == shipped.arms
    for arm in ours.arms:
        tools = []
        for robot in ours, shipped:
            tools.append(robot.rig.frame(robot.posed(shipped.home), robot.profile.arms[arm].tool))
            tools[-1][:3, 3] -= robot.profile.base.pos
        assert np.linalg.norm(tools[0][:3, 3] - tools[1][:3, 3]) < 0.006
        assert tools[0][:3, 2] @ tools[1][:3, 2] > 0.999 and abs(tools[0][:3, 1] @ tools[1][:3, 1]) > 0.999


@pytest.mark.parametrize(
    ("pattern", "new", "message"),
    [
        (r'<joint name="\w+_finger".*?/>|<tendon>.*</tendon>|<motor tendon.*?/>', "", "found no gripper"),
        ('<body name="foot">', '<body name="foot"><freejoint name="drift"/>', "'drift' is free"),
        (r'<joint name="(pan|shoulder|elbow)".*?/>|<actuator>.*</actuator>', "", "has no arm"),
        (r'name="elbow"|<motor joint="elbow"/>', "", "'of forearm' has no name"),
    ],
)
def test_a_model_that_cannot_be_drafted_is_named_and_nothing_is_written(tmp_path, pattern, new, message):
    text = re.sub(pattern, new, (ROOT / "examples/arm/arm.xml").read_text(), flags=re.S)
    (tmp_path / "arm.xml").write_text(text)
    assert message in invoked("profile", tmp_path / "arm.xml", "--out", tmp_path / "arm.json", code=2).output
    assert [path.name for path in tmp_path.iterdir()] == ["arm.xml"]


@pytest.mark.parametrize("kept", ["arm.json", "arm.png"])
def test_no_file_is_overwritten(tmp_path, kept):
    (tmp_path / kept).write_text("mine")
    assert (
        "exists"
        in invoked("profile", ROOT / "examples/arm/arm.xml", "--out", tmp_path / "arm.json", code=2).output
    )
    assert (tmp_path / kept).read_text() == "mine"


def test_fingers_whose_range_lets_them_cross_close_where_they_meet(tmp_path):
    urdf = ros_package(tmp_path / "bench_arm")
    urdf.write_text(urdf.read_text().replace('lower="0" upper="0.036"', 'lower="-0.04" upper="0.036"'))
    gripper = drafted(urdf, tmp_path).profile.arms["arm"].gripper
    assert (gripper.closed, gripper.open, gripper.opening_m) == pytest.approx((0, 0.036, 0.072), abs=3e-4)
