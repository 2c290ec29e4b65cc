"""The LeRobot driver on the real `lerobot` and `pyrealsense2`. `just lerobot` runs it."""

import json
import os
import subprocess
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyrealsense2 as rs
import pytest
from arms import running
from lerobot.motors import SerialMotorsBus
from lerobot.robots import Robot, RobotConfig
from rig import COUNTS_PER_RAD, MOTORS, RANGES, REST, Servos, SimulatedArm, SoftwareCamera
from websockets.sync.client import connect

from dworld_cli.robot.wire import lerobot_driver, messages
from dworld_cli.robot.wire.__main__ import open_driver
from dworld_cli.robot.wire.description import Description
from dworld_cli.robot.wire.driver import DriverError, ReportsEfforts, frame_fault, is_image
from dworld_cli.robot.wire.lerobot_units import arms_of
from dworld_cli.robot.wire.listener import Listener
from dworld_cli.robot.wire.realsense import RealSense
from dworld_cli.robot.wire.service import Service

DESCRIPTION = Description.parse(Path(os.environ["DWORLD_DESCRIPTION"]).read_bytes())


@pytest.fixture
def camera(monkeypatch, request):
    made, pipeline = SoftwareCamera(**getattr(request, "param", {})), rs.pipeline

    def plugged_in():
        (opened := pipeline()).set_device(made.device)
        return opened

    monkeypatch.setattr(rs, "pipeline", plugged_in)
    yield made
    made.close()


@pytest.fixture
def servos(monkeypatch):
    made = Servos()
    monkeypatch.setattr(SerialMotorsBus, "_open_bus", lambda bus: made)
    monkeypatch.setattr(SerialMotorsBus, "ping", lambda bus, motor: 777)
    return made


@pytest.fixture
def start(servos, camera, tmp_path):
    entries = {
        name: {"id": i, "drive_mode": 0, "homing_offset": 0, "range_min": low, "range_max": high}
        for i, (name, (low, high)) in enumerate(RANGES.items(), 1)
    }
    (tmp_path / "arm.json").write_text(json.dumps(entries))
    options = ["port=none", "id=arm", f"calibration_dir={tmp_path}"]
    return lambda *more: open_driver("lerobot", DESCRIPTION, [*options, *more])


def test_joints_are_radians_and_the_gripper_opens_upwards(start, servos):
    driver, limits = start(), DESCRIPTION.limits
    assert isinstance(driver._robot, Robot) and limits.joints == MOTORS
    np.testing.assert_allclose(driver.read()[:5], (np.array(REST[:5]) - 2048) / COUNTS_PER_RAD)
    assert driver.read()[5] == pytest.approx(limits.lower[5])
    targets = np.array([0.5, -1.0, 1.0, 0.25, -2.0, limits.upper[5]])
    np.testing.assert_allclose(driver.step(targets), targets)
    counts = np.r_[2048 + targets[:5] * COUNTS_PER_RAD, 1900 + np.radians(110) * COUNTS_PER_RAD]
    np.testing.assert_allclose(servos.values("goal_position"), counts, atol=1.1)


def test_the_action_that_lerobot_really_sent_is_reported(start):
    driver = start("max_relative_target=2.0")
    rest = driver.read()
    sent = driver.step(rest + np.array([0.5, 0, 0, 0, 0, 0]))
    assert sent[0] - rest[0] == pytest.approx(np.radians(2)) and np.array_equal(sent, driver.targets())


def test_depth_is_aligned_to_colour_and_has_the_devices_scale_and_lens(start, camera):
    frame = start("cameras=front:123456").capture("front", True)
    assert not frame_fault(vars(frame), True) and (frame.fx, frame.cx) == (600, 319.5)
    assert frame.depth[50, 50] * frame.depth_unit == pytest.approx(0.6) and frame.rgb[0, 0, 0] == 200
    columns = np.flatnonzero(frame.depth[240] == 3000)
    edges = 319.5 + 600 * (np.array([-40, 40]) / 380 + camera.BASELINE / 0.3)
    np.testing.assert_allclose(columns[[0, -1]], edges, atol=2)


@pytest.mark.parametrize("camera", [{"distortion": -0.06}], indirect=True)
def test_a_lens_is_undistorted(camera):
    column = np.flatnonzero(RealSense(640, 480).capture().rgb[240, :, 1]).mean()
    x = (column - 319.5) / 600
    assert 319.5 + 600 * x * (1 - 0.06 * x * x) == pytest.approx(601.5, abs=0.7) and column > 604


