"""The named fields of a camera file, with a record of which were read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput

_OFF_AT_ZERO = re.compile(
    r"^dist(?!ance)|distor|coef|radial|tangential|fisheye|skew|^(camera)?[kps]\d(?!\d)|^roi|^aoi|region|crop|flip|mirror"
    r"|^(kc|xi|tau[xy]|cod[xy]|b[12]|alphac|kappa|[dkp]|lensparam.*|pad(ding)?(left|top)?|transposed?|upsidedown)$"
    r"|^(offset|reverse|start)[xy]$|^[xy]offset$|depth.*(offset|bias)|(?<!re)projection"
    r"|^(image|exif|camera|sensor)?(rotated?|rotation|orientation)(deg(rees)?|angle)?$"
)
_OFF_AT_ONE = re.compile(
    r"binning|decimat|(down|sub)sampl|^(image|resize|down)?scale(factor|[xy])?$|depth.*(scale|unit|factor)|^zoom"
    r"|^resize|pixelaspect"
)
_NOT_ALONG_Z = re.compile(r"range|euclid|radial|distancetocamera|disparity|inverse")
"""Words for a kind of depth."""


def key_of(name: object) -> str:
    """ROS 1 writes K where ROS 2 writes k, and OpenCV's distCoeffs is often dist_coeffs."""
    return re.sub(r"[\W_]", "", str(name).casefold())


@dataclass(frozen=True)
class Fields:
    source: Path
    values: dict[str, Any]
    """By their names as written."""
    read: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, source: Path, values: object) -> "Fields":
        if not isinstance(values, dict):
            raise BadInput(f"{source}: expected named fields, as in a JSON object or a YAML mapping")
        return cls(source, {str(name).strip(): value for name, value in values.items() if value is not None})

    def every(self, *names: str) -> list[str]:
        """Those of the names that the file has, as it writes them."""
        return [own for name in names for own in self.values if key_of(own) == key_of(name)]

    def first(self, *names: str) -> str | None:
        return next(iter(self.every(*names)), None)

    def take(self, name: str) -> Any:
        if (own := self.first(name)) is None:
            raise self.error(name, "missing")
        self.read.add(own)
        return self.values[own]

    def opened(self, *names: str) -> "Fields":
        """With the fields of these sections beside the others. A matrix as `rows`, `cols` and `data` is no section."""
        values = dict(self.values)
        for name in self.every(*names):
            if isinstance(values[name], dict) and "data" not in values[name]:
                inner = Fields.of(self.source, values.pop(name)).values
                for own in inner.keys() & values.keys():
                    if inner[own] != values[own]:
                        raise self.error(own, "given twice, with different values")
                values |= inner
        return Fields(self.source, values, self.read)

    def error(self, name: str, problem: str) -> BadInput:
        return BadInput(f"{self.source}: field {name}: {problem}")

    def numbers(self, name: str, *counts: int) -> Array:
        value = self.take(name)
        return numbers_in(
            value.get("data") if isinstance(value, dict) else value, f"{self.source}: field {name}", counts
        )

    def number(self, name: str) -> float:
        return float(self.numbers(name, 1)[0])

    def matrix(self, name: str) -> Array:
        """By rows, or by columns as Open3D writes it: the zeros tell which."""
        numbers = self.numbers(name, 9, 16)
        matrix = numbers.reshape(3 + (len(numbers) == 16), -1)[:3, :3]
        for option in (matrix, matrix.T):
            if np.array_equal(option[2], [0, 0, 1]) and option[1, 0] == 0:
                return option
        raise self.error(name, "not a camera matrix [fx, 0, cx, 0, fy, cy, 0, 0, 1]")

    def ignored(self) -> list[str]:
        """The fields that were not read. One that changes the geometry, by its name and value, is refused."""
        unread = {name: value for name, value in self.values.items() if name not in self.read}
        for name in _geometric(unread):
            raise self.error(
                name,
                "seems to change the geometry, and is not understood; apply it to the images and remove it",
            )
        return list(unread)


def _geometric(values: dict[Any, Any], depth: int = 3) -> Iterator[str]:
    for name, value in values.items():
        key = key_of(name)
        if "rotation" in key or "orientation" in key:
            # A matrix or a quaternion is the camera's pose, which the table gives. One number turns the image.
            value = 0 if isinstance(value, list | dict) else value
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(enumerate(value[:20]))
        if (
            (_OFF_AT_ONE.search(key) and not _all_of(value, "0", "1"))
            or (_OFF_AT_ZERO.search(key) and not _all_of(value, "0"))
            or (key.startswith("depth") and isinstance(value, str) and _NOT_ALONG_Z.search(key_of(value)))
        ):
            yield str(name)
        elif isinstance(value, dict) and depth:
            yield from (f"{name}.{inner}" for inner in _geometric(value, depth - 1))


def _all_of(value: Any, *neutral: str, depth: int = 2) -> bool:
    if isinstance(value, list | dict):
        items = value.get("data", list(value.values())) if isinstance(value, dict) else value
        return (
            bool(depth)
            and isinstance(items, list)
            and all(_all_of(item, *neutral, depth=depth - 1) for item in items[:20])
        )
    return str(value).casefold().removesuffix(".0") in (*neutral, "", "none", "false")


def numbers_in(value: Any, where: str, counts: tuple[int, ...]) -> Array:
    rows = value if isinstance(value, list) else [value]
    try:
        # By way of text, so that `true` is no number and YAML's 1e-3, which it reads as text, is one.
        items = [item for row in rows[:20] for item in (row[:20] if isinstance(row, list) else [row])]
        numbers = np.array([np.nan if isinstance(item, list | dict) else float(str(item)) for item in items])
    except ValueError:
        numbers = np.array([np.nan])
    if len(numbers) not in counts or not (np.abs(numbers) < 1e9).all():
        wanted = "a number" if counts == (1,) else f"{' or '.join(map(str, counts))} numbers"
        raise BadInput(f"{where}: expected {wanted if len(counts) < 4 else f'up to {max(counts)} numbers'}")
    return numbers
