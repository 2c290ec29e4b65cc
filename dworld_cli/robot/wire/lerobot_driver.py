"""A LeRobot follower with RealSense cameras, as a driver. It runs in LeRobot's environment."""

import contextlib
import importlib
import math
import os
import pkgutil
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from dworld_cli.robot.wire.description import Description
from dworld_cli.robot.wire.driver import Array, DriverError, Frame
from dworld_cli.robot.wire.lerobot_units import DEGREE, arms_of, motor_scales

_FOLLOWER, _RELEASE = "_follower", "disable_torque_on_disconnect"
_SETTINGS = {"use_degrees": True, _RELEASE: False, "idle_mode": "hold", "use_velocity_and_torque": True}
"""Each follower gets those that it has."""


def open_robot(
    description: Description, cameras: str = "", motors: str = "", gripper: str = "", **fields: str
) -> "LeRobot":
    """`cameras` is `NAME:SERIAL,...`, `motors` is LeRobot's for each joint, and `gripper` is `CLOSED:OPEN`.

    The other options are the fields of LeRobot's robot configuration.
    """
    try:
        from dworld_cli.robot.wire.realsense import RealSense

        robot = follower(fields)
    except ImportError as error:
        raise ValueError(
            f"{error}; give --python of an environment with lerobot, its extras for these motors, and "
            "lerobot[intelrealsense]"
        ) from error

    wanted = description.profile["cameras"]
    serials = dict(pair.partition(":")[::2] for pair in cameras.split(",") if pair)
    if (serials or len(wanted) > 1) and serials.keys() != wanted.keys():
        raise ValueError(f"give --option cameras={','.join(f'{name}:SERIAL' for name in wanted)}")
    with contextlib.ExitStack() as undo:
        opened = {}
        for name, camera in wanted.items():
            size = camera["intrinsics"]["width"], camera["intrinsics"]["height"]
            opened[name] = undo.enter_context(contextlib.closing(RealSense(*size, serials.get(name, ""))))
        driver = driver_for(robot)(description, robot, opened, motors, gripper)
        undo.pop_all()
    return driver


def follower(fields: Mapping[str, str]) -> Any:
    """LeRobot's robot for these options, not yet connected, counting in degrees and never letting go unasked."""
    import draccus
    import yaml
    from lerobot import robots
    from lerobot.utils.import_utils import register_third_party_plugins

    # A type is registered by importing it.
    for module in pkgutil.iter_modules(robots.__path__):
        if module.name.endswith(_FOLLOWER):
            importlib.import_module(f"{robots.__name__}.{module.name}")
    register_third_party_plugins()
    tree: dict[str, Any] = {"type": "so101_follower"}
    try:
        for path, text in fields.items():
            *parents, name = path.split(".")
            branch = tree
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[name] = yaml.safe_load(text) if text.startswith(("[", "{")) or text == "null" else text
        if tree["type"] not in (known := robots.RobotConfig.get_known_choices()):
            raise ValueError(f"unknown LeRobot follower {tree['type']!r}; valid: {', '.join(sorted(known))}")
        config = draccus.decode(robots.RobotConfig, tree)
    except (draccus.utils.DraccusException, yaml.YAMLError, TypeError, AttributeError) as error:
        raise ValueError(f"LeRobot cannot use these options: {error}") from error
    own = type(config).__module__.startswith(robots.__name__)
    for arm in [value for name, value in vars(config).items() if name.endswith("_arm_config")] or [config]:
        if not (own or hasattr(arm, "use_degrees")):
            raise ValueError(f"the type {config.type!r} has no `use_degrees`, so its units are unknown")
        for name, value in _SETTINGS.items():
            if hasattr(arm, name):
                setattr(arm, name, value)
    return robots.make_robot_from_config(config)


