"""Splicing: gating a chunk to follow one that still runs, in the place of that one's braking.

Every chunk is gated up to rest. If the next is refused or late, the robot brakes as it was gated to.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, UnderWay
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.robot.control.controller import Stream, braking_ticks, smoothing_ticks

RUN_IN_TICKS = 2
"""A chunk's trial begins at least this long before it takes over, since accelerations are second differences."""


@dataclass(frozen=True, eq=False)
class Course:
    """A motion from rest to rest, of one chunk or more. Ticks count from its start."""

    trial: GateTrial
    """Of the last chunk."""
    first: int
    """The tick at which that trial begins."""
    stream: Stream
    qpos: Array
    """(T + 1, nq) as the twin predicts them."""
    chunks: int = 1

    @classmethod
    def of(cls, trial: GateTrial) -> Self:
        assert trial.stream and trial.rollout
        return cls(trial, 0, trial.stream, trial.rollout.qpos)

    @property
    def joints(self) -> Array:
        """(T + 1, joints) as the twin predicts them."""
        assert self.trial.start.world.rig
        return self.qpos[:, self.trial.start.world.rig.qpos]

    @property
    def junction(self) -> int:
        """The last tick whose target is the same whether or not a chunk follows."""
        return len(self.stream.targets) - 1 - braking_ticks(self.trial.start.robot)

    @property
    def ends(self) -> Array:
        """Of its actions, if a chunk follows."""
        return np.r_[self.stream.ends[:-1], self.junction + smoothing_ticks(self.trial.start.robot) // 2]

    def start_at(self, tick: int) -> ChunkStart:
        """For a chunk that is to follow. Its rollout begins at `tick`, at the speeds that the twin has there."""
        assert self.trial.rollout
        if not self.first <= tick <= self.junction:
            raise BadInput(
                f"a chunk cannot be spliced at tick {tick}, only from {self.first} to {self.junction}"
            )
        moving = UnderWay(
            self.qpos[tick], self.trial.rollout.qvel[tick - self.first], self.stream.targets[tick:]
        )
        return replace(self.trial.end, under_way=moving)

    def then(self, tick: int, trial: GateTrial) -> Self:
        """With a chunk that was gated from `start_at(tick)`."""
        assert trial.stream and trial.rollout
        targets = np.vstack([self.stream.targets[:tick], trial.stream.targets])
        stream = Stream(targets, np.r_[self.ends, tick + trial.stream.ends])
        return type(self)(
            trial, tick, stream, np.vstack([self.qpos[:tick], trial.rollout.qpos]), self.chunks + 1
        )
