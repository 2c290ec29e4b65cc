"""Between the model's joints and the numbers of a policy or a data set, which are the driver's own."""

import math

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.policy import Conventions, Units
from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.model import Robot


class JointUnits:
    """A driver's value is `zero + unit * the policy's`. The arrays are (..., joints)."""

    def __init__(self, robot: Robot, conventions: Conventions) -> None:
        self._robot, model = robot, robot.model
        self.names = [f"{joint.replace('/', '_')}.pos" for joint in robot.joints]
        self._zero, self._unit = np.zeros(len(robot.joints)), np.ones(len(robot.joints))
        hinged = model.jnt_type[model.dof_jntid[robot.rig.dofs]] == mujoco.mjtJoint.mjJNT_HINGE
        sweep, lerobot = conventions.gripper_sweep_deg, conventions.units is Units.LEROBOT
        if sweep and not (lerobot and hinged[robot.grippers].all()):
            raise BadInput("gripper_sweep_deg is for hinged grippers, with units=lerobot")
        if lerobot:
            self._unit[hinged] = math.pi / 180
            for column, arm in zip(robot.grippers, robot.profile.arms.values(), strict=True):
                closed, opened = robot.rig.range[column][
                    :: 1 if arm.gripper.open > arm.gripper.closed else -1
                ]
                travel = math.copysign(math.radians(sweep), opened - closed) if sweep else opened - closed
                self._zero[column], self._unit[column] = closed, travel / 100

    def state(self, joints: Array) -> Array:
        return self._values(joint_mapping.raw_joints(self._robot, joints))

    def actions(self, targets: Array) -> Array:
        return self._values(joint_mapping.raw_targets(self._robot, targets))

    def targets(self, actions: Array) -> Array:
        """A gripper that is told to go past a stop goes to that stop, as LeRobot's motor buses have it."""
        robot = self._robot
        targets = joint_mapping.model_targets(robot, self._zero + self._unit * actions)
        targets[..., robot.grippers] = targets[..., robot.grippers].clip(*robot.rig.range[robot.grippers].T)
        return targets

    def _values(self, raw: Array) -> Array:
        return ((raw - self._zero) / self._unit).astype(np.float32)
