"""What the robot was sent during one chunk, and what it measured."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from dworld_cli.formats import arrays
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model, Vec3
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View, ViewHeader, flatten_views, restore_views

_OPTIONAL = {"occupied": (None, 3), "retreat": (None,), "servo_errors": (None, None, None)}


class Contact(Model):
    """One that the twin did not predict, and for which the monitor stopped the robot."""

    arm: str
    seconds: float
    """Since the chunk began."""
    force_n: float
    """The unpredicted force when it was felt, as the joints tell it."""
    direction: Vec3 | None = None
    """Of that force on the arm, in the world frame."""
    part: str
    """The link or load that most probably met it."""
    place: Vec3
    body: str = ""
    """The body that the chunk was to touch there, if that is what pushed back too hard."""
    load_left_n: float = 0.0
    """After backing off; 0 if none can be felt."""

    def __str__(self) -> str:
        where = "({:.2f}, {:.2f}, {:.2f})".format(*self.place)
        left = f", and {self.load_left_n:.0f} N are left after backing off" if self.load_left_n else ""
        what = f"{self.body or 'something that the twin lacks'} at about {where}"
        return f"{self.part} met {what} with an unpredicted {self.force_n:.0f} N{left}"


class _Header(Model):
    names: list[str]
    stopped: str
    alerts: list[str]
    captures: list[ViewHeader]
    capture_ticks: list[int]
    frame_ticks: list[int] = []
    """Of the views that follow the captures."""
    contact: Contact | None = None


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
    frames: list[View] = field(default_factory=list)
    """Small depth images that were taken in motion."""
    frame_ticks: list[int] = field(default_factory=list)
    """The row at which each was exposed."""
    contact: Contact | None = None
    occupied: Array = field(default_factory=lambda: np.zeros((0, 3)))
    """(N, 3) where the thing may be that was met, or that a camera saw in the path."""
    retreat: Array = field(default_factory=lambda: np.zeros(0))
    """(R,) if the last R rows back off: the fractional row of `sent` that each goes back to."""
    servo_errors: Array = field(default_factory=lambda: np.zeros((0, 0, 0)))
    """What the monitor had learnt of the robot's free motion by the end, for the next chunk."""

    @property
    def last_forward(self) -> int:
        """The last row before any retreat."""
        return len(self.sent) - len(self.retreat) - 1

    def encode(self) -> bytes:
        views, content = flatten_views([*self.captures, *self.frames])
        header = _Header(
            names=self.names,
            stopped=self.stopped,
            alerts=self.alerts,
            captures=views,
            capture_ticks=self.capture_ticks,
            frame_ticks=self.frame_ticks,
            contact=self.contact,
        )
        content |= {name: array for name in _OPTIONAL if (array := getattr(self, name)).size}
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
        joints, views = stored.take("joints", *sent.shape), restore_views(header.captures, stored)
        if (count := len(views) - len(header.frame_ticks)) < 0:
            raise BadInput(f"{source}: field frame_ticks: has more rows than there are views")
        motion = cls(
            header.names,
            sent,
            joints,
            ends,
            header.stopped,
            header.alerts,
            views[:count],
            header.capture_ticks,
            views[count:],
            header.frame_ticks,
            header.contact,
            **{name: stored.take(name, *shape) for name, shape in _OPTIONAL.items() if name in stored},
        )
        if len(motion.retreat) >= len(sent):
            raise BadInput(f"{source}: field retreat: has more rows than were sent")
        return motion
