"""A user's own motion logs: joint targets with measured joints, and tracked body poses."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from dworld_cli.formats import arrays
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model
from dworld_cli.formats.errors import BadInput, unknown

POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")
TWIST = ("vx", "vy", "vz", "wx", "wy", "wz")
"""Linear velocity in the world frame, angular velocity in the body's: a free joint's `qvel`."""
JOINT = ("pos", "target", "vel")


@dataclass(frozen=True)
class Names:
    """What a model offers to log."""

    joints: dict[str, tuple[float, float]]
    """Hinges and slides, with their ranges; (0, 0) for none."""
    bodies: list[str]
    """Those with a free joint."""


def spelled(name: str, what: str, valid: Collection[str]) -> str:
    """The name as the model spells it, whatever its letter case in the log."""
    alike = [name] if name in valid else [other for other in valid if other.casefold() == name.casefold()]
    if len(alike) != 1:
        raise unknown(what, name, valid)
    return alike[0]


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
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Trial(self.source, self.rows[rows], self.time[rows], columns)

    def error(self, sample: int, problem: str) -> BadInput:
        return BadInput(f"{self.source}: row {int(self.rows[sample])}: {problem}")


class _TrialHeader(Model):
    source: str
    columns: list[str]


class _Header(Model):
    trials: list[_TrialHeader]


@dataclass(frozen=True, eq=False)
class Logs:
    trials: list[Trial]

    def encode(self) -> bytes:
        header = _Header(trials=[_TrialHeader(source=t.source, columns=list(t.columns)) for t in self.trials])
        tables = {
            f"trials/{i}": np.stack([t.rows, t.time, *t.columns.values()]) for i, t in enumerate(self.trials)
        }
        return arrays.pack("logs", header, tables)

    @classmethod
    def parse(cls, content: bytes, source: Path) -> Self:
        header, stored = arrays.unpack(content, "logs", _Header, source)
        trials = []
        for i, trial in enumerate(header.trials):
            rows, time, *columns = stored.take(f"trials/{i}", len(trial.columns) + 2, None)
            trials.append(Trial(trial.source, rows, time, dict(zip(trial.columns, columns, strict=True))))
        return cls(trials)
