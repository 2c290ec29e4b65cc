"""Guarded moves: where the robot or its load enters unknown space, slow enough that a blow stays under the cap."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.checks.space.swept_volume import LinkPoses, LinkSurface, load_shells
from dworld_cli.checks.space.voxel_map import Space, VoxelMap
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control.dynamics import Dynamics, point_jacobians, servo_gains
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.twin.world import World

MARGIN = 1.25
"""The median of a true blow over `blows`, for plates that are put in the simulated arm's way."""
_GIVE = 2e-4
"""[m/s per N] of the contact itself. Without it, a link would be rigid where no joint moves it."""
_RIM_POINTS = 25
"""So few only skim the ragged rim of known space. They count once the robot has run into something."""
_MOST_POINTS = 12
"""Of one link in one step, at which a blow is worked out."""


def blows(admittance: Array, velocities: Array, normals: Array) -> Array:
    """[N] when points meet something fixed: it stops them, or else they slide with a friction of 1.

    `admittance` is (N, 3, 3) [m/s per N] over one control period, and `normals` point out of the robot.
    """
    admittance = admittance + _GIVE * np.eye(3)
    sticking = np.linalg.solve(admittance, velocities[..., None])[..., 0]
    pressing = np.vecdot(sticking, normals)[:, None]
    sideways = sticking - pressing * normals
    ways = normals + sideways / np.maximum(np.linalg.norm(sideways, axis=1, keepdims=True), pressing).clip(
        1e-9
    )
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    return np.vecdot(ways, velocities) / np.vecdot(ways, np.matvec(admittance, ways))


def least_periods(
    robot: Robot, space: VoxelMap, shells: Sequence[LinkSurface], path: Array, cap: float, fewest: int = 0
) -> Array:
    """(N,) control periods that each step of (N + 1, joints) has to take for the force cap [N]; 0 in known space.

    What the robot sweeps early on the path is known when it gets there again. A step in which no more
    than `fewest` points of the shells enter unknown voxels counts as one in known space.
    """
    poses, steps = LinkPoses(robot, path), np.diff(path, axis=0)
    moving = [(shell, rows) for shell in shells if len(rows := poses.rows(shell))]
    places = [poses.points(shell) for shell, _ in moving]
    voxels = [space.index(points) for points in places]
    entered = np.where(space.cells.ravel() == Space.UNKNOWN.value, len(path), -1)
    for (_, rows), index in zip(moving, voxels, strict=True):
        np.minimum.at(entered, index[rows].ravel(), rows.repeat(index.shape[1]))

    periods, entering, dynamics = np.zeros(len(steps)), np.zeros(len(steps)), Dynamics.along(robot, path)
    stiffness, damping = servo_gains(robot)
    impedance = dynamics.inertia / PERIOD + np.diag(damping + stiffness * PERIOD)
    for (shell, rows), points, index in zip(moving, places, voxels, strict=True):
        normals = poses.turned(shell, shell.normals)[rows]
        leading = np.vecdot(points[rows] - points[rows - 1], normals) > 0
        new = leading & (entered[index[rows]] == rows[:, None])
        entering[rows - 1] += new.sum(1)
        every = np.maximum(1, new.sum(1, keepdims=True) // _MOST_POINTS)
        r, p = np.nonzero(new & (np.cumsum(new, 1) % every == 0))
        at, columns = rows[r], shell.columns
        jacobians = point_jacobians(dynamics.twists[:, :, columns][at], points[at, p])
        admittance = (
            jacobians @ np.linalg.inv(impedance[:, columns][:, :, columns])[at] @ jacobians.swapaxes(1, 2)
        )
        # As if the step took one period. A blow is in proportion to the speed.
        forces = blows(admittance, np.matvec(jacobians, steps[at - 1][:, columns]) / PERIOD, normals[r, p])
        np.maximum.at(periods, at - 1, MARGIN * forces / cap)
    return periods * (entering > fewest)


def paced(
    space: KnownSpace, world: World, qpos: Array, settings: Settings, path: Array, planned: Array
) -> Array:
    """The controller's `Pace`, for a chunk that starts with the twin at `qpos`."""
    most, fewest = settings.unseen_slowdown, _RIM_POINTS
    if len(space.contacts):
        most, fewest = max(most, settings.wary_slowdown), 0
    if most == 1:
        return planned
    shells = [*space.shells, *load_shells(world, qpos, path)]
    periods = least_periods(space.robot, space.voxels, shells, path, settings.contact_force, fewest)
    # The servos trail their targets, so the robot has to slow down a step early.
    periods = np.maximum(periods, np.r_[periods[1:], 0])
    return np.clip(periods, planned, most * planned)
