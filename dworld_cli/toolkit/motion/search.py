"""Trying candidate chunks in the gate, within the rollout budget."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import numpy as np

from dworld_cli.checks import outlook, predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, gate
from dworld_cli.checks.identification.consistency import Values
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.records.decision import Action, Chunk
from dworld_cli.formats.records.predicates import Held, Predicate
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.path import ACTION_S, NoPlan
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import STEPS_PER_TICK

COMFORTABLE_M = 0.006
"""A twin is good to a few millimetres, so a candidate that clears everything by this much is safe."""
BELOW_CAP = 0.85
Option = TypeVar("Option")


def clearance(start: ChunkStart, arm: str, joints: Array, ignoring: Sequence[str] = ()) -> float:
    """How far an arm at `joints` would be from the scene, as it is at `start`, without the named bodies."""
    return CollisionChecker(start, arm, ignoring=ignoring, ample=0.03, alone=True).arm_room(joints)


def _hand_and_forearm(start: ChunkStart, arm: str) -> Array:
    """The shoulder stands a fixed few millimetres off the table, which says nothing about a candidate."""
    world = start.world
    assert world.rig
    geoms = world.geoms_of(arm)
    return geoms[world.model.geom_bodyid[geoms] != world.rig.shoulders[arm]]


def holders(start: ChunkStart, body: str) -> list[str]:
    """The arms that hold a body: they touch it, and are commanded tighter than they are."""
    robot, world = start.robot, start.world
    assert world.rig
    squeezes = robot.closures(start.targets) - robot.closures(start.qpos[world.rig.qpos])
    return [
        arm
        for arm, squeeze in zip(robot.arms, squeezes, strict=True)
        if squeeze > start.settings.held_closure and holds(start, [Held(body=body, arm=arm)])
    ]


def held_by(start: ChunkStart, body: str) -> str | None:
    return next(iter(holders(start, body)), None)


def holds(start: ChunkStart, goal: Sequence[Predicate]) -> bool:
    data = start.world.posed(start.qpos)
    return all(predicates.margin(start.world, data, predicate, start.settings) > 0 for predicate in goal)


@dataclass
class Search:
    """What skills share in one planning call."""

    history: Sequence[Executed] = ()
    """The chunks that have run, so that a retry does not repeat what failed."""
    goal: Sequence[Predicate] = ()
    failures: Counter[str] = field(default_factory=Counter)
    tell: Callable[[object, str], None] = lambda option, why: None
    """Is given each option that fails, and why."""
    twins: Callable[[GateTrial], Sequence[Values]] = lambda trial: ()
    """The sampled twins in which a chunk is worth trying."""

    @classmethod
    def of(cls, situation: Situation) -> "Search":
        def twins(trial: GateTrial) -> Sequence[Values]:
            sample = outlook.in_play(situation, [trial])
            return sample.members if sample else ()

        return cls(situation.history, twins=twins)

    def attempts(self, label: str) -> int:
        return sum(executed.chunk.label == label for executed in self.history)

    def in_turn(self, label: str, options: Iterable[Option]) -> Iterator[Option]:
        """Rotated, so that every retry of a chunk begins with another option."""
        rest, skip = iter(options), self.attempts(label)
        first = list(islice(rest, skip))
        yield from rest
        skip %= max(1, len(first))
        yield from first[skip:] + first[:skip]

    def passing(
        self,
        start: ChunkStart,
        options: Iterable[Option],
        write: Callable[[Option], Chunk],
        riders: Sequence[str] = (),
    ) -> Iterator[GateTrial]:
        """Gate the chunk that `write` makes of each option, and yield those that pass.

        `riders` are declared as moved if they turn out to move. What the robot touches already stays allowed.
        A chunk whose load rattles is tried again more slowly.
        """
        budget, touched = start.settings.rollouts, touching(start)
        for option in options:
            try:
                chunk = write(option)
            except Refused as error:
                self.failures[str(error).split(":")[0]] += 1
                self.tell(option, str(error))
                continue
            chunk = chunk.replace(
                touches=[
                    *chunk.touches,
                    *(name for name in touched if name not in chunk.moves + chunk.touches),
                ]
            )
            trial = gate(start, chunk, self.goal)
            if carried := [
                name for name in riders if name in trial.verdict.moved and name not in chunk.moves
            ]:
                trial = gate(start, chunk.replace(moves=[*chunk.moves, *carried]), self.goal)
            if _too_brisk(trial):
                trial = gate(start, trial.chunk.replace(actions=_slowed(trial)), self.goal)
            if trial.verdict.passed:
                yield trial
            else:
                self.failures[f"{chunk.label}: {trial.verdict.refusals[0].message}"] += 1
                self.tell(option, "; ".join(map(str, trial.verdict.refusals[:3])))
            if not (budget := budget - 1):
                return

    def first(
        self,
        start: ChunkStart,
        options: Iterable[Option],
        write: Callable[[Option], Chunk],
        what: str,
        riders: Sequence[str] = (),
    ) -> GateTrial:
        for trial in self.passing(start, options, write, riders):
            return trial
        raise self.no_plan(what)

    def no_plan(self, what: str) -> NoPlan:
        causes = "; ".join(cause for cause, _ in self.failures.most_common(3))
        return NoPlan(f"found no way to {what}" + (f" ({causes})" if causes else ""))


def _too_brisk(trial: GateTrial) -> bool:
    """Whether all that the gate holds against a chunk is the speed at which a load rattles in the fingers."""
    refusals, moves = trial.verdict.refusals, set(trial.chunk.moves)
    return bool(refusals) and all(r.check == "contact_speed" and set(r.bodies) <= moves for r in refusals)


def _slowed(trial: GateTrial) -> list[Action]:
    """The actions, with those in which the robot touches a load split until no link is faster than the cap."""
    start, run, stream = trial.start, trial.rollout, trial.stream
    assert run and run.contacts and stream and start.world.rig
    ticks, links = np.r_[0, stream.ends], np.flatnonzero(start.world.rig.geoms)
    corners = np.array([distance.corners(start.world.model, data, links) for data in run.frames(ticks)])
    ways = np.linalg.norm(np.diff(corners, axis=0), axis=-1).max(1)
    loaded = run.contacts.touching[:, np.isin(run.contacts.bodies, trial.chunk.moves)]
    last = {arm: poses.tool_of(start.robot, arm, start.targets) for arm in start.robot.arms}
    actions = []
    for i, action in enumerate(trial.chunk.actions):
        touches = loaded[ticks[i] * STEPS_PER_TICK : ticks[i + 1] * STEPS_PER_TICK].any()
        count = math.ceil(touches * ways[i] / (BELOW_CAP * start.settings.contact_speed * ACTION_S))
        goals = {arm: geometry.matrix(to.pos, geometry.rotation(to.quat)) for arm, to in action.arms.items()}
        for share in np.linspace(0, 1, count + 1)[1:-1]:
            steps = {arm: geometry.as_pose(poses.between(last[arm], goals[arm], share)) for arm in goals}
            actions.append(
                Action(arms={arm: to.replace(**dict(steps[arm])) for arm, to in action.arms.items()})
            )
        actions.append(action)
        last |= goals
    return actions


def touching(start: ChunkStart) -> list[str]:
    world, model = start.world, start.world.model
    assert world.rig
    data, own = (
        world.posed(start.qpos),
        np.concatenate([_hand_and_forearm(start, arm) for arm in start.robot.arms]),
    )
    geoms = {name: world.own_geoms(name) for name in world.bodies}
    cloths = [
        name
        for name in world.cloths
        if distance.point_distances(model, data, own, predicates.points_of(world, data, name)).min() < 0.02
    ]
    return [name for name in geoms if distance.gap(model, data, own, geoms[name], 0.002) < 0.001] + cloths


def ranked(start: ChunkStart, options: Iterable[tuple[Option, float, Array]]) -> list[Option]:
    """From (option, clearance, joints): the safe ones first, and among them those that turn the arm least."""

    def cost(item: tuple[Option, float, Array]) -> float:
        turn = np.abs(item[2] - start.targets).sum()
        return float(max(0.0, COMFORTABLE_M - item[1]) * 2000 + turn)

    return [item[0] for item in sorted((item for item in options if item[1] > 0), key=cost)]