def test_a_snapshot_is_the_newest_image_and_never_waits(start, camera):
    driver = start()
    camera.rgb[..., 2] = 77
    fresh = driver.capture("front", True).rgb
    assert np.array_equal(next(filter(is_image, map(driver.snapshot, ["front"] * 10**7))), fresh)
    camera.sending = False
    assert any(driver.snapshot("front") is None for _ in range(3))


@pytest.mark.parametrize("camera", [{}, {"distortion": -0.06}], indirect=True)
def test_a_glance_is_a_thinned_capture_with_its_age_and_leaves_the_snapshot(start, camera):
    driver, camera.lag_s = start(), 0.5
    whole = driver.capture("front", False)
    frame, age = next(filter(None, map(driver.glance, ["front"] * 10**7)))
    assert not frame_fault(vars(frame), False) and np.array_equal(frame.depth, whole.depth[::4, ::4])
    assert (frame.fx, frame.cx, frame.depth_unit) == (whole.fx / 4, whole.cx / 4, whole.depth_unit)
    assert age >= 0.5 and is_image(driver.snapshot("front"))
    camera.sending = False
    assert any(driver.glance("front") is None for _ in range(3))


def test_a_frame_is_fresh_and_a_silent_camera_is_an_error(start, camera):
    driver = start()
    camera.depth[:] = 4000
    assert driver.capture("front", False).depth[240, 320] == 4000
    camera.sending = False
    with pytest.raises(DriverError, match="no frame"):
        driver.capture("front", False)


def test_it_moves_over_the_protocol_and_then_holds_where_it_is(start, servos):
    driver, replies = start(), []

    def client():
        with connect(listener.url, proxy=None) as socket:

            def ask(**request):
                socket.send(messages.pack(request))
                return messages.unpack(socket.recv(10))

            rows, chunk = (
                np.linspace(ask(op="read")["targets"], DESCRIPTION.home, 101)[1:],
                ask(op="begin")["chunk"],
            )
            replies.extend(
                ask(op="move", chunk=chunk, start=i, targets=rows[i : i + 25]) for i in range(0, 100, 25)
            )

    with Listener(port=0) as listener:
        threading.Thread(target=client).start()
        with listener.client(10) as channel:
            Service(channel, driver, DESCRIPTION).run()
    np.testing.assert_allclose(replies[-1]["joints"][-1], DESCRIPTION.home, atol=0.02)
    goals, releases = servos.values("goal_position"), servos.releases
    driver.close()
    assert servos.closed and servos.values("torque_enable").all()
    np.testing.assert_array_equal(servos.values("goal_position"), goals)
    np.testing.assert_allclose(start().read(), DESCRIPTION.home, atol=0.02)
    assert servos.releases == releases


@pytest.fixture
def keyboard(monkeypatch):
    """The far end of a terminal that this process has in the foreground."""
    far, near = os.openpty()
    with os.fdopen(near) as terminal, os.fdopen(far, "wb", 0) as keys:
        monkeypatch.setattr("sys.stdin", terminal)
        monkeypatch.setattr(os, "tcgetpgrp", lambda descriptor: os.getpgrp())
        yield keys


@pytest.mark.parametrize(("answer", "holding"), [(b"\n", False), (b"\x04", True)])
def test_only_an_answer_lets_the_arm_go_limp(start, servos, keyboard, answer, holding):
    driver, ended = start(), threading.Event()
    keyboard.write(b"\n")

    def press():
        while not ended.wait(0.3):
            keyboard.write(answer)

    (operator := threading.Thread(target=press)).start()
    driver.close()
    ended.set()
    operator.join()
    assert servos.values("torque_enable").tolist() == [holding] * 6


def calibrate(folder, name, motors, low, high):
    fields = {"drive_mode": 0, "homing_offset": 0, "range_min": low, "range_max": high}
    entries = {motor: {"id": i} | fields for i, motor in enumerate(motors, 1)}
    (folder / f"{name}.json").write_text(json.dumps(entries))


