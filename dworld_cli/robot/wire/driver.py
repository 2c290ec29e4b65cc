"""What a robot has to offer for dworld to drive it."""

from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

Array = NDArray[Any]


class DriverError(Exception):
    """The robot cannot do what was asked; the text goes to the user."""


@dataclass(frozen=True)
class Limits:
    """One value for each joint, in the order of `joints`."""

    joints: list[str]
    lower: Array
    upper: Array
    speed: Array
    lead: Array
    """How far a resting joint's target may lead the measured joint."""
    lag_s: float
    """A moving joint's target may lead by a further `lag_s` times its speed."""
    period: float
    """Time between two targets [s]."""


@dataclass(frozen=True)
class Frame:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    rgb: Array | None = None
    """(H, W, 3) uint8."""
    depth: Array | None = None
    """(H, W) uint16 along z, aligned with the colour image; 0 is no reading."""
    depth_unit: float = 0.001


class Driver(Protocol):
    def read(self) -> Array:
        """The measured joints."""

    def targets(self) -> Array:
        """What the servos are holding now."""

    def step(self, targets: Array) -> Array:
        """Command the joints, wait one period, and return what was really sent."""

    def capture(self, camera: str, colour: bool) -> Frame:
        """A new frame. Its colour image may be left out when `colour` is false."""

    def close(self) -> None: ...
