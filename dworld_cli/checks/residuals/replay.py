"""Replaying recorded controls in a twin (Eq. 1), and advancing a twin over a chunk."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from dworld_cli.checks.residuals import metrics
from dworld_cli.checks.residuals.metrics import BodyPixels, Track
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View, with_depth
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.records.reports import Residuals
from dworld_cli.formats.records.twin import State, Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.model import Robot
from dworld_cli.twin import fields, incremental_rollout
from dworld_cli.twin.rollout import Rollout, rollout
from dworld_cli.twin.world import World

T = TypeVar("T")
_CHUNKS = 64


class _Once(Generic[T]):
    """`cached_property` without its lock, by which Python 3.11 lets only one replay run at a time."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _: object = None) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def _as_recorded(robot: Robot, motion: Motion, gated: Twin) -> Rollout:
    """A chunk's rollout in the twin and from the state in which it ran."""

    def simulated() -> Rollout:
        world = World(gated, robot)
        return rollout(world, world.qpos(joints=motion.joints[0]), motion.sent)

    key = motion, gated.mjcf, *fields.shifts(gated), gated.state.model_dump_json()
    return robot.memo.recall(_as_recorded, key, simulated, _CHUNKS)


def recorded_paths(robot: Robot, motion: Motion) -> tuple[Track, Track]:
    """The measured path, and that of the same controls with nothing in the way."""

    def paths() -> tuple[Track, Track]:
        alone = World(Twin(mjcf="<mujoco/>"), robot)
        free = rollout(alone, alone.qpos(joints=motion.joints[0]), motion.sent)
        return Track.of(robot, motion.joints[motion.ends]), Track.of(robot, free.joints[motion.ends])

    return robot.memo.recall(Track, motion, paths, _CHUNKS)


@dataclass(frozen=True, eq=False)
class Replay:
    """A twin's prediction of one record, beside what was measured."""

    world: World
    settings: Settings
    views: Sequence[View]
    """Compared with the replay's end."""
    motion: Motion | None
    """None for a static record."""
    start: State
    gated: Twin | None = None
    """The twin in which the chunk ran. A replay in a variant of it simulates only where the two differ."""

    @_Once
    def rollout(self) -> Rollout:
        world, motion, gated = self.world, self.motion, self.gated
        assert world.robot and motion
        start = world.qpos(self.start, motion.joints[0])
        if gated and gated.mjcf == world.twin.mjcf and incremental_rollout.applies(world):
            return incremental_rollout.varied(_as_recorded(world.robot, motion, gated), world, start)
        return rollout(world, start, motion.sent)

    @property
    def diverged(self) -> bool:
        return self.motion is not None and self.rollout.diverged

    @_Once
    def paths(self) -> tuple[Track, Track, Track]:
        """Measured, predicted and free."""
        assert self.world.robot and self.motion
        measured, free = recorded_paths(self.world.robot, self.motion)
        return measured, Track.of(self.world.robot, self.rollout.joints[self.motion.ends]), free

    @_Once
    def sights(self) -> list[dict[str, BodyPixels]]:
        views = with_depth(self.views)
        qpos = self.rollout.qpos[-1] if self.motion else self.world.qpos(self.start)
        data = self.world.posed(qpos, self.world.scratch)
        return [metrics.sights(self.world, data, view, self.settings) for view in views]

    @_Once
    def residuals(self) -> Residuals:
        entries = metrics.depth_residuals(self.sights, self.settings)
        if self.motion and self.world.robot:
            return metrics.motion_residuals(self.world.robot.arms, *self.paths, self.settings) | entries
        return entries

    def errors(self, baseline: "Replay | None" = None, bodies: Collection[str] | None = None) -> Array:
        """The same signals with their signs, in tolerances, for least squares. All NaN if it diverged.

        The length is the same for every twin of one structure. A body out of sight has zeros. With a
        `baseline`, a fit gains nothing by hiding or showing a body: only what that one sees counts, and
        keeps its entries when it goes out of sight. `bodies` limits the depth entries.
        """
        settings, unseen = self.settings, BodyPixels(0.0, 1.0, 0.0)
        names = [name for name in self.world.seen_as if bodies is None or name in bodies]
        cameras = zip(self.sights, (baseline or self).sights, strict=True)
        every = [
            own.get(name, other[name]) if name in other else unseen
            for own, other in cameras
            for name in names
        ]
        # Half the weight, as a body that is too near the camera raises its silhouette entry as well.
        parts = [
            np.ravel([(s.offset / s.tolerance, s.silhouette / settings.silhouette_m / 2) for s in every])
        ]
        if self.motion:
            measured, predicted, _ = self.paths
            parts.append((measured.pos - predicted.pos).ravel() / settings.position_m)
            parts.append((measured.closure - predicted.closure).ravel() / settings.closure)
        return np.concatenate(parts) * (np.nan if self.diverged else 1.0)

    def moved(self) -> set[str]:
        """The bodies that the chunk displaces."""
        if self.motion is None:
            return set()
        shifts = self.rollout.displacements(self.motion.ends)
        return {name for name, shift in shifts.items() if shift.max() > self.settings.moved_m}

    @property
    def agrees(self) -> bool:
        """Whether the arms went where the twin said."""
        measured, predicted, _ = self.paths
        return bool(np.linalg.norm(measured.pos - predicted.pos, axis=-1).max() <= self.settings.position_m)

    def advanced(self) -> State:
        """Advance of Algorithm 1: the simulated end if the motion agrees, else simulated along the measured one."""
        if self.motion is None:
            return self.start
        if self.agrees and not self.diverged:
            return self.rollout.end
        assert self.world.robot
        # The grippers keep their commands: at their measured opening they would not squeeze.
        followed, grippers = self.motion.joints.copy(), self.world.robot.grippers
        followed[:, grippers] = self.motion.sent[:, grippers]
        along = rollout(self.world, self.rollout.qpos[0], followed)
        return self.start if along.diverged else along.end


def replay(world: World, executed: Executed, settings: Settings, depth: bool = True) -> Replay:
    """One chunk from its recorded start, against the observation at its own end."""
    views = executed.observation.views if depth else []
    return Replay(world, settings, views, executed.motion, executed.twin.state, executed.twin)


def replay_latest(situation: Situation, twin: Twin, start: State | None = None) -> Replay:
    """The latest record (Sec. 3): the last chunk since reconstruction, or else the observation alone.

    `twin` gives the parameters. `start` replaces the recorded starting state.
    """
    world, views = World(twin, situation.robot), situation.observation.views
    if not situation.chunks:
        return Replay(world, situation.settings, views, None, start or situation.current.state)
    last = situation.chunks[-1]
    return Replay(world, situation.settings, views, last.motion, start or last.twin.state, last.twin)


def replay_all(situation: Situation, twin: Twin) -> list[Replay]:
    """The evidence of App. C's scan: motion since reconstruction, and depth at the latest observation."""
    latest = replay_latest(situation, twin)
    return [
        *(replay(latest.world, chunk, situation.settings, depth=False) for chunk in situation.chunks[:-1]),
        latest,
    ]
