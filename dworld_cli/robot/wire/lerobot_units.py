"""Between LeRobot's values for a follower's motors and the model's joints."""

import json
import math
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from dworld_cli.robot.wire.description import Description
from dworld_cli.robot.wire.driver import Array

DEGREE = math.pi / 180


@dataclass(frozen=True)
class MotorScales:
    """A joint is `zero + unit * LeRobot's value`, and a motor goes only to values from `least` to `most`."""

    zero: Array
    unit: Array
    least: Array
    most: Array

    def joints(self, values: Array) -> Array:
        return self.zero + self.unit * values

    def values(self, joints: Array) -> Array:
        return np.clip((joints - self.zero) / self.unit, self.least, self.most)


@dataclass(frozen=True)
class GripperTravel:
    """What LeRobot knows of a gripper's motor, in its own values."""

    closed: float
    opened: float | None
    """At the open stop, if one was recorded."""
    radians: float | None
    """By which the shaft opens for each unit of the value."""
    bounds: tuple[float, float] = (0.0, 100.0)


def arms_of(robot: Any) -> dict[str, Any]:
    """A follower's arms, by the prefix of their motors' names."""
    return {"left_": robot.left_arm, "right_": robot.right_arm} if hasattr(robot, "left_arm") else {"": robot}


def _travel(arm: Any, motor: str) -> GripperTravel:
    bus = getattr(arm, "bus", None)
    if bus is not None and hasattr(bus, "resolution"):
        # On a serial bus, 0 to 100 spans the counts between which this very gripper was calibrated.
        recorded, turn = arm.calibration[motor], bus.resolution(bus.motors[motor].model) - 1
        counts = recorded.range_max - recorded.range_min
        radians = 2 * math.pi * counts / turn / 100
        # A whole turn is the factory's range, with the horn fitted to close in its middle.
        return GripperTravel(0, 100, radians) if counts < turn else GripperTravel(50, None, radians)
    if soft := (getattr(arm.config, "joint_limits", None) or {}).get(motor):
        # CAN motors count degrees from where the gripper was closed. A soft limit gives only the direction.
        return GripperTravel(0, None, math.copysign(DEGREE, sum(soft)), soft)
    return GripperTravel(0, 100, None)


def motor_scales(
    description: Description, robot: Any, motors: list[str], ends: tuple[float, float] | None
) -> MotorScales:
    """`motors` follows the profile's joints. `ends` are the values at the ends of a gripper's range, closed first."""
    limits, file = description.limits, json.loads(description.robot)
    elements = ElementTree.fromstring(file["mjcf"]).iter("joint")
    sliding = {joint.get("name") for joint in elements if joint.get("type") == "slide"}
    rows = np.tile([0, DEGREE, -np.inf, np.inf], (len(motors), 1))
    for arm in description.profile["arms"].values():
        for joint in sliding.intersection(arm["joints"]):
            raise ValueError(
                f"the model's joint {joint!r} slides, and LeRobot counts an arm's joints in degrees"
            )
        gripper = arm["gripper"]
        i = limits.joints.index(gripper["joint"])
        # The model's own range, since a reading must mean the same before and after `calibrate`.
        encoder = file["calibration"]["joints"].get(gripper["joint"], {"sign": 1, "offset": 0})
        stops = np.sort(np.array([limits.lower[i], limits.upper[i]]) * encoder["sign"] + encoder["offset"])
        closed, opened = stops if gripper["open"] > gripper["closed"] else stops[::-1]
        prefix, owner = next(pair for pair in arms_of(robot).items() if motors[i].startswith(pair[0]))
        travel = _travel(owner, motors[i].removeprefix(prefix))
        if ends:
            travel = GripperTravel(*ends, None, travel.bounds)
        if travel.radians and gripper["joint"] not in sliding:
            unit = travel.radians * np.sign(opened - closed)
        elif travel.opened is not None:
            unit = (opened - closed) / (travel.opened - travel.closed)
        else:
            raise ValueError(
                f"LeRobot has not recorded how far {motors[i]!r} turns to open the fingers: give "
                "--option gripper=CLOSED:OPEN, its readings at the two ends"
            )
        rows[i] = closed - unit * travel.closed, unit, *travel.bounds
        if (
            not travel.bounds[0] - 1
            <= (needed := (gripper["open"] - rows[i, 0]) / unit)
            <= travel.bounds[1] + 1
        ):
            raise ValueError(
                f"the profile opens {motors[i]!r} to {needed:.0f}, and LeRobot moves it only from "
                f"{travel.bounds[0]:g} to {travel.bounds[1]:g}: calibrate it over its whole sweep, widen its "
                "`joint_limits`, or lessen `open` and `opening_m`"
            )
    return MotorScales(*rows.T)
