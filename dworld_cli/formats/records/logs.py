"""A user's own motion logs: joint targets with measured joints, and tracked body poses."""

from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from dworld_cli.formats import arrays
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model
from dworld_cli.formats.errors import BadInput

POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")
TWIST = ("vx", "vy", "vz", "wx", "wy", "wz")
"""Linear velocity in the world frame, angular velocity in the body's: a free joint's `qvel`."""
JOINT = ("pos", "target", "vel")
PAST_S, PAST_ROWS = 0.5, 16
"""A part of a trial remembers at least this much of what came before it."""


class TargetTiming(Enum):
    """When a row's target acted. Each has it act half a row earlier than the one before."""

    HELD = "holding until the next row"
    RAMPED = "samples of targets that changed between the rows"
    EARLIER = "sent just after the row before"


@dataclass(frozen=True)
class ServoMapping:
    """How a position servo's control relates to a joint that it holds."""

    ratio: float
    offset: float
    lever: float
    """The actuator's change of length for one unit of the joint."""

    def control(self, position: Array | float) -> Array:
        return np.asarray(self.offset + self.ratio * position)

    def position(self, control: Array | float) -> Array:
        return np.asarray((control - self.offset) / self.ratio)


@dataclass(frozen=True, eq=False)
class Trial:
    """One unbroken recording, in SI units."""

    source: str
    """The file, and the trial within it."""
    rows: Array
    """(N,) where each sample stands in that file, for messages."""
    time: Array
    """(N,) increasing [s]."""
    columns: dict[str, Array]
    """(N,) each, by `JOINT.pos`, `BODY.qw` and so on."""
    held: dict[str, float] = field(default_factory=dict)
    """Where the user says that joints without columns stood."""
    past: "Trial | None" = None
    """For a part of a recording, the rows just before it."""
    timing: TargetTiming = TargetTiming.HELD
    hidden: dict[int, tuple[float, float]] = field(default_factory=dict)
    """For a window, the estimated first position and velocity of passive joints without columns, by id."""

    def having(self, quantity: str) -> list[str]:
        """The joints or bodies with a column for this quantity."""
        return [name.rpartition(".")[0] for name in self.columns if name.endswith(f".{quantity}")]

    @property
    def joints(self) -> list[str]:
        return self.having("pos")

    @property
    def bodies(self) -> list[str]:
        return self.having("qw")

    @property
    def seconds(self) -> float:
        return float(self.time[-1] - self.time[0])

    def stacked(self, name: str, quantities: tuple[str, ...]) -> Array:
        return np.stack([self.columns[f"{name}.{quantity}"] for quantity in quantities], axis=1)

    def part(self, rows: slice) -> "Trial":
        if not (start := rows.indices(len(self.time))[0]):
            return replace(self.only(rows), past=self.past)
        first = min(int(np.searchsorted(self.time, self.time[start] - PAST_S)) - 1, start - PAST_ROWS)
        return replace(self.only(rows), past=self.only(slice(max(first, 0), start)))

    def only(self, rows: slice | Array) -> "Trial":
        """These rows as a recording of their own."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Trial(self.source, self.rows[rows], self.time[rows], columns, self.held)

    def grouped(self, numbers: Array) -> list["Trial"]:
        """A recording for each of the (N,) numbers, in their order. Rows that are in order are not copied."""
        ordered = self if np.all(np.diff(numbers) >= 0) else self.only(np.argsort(numbers, kind="stable"))
        cuts = np.flatnonzero(np.diff(np.sort(numbers), prepend=-np.inf, append=np.inf))
        return [ordered.only(slice(start, stop)) for start, stop in pairwise(cuts)]

    def named(self, source: str) -> "Trial":
        return replace(self, source=source)

    def with_past(self) -> "Trial":
        if (past := self.past) is None:
            return self
        columns = {name: np.r_[past.columns[name], values] for name, values in self.columns.items()}
        return Trial(
            self.source, np.r_[past.rows, self.rows], np.r_[past.time, self.time], columns, self.held
        )

    def error(self, sample: int, problem: str) -> BadInput:
        return BadInput(f"{self.source}: row {int(self.rows[sample])}: {problem}")


def runs(mask: Array) -> Array:
    """(runs, 2) start and stop of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


class _TrialHeader(Model):
    source: str
    columns: list[str]
    held: dict[str, float] = {}


class _Header(Model):
    trials: list[_TrialHeader]


@dataclass(frozen=True, eq=False)
class Logs:
    trials: list[Trial]

    def encode(self) -> bytes:
        header = _Header(
            trials=[_TrialHeader(source=t.source, columns=list(t.columns), held=t.held) for t in self.trials]
        )
        tables = {f"trials/{i}": [t.rows, t.time, *t.columns.values()] for i, t in enumerate(self.trials)}
        return arrays.pack("logs", header, tables)

    @classmethod
    def parse(cls, content: bytes, source: Path) -> Self:
        header, stored = arrays.unpack(content, "logs", _Header, source)
        trials = []
        for i, trial in enumerate(header.trials):
            rows, time, *columns = stored.take(f"trials/{i}", len(trial.columns) + 2, None)
            named = dict(zip(trial.columns, columns, strict=True))
            trials.append(Trial(trial.source, rows, time, named, trial.held))
        return cls(trials)
