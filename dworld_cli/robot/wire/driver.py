"""What a robot has to offer for dworld to drive it."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class DriverError(Exception):
    """The robot cannot do what was asked; the text goes to the user."""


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
    """Metres in one count of `depth`."""


class Driver(Protocol):
    """Joints are in radians or metres, in the order of `Limits.joints`. All calls come from the main thread.

    The server keeps time, unless the driver sets `lockstep = True`: a simulator whose clock runs in `step`.
    """

    def read(self) -> Array:
        """The measured joints."""

    def targets(self) -> Array:
        """What the servos are holding now."""

    def step(self, targets: Array) -> Array:
        """Have the servos hold these targets from now on, and return what was really sent."""

    def capture(self, camera: str, colour: bool) -> Frame:
        """A frame exposed after this call began. Its colour image may be left out when `colour` is false."""

    def close(self) -> None:
        """The server is ending: leave the robot safe."""


@runtime_checkable
class ReportsEfforts(Protocol):
    """A driver may add this. A stiff arm hardly leaves its path when it meets something, but its torques rise."""

    def efforts(self) -> Array:
        """The torque or force that each joint's motor exerts now, with or without what holds up the arm."""


@runtime_checkable
class Watches(Protocol):
    """A driver may add this, and its depth cameras then watch while the robot moves."""

    def glance(self, camera: str) -> tuple[Frame, float] | None:
        """At once: the newest depth frame, of any size, and its age [s]. None if there is no new one."""


@runtime_checkable
class TakesSnapshots(Protocol):
    """A driver may add this, and a learned policy is then asked for its next chunk while the robot moves."""

    def snapshot(self, camera: str) -> Array | None:
        """At once: the newest colour image, as `capture` would give it. None if there is no new one."""


def is_image(value: object) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.dtype == np.uint8
        and value.shape[2:] == (3,)
        and value.size > 0
    )


def frame_fault(fields: dict[str, Any], colour: bool) -> str:
    """What is wrong with a frame's fields; empty if nothing is."""
    numbers = [fields.get(name) for name in ("width", "height", "fx", "fy", "depth_unit", "cx", "cy")]
    if not all(isinstance(value, int | float) and np.isfinite(value) for value in numbers):
        return "lacks its size, intrinsics or depth unit"
    size = fields["height"], fields["width"]
    if min(np.array(numbers[:5])) <= 0 or not all(isinstance(length, int) for length in size):
        return "has a size, focal length or depth unit that cannot be"
    if colour and fields.get("rgb") is None:
        return "was dropped"
    for name, shape, dtype in (("rgb", (*size, 3), "uint8"), ("depth", size, "uint16")):
        image = fields.get(name)
        if image is not None and (np.shape(image) != shape or getattr(image, "dtype", None) != dtype):
            found = f"{getattr(image, 'dtype', type(image).__name__)} {np.shape(image)}"
            return f"has {name} as {found}, not {dtype} {shape}"
    return ""
