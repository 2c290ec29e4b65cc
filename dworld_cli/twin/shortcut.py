"""Rolling out a variant of a twin, and copying from the original's rollout wherever the two cannot differ.

While every body that differs lies asleep, and nothing that moves comes near it, the rest of the scene does
what it did in the original. That is the whole of a look, and the approach to a grasp or a press.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.twin import distance, fields
from dworld_cli.twin.rollout import Rollout, Stepper, rollout
from dworld_cli.twin.world import World

SAME_POSITION, SAME_SPEED = 1e-6, 1e-4
"""[m or rad], and the same per second. Bodies that agree this well are in the same state."""
CLEARANCE_M = 0.002
"""Covers how far a path bends between two periods."""
_SETTLING_TICKS, _STRETCH_TICKS = 3, 12
"""How long to simulate before looking for a shortcut again: at first, and at most."""


def applies(world: World) -> bool:
    """Whether its bodies act on each other only by touching, and positions and speeds are all of its state."""
    assert world.robot
    model, alone = world.model, world.robot.model
    linked = model.neq > alone.neq or model.ntendon > alone.ntendon or model.npair > alone.npair
    return not (linked or model.nflex or model.na or model.nhistory or model.nplugin)


def varied(original: Rollout, world: World, start: Array) -> Rollout:
    """`rollout` of the original's targets, in a twin that has other parameter values or another start."""
    twin, other = world.twin, original.world.twin
    alike = (twin.mjcf, twin.assets, world.robot) == (other.mjcf, other.assets, original.world.robot)
    if original.diverged or world.sensed or not (alike and applies(world)):
        return rollout(world, start, original.targets)
    changed = _changed(world, original.world)
    if not changed.any() and np.array_equal(start, original.qpos[0]):
        return original.of(world)
    run, stretch = Stepper(world, start, original.targets), _SETTLING_TICKS
    while not run.finished:
        run.simulate(stretch)
        stretch = min(2 * stretch, _STRETCH_TICKS)
        if not run.finished and (skip := _shortcut(run, _trace(original), changed)):
            run.copy(original, *skip)
    return run.result()


def _changed(world: World, other: World) -> Array:
    """(nbody,) true for the top-level bodies that the two twins build differently."""
    model, changed = world.model, np.zeros(world.model.nbody, bool)
    for path, _ in set(fields.shifts(world.twin)) ^ set(fields.shifts(other.twin)):
        kind, name = fields.element_of(path)
        if kind == "mesh":
            bodies = model.geom_bodyid[model.geom_dataid == model.mesh(name).id]
        else:
            bodies = model.body(name).id if kind == "body" else getattr(model, kind)(name).bodyid
        changed[model.body_rootid[bodies]] = True
    return changed


@dataclass(frozen=True, eq=False)
class _Trace:
    """Where a rollout's geoms went. An owner is the id of a top-level body; the robot is one."""

    run: Rollout
    position_owners: Array
    """(nq,)"""
    speed_owners: Array
    """(nv,)"""
    geoms: Array
    """(G,) those that collide."""
    geom_owners: Array
    stirring: Array
    """(T + 1, nbody) whether each owner moved in the period that ends at each tick."""
    low: Array
    high: Array
    """(T + 1, G, 3) around each geom during that period."""
    moving: Array
    """(T + 1, G)"""


@lru_cache(maxsize=16)
def _trace(run: Rollout) -> _Trace:
    model = run.world.model
    roots, geoms = model.body_rootid, np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    position_owners = roots[model.jnt_bodyid].repeat(np.diff(model.jnt_qposadr, append=model.nq))
    speed_owners, geom_owners = roots[model.dof_bodyid], roots[model.geom_bodyid[geoms]]
    stirring = run.awake @ (speed_owners[:, None] == np.arange(model.nbody)).astype(np.float32) > 0
    low, high = distance.extents(model, geoms, *run.geom_poses(np.arange(len(run.qpos)), geoms))
    low[1:], high[1:] = np.minimum(low[1:], low[:-1]), np.maximum(high[1:], high[:-1])
    moving = stirring[:, geom_owners] & (model.body_weldid[model.geom_bodyid[geoms]] > 0)
    return _Trace(run, position_owners, speed_owners, geoms, geom_owners, stirring, low, high, moving)


def _shortcut(run: Stepper, trace: _Trace, changed: Array) -> tuple[int, Array, Array] | None:
    """The tick up to which the original holds, and the positions and speeds for which it does."""
    now, original, model = run.tick, trace.run, run.world.model
    differs = changed.copy()
    differs[trace.position_owners[np.abs(run.qpos[now] - original.qpos[now]) > SAME_POSITION]] = True
    differs[trace.speed_owners[np.abs(run.qvel[now] - original.qvel[now]) > SAME_SPEED]] = True
    if (run.data.tree_asleep[model.dof_treeid[differs[trace.speed_owners]]] < 0).any():
        return None
    blocked = trace.stirring[now + 1 :, differs].any(1)
    if blocked[0]:
        return None
    apart = differs[trace.geom_owners]
    geoms, data = trace.geoms[apart], run.data
    here = distance.extents(model, geoms, data.geom_xpos[geoms], data.geom_xmat[geoms])
    # As they stand in the original too: there the robot may lean on a fixed body that is not in its way here.
    low, high = np.vstack([here[0], trace.low[now, apart]]), np.vstack([here[1], trace.high[now, apart]])
    clearance = CLEARANCE_M + 2 * max(model.geom_margin.max(), original.world.model.geom_margin.max())
    ahead = slice(now + 1, now + 1 + (blocked.argmax() if blocked.any() else len(blocked)))
    ticks = _clear_ticks(trace, ahead, low - clearance, high + clearance)
    return (now + ticks, ~differs[trace.position_owners], ~differs[trace.speed_owners]) if ticks else None


def _clear_ticks(trace: _Trace, ahead: slice, low: Array, high: Array) -> int:
    """For how many of the ticks `ahead` nothing that moves enters one of these (N, 3) boxes."""
    moving, lows, highs = trace.moving[ahead], trace.low[ahead], trace.high[ahead]
    ever = ((lows.min(0)[:, None] < high) & (highs.max(0)[:, None] > low)).all(-1) & moving.any(0)[:, None]
    geom, box = np.nonzero(ever)
    inside = ((lows[:, geom] < high[box]) & (highs[:, geom] > low[box])).all(-1)
    met = (inside & moving[:, geom]).any(1)
    return int(met.argmax()) if met.any() else len(met)
