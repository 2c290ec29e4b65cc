"""Noise injection (DART; Laskey et al., 2017): the arm strays from a demonstration, whose actions lead it back."""

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import minimum_filter1d

from dworld_cli.checks.predicates import TOUCHING_M
from dworld_cli.formats.arrays import Array
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import Rollout

KNOT_S = 0.6
"""The time between two draws."""
_EVERY = 5
"""Clearances are measured at every so many ticks."""
_TURN = 1e-3
_IDLE_RAD = 0.1
"""An arm whose joints all move less than this takes no part, and is left alone."""


def disturbed(run: Rollout, noise_m: float, rng: np.random.Generator) -> Array:
    """The run's targets, with each joint off by up to what moves its arm by `noise_m`, and less near other things."""
    world, robot = run.world, run.world.robot
    assert robot and world.rig
    rows, targets = np.arange(len(run.targets)), run.targets.copy()
    knots = np.arange(0, len(rows) + 2 * KNOT_S / PERIOD, KNOT_S / PERIOD) - rng.uniform(0, KNOT_S / PERIOD)
    ticks = np.unique(np.r_[rows[::_EVERY], rows[-1]])
    for arm in robot.arms:
        columns = robot.columns(arm)
        if np.ptp(targets[:, columns], axis=0).max() < _IDLE_RAD:
            continue
        geoms = world.geoms_of(arm)
        geoms = geoms[world.model.geom_bodyid[geoms] != world.rig.shoulders[arm]]
        room = _clearances(run, arm, geoms, ticks, 2 * noise_m)
        room[0] = 0
        sizes = np.interp(rows, ticks, minimum_filter1d(room / 2, 3))
        shares = PchipInterpolator(knots, rng.uniform(-1, 1, (len(knots), len(columns))))(rows)
        targets[:, columns] += sizes[:, None] * shares / _levers(run, geoms, columns)
    return np.clip(
        targets,
        np.minimum(run.targets, robot.rig.range[:, 0]),
        np.maximum(run.targets, robot.rig.range[:, 1]),
    )


def _clearances(run: Rollout, arm: str, geoms: Array, ticks: Array, most: float) -> Array:
    """[m] between the arm, with what it touches, and everything else."""
    world, found = run.world, []
    assert world.robot
    loose = [world.geoms_of(name) for name in world.free]
    others = np.concatenate(
        [world.geoms, *(world.geoms_of(each) for each in world.robot.arms if each != arm)]
    )
    for data in run.frames(ticks):
        held = [body for body in loose if distance.gap(world.model, data, geoms, body, most) < TOUCHING_M]
        moving = np.concatenate([geoms, *held])
        gaps = [distance.gap(world.model, data, moving, np.setdiff1d(others, moving), most)]
        if world.cloths:
            gaps.append(distance.point_distances(world.model, data, geoms, data.flexvert_xpos).min())
        found.append(min(gaps))
    return np.clip(found, 0, most)


def _levers(run: Rollout, geoms: Array, columns: list[int]) -> Array:
    """How far a unit of each joint moves the farthest part of the arm, halfway through the run [m]."""
    world = run.world
    assert world.rig
    poses = np.tile(run.qpos[len(run.qpos) // 2], (len(columns) + 1, 1))
    poses[np.arange(1, len(poses)), world.rig.qpos[columns]] += _TURN
    corners = np.array(
        [distance.corners(world.model, world.posed(qpos, world.scratch), geoms) for qpos in poses]
    )
    return np.linalg.norm(corners[1:] - corners[0], axis=-1).max(1) / _TURN
