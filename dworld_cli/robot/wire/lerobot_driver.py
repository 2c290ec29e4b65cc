"""A LeRobot arm with RealSense cameras, as a driver. It runs in LeRobot's environment."""

import contextlib
import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dworld_cli.robot.wire.description import Description
from dworld_cli.robot.wire.driver import Array, DriverError, Frame
from dworld_cli.robot.wire.servo import TargetLimiter

PARKING_SPEED = 0.2
"""As a share of the speed limits."""
NEAR_REST_RAD = 0.3
BLOCKED_RAD = 0.2


def open_robot(description: Description, cameras: str = "", **fields: str) -> "LeRobot":
    """`cameras` is `NAME:SERIAL,...`. The other options are the fields of LeRobot's robot configuration."""
    try:
        import draccus
        from lerobot.robots import RobotConfig, koch_follower, make_robot_from_config, so_follower  # noqa: F401
        from lerobot.utils.import_utils import register_third_party_plugins

        from dworld_cli.robot.wire.realsense import RealSense
    except ImportError as error:
        raise ValueError(
            f"{error}; give --python of an environment with lerobot[feetech,intelrealsense]"
        ) from error

    wanted = description.profile["cameras"]
    serials = dict(pair.partition(":")[::2] for pair in cameras.split(",") if pair)
    if (serials or len(wanted) > 1) and serials.keys() != wanted.keys():
        raise ValueError(f"give --option cameras={','.join(f'{name}:SERIAL' for name in wanted)}")
    register_third_party_plugins()
    # The torque stays on unless the arm has been parked, whatever ends this process.
    forced = {"use_degrees": True, "disable_torque_on_disconnect": False}
    if "max_relative_target" in fields:
        forced["max_relative_target"] = json.loads(fields["max_relative_target"])
    try:
        config = draccus.decode(RobotConfig, {"type": "so101_follower"} | fields | forced)
    except draccus.utils.DraccusException as error:
        raise ValueError(f"LeRobot cannot use these options: {error}") from error
    robot = make_robot_from_config(config)
    with contextlib.ExitStack() as undo:
        opened = {}
        for name, camera in wanted.items():
            size = camera["intrinsics"]["width"], camera["intrinsics"]["height"]
            opened[name] = undo.enter_context(contextlib.closing(RealSense(*size, serials.get(name, ""))))
        driver = LeRobot(description, robot, opened)
        undo.pop_all()
    return driver


class LeRobot:
    """LeRobot counts arm joints in degrees, and a gripper's whole range from 0 (closed) to 100 (open)."""

    def __init__(self, description: Description, robot: Any, cameras: Mapping[str, Any]) -> None:
        self._robot, self._cameras, self._description = robot, cameras, description
        self._keys = [f"{joint}.pos" for joint in description.limits.joints]
        if set(self._keys) != set(robot.action_features):
            motors = ", ".join(key.removesuffix(".pos") for key in robot.action_features)
            raise ValueError(f"the profile's joints must be named as LeRobot's motors: {motors}")
        self._zero, self._unit, self._arm = _scales(description)
        robot.connect(calibrate=False)
        if not robot.is_calibrated:
            robot.disconnect()
            raise DriverError(
                "LeRobot has no calibration for these motors: run lerobot-calibrate, and give --option id="
            )
        self._held = self._rest = self.read()

    def _joints(self, values: Mapping[str, float]) -> Array:
        return self._zero + self._unit * np.array([values[key] for key in self._keys], float)

    def read(self) -> Array:
        return self._joints(self._robot.get_observation())

    def targets(self) -> Array:
        return self._held

    def step(self, targets: Array) -> Array:
        action = dict(zip(self._keys, ((targets - self._zero) / self._unit).tolist(), strict=True))
        # LeRobot may clip an action, and returns the one that it sent.
        self._held = self._joints(self._robot.send_action(action))
        return self._held

    def capture(self, camera: str, colour: bool) -> Frame:
        frame: Frame = self._cameras[camera].capture()
        return frame

    def close(self) -> None:
        """A limp arm falls, so the torque goes off only once it is back where it was found, at rest."""
        try:
            far = np.abs(self.read() - self._rest)[self._arm].max() > NEAR_REST_RAD
            print("parking the arm; Ctrl-C again leaves it where it is, with its torque on", file=sys.stderr)
            # Home is clear of the table, which the straight way to the rest pose may not be.
            for goal in [self._description.home, self._rest] if far else [self._rest]:
                self._creep(np.where(self._arm, goal, self._held))
            self._robot.config.disable_torque_on_disconnect = True
        finally:
            self._robot.disconnect()
            for camera in self._cameras.values():
                camera.close()

    def _creep(self, goal: Array) -> None:
        limits, start = self._description.limits, self._held
        # The rest pose may lie past the model's range, against the motors' stops.
        wider = replace(limits, lower=np.minimum(limits.lower, goal), upper=np.maximum(limits.upper, goal))
        servo = TargetLimiter(self, wider, lockstep=False)
        ticks = int(np.ceil(np.max(np.abs(goal - start) / (PARKING_SPEED * limits.speed * limits.period))))
        for target in np.linspace(start, goal, ticks + 1)[1:]:
            servo.step(target)
            if np.abs(servo.measured - target)[self._arm].max() > BLOCKED_RAD:
                self.step(np.where(self._arm, servo.measured, self._held))
                raise DriverError(
                    "something is in the way of parking; the arm holds where it is, with its torque on"
                )


def _scales(description: Description) -> tuple[Array, Array, Array]:
    """A joint is `zero + unit * LeRobot's value`. Also which joints are not grippers."""
    limits, encoders = description.limits, json.loads(description.robot)["calibration"]["joints"]
    zero, unit = np.zeros(len(limits.joints)), np.full(len(limits.joints), np.pi / 180)
    arm = np.ones(len(limits.joints), bool)
    for gripper in (each["gripper"] for each in description.profile["arms"].values()):
        i, encoder = (
            limits.joints.index(gripper["joint"]),
            encoders.get(gripper["joint"], {"sign": 1, "offset": 0}),
        )
        # The model's own range, since a reading must mean the same before and after `calibrate`.
        ends = np.sort(np.array([limits.lower[i], limits.upper[i]]) * encoder["sign"] + encoder["offset"])
        closed, opened = ends if gripper["open"] > gripper["closed"] else ends[::-1]
        zero[i], unit[i], arm[i] = closed, (opened - closed) / 100, False
    return zero, unit, arm
