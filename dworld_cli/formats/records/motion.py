"""What the robot was sent during one chunk, and what it measured."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from dworld_cli.formats import arrays
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View, ViewHeader, flatten_views, restore_views


class _Header(Model):
    names: list[str]
    stopped: str
    alerts: list[str]
    captures: list[ViewHeader]
    capture_ticks: list[int]


@dataclass(frozen=True, eq=False)
class Motion:
    """Row 0 is the moment before the chunk; row k follows k control periods."""

    names: list[str]
    """The joint of each column."""
    sent: Array
    """(T + 1, joints) targets as the driver really sent them."""
    joints: Array
    """(T + 1, joints) measured."""
    ends: Array
    """(H,) the row at which each action that ran is measured; the last is T."""
    stopped: str = ""
    """Why the chunk did not run in full; empty if it did."""
    alerts: list[str] = field(default_factory=list)
    captures: list[View] = field(default_factory=list)
    capture_ticks: list[int] = field(default_factory=list)
    """The row of each capture."""

    def encode(self) -> bytes:
        views, content = flatten_views(self.captures)
        header = _Header(
            names=self.names,
            stopped=self.stopped,
            alerts=self.alerts,
            captures=views,
            capture_ticks=self.capture_ticks,
        )
        return arrays.pack(
            "motion", header, content | {"sent": self.sent, "joints": self.joints, "ends": self.ends}
        )

    @classmethod
    def parse(cls, content: bytes, source: Path) -> Self:
        header, stored = arrays.unpack(content, "motion", _Header, source)
        sent = stored.take("sent", None, len(header.names))
        ends = stored.take("ends", None).astype(int)
        if not len(ends) or np.any(ends < 0) or np.any(ends >= len(sent)):
            raise BadInput(f"{source}: field ends: must be rows of sent")
        joints, captures = stored.take("joints", *sent.shape), restore_views(header.captures, stored)
        return cls(
            header.names, sent, joints, ends, header.stopped, header.alerts, captures, header.capture_ticks
        )
