"""The driver's own clamp, run again over a recorded motion: were these the targets that it had to send?"""

from typing import cast

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.motion import Motion
from dworld_cli.robot.control import joint_mapping, retreat
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.model import Robot
from dworld_cli.robot.wire.driver import Driver
from dworld_cli.robot.wire.servo import TargetLimiter

RESOLUTION = 1e-3
"""Of a joint's range, or of a turn if that is less. A driver may round a target to its servo's steps."""


class _Recorded:
    """A driver that answers as the real one did, and keeps what it is asked to send."""

    def __init__(self, joints: Array, sent: Array) -> None:
        self._joints, self._sent, self.asked = joints, sent, [sent[0]]

    def read(self) -> Array:
        return self._joints[len(self.asked) - 1]

    def targets(self) -> Array:
        return self._sent[len(self.asked) - 1]

    def step(self, targets: Array) -> Array:
        self.asked.append(targets)
        return self.targets()


def first_departure(robot: Robot, targets: Array, motion: Motion) -> tuple[int, str, float] | None:
    """The row, joint and distance [rad or m] at which `motion.sent` strays from the clamped (T + 1, joints).

    A retreat follows the last of those targets, and has to go back along what was sent. Where it ends, it may
    give way a little.
    """
    back = retreat.retraced(robot, motion.sent[: len(targets)], motion.retreat)
    turn = retreat.turning_point(motion.retreat)
    returned = retreat.rejoined(robot, motion.sent[len(targets) - 1 + turn], back[turn:])
    limits, sent = describe(robot).limits, joint_mapping.raw_targets(robot, motion.sent)
    measured = joint_mapping.raw_joints(robot, motion.joints)
    driver = _Recorded(measured, sent)
    for part in (targets[1:], back[:turn], returned):
        servo = TargetLimiter(cast(Driver, driver), limits, lockstep=True)
        for target in joint_mapping.raw_targets(robot, part):
            servo.step(target)
    asked, resolution = (
        np.array(driver.asked),
        RESOLUTION * np.minimum(limits.upper - limits.lower, 2 * np.pi),
    )
    gaps = np.abs(sent - asked)
    # The driver reads its joints a moment after they were measured here.
    meanwhile = np.abs(np.diff(measured, axis=0, prepend=measured[:1])) / 2
    for origin, slack in ((measured, resolution + meanwhile), (sent, resolution)):
        gaps[_clipped(asked, sent, np.r_[sent[:1], origin[:-1]], slack)] = 0
    ended = len(targets) + np.flatnonzero(motion.retreat == motion.retreat[-1:])[1:]
    gaps[ended] -= retreat.MOST_GIVE_RAD
    for row, column in np.argwhere(gaps > resolution):
        return int(row), robot.joints[column], float(gaps[row, column])
    return None


def _clipped(asked: Array, sent: Array, origins: Array, slack: Array) -> Array:
    """Which targets a driver's own limit explains, as LeRobot's `max_relative_target` does.

    Such a target falls short of the one asked for, and no other of that joint is farther from its origin.
    """
    wanted, granted = asked - origins, sent - origins
    limit = (np.abs(granted) - slack).max(0)
    short = (np.abs(granted) < np.abs(wanted)) & (granted * wanted > 0)
    return short & (np.abs(granted) + slack >= limit)
