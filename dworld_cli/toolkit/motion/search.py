"""Trying candidate chunks in the gate, within the rollout budget."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import TypeVar

import numpy as np

from dworld_cli.checks import outlook, predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, gate
from dworld_cli.checks.identification.consistency import Values
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Vec3
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.records.decision import Attempt, Chunk
from dworld_cli.formats.records.predicates import Held, Predicate
from dworld_cli.formats.records.reports import Verdict
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.overlapping import overlapped
from dworld_cli.toolkit.motion.path import NoPlan
from dworld_cli.twin import distance
from dworld_cli.twin.world import World

COMFORTABLE_M = 0.006
"""A twin is good to a few millimetres, so a candidate that clears everything by this much is safe."""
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


def gripping(start: ChunkStart) -> list[str]:
    """The arms that are commanded tighter than they are, whatever the twin has between their fingers."""
    robot, rig = start.robot, start.world.rig
    assert rig
    grips = robot.gripping(start.qpos[rig.qpos], start.targets, start.settings.held_closure)
    return list(compress(robot.arms, grips))


def holders(start: ChunkStart, body: str) -> list[str]:
    """The arms that grip and touch a body."""
    return [arm for arm in gripping(start) if holds(start, [Held(body=body, arm=arm)])]


def surely_loose(world: World, body: str) -> bool:
    """One that needs props to stand, or has another note of Sense's, may be a piece of something else."""
    return not ((thing := world.twin.things.get(body)) and thing.note)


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
    barriers: list[Vec3] = field(default_factory=list)
    """The places at which candidates met something that the twin lacks."""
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

    def attempts(self, attempt: Attempt) -> int:
        return sum(executed.chunk.attempt == attempt for executed in self.history)

    def in_turn(self, attempt: Attempt, options: Iterable[Option]) -> Iterator[Option]:
        """Rotated, so that every retry of a chunk begins with another option."""
        rest, skip = iter(options), self.attempts(attempt)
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
                actions=overlapped(start, chunk.actions),
                touches=[
                    *chunk.touches,
                    *(name for name in touched if name not in chunk.moves + chunk.touches),
                ],
            )
            trial = gate(start, chunk, self.goal)
            if carried := [
                name for name in riders if name in trial.verdict.moved and name not in chunk.moves
            ]:
                trial = gate(start, chunk.replace(moves=[*chunk.moves, *carried]), self.goal)
            if trial.verdict.passed:
                yield trial
            else:
                self.failures[f"{chunk.label}: {trial.verdict.refusals[0].message}"] += 1
                self.barriers += barriers(trial.verdict)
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


def deferring(options: Iterable[Option], doubted: Callable[[Option], bool]) -> Iterator[Option]:
    """In their order, but the doubted ones last."""
    late = []
    for option in options:
        if doubted(option):
            late.append(option)
        else:
            yield option
    yield from late


def barriers(verdict: Verdict) -> list[Vec3]:
    return [each.point for each in verdict.refusals if each.point and each.check == "unexplained_depth"]


def touching(start: ChunkStart, within: float = 0.001) -> list[str]:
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
    return [
        name for name in geoms if distance.gap(model, data, own, geoms[name], 2 * within) < within
    ] + cloths


def ranked(start: ChunkStart, options: Iterable[tuple[Option, float, Array]]) -> list[Option]:
    """From (option, clearance, joints): the safe ones first, and among them those that turn the arm least."""

    def cost(item: tuple[Option, float, Array]) -> float:
        turn = np.abs(item[2] - start.targets).sum()
        return float(max(0.0, COMFORTABLE_M - item[1]) * 2000 + turn)

    return [item[0] for item in sorted((item for item in options if item[1] > 0), key=cost)]
