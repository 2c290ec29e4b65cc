"""An arm's rigid-body and servo dynamics along a path, as far as feeling and predicting a contact need them."""

from dataclasses import dataclass
from typing import Self

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.model import Robot

DRAG_SHARE = 0.5
"""Of a servo's torque, that the air may take. One that saturates falls behind, and feels no contact."""


def servo_gains(robot: Robot) -> tuple[Array, Array]:
    """(joints,) stiffness and damping with which each joint resists being held back.

    A servo that saturates within the profile's `lead` counts as one that just gets there.
    """
    model, rig = robot.model, robot.rig
    stiffness, damping = -model.actuator_biasprm[rig.ctrl, 1:3].T
    share = np.minimum(1, _strongest(robot) / robot.profile.lead / stiffness)
    return share * stiffness, share * damping + model.dof_damping[rig.dofs]


def _strongest(robot: Robot) -> Array:
    model, servos = robot.model, robot.rig.ctrl
    return np.where(
        model.actuator_forcelimited[servos], np.abs(model.actuator_forcerange[servos]).max(1), np.inf
    )


def drag_limited_s(robot: Robot, path: Array) -> Array:
    """(N,) the least time for each step of (N + 1, joints) in the model's air, whose drag goes with speed squared."""
    model, dofs, shares = robot.model, robot.rig.dofs, np.zeros(len(path) - 1)
    for i in range(len(shares)) if model.opt.density else ():
        data = robot.glimpsed((path[i] + path[i + 1]) / 2)
        data.qvel[dofs] = path[i + 1] - path[i]
        for stage in mujoco.mj_comPos, mujoco.mj_comVel, mujoco.mj_passive:
            stage(model, data)
        shares[i], data.qvel[:] = np.max(np.abs(data.qfrc_fluid[dofs]) / _strongest(robot)), 0
        mujoco.mj_comVel(model, data)
    return np.sqrt(shares / DRAG_SHARE)


@dataclass(frozen=True, eq=False)
class Dynamics:
    """One row for each of N poses. J counts the robot's commanded joints."""

    inertia: Array
    """(N, J, J) the joint-space mass matrix."""
    weight: Array
    """(N, J) the torque that holds the arms up."""
    twists: Array
    """(N, 6, J) for a unit speed of each joint: the velocity at the world's origin, and the angular one."""
    tools: Array
    """(N, arms, 3)"""

    @classmethod
    def along(cls, robot: Robot, joints: Array) -> Self:
        model, dofs, count = robot.model, robot.rig.dofs, len(joints)
        inertia, weight = np.zeros((count, model.nv, model.nv)), np.zeros((count, model.nv))
        motions, centres = np.zeros((count, model.nv, 6)), np.zeros((count, 1, 3))
        tools, sites = np.zeros((count, len(robot.arms), 3)), list(robot.rig.tools.values())
        root = model.body_rootid[model.dof_bodyid[dofs[0]]]
        for i, row in enumerate(joints):
            data = robot.glimpsed(row)
            mujoco.mj_comPos(model, data)
            mujoco.mj_makeM(model, data)
            mujoco.mj_fullM(model, data, inertia[i])
            mujoco.mj_rne(model, data, 0, weight[i])
            motions[i], centres[i], tools[i] = data.cdof, data.subtree_com[root], data.site_xpos[sites]
        turning = motions[:, dofs, :3]
        twists = np.concatenate([motions[:, dofs, 3:] - np.cross(turning, centres), turning], 2)
        return cls(inertia[:, dofs][:, :, dofs], weight[:, dofs], twists.swapaxes(1, 2), tools)


def point_jacobians(twists: Array, points: Array) -> Array:
    """(..., 3, J) of (..., 3) points that all the joints of (..., 6, J) twists move."""
    return twists[..., :3, :] + np.cross(twists[..., 3:, :], points[..., None], axis=-2)
