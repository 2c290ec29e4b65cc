"""Any MJCF and a profile as a robot."""

import json
import re
import shlex
import shutil
import textwrap

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import ROOT, dworld, dworld_json

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.robot import Calibration, Encoder, RobotFile
from dworld_cli.robot import cameras
from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.conversion import meshes
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.twin import world as twins
from dworld_cli.twin.rollout import rollout

EXAMPLE = ROOT / "examples/arm"
MODELS = {
    "aloha": "aloha/aloha.xml",
    "panda": "franka_emika_panda/panda.xml",
    "so101": "so101/so101_new_calib.xml",
}
BOWL = "put the blue block in the bowl"


def edited(folder, changes=(), model=()):
    """The example's profile with fields set by dotted path, and its MJCF with texts replaced."""
    profile, text = json.loads((EXAMPLE / "arm.json").read_text()), (EXAMPLE / "arm.xml").read_text()
    for path, value in dict(changes).items():
        *parents, last = path.split(".")
        part = profile
        for name in parents:
            part = part[name]
        part[last] = value
    for old, new in model:
        assert old in text
        text = text.replace(old, new)
    (folder / "arm.xml").write_text(text)
    (folder / "arm.json").write_text(json.dumps(profile))
    return str(folder / "arm.json")


@pytest.mark.slow
def test_the_page_leads_from_an_mjcf_to_an_episode(tmp_path):
    page = (ROOT / "docs/tutorials/arm.md").read_text()
    (folder := tmp_path / "examples/arm").mkdir(parents=True)
    shutil.copy(EXAMPLE / "arm.xml", folder)
    profile = textwrap.dedent(re.search(r"```json\n(.*?) *```", page, re.S)[1])
    assert profile == (EXAMPLE / "arm.json").read_text()
    lines = "".join(re.findall(r"```sh\n(.*?) *```", page, re.S)).replace("\\\n", "").splitlines()
    assert len(lines) == 4
    dworld(*shlex.split(lines[0])[1:], cwd=tmp_path)
    for command in map(shlex.split, lines[1:]):
        if command[1] == "calibrate":
            assert dworld_json(*command[1:], cwd=tmp_path)["error_m"] < 0.005
            continue
        result = dworld_json(*command[1:], "--truth-out", "truth.json", cwd=tmp_path)
        assert result["status"] == "success"
        assert json.loads((tmp_path / "truth.json").read_text())["solved"] == {BOWL: True}

    record = Record(tmp_path / result["record"])
    kept = record.read(record.entries[0].files["robot"], RobotFile).calibration
    assert kept == RobotFile.load(tmp_path / "calibrated.json").calibration
    assert sorted(encoder.sign for encoder in kept.joints.values()) == [-1, 1, 1, 1, 1, 1]


@pytest.mark.slow
def test_a_result_that_the_fixed_camera_cannot_see_is_unconfirmed(tmp_path):
    walls = "".join(
        f'<frame euler="0 0 {i * 22.5}"><geom type="box" size="0.002 0.012 0.05" pos="0.057 0 0.05"/></frame>'
        for i in range(16)
    )
    (tmp_path / "deep.xml").write_text(f"""<mujoco><default><geom rgba="0.9 0.9 0.88 1"/></default><worldbody>
      <geom type="box" size="0.7 0.5 0.02" pos="0.25 0 -0.02" rgba="0.6 0.5 0.4 1" friction="0.5"/>
      <body name="cup" pos="0.17 0.1 0"><freejoint/>
        <geom type="cylinder" size="0.057 0.003" pos="0 0 0.003"/>{walls}</body>
      <body name="block" pos="0.28 -0.1 0.013"><freejoint/>
        <geom type="box" size="0.013 0.013 0.013" rgba="0.1 0.25 0.8 1"/></body></worldbody></mujoco>""")
    low = edited(tmp_path, {"cameras.front.mount.pos": [0.58, 0, 0.4]})
    options = "--robot", low, "--scene", "deep.xml", "--truth-out", "truth.json"
    result = dworld_json("episode", "--task", "put the blue block in the cup", *options, cwd=tmp_path, code=1)
    assert result["status"] == "unconfirmed"
    block = json.loads((tmp_path / "truth.json").read_text())["bodies"]["block"]["pos"]
    assert np.linalg.norm(np.subtract(block, (0.17, 0.1, 0.02))) < 0.045


