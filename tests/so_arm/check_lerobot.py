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
from lerobot.robots import Robot
from rig import COUNTS_PER_RAD, MOTORS, RANGES, REST, Servos, SimulatedArm, SoftwareCamera
from websockets.sync.client import connect

from dworld_cli.robot.wire import messages
from dworld_cli.robot.wire.__main__ import open_driver
from dworld_cli.robot.wire.description import Description
from dworld_cli.robot.wire.driver import DriverError, frame_fault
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
    np.testing.assert_allclose(
        servos.values("goal_position"), [*(2048 + targets[:5] * COUNTS_PER_RAD), 3300], atol=1
    )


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


def test_a_frame_is_fresh_and_a_silent_camera_is_an_error(start, camera):
    driver = start()
    camera.depth[:] = 4000
    assert driver.capture("front", False).depth[240, 320] == 4000
    camera.sending = False
    with pytest.raises(DriverError, match="no frame"):
        driver.capture("front", False)


def test_it_moves_over_the_protocol_and_is_parked_before_the_torque_goes(start, servos):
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
    assert servos.released_at is None
    driver.close()
    np.testing.assert_allclose(servos.released_at[:5], REST[:5], atol=5)
    assert servos.closed


def test_an_arm_that_cannot_park_keeps_its_torque(start, servos):
    driver = start()
    driver.step(DESCRIPTION.home + np.array([1, 0, 0, 0, 0, 0]))
    for _ in range(10):
        driver.read()
    servos.blocked = True
    with pytest.raises(DriverError, match="in the way"):
        driver.close()
    assert servos.closed and servos.values("torque_enable").all()


def test_what_is_wrong_is_named(start):
    for option, kind, cause in (
        ("id=other", DriverError, "lerobot-calibrate"),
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
