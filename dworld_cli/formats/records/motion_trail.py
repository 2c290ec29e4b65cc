"""A running chunk's rows, on disk as the robot acknowledges them, for when the command is killed outright."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model, validated
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.storage import files

CUT_OFF = "the command was cut off; the robot may have run a few more targets than it had acknowledged"


class _Header(Model):
    intent: int
    """The index of the chunk's entry in the journal."""
    names: list[str]
    ends: list[int]
    period_s: float


class _Row(Model):
    sent: list[float]
    joints: list[float]
    back_to: float | None = None
    """As in `Motion.retreat`."""


class Trail:
    """One line of JSON a row, after a header. It is not synced: a wait for the disk would starve the robot."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def begin(self, intent: int, names: list[str], ends: Array, period_s: float) -> None:
        self._write("wb", [_Header(intent=intent, names=names, ends=ends.tolist(), period_s=period_s)])

    def extend(self, sent: Array, joints: Array, back_to: float | None = None) -> None:
        self._write("ab", [_Row(sent=sent.tolist(), joints=joints.tolist(), back_to=back_to)])

    def _write(self, mode: str, lines: list[Model]) -> None:
        with files.write_errors(self._path), self._path.open(mode) as file:
            file.write("".join(line.model_dump_json() + "\n" for line in lines).encode())

    def motion(self, intent: int) -> tuple[Motion, float] | None:
        """What is there of that entry's chunk, up to a line that was half written, and its time [s]."""
        rows, retreat = [], []
        with suppress(BadInput):
            first, _, rest = files.read_bytes(self._path, limits.ARRAY_BYTES).partition(b"\n")
            header = validated(_Header, first, self._path)
            for line in rest.splitlines():
                row = validated(_Row, line, self._path)
                if not len(row.sent) == len(row.joints) == len(header.names):
                    break
                rows.append((row.sent, row.joints))
                retreat += [] if row.back_to is None else [row.back_to]
        if not rows or header.intent != intent:
            return None
        (sent, joints), last = np.array(rows).swapaxes(0, 1), len(rows) - 1
        ends = np.array([*(end for end in header.ends if 0 <= end < last - len(retreat)), last])
        motion = Motion(header.names, sent, joints, ends, CUT_OFF, retreat=np.array(retreat))
        return motion, round(last * header.period_s, 2)

    def remove(self) -> None:
        with files.write_errors(self._path):
            self._path.unlink(missing_ok=True)
