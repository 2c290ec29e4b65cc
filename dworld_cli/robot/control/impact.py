"""The force with which a moving arm meets something fixed, before any monitor can act."""

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.control.dynamics import Dynamics, point_jacobians, servo_gains
from dworld_cli.robot.model import PERIOD, Robot

MARGIN = 1.25
"""The median of a true blow over `blows`, for plates that are put in the simulated arm's way."""


def blows(admittance: Array, velocities: Array, normals: Array, stiffness: float) -> Array:
    """[N] when points meet something fixed: it stops them, or else they slide with a friction of 1.

    `admittance` is (N, 3, 3) [m/s per N] over one control period, and `normals` point out of the robot. The
    `stiffness` [N/m] of the contact alone limits a blow where the joints hardly yield, as along an outstretched arm.
    """
    admittance = admittance + np.eye(3) / (stiffness * PERIOD)
    sticking = np.linalg.solve(admittance, velocities[..., None])[..., 0]
    pressing = np.vecdot(sticking, normals)[:, None]
    sideways = sticking - pressing * normals
    ways = normals + sideways / np.maximum(np.linalg.norm(sideways, axis=1, keepdims=True), pressing).clip(
        1e-9
    )
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    return np.vecdot(ways, velocities) / np.vecdot(ways, np.matvec(admittance, ways))


def impedances(robot: Robot, inertia: Array) -> Array:
    """(..., J, J) over one control period, for mass matrices of that shape."""
    stiffness, damping = servo_gains(robot)
    return inertia / PERIOD + np.diag(damping + stiffness * PERIOD)


def hand_blow(robot: Robot, dynamics: Dynamics, row: int, arm: str, velocity: Array) -> float:
    """[N] when an arm's tool, in the pose of that row, is stopped dead from a (3,) velocity."""
    if not (speed := float(np.linalg.norm(velocity))):
        return 0.0
    columns, way = robot.columns(arm), velocity[None] / speed
    jacobian = point_jacobians(dynamics.twists[row][:, columns], dynamics.tools[row, robot.arms.index(arm)])
    own = impedances(robot, dynamics.inertia[row])[np.ix_(columns, columns)]
    admittance = (jacobian @ np.linalg.solve(own, jacobian.T))[None]
    return MARGIN * speed * float(blows(admittance, way, way, robot.profile.contact_stiffness)[0])
