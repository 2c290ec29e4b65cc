"""A robot as the driver's side knows it, with its limits in the driver's own signs and zeros."""

import numpy as np

from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.robot.wire.description import Description, Limits


def describe(robot: Robot) -> Description:
    lower, upper = np.sort(joint_mapping.raw_joints(robot, robot.rig.range.T), axis=0)
    speed, lead = robot.speed_limits, np.full(len(robot.joints), robot.profile.lead)
    if robot.sags:
        # Its targets lead to hold up its weight, and that lead changes as it moves.
        least, most = np.clip(robot.rig.range.T, -4, 4)
        poses = np.random.default_rng(0).uniform(least, most, (200, len(lead)))
        led = joint_mapping.model_joints(robot, joint_mapping.raw_targets(robot, poses))
        speed, lead = 1.15 * speed, lead + np.abs(led - poses).max(0)
    # A gripper squeezes by leading its fingers; its actuator's force range is what limits it.
    lead[robot.grippers] = (upper - lower)[robot.grippers]
    limits = Limits(robot.joints, lower, upper, speed, lead, robot.profile.lag_s, PERIOD)
    return Description(robot.file.encode().decode(), limits, joint_mapping.raw_targets(robot, robot.home))
