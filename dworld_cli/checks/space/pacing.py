"""Guarded moves: in unknown space and at measured surfaces, slow enough that a blow stays under the cap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dworld_cli.checks.gate.occupancy import MeasuredPoints, far_from
from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.checks.space.swept_volume import LinkPoses, LinkSurface, load_shells
from dworld_cli.checks.space.voxel_map import Space, VoxelMap
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control.dynamics import Dynamics, point_jacobians
from dworld_cli.robot.control.impact import MARGIN, blows, hand_blow, impedances
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.twin.world import World

HANGS_M = np.linspace(0, 0.1, 8)[1:]
"""A load may reach so much lower than the twin has it. No layer of voxels fits between two of these."""
_MOST_POINTS = 12
"""Of one link in one step, at which a blow is worked out."""


def guarded_speed(robot: Robot, arm: str, joints: Array, direction: Array, cap: float) -> float:
    """[m/s] at which a hand may be stopped dead along a unit direction, with a blow under the force cap [N]."""
    return cap / hand_blow(robot, Dynamics.along(robot, joints[None]), 0, arm, direction)


@dataclass(frozen=True, eq=False)
class Entries:
    """Where a path enters unknown space or is at a surface: one row for each of a sample of the points that do."""

    steps: Array
    places: Array
    """(N, 3)"""
    periods: Array
    """How many control periods the step has to take for a blow there to stay under the force cap."""

    def __getitem__(self, rows: Array) -> "Entries":
        return Entries(self.steps[rows], self.places[rows], self.periods[rows])

    def stretched(self, planned: Array, most: float) -> Array:
        """The periods of each step, from those that were `planned` up to `most` times as many."""
        periods = np.zeros(len(planned))
        np.maximum.at(periods, self.steps, self.periods)
        # The servos trail their targets, so the robot has to slow down a step early.
        return np.clip(np.maximum(periods, np.r_[periods[1:], 0]), planned, most * planned)


def entries(
    robot: Robot,
    space: VoxelMap,
    shells: Sequence[LinkSurface],
    path: Array,
    cap: float,
    at_bodies: Callable[[Array], Array] = lambda voxels: voxels[:0],
) -> Entries:
    """Along (N + 1, joints), for the force cap [N]. What the robot sweeps early on is known when it gets there again.

    `at_bodies` picks from some voxels those that count as occupied, whatever the map says.
    """
    poses, steps = LinkPoses(robot, path), np.diff(path, axis=0)
    moving = [(shell, rows) for shell in shells if len(rows := poses.rows(shell))]
    places = [poses.points(shell) for shell, _ in moving]
    voxels = [space.index(points) for points in places]
    entered = np.where(space.cells.ravel() == Space.UNKNOWN.value, len(path), -1)
    # The twin may have a body some millimetres off, and then it is met where no contact is predicted.
    occupied = space.cells.ravel() == Space.OCCUPIED.value
    swept = np.zeros(len(occupied), bool)
    for (_, rows), index in zip(moving, voxels, strict=True):
        np.minimum.at(entered, index[rows].ravel(), rows.repeat(index.shape[1]))
        swept[index[rows]] = True
    occupied[at_bodies(np.flatnonzero(swept & ~occupied))] = True

    dynamics = Dynamics.along(robot, path)
    impedance = impedances(robot, dynamics.inertia)
    found = [(np.zeros(0, int), np.zeros((0, 3)), np.zeros(0))]
    for (shell, rows), points, index in zip(moving, places, voxels, strict=True):
        normals = poses.turned(shell, shell.normals)[rows]
        leading = np.vecdot(points[rows] - points[rows - 1], normals) > 0
        new = leading & ((entered[index[rows]] == rows[:, None]) | occupied[index[rows]])
        every = np.maximum(1, new.sum(1, keepdims=True) // _MOST_POINTS)
        r, p = np.nonzero(new & (np.cumsum(new, 1) % every == 0))
        at, columns = rows[r], shell.columns
        jacobians = point_jacobians(dynamics.twists[:, :, columns][at], points[at, p])
        admittance = (
            jacobians @ np.linalg.inv(impedance[:, columns][:, :, columns])[at] @ jacobians.swapaxes(1, 2)
        )
        # As if the step took one period. A blow is in proportion to the speed.
        velocities = np.matvec(jacobians, steps[at - 1][:, columns]) / PERIOD
        forces = blows(admittance, velocities, normals[r, p], robot.profile.contact_stiffness)
        found.append((at - 1, points[at, p], MARGIN * robot.profile.blow_factor * forces / cap))
    return Entries(*map(np.concatenate, zip(*found, strict=True)))


def _with_hang(robot: Robot, load: LinkSurface, path: Array) -> LinkSurface:
    """With its underside repeated below it. What it seemed to stand on may be the rest of it."""
    assert load.rows
    down = -robot.glimpsed(path[load.rows.start]).xmat[load.link].reshape(3, 3)[2]
    under = np.flatnonzero(load.normals @ down > 0.7)
    under = under[:: 1 + len(under) // _MOST_POINTS]
    lower = [load.points[under] + drop * down for drop in HANGS_M]
    normals = [load.normals, *[load.normals[under]] * len(lower)]
    return replace(load, points=np.vstack([load.points, *lower]), normals=np.vstack(normals))


def paced(
    space: KnownSpace, world: World, qpos: Array, settings: Settings, path: Array, planned: Array
) -> Array:
    """The controller's `Pace`, for a chunk that starts with the twin at `qpos`."""
    if settings.unseen_slowdown == 1:
        return planned
    loads = load_shells(world, qpos, path)
    shells = [*space.shells, *(_with_hang(space.robot, load, path) for load in loads)]
    held = [world.geoms_of(load.name) for load in loads if load.rows and 0 in load.rows]
    others = np.setdiff1d(world.geoms, np.concatenate([world.geoms[:0], *held]))

    def at_bodies(voxels: Array) -> Array:
        """A view may have freed a thin board by mistake, and a table may lie below the map."""
        cloud = MeasuredPoints(space.voxels.centres(voxels), np.full(len(voxels), space.voxels.voxel_m))
        return np.delete(voxels, far_from(world, world.posed(qpos), cloud, others, []))

    found = entries(space.robot, space.voxels, shells, path, settings.contact_force, at_bodies)
    return found.stretched(planned, settings.unseen_slowdown)
