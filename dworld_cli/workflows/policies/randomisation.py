"""Domain randomisation: parameters from the measured belief, things moved about, and other light and mounts."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import mujoco
import numpy as np
from scipy.sparse.csgraph import connected_components

from dworld_cli.checks.predicates import TOUCHING_M, names
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.exports.environment import Variation
from dworld_cli.formats.records.predicates import Away, Near, Position
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import hold_still
from dworld_cli.twin.world import World
from dworld_cli.workflows.policies.task import GoalTracker, TaskScene

DRAWS = 12
"""Tries to draw what fits together. Each is closer to the twin as it is."""
OVERLAP_M = 0.001
ELBOW_ROOM_M = 0.03
"""Things that were this far apart stay so."""
SETTLING_S, SETTLED_M = 0.2, 0.003


def drawn_scene(scene: TaskScene, variation: Variation, rng: np.random.Generator) -> TaskScene:
    if variation.parameters:
        scene = _with_parameters(scene, rng)
    if variation.shift_m or variation.turn_rad:
        scene = _with_layout(scene, variation, rng)
    if variation.joints_rad and not scene.holding:
        scene = _with_joints(scene, variation.joints_rad, rng)
    return scene


def at_start(scene: TaskScene) -> mujoco.MjData:
    world = scene.world
    assert world.rig
    data = mujoco.MjData(world.model)
    data.qpos[:] = scene.start
    world.rig.hold(data, scene.targets)
    mujoco.mj_forward(world.model, data)
    return data


def _first_that_fits(scene: TaskScene, candidates: Iterable[TaskScene]) -> TaskScene:
    """The first in which bodies overlap no more than in `scene`, or else `scene`."""

    def overlap(each: TaskScene) -> float:
        return -float(np.min(at_start(each).contact.dist, initial=0))

    allowed = overlap(scene) + OVERLAP_M
    for candidate in candidates:
        with suppress(BadInput):
            if overlap(candidate) <= allowed:
                return candidate
    return scene


def _with_parameters(scene: TaskScene, rng: np.random.Generator) -> TaskScene:
    return _first_that_fits(scene, (replace(scene, twin=_sampled(scene, 0.75**i, rng)) for i in range(DRAWS)))


def _with_joints(scene: TaskScene, spread: float, rng: np.random.Generator) -> TaskScene:
    """A joint that never varied in training would be divided by a deviation of zero on the robot."""
    robot = scene.robot
    low, high = robot.rig.range.T
    # A gripper, or a joint that slides, takes as much of its range as a hinge does of one radian.
    reach = spread * np.minimum(high - low, 1)
    bounds = np.clip([scene.joints - reach, scene.joints + reach], low, high)
    return _first_that_fits(scene, (scene.starting_at(rng.uniform(*bounds)) for _ in range(DRAWS)))


def _with_layout(scene: TaskScene, variation: Variation, rng: np.random.Generator) -> TaskScene:
    world, start = scene.world, scene.start
    piles, drift = _piles(scene, world, start), _drift(world, start)
    for attempt in range(DRAWS):
        share = 0.9**attempt
        qpos = _scattered(world, start, piles, share * variation.shift_m, share * variation.turn_rad, rng)
        goal = GoalTracker(scene)
        goal.follow(qpos[None])
        if not (goal.reached or goal.broken) and np.all(_drift(world, qpos) < drift + SETTLED_M):
            return replace(scene, twin=scene.twin.replace(state=world.state(qpos)))
    return scene


def _sampled(scene: TaskScene, share: float, rng: np.random.Generator) -> Twin:
    """Lengths, which alone can make bodies overlap, go only a `share` of the way to their draws."""
    values = {}
    for name, interval in scene.environment.belief.items():
        own = scene.twin.parameters[name]
        values[name] = own.value + (share if own.unit == "m" else 1.0) * (rng.uniform(*interval) - own.value)
    return scene.twin.with_values(values)


@dataclass(frozen=True, eq=False)
class _Pile:
    """Free bodies that touch each other, and so are moved as one."""

    bodies: list[str]
    geoms: Array
    neighbours: list[tuple[Array, float]]
    """The geoms of every other body and arm, and the gap [m] that is to be kept from them."""


def _piles(scene: TaskScene, world: World, start: Array) -> list[_Pile]:
    """Without what the robot holds. A goal that names a place may mean a thing there, so then only its subject moves."""
    free, arms, data = list(world.free), scene.robot.arms, world.posed(start)
    fixed = [name for name in world.bodies if world.top_level(name) == name and name not in world.free]
    geoms = {name: world.geoms_of(name) for name in (*free, *arms, *fixed)}

    def gap(own: Array, other: str) -> float:
        return distance.gap(world.model, data, own, geoms[other], ELBOW_ROOM_M)

    touching = np.reshape([gap(geoms[a], b) < TOUCHING_M for a in free for b in free], (len(free), len(free)))
    count, labels = connected_components(touching, directed=False)
    goal = scene.environment.goal
    placed = [p for p in goal if isinstance(p, Near | Away) or (isinstance(p, Position) and p.axis != "z")]
    subjects = {name for predicate in placed if not isinstance(predicate, Away) for name in names(predicate)}
    piles = []
    for label in range(count):
        bodies = [name for name, own in zip(free, labels, strict=True) if own == label]
        own = np.concatenate([geoms[name] for name in bodies])
        gaps = {name: gap(own, name) for name in geoms if name not in bodies}
        if all(gaps[arm] > TOUCHING_M for arm in arms) and (not placed or subjects & set(bodies)):
            kept = [(geoms[name], apart - OVERLAP_M) for name, apart in gaps.items()]
            piles.append(_Pile(bodies, own, kept))
    return piles


def _scattered(
    world: World, start: Array, piles: list[_Pile], shift_m: float, turn_rad: float, rng: np.random.Generator
) -> Array:
    """Rejection sampling, a pile at a time. One that finds no room stays where it is."""
    qpos = start
    for index in rng.permutation(len(piles)):
        pile = piles[index]
        rows = np.array([world.free[name] for name in pile.bodies])[:, None] + np.arange(7)
        middle = start[rows[:, :3]].mean(0)
        for _ in range(DRAWS):
            turn, moved = geometry.turn_about((0, 0, rng.uniform(-turn_rad, turn_rad))), qpos.copy()
            shift = np.r_[rng.uniform(-shift_m, shift_m, 2), 0]
            moved[rows[:, :3]] = middle + shift + (start[rows[:, :3]] - middle) @ turn.T
            moved[rows[:, 3:]] = [
                geometry.quaternion(turn @ own) for own in geometry.rotation(start[rows[:, 3:]])
            ]
            data = world.posed(moved, world.scratch)
            if all(
                distance.gap(world.model, data, pile.geoms, others, ELBOW_ROOM_M) >= least
                for others, least in pile.neighbours
            ):
                qpos = moved
                break
    return qpos


def _drift(world: World, qpos: Array) -> Array:
    """How far each movable body goes when left alone [m]."""
    run = hold_still(world, qpos, SETTLING_S)
    shifts = np.ravel(list(run.displacements(np.array([len(run.qpos) - 1])).values()))
    return np.full(len(shifts), np.inf) if run.diverged else shifts