def described(motors, sliding=False):
    """A robot with a joint for each motor, whose grippers open from 0 to 0.04 m or 1 rad."""
    opened, arms, chain = 0.04 if sliding else 1.0, {}, []
    for motor in motors:
        if motor.endswith("gripper"):
            arms[motor], chain = (
                {"joints": chain, "gripper": {"joint": motor, "open": opened, "closed": 0}},
                [],
            )
        else:
            chain.append(motor)
    joints = "".join(f'<joint name="{name}" type="{"slide" if sliding else "hinge"}"/>' for name in arms)
    profile = {"arms": arms, "joint_speed": 0.25}
    robot = {"profile": profile, "calibration": {"joints": {}}, "mjcf": f"<mujoco>{joints}</mujoco>"}
    zeros = np.zeros(len(motors))
    limits = replace(DESCRIPTION.limits, joints=motors, lower=zeros, upper=zeros + opened)
    return Description(json.dumps(robot), limits, zeros)


# The calibrated range, whether the fingers slide, the option `gripper`, and LeRobot's value when half open.
FOLLOWERS = {
    "so_follower": ((2000, 3000), False, "", 0.5 * COUNTS_PER_RAD / 10),
    "so100_follower": ((2000, 3000), True, "", 50),
    "so101_follower": ((2000, 3500), False, "", 0.5 * COUNTS_PER_RAD / 15),
    "koch_follower": ((2000, 2800), False, "", 0.5 * COUNTS_PER_RAD / 8),
    "omx_follower": ((0, 4095), False, "", 50 + 50 / (2 * np.pi)),
    "openarm_follower": ((-90, 90), True, "0:-60", -30),
    "rebot_b601_follower": ((-270, 0), False, "", -np.degrees(0.5)),
    "yam_follower": ((0, 300), True, "", 50),
}
TYPES = [kind for kind in FOLLOWERS if kind != "so_follower"]
TYPES += [f"bi_{kind}_follower" for kind in ("so", "openarm", "rebot_b601", "yam")]


@pytest.mark.parametrize("kind", TYPES)
def test_every_follower_is_sent_its_own_units(kind, tmp_path, monkeypatch, keyboard):
    """LeRobot's own classes, up to where they would talk to the motors."""
    span, sliding, gripper, half_open = FOLLOWERS[kind.removeprefix("bi_")]
    options = {"type": kind, "id": "arm", "calibration_dir": str(tmp_path)}
    for side in ("left_arm_config.", "right_arm_config.") if kind.startswith("bi_") else ("",):
        options[f"{side}port"] = f"{side}none"
        options |= {f"{side}side": "left"} if "openarm" in kind else {}
        options |= {f"{side}gravity_compensation": "false"} if "yam" in kind else {}
    for name in "yam_follower", "rebot_b601_follower":
        monkeypatch.setattr(f"lerobot.robots.{name}.{name}.require_package", lambda *_, **__: None)
    bare = lerobot_driver.follower(options)
    assert sorted(name for name in RobotConfig.get_known_choices() if "follower" in name) == sorted(TYPES)
    for arm in arms_of(bare).values():
        calibrate(tmp_path, arm.id, [key[:-4] for key in arm.action_features if key.endswith(".pos")], *span)
    robot = lerobot_driver.follower(options)
    sent = {key: 0.0 for key in bare.action_features if key.endswith(".pos")}
    torques = {key: 1.5 for key in bare.observation_features if key.endswith(".torque")}
    monkeypatch.setattr(lerobot_driver, "_connect", lambda *_: None)
    monkeypatch.setattr(type(robot), "is_calibrated", True)
    robot.get_observation, robot.send_action = (
        lambda: sent | torques,
        lambda action: sent.update(action) or action,
    )
    description = described([key.removesuffix(".pos") for key in sent], sliding)
    if gripper:
        with pytest.raises(ValueError, match="gripper=CLOSED:OPEN"):
            lerobot_driver.LeRobot(description, robot, {})
    driver = lerobot_driver.driver_for(robot)(description, robot, {}, gripper=gripper)
    driver.step(targets := description.limits.upper / 2)
    wanted = [half_open if "gripper" in key else np.degrees(targets[0]) for key in sent]
    assert list(sent.values()) == pytest.approx(wanted) and driver.read() == pytest.approx(targets)
    assert isinstance(driver, ReportsEfforts) == ("openarm" in kind or "yam" in kind)
    if isinstance(driver, ReportsEfforts):
        assert driver.efforts().tolist() == [
            -1.5 if "gripper" in key and half_open < 0 else 1.5 for key in sent
        ]
    for arm in arms_of(robot).values():
        assert getattr(arm.config, "use_degrees", True)
        assert not getattr(arm.config, "disable_torque_on_disconnect", False)


