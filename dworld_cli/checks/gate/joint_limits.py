"""The gate's `limits` for actions that give joint targets: the joints' ranges, and the tools' steps."""

from collections.abc import Iterator, Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import ACTION_PERIODS, Action
from dworld_cli.formats.records.reports import Refusal
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import geometry
from dworld_cli.robot.control.controller import waypoints
from dworld_cli.robot.model import Robot

_ROUNDING, _AT_THE_STOP = 1.01, 1e-6


def least_periods(robot: Robot, points: Array, settings: Settings) -> Array:
    """(H, arms) for (H + 1, joints): how long each step takes a tool that is no faster than tool poses may ask."""
    pos, quat = robot.tools(points)
    shifts, turns = np.linalg.norm(np.diff(pos, axis=0), axis=-1), geometry.angle_between(quat[:-1], quat[1:])
    return (
        ACTION_PERIODS * np.maximum(shifts / settings.max_step_m, turns / settings.max_step_rad) / _ROUNDING
    )


def joint_limits(
    robot: Robot, start: Array, actions: Sequence[Action], settings: Settings
) -> Iterator[Refusal]:
    if not any(action.joints for action in actions):
        return
    points = waypoints(robot, start, actions)
    # An arm at rest on its stops may be outside the model's range. It may come in, not go further out.
    low, high = np.minimum(robot.rig.range[:, 0], start), np.maximum(robot.rig.range[:, 1], start)
    margins = np.minimum(points[1:] - low, high - points[1:])
    for action, column in np.argwhere(margins < -_AT_THE_STOP)[:1].tolist():
        joint, margin = robot.joints[column], margins[action, column]
        message = f"joint {joint} would be {-margin:.3g} past the end of its range"
        yield Refusal(check="limits", message=message, action=action, bodies=[joint], margin=margin)
        return
    allowed = np.array([[min(action.periods, ACTION_PERIODS)] for action in actions])
    shares = least_periods(robot, points, settings) / allowed
    # A whole turn of a joint leaves its tool where it was.
    for a, arm in enumerate(robot.arms):
        widest = np.abs(np.diff(points[:, robot.columns(arm)], axis=0)).max(1)
        shares[:, a] = np.maximum(shares[:, a], widest / np.pi)
    for action, a in np.argwhere(shares > 1)[:1].tolist():
        message = (
            f"arm {robot.arms[a]} steps {shares[action, a]:.1f} times as far as it may: "
            f"{settings.max_step_m} m and {settings.max_step_rad} rad in an action of 0.2 s"
        )
        margin = settings.max_step_m * (1 - shares[action, a])
        yield Refusal(check="limits", message=message, action=action, bodies=[robot.arms[a]], margin=margin)
