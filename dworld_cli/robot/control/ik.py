"""Inverse kinematics for one arm: damped least squares within the joint limits."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Quat, Vec3
from dworld_cli.robot.model import Robot

REACHED_M, REACHED_RAD = 0.002, 0.03
_CONVERGED_M, _CONVERGED_RAD = 1e-4, 1e-3
_ITERATIONS = 12
_WEIGHTS = np.array([1.0, 1.0, 1.0, 0.2, 0.2, 0.2])
"""A radian counts as 0.2 m."""
_DAMPING, _LEAST_DAMPING = 0.05, 1e-6
"""The first grows with the squared error, which keeps the steps short while the target is far."""
_TOWARDS_LIMIT = 0.95
"""The share of the way to a joint's limit that one step may take."""


@dataclass(frozen=True, eq=False)
class IkSolution:
    joints: Array
    miss_m: float
    miss_rad: float

    @property
    def reached(self) -> bool:
        return self.miss_m <= REACHED_M and self.miss_rad <= REACHED_RAD


def solve(robot: Robot, arm: str, start: tuple[float, ...], pos: Vec3, quat: Quat) -> IkSolution:
    """The arm's joints that bring its tool nearest to a pose, going downhill from `start`."""
    # Plan, the gate and execute each turn the same chunk into joints; only the first pays for it.
    question = robot, arm, start, pos, quat
    return robot.memo.recall(IkSolution, question, lambda: _solved(*question), 20_000)


def _solved(robot: Robot, arm: str, start: tuple[float, ...], pos: Vec3, quat: Quat) -> IkSolution:
    model, rig, columns = robot.model, robot.rig, robot.columns(arm)
    address, dofs, site, limits = rig.qpos[columns], rig.dofs[columns], rig.tools[arm], rig.range[columns].T
    data, joints = robot.glimpsed(robot.home), np.array(start, float)
    place, turn = np.array(pos), np.divide(quat, math.hypot(*quat))
    error, jacobian, facing, left = np.zeros(6), np.zeros((6, model.nv)), np.zeros(4), np.zeros(4)
    for remaining in range(_ITERATIONS, -1, -1):
        data.qpos[address] = joints
        mujoco.mj_kinematics(model, data)
        error[:3] = place - data.site_xpos[site]
        mujoco.mju_mat2Quat(facing, data.site_xmat[site])
        mujoco.mju_negQuat(facing, facing)
        mujoco.mju_mulQuat(left, turn, facing)
        mujoco.mju_quat2Vel(error[3:], left, 1)
        miss_m, miss_rad = math.hypot(*error[:3]), math.hypot(*error[3:])
        if not remaining or (miss_m < _CONVERGED_M and miss_rad < _CONVERGED_RAD):
            break
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site)
        low, high = _TOWARDS_LIMIT * (limits - joints)
        joints = joints + _step(_WEIGHTS[:, None] * jacobian[:, dofs], _WEIGHTS * error, low, high)
    return IkSolution(joints, miss_m, miss_rad)


def dexterity(robot: Robot, arm: str, joints: Array) -> float:
    """The Jacobian's least singular value [m/rad] at the robot's `joints`: 0 at a singularity."""
    model, data, jacobian = robot.model, robot.glimpsed(joints), np.zeros((6, robot.model.nv))
    mujoco.mj_comPos(model, data)
    mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], robot.rig.tools[arm])
    weighted = _WEIGHTS[:, None] * jacobian[:, robot.rig.dofs[robot.columns(arm)]]
    return float(np.linalg.svd(weighted, compute_uv=False)[-1])


def _step(jacobian: Array, error: Array, low: Array, high: Array) -> Array:
    """The change of the joints, between `low` and `high`, that best removes the error."""
    count, hessian = len(low), jacobian.T @ jacobian
    hessian.flat[:: count + 1] += _DAMPING * (error @ error) + _LEAST_DAMPING
    step, gradient = np.zeros(count), -error @ jacobian
    # The solver's tolerances are absolute, and the last steps are tiny.
    scale = 1 / max(math.hypot(*gradient), 1e-12)
    work = np.zeros((count, count + 7))
    mujoco.mju_boxQP(step, work, None, hessian, scale * gradient, scale * low, scale * high)
    return step / scale
