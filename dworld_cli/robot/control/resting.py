"""When in a stream an arm begins to move or to close its fingers. Until then it can drive no force up."""

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.model import Robot

STILL_RAD = 1e-4
SPRINGING_TICKS = 4
"""In which a twin that is drawn into the robot springs apart. Fingers close too little in them to count."""


def resting_ticks(robot: Robot, targets: Array) -> Array:
    """(arms,) for how many periods of (T + 1, joints) each arm neither moves nor closes its fingers."""
    shifts = np.abs(targets[1:] - targets[0])
    acts = np.diff(robot.closures(targets), axis=0) > STILL_RAD
    acts[:SPRINGING_TICKS] = False
    acts |= np.stack([shifts[:, robot.columns(arm)].max(1) > STILL_RAD for arm in robot.arms], 1)
    return np.vstack([acts, np.ones(len(robot.arms), bool)]).argmax(0)


def closing_starts(robot: Robot, targets: Array) -> Array:
    """(T + 1, arms) the first few periods of each closing of the fingers along (T + 1, joints)."""
    closing = np.diff(robot.closures(targets), axis=0, prepend=robot.closures(targets[:1])) > STILL_RAD
    return closing & ~np.pad(closing, ((SPRINGING_TICKS, 0), (0, 0)))[: len(closing)]
