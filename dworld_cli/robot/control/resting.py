"""The start of a stream, in which an arm only holds its place or lets go, and so can drive no force up."""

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