class LeRobot:
    def __init__(
        self,
        description: Description,
        robot: Any,
        cameras: Mapping[str, Any],
        motors: str = "",
        gripper: str = "",
    ) -> None:
        self._robot, self._cameras, self._arms = robot, cameras, list(arms_of(robot).values())
        names = _motor_names(description, robot, motors)
        self._keys = [f"{name}.pos" for name in names]
        uncalibrated = DriverError(
            "LeRobot has no calibration for these motors: run lerobot-calibrate, and give --option id="
        )
        if not all(arm.calibration for arm in self._arms):
            raise uncalibrated
        self._scales = motor_scales(description, robot, names, _ends(gripper) if gripper else None)
        for arm in self._arms:
            if (top := getattr(arm.config, "max_joint_speed_deg_s", math.inf) * DEGREE) < (
                description.profile["joint_speed"]
            ):
                raise ValueError(
                    f"LeRobot would slow the checked motion to {top:.2f} rad/s: raise "
                    "`max_joint_speed_deg_s`, or lower the profile's `joint_speed`"
                )
        self._holds_alone = all(hasattr(arm.config, _RELEASE) for arm in self._arms)
        if not (self._holds_alone or _attended()):
            raise ValueError("this follower goes limp when its server ends: serve it from a terminal")
        _connect(robot, self._arms)
        if not robot.is_calibrated:
            robot.disconnect()
            raise uncalibrated
        self._held = self.read()

    def _joints(self, values: Mapping[str, float]) -> Array:
        return self._scales.joints(np.array([values[key] for key in self._keys], float))

    def read(self) -> Array:
        self._observed = self._robot.get_observation()
        return self._joints(self._observed)

    def targets(self) -> Array:
        return self._held

    def step(self, targets: Array) -> Array:
        action = dict(zip(self._keys, self._scales.values(targets).tolist(), strict=True))
        # LeRobot may clip an action, and returns the one that it sent.
        self._held = self._joints(self._robot.send_action(action))
        return self._held

    def capture(self, camera: str, colour: bool) -> Frame:
        frame: Frame = self._cameras[camera].capture()
        return frame

    def glance(self, camera: str) -> tuple[Frame, float] | None:
        newest: tuple[Frame, float] | None = self._cameras[camera].glance()
        return newest

    def snapshot(self, camera: str) -> Array | None:
        image: Array | None = self._cameras[camera].snapshot()
        return image

    def close(self) -> None:
        """No gate is left to check a motion, and a limp arm falls: it holds until someone has it in hand."""
        try:
            if self._released():
                for arm in self._arms:
                    setattr(arm.config, _RELEASE, True)
        finally:
            self._robot.disconnect()
            for camera in self._cameras.values():
                camera.close()

    def _released(self) -> bool:
        otherwise = "leaves it holding" if self._holds_alone else "does so too"
        # The terminal may be gone.
        with contextlib.suppress(OSError, KeyboardInterrupt):
            print("the arm holds where it is, with its torque on", file=sys.stderr)
            if _attended():
                print(f"support it and press Enter to let it go limp; Ctrl-C {otherwise}", file=sys.stderr)
                return _next_line().endswith("\n")
        return False


class TorqueSensingLeRobot(LeRobot):
    """A follower whose motors report their torque with their position."""

    def efforts(self) -> Array:
        """As of the last `read`, which the server calls just before. A gripper's is its motor's torque."""
        torques = [self._observed[f"{key.removesuffix('.pos')}.torque"] for key in self._keys]
        return np.sign(self._scales.unit) * np.array(torques, float)


def driver_for(robot: Any) -> type[LeRobot]:
    """A serial servo's "load" is its duty cycle, which says no more than the following error does."""
    motors = [key.removesuffix(".pos") for key in robot.action_features if key.endswith(".pos")]
    sensing = all(f"{motor}.torque" in robot.observation_features for motor in motors)
    return TorqueSensingLeRobot if sensing else LeRobot


def _attended() -> bool:
    """Whether this process has the keyboard."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return False


def _next_line() -> str:
    """An Enter that was pressed while the server ran is no answer."""
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return sys.stdin.readline()


def _motor_names(description: Description, robot: Any, given: str) -> list[str]:
    joints, own = description.limits.joints, [key.removesuffix(".pos") for key in robot.action_features]
    own = [name for name in own if name.rpartition(".")[2] not in ("vel", "torque")]
    names = given.split(",") if given else joints
    if len(own) != len(joints):
        raise ValueError(f"the profile has {len(joints)} joints, and LeRobot has the motors {', '.join(own)}")
    if sorted(names) != sorted(own):
        raise ValueError(
            f"name LeRobot's motor for each of {', '.join(joints)}, as in --option motors={','.join(own)}"
        )
    return names


def _ends(text: str) -> tuple[float, float]:
    with contextlib.suppress(ValueError):
        closed, opened = map(float, text.split(":"))
        if 0 < abs(opened - closed) < math.inf:
            return closed, opened
    raise ValueError(f"--option gripper takes two different numbers as CLOSED:OPEN, not {text!r}")


def _connect(robot: Any, arms: list[Any]) -> None:
    """LeRobot drops the torque to configure its motors, which an arm that was left holding must be spared."""
    if not all(hasattr(getattr(arm, "bus", None), "resolution") for arm in arms):
        robot.connect(calibrate=False)
        return
    for arm in arms:
        arm.bus.connect()
        if not all(arm.bus.sync_read("Torque_Enable", normalize=False).values()):
            arm.bus.disconnect(disable_torque=False)
            arm.connect(calibrate=False)
