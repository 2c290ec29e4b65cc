"""Rolling out a variant of a twin, and copying from the original's rollout wherever the two cannot differ.

While every body that differs lies asleep, and nothing that moves comes near it, the rest of the scene does
what it did in the original. That is the whole of a look, and the approach to a grasp or a press.
"""

from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.twin import fields
from dworld_cli.twin.boxes import Boxes, overlap
from dworld_cli.twin.rollout import Rollout, Stepper, rollout
from dworld_cli.twin.world import World

SAME_POSITION, SAME_SPEED = 1e-6, 1e-4
"""[m or rad], and the same per second. Bodies that agree this well are in the same state."""
CLEARANCE_M = 0.001
"""Covers how far a path bends between two periods."""
_BATCH, _TRACED = 256, 64
_SETTLING_TICKS = 15
_EARLY_STRETCH, _LATER_STRETCH = 3, 9
"""Ticks between two searches for a shortcut: while the scene first settles, when each costs most, and later."""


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
    run = Stepper(world, start, original.targets)
    while not run.finished:
        run.simulate(_EARLY_STRETCH if run.tick < _SETTLING_TICKS else _LATER_STRETCH)
        if not run.finished and (skip := _shortcut(run, original, changed)):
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

    position_owners: Array
    """(nq,)"""
    speed_owners: Array
    """(nv,)"""
    geoms: Array
    """(G,) those that collide."""
    geom_owners: Array
    stirring: Array
    """(T + 1, nbody) whether each owner moved in the period that ends at each tick."""
    boxes: Boxes
    """(T + 1, G) around each geom during that period."""
    low: Array
    high: Array
    """(T + 1, G, 3) their extents."""
    moving: Array
    """(T + 1, G)"""


def _trace(run: Rollout) -> _Trace:
    model = run.world.model
    roots, geoms = model.body_rootid, np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    position_owners = roots[model.jnt_bodyid].repeat(np.diff(model.jnt_qposadr, append=model.nq))
    speed_owners, geom_owners = roots[model.dof_bodyid], roots[model.geom_bodyid[geoms]]
    stirring = run.awake @ (speed_owners[:, None] == np.arange(model.nbody)).astype(np.float32) > 0
    boxes = Boxes.around(model, geoms, *run.geom_poses(np.arange(len(run.qpos)), geoms), CLEARANCE_M).swept()
    moving = stirring[:, geom_owners] & (model.body_weldid[model.geom_bodyid[geoms]] > 0)
    return _Trace(
        position_owners, speed_owners, geoms, geom_owners, stirring, boxes, *boxes.extents(), moving
    )


def _shortcut(run: Stepper, original: Rollout, changed: Array) -> tuple[int, Array, Array] | None:
    """The tick up to which the original holds, and the positions and speeds for which it does."""
    assert run.world.robot
    now, model = run.tick, run.world.model
    trace = run.world.robot.memo.recall(_Trace, original, lambda: _trace(original), _TRACED)
    differs = changed.copy()
    differs[trace.position_owners[np.abs(run.qpos[now] - original.qpos[now]) > SAME_POSITION]] = True
    differs[trace.speed_owners[np.abs(run.qvel[now] - original.qvel[now]) > SAME_SPEED]] = True
    if (run.data.tree_asleep[model.dof_treeid[differs[trace.speed_owners]]] < 0).any():
        return None
    blocked = np.asarray(trace.stirring[now + 1 :, differs].any(1))
    if blocked[0]:
        return None
    own, data = differs[trace.geom_owners], run.data
    geoms, fixed = trace.geoms[own], model.body_weldid[model.geom_bodyid[trace.geoms]] == 0
    here = Boxes.around(model, geoms, data.geom_xpos[geoms], data.geom_xmat[geoms], CLEARANCE_M)
    ahead = slice(now + 1, now + 1 + (blocked.argmax() if blocked.any() else len(blocked)))
    # In the original the robot may lean on a fixed body, which does not stir, and is not in its way here.
    ticks = _clear_ticks(trace, ahead, here + trace.boxes[now, own & fixed])
    return (now + ticks, ~differs[trace.position_owners], ~differs[trace.speed_owners]) if ticks else None


def _clear_ticks(trace: _Trace, ahead: slice, obstacles: Boxes) -> int:
    """For how many of the ticks `ahead` nothing that moves can touch an obstacle. Coarse tests come first."""
    moving, lows, highs = trace.moving[ahead], trace.low[ahead], trace.high[ahead]
    low, high = obstacles.extents()
    ever = overlap(lows.min(0)[:, None], highs.max(0)[:, None], low, high) & moving.max(0)[:, None]
    geom, box = np.nonzero(ever)
    near = overlap(lows.take(geom, 1), highs.take(geom, 1), low[box], high[box]) & moving.take(geom, 1)
    ticks, pairs = np.nonzero(near)
    for first in range(0, len(ticks), _BATCH):
        tick, pair = ticks[first : first + _BATCH], pairs[first : first + _BATCH]
        if not (apart := trace.boxes[ahead.start + tick, geom[pair]].apart(obstacles[box[pair]])).all():
            return int(tick[apart.argmin()])
    return len(moving)
