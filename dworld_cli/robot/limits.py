"""A robot's limits, in the form in which the driver's side enforces them."""

import numpy as np

from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.robot.wire.driver import Limits


def driver_limits(robot: Robot) -> Limits:
    lower, upper = robot.rig.range.T
    lead = np.full(len(robot.joints), robot.profile.lead)
    # A gripper squeezes by leading its fingers; its actuator's force range is what limits it.
    lead[robot.grippers] = (upper - lower)[robot.grippers]
    return Limits(robot.joints, lower, upper, robot.speed_limits, lead, robot.profile.lag_s, PERIOD)