def test_two_arms_each_have_their_own_bus_and_sweep(tmp_path, monkeypatch):
    buses = {"left": Servos(), "right": Servos()}
    monkeypatch.setattr(SerialMotorsBus, "_open_bus", lambda bus: buses[bus.port])
    monkeypatch.setattr(SerialMotorsBus, "ping", lambda bus, motor: 777)
    options = {"type": "bi_so_follower", "id": "pair", "calibration_dir": str(tmp_path)}
    for side, high in ("left", 3000), ("right", 3400):
        calibrate(tmp_path, f"pair_{side}", MOTORS, 1900, high)
        for registers in buses[side].registers.values():
            registers.update(min_position_limit=1900, max_position_limit=high)
        options[f"{side}_arm_config.port"] = side
    motors = [f"{side}_{motor}" for side in ("right", "left") for motor in MOTORS]
    description = described([f"model/{motor}" for motor in motors])
    driver = lerobot_driver.LeRobot(description, lerobot_driver.follower(options), {}, ",".join(motors))
    driver.step(np.r_[[0] * 5, 0.8, [0] * 5, 0.4])
    driver.close()
    for side, angle in ("right", 0.8), ("left", 0.4):
        assert buses[side].values("goal_position")[5] == pytest.approx(1900 + angle * COUNTS_PER_RAD, abs=1)
        assert buses[side].values("torque_enable").all()


def test_what_is_wrong_is_named(start, tmp_path):
    calibrate(tmp_path, "narrow", MOTORS, 1900, 2200)
    for option, kind, cause in (
        ("id=other", DriverError, "lerobot-calibrate"),
        ("id=narrow", ValueError, "whole sweep"),
        ("type=so102", ValueError, "bi_so_follower"),
        ("motors=a,b", ValueError, "motors=shoulder_pan,"),
        ("gripper=3", ValueError, "CLOSED:OPEN"),
        ("speed=3", ValueError, "speed"),
        ("cameras=wrist:1", ValueError, "front:SERIAL"),
    ):
        with pytest.raises(kind, match=cause):
            start(option)


@pytest.mark.parametrize("camera", [{"focal": (460.0, 460.0), "baseline": 0.0}], indirect=True)
def test_a_whole_episode(start, camera, monkeypatch, tmp_path):
    """dworld's simulator is the arm and the view. The client knows only the driver, and runs in real time."""
    task, truth, record = "put the blue block in the bowl", tmp_path / "truth.json", tmp_path / "episode"
    (tmp_path / "robot.json").write_text(DESCRIPTION.robot)
    robot = json.loads(DESCRIPTION.robot)
    mount = robot["profile"]["cameras"]["front"]["mount"]
    robot["calibration"]["cameras"] = {"front": {"pos": mount["pos"], "quat": mount["quat"]}}
    world = "--robot", tmp_path / "robot.json", "--scene", "bowl", "--truth-out", truth, "--port", 0
    with running("dworld", "serve", *world) as (_, url), connect(url, proxy=None, max_size=None) as socket:
        arm = SimulatedArm(socket, DESCRIPTION.limits)
        monkeypatch.setattr(SerialMotorsBus, "_open_bus", lambda bus: arm)
        driver = start("max_relative_target=4.0")
        through_librealsense = driver.capture

        def capture(name, colour):
            frame = arm.ask(op="capture", camera=name, colour=True)
            camera.depth[:] = frame["depth"] * round(frame["depth_unit"] / camera.UNIT)
            camera.rgb[:] = frame["rgb"]
            return through_librealsense(name, colour)

        driver.capture = capture
        with Listener(port=0) as listener:
            command = ["dworld", "episode", "--task", task, "--robot", listener.url, "--out", record, "--yes"]
            with subprocess.Popen(command) as client, listener.client(120) as channel:
                Service(channel, driver, replace(DESCRIPTION, robot=json.dumps(robot))).run()
    assert client.returncode == 0 and json.loads(truth.read_text())["solved"][task]
    subprocess.run(["dworld", "show", record, "--verify"], check=True)