@pytest.mark.parametrize(
    ("changes", "model", "message"),
    [
        (
            {"arms.arm.joints": ["pan", "sholder", "elbow", "pitch", "roll"]},
            [],
            "joint 'sholder'; valid: elbow",
        ),
        ({"arms.arm.joints": ["shoulder", "pan", "elbow", "pitch", "roll"]}, [], "from the base to the tool"),
        ({"arms.arm.joints": ["pan", "pan", "elbow", "pitch", "roll"]}, [], "'pan' is named twice"),
        ({"arms.arm.home": [0, -34, 29, 80, 0]}, [], "-34 is outside the range of 'shoulder'"),
        ({"arms.arm.home": [0, 0.3, 1.2, 2.0, 0]}, [], "home"),
        ({"arms.arm.tool.body": "palm"}, [], "tool: unknown body 'palm'"),
        ({"arms.arm.tool.quat": [1, 0, 0, 1]}, [], "tool: is not midway between the pads"),
        ({"arms.arm.tool.quat": [0, 0, 1, 0]}, [], "tool: its z points into the gripper"),
        ({"arms.arm.gripper.opening_m": 70}, [], "the model's jaws open 0.070 m"),
        ({"arms.arm.gripper.open": 0, "arms.arm.gripper.closed": 0.035}, [], "swapped"),
        ({"arms.arm.gripper.followers": {}}, [], "'right_finger' is not in the profile"),
        ({"arms.arm.gripper.followers": {"elbow": 1}}, [], "'elbow' is named twice"),
        (
            {"servos": {"left_finger": {"kp": 500, "kv": 5, "force": 1}}},
            [('type="slide"', 'type="slide" frictionloss="4"')],
            "gripper: closes only",
        ),
        ({}, [('range="-0.035 0"', 'range="-0.035 -0.02"')], "gripper: closes only"),
        ({"cameras.front.look_at": [0.2, 0, 2]}, [], "looks away from the table"),
        ({"cameras.front.depth": False}, [], "must have depth"),
        ({"cameras.front.intrinsics.width": 10**6}, [], "past the limit"),
        ({"cameras.front.mount.pos": [0, 0, 0.1]}, [], "inside the robot"),
        ({"workspace.high": [0, 0, 0]}, [], "low is above high"),
        ({"base": {"pos": [0, 0, 0.9]}, "workspace.high": [1, 1, 2]}, [], "cannot point its tool down"),
        ({"model": "gone.xml"}, [], "gone.xml"),
        ({}, [('<body name="foot">', '<body name="foot"><freejoint/>')], "a fixed base"),
    ],
)
def test_a_wrong_profile_is_named(tmp_path, changes, model, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load_robot(edited(tmp_path, changes, model))


def test_a_wrong_profile_leaves_nothing_behind(tmp_path):
    wrong = edited(tmp_path, {"arms.arm.tool.body": "palm"})
    done = dworld("episode", "--task", BOWL, "--robot", wrong, "--out", tmp_path / "record", code=2)
    assert "valid: column, foot" in done.stderr
    assert not (tmp_path / "record").exists()


def test_an_edited_model_is_prepared_again(tmp_path):
    first = load_robot(edited(tmp_path))
    longer = load_robot(edited(tmp_path, model=[('pos="0 0 0.12"', 'pos="0 0 0.13"')]))
    rise = longer.tools(longer.home[None])[0] - first.tools(first.home[None])[0]
    assert rise.ravel() == pytest.approx([0, 0, 0.01])


def test_a_geared_servo_keeps_its_stiffness(tmp_path):
    geared = (
        '<general joint="pan" gear="2" gainprm="0.3" biastype="affine" biasprm="0 -50 -4" forcerange="-3 3"/>'
    )
    model = load_robot(edited(tmp_path, model=[('<motor joint="pan"/>', geared)])).model
    servo = model.actuator("robot/pan")
    assert (servo.gainprm[0], *servo.biasprm[1:3], servo.forcerange[1]) == pytest.approx((200, -200, -16, 6))


def test_a_servo_that_would_chatter_follows_a_ramp_smoothly(tmp_path):
    stiff = '<position joint="roll" kp="2000" kv="200" forcerange="-12 12"/>'
    robot = load_robot(edited(tmp_path, model=[('<motor joint="roll"/>', stiff)]))
    twin, targets = twins.World(Twin(mjcf="<mujoco/>"), robot), np.tile(robot.home, (60, 1))
    targets[:, 4] += 0.02 * np.arange(60)
    roll = rollout(twin, twin.qpos(joints=robot.home), targets).joints[:, 4]
    assert np.diff(roll[40:]) == pytest.approx(0.02, abs=2e-4)
    assert targets[-1, 4] - roll[-1] == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("name", MODELS)
def test_a_shipped_profile_keeps_its_model_and_masks_it(outside, name):
    source = outside / "robots" / MODELS[name]
    robot, original = load_robot(name, source), mujoco.MjModel.from_xml_path(str(source))
    assert len(robot.file.mjcf) < 400_000 and "file=" not in robot.file.mjcf
    assert robot.model.body_mass.sum() == pytest.approx(original.body_mass.sum(), rel=1e-4)
    assert (robot.model.geom_contype > 0).all()

    # The real meshes, seen from the side, against the skin.
    data = mujoco.MjData(original)
    for joint in map(original.joint, range(original.njnt)):
        data.qpos[joint.qposadr] = robot.posed(robot.home).joint(f"robot/{joint.name}").qpos
    mujoco.mj_kinematics(original, data)
    lens, pose = next(iter(robot.profile.cameras.values())).intrinsics, np.eye(4)
    base = np.array(robot.profile.base.pos)
    pose[:3] = np.c_[(1, 0, 0), (0, 0, -1), (0, 1, 0), (-0.25, -0.8, 0.25)]
    directions = cameras.pixel_rays(lens, 4) @ pose[:3, :3].T
    true = cameras.rays.cast(original, data, pose[:3, 3] - base, directions).depth
    skin = cameras.own_depth(robot, robot.home, lens, pose, 4)
    both = np.isfinite(true) & np.isfinite(skin)
    assert both.sum() > 0.93 * np.isfinite(true).sum() > 100
    assert np.median(np.abs(true[both] - skin[both])) < 0.001


def test_the_menagerie_package_supplies_the_model(outside, monkeypatch):
    pytest.importorskip("mujoco_menagerie")
    monkeypatch.setenv("MENAGERIE_ROOT", str(outside / "robots"))
    assert load_robot("aloha").arms == ["left", "right"]


def test_an_arm_that_sags_is_held_where_it_is_sent(outside):
    robot = load_robot("aloha", outside / "robots" / MODELS["aloha"])
    world, goal = SimulatedRobot.create("table", 0, robot.file), robot.home.copy()
    goal[:6] = 0.3, 0.1, 0.0, 0, 1.0, 0

    def miss(targets):
        for _ in range(100):
            world.step(targets)
        return np.linalg.norm(np.diff(robot.tools(np.array([goal, world.read()]))[0][:, 0], axis=0))

    assert miss(goal) > 0.015
    assert miss(joint_mapping.raw_targets(robot, goal)) < 0.007


def test_the_so101_fills_the_bowl(outside, tmp_path):
    robot = "--robot", "so101", "--robot-model", outside / "robots" / MODELS["so101"]
    assert (
        dworld_json("episode", "--task", BOWL, *robot, "--truth-out", "t.json", cwd=tmp_path)["status"]
        == "success"
    )
    assert json.loads((tmp_path / "t.json").read_text())["solved"] == {BOWL: True}


@pytest.fixture(scope="module")
def sagging(tmp_path_factory):
    return load_robot(edited(tmp_path_factory.mktemp("arm"), {"compensates_gravity": False}))


@given(
    st.lists(
        st.tuples(st.sampled_from([1, -1]), st.floats(-0.1, 0.1), st.floats(-0.4, 0.4)),
        min_size=5,
        max_size=5,
    )
)
def test_targets_come_back_as_they_were_sent(sagging, joints):
    encoders = {
        name: Encoder(sign=s, offset=o) for name, (s, o, _) in zip(sagging.joints, joints, strict=False)
    }
    robot = Robot(sagging.file.replace(calibration=Calibration(joints=encoders)))
    targets = robot.home + np.array([*(step for _, _, step in joints), 0])
    raw = joint_mapping.raw_targets(robot, targets)
    assert np.abs(joint_mapping.model_joints(robot, raw) - targets).max() > 1e-3
    assert joint_mapping.model_targets(robot, raw) == pytest.approx(targets, abs=1e-6)


@given(st.integers(0, 1000), st.tuples(*[st.floats(0.02, 0.1)] * 3))
def test_a_simplified_hull_stays_near_the_shape(seed, radii):
    directions = np.random.default_rng(seed).normal(size=(600, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    corners = meshes.hull(points := directions * radii)
    assert len(corners) <= meshes.HULL_CORNERS
    assert np.max((points @ directions.T).max(0) - (corners @ directions.T).max(0)) < 0.12 * max(radii)


def test_a_refitted_arm_keeps_its_delay_and_offsets_in_the_twin_and_the_simulator(tmp_path):
    fitted = """<general joint="pan" biastype="affine" gainprm="60" biasprm="3 -60 -3"
                         delay="0.06" nsample="40" interp="linear"/>"""
    robot = load_robot(
        edited(tmp_path, {"arms.arm.home": [0.4, -0.6, 0.5, 1.4, 0]}, [('<motor joint="pan"/>', fitted)])
    )
    assert (robot.profile.lead, robot.profile.lag_s) == pytest.approx((0.08, 0.15))
    rest, targets = robot.home + 0.05 * np.eye(6)[0], np.tile(robot.home, (41, 1))
    targets[1:, 0] += 0.02
    twin = twins.World(Twin(mjcf="<mujoco/>"), robot)
    predicted = rollout(twin, twin.qpos(joints=rest), targets).joints[:, 0]
    world, measured = SimulatedRobot.create("table", 0, robot.file), []
    for _ in targets:
        measured.append(world.read()[0])
        world.step(targets[-1])
    for pan in (predicted, np.array(measured)):
        assert pan[:4] == pytest.approx(pan[0], abs=5e-4) and pan[6] > pan[0] + 0.003
        assert pan[[0, -1]] == pytest.approx([0.45, 0.47], abs=0.005)
