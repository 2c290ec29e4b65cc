"""Comparing documents, records and folders of results, up to what differs from one machine to the next."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.kinds import load_any
from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.records.journal import JOURNAL, SETUP, Record
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.storage import files

IGNORED = {"dworld", "mujoco", "inputs", "hash", "link", "seconds"}
"""Versions, hashes, the simulator's handle and timings say nothing of what happened."""
DIFFERING_PIXELS = 0.002
COLOUR_LEVELS = 16
_NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?(?: mm)?)")


@dataclass(frozen=True)
class Tolerance:
    absolute: float = 5e-4
    relative: float = 0.01

    def admits(self, first: Any, second: Any, slack: float = 0.0) -> Any:
        bound = self.absolute + slack + self.relative * np.maximum(np.abs(first), np.abs(second))
        return np.abs(np.subtract(first, second, dtype=float)) <= bound


def differences(first: Path, second: Path, tolerance: Tolerance) -> list[str]:
    """One line for each field that differs."""
    if first.exists() and second.exists() and first.is_dir() != second.is_dir():
        raise BadInput(f"{first} and {second}: one is a folder and the other a file")
    return list(_compare("", _content(first), _content(second), tolerance))


def _content(path: Path) -> Any:
    """A folder's files stay paths until they are compared, so that only two are in memory at a time."""
    if (path / JOURNAL).exists() or (path / SETUP).exists():
        listed = [file.name for entry in Record(path).entries for file in entry.files.values()]
        return {name: path / name for name in (SETUP, JOURNAL, *listed) if name.endswith((".json", ".h5"))}
    if path.is_dir():
        found = [file for file in sorted(path.glob("[!.]*")) if file.suffix in (".json", ".h5")]
        if not found:
            raise BadInput(f"{path}: holds no JSON or HDF5 file to compare")
        return {file.name: file for file in found}
    if path.suffix != ".h5":
        return _fields(load_any(path))
    content = files.read_bytes(path, limits.ARRAY_BYTES)
    if path.stem.endswith("motion"):
        motion = Motion.parse(content, path)
        views = {name: [_view(view) for view in getattr(motion, name)] for name in ("captures", "frames")}
        # What the monitor has learnt follows from the rest.
        return vars(motion) | views | {"contact": _fields(motion.contact), "servo_errors": None}
    if path.stem.endswith("observation"):
        observation = Observation.parse(content, path)
        return {
            "reading": observation.reading.model_dump(),
            "views": [_view(view) for view in observation.views],
        }
    return {"content": files.digest(content)}


def _fields(value: object) -> Any:
    """As plain data, without the ignored fields. A body or joint that has one of their names stays."""
    if isinstance(value, BaseModel):
        return {name: _fields(field) for name, field in value if name not in IGNORED}
    if isinstance(value, dict):
        return {key: _fields(item) for key, item in value.items()}
    return [*map(_fields, value)] if isinstance(value, list | tuple) else value


def _view(view: View) -> dict[str, Any]:
    pixels = {"depth": np.nan_to_num(view.depth), "rgb": view.rgb if view.image else None}
    return {
        "name": view.name,
        "camera": view.camera.model_dump(),
        "pose": view.camera_to_world,
        "pixels": pixels,
    }


def _compare(where: str, first: Any, second: Any, tolerance: Tolerance) -> Iterator[str]:
    if isinstance(first, Path) and isinstance(second, Path):
        yield from _compare(where, _content(first), _content(second), tolerance)
    elif isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            field = f"{where}.{key}" if where else key
            if key in first and key in second:
                yield from _compare(field, first[key], second[key], tolerance)
            else:
                yield f"{field}: only in the {'first' if key in first else 'second'}"
    elif isinstance(first, list) and isinstance(second, list):
        if len(first) != len(second):
            yield f"{where}: {len(first)} items against {len(second)}"
            return
        if where.endswith("quat") and np.dot(first, second) < 0:
            second = [-part for part in second]
        for i, (a, b) in enumerate(zip(first, second, strict=True)):
            yield from _compare(f"{where}[{i}]", a, b, tolerance)
    elif isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        yield from _arrays(where, first, second, tolerance)
    elif isinstance(first, str) and isinstance(second, str):
        yield from _texts(where, first, second, tolerance)
    elif isinstance(first, float) and isinstance(second, float):
        if not tolerance.admits(first, second):
            yield f"{where}: {first:.6g} against {second:.6g}"
    elif type(first) is not type(second) or first != second:
        yield f"{where}: {str(first)[:80]} against {str(second)[:80]}"


def _arrays(where: str, first: np.ndarray, second: np.ndarray, tolerance: Tolerance) -> Iterator[str]:
    if first.shape != second.shape:
        yield f"{where}: shape {first.shape} against {second.shape}"
        return
    share = np.sum(~tolerance.admits(first, second, COLOUR_LEVELS * where.endswith("rgb"))) / max(
        first.size, 1
    )
    if share > DIFFERING_PIXELS * (".pixels." in where):
        yield f"{where}: {share:.1%} of the values differ"


def _texts(where: str, first: str, second: str, tolerance: Tolerance) -> Iterator[str]:
    """MJCF and messages: the words must be equal, and the numbers near."""
    ours, theirs = _NUMBER.split(first), _NUMBER.split(second)
    for i, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        if a != b and not (i % 2 and _near(a, b, tolerance)):
            before = "".join(ours[:i])[-40:]
            yield f"{where}: {(before + a)[:160]!r} against {(before + b)[:160]!r}"
            return
    if len(ours) != len(theirs):
        yield f"{where}: one text goes on where the other ends"


def _near(first: str, second: str, tolerance: Tolerance) -> bool:
    """Either may have been rounded the other way in its last digit."""
    scale = 1e-3 if first.endswith("mm") else 1.0
    a, b = (text.removesuffix(" mm") for text in (first, second))
    decimals = max(len(text.partition(".")[2]) for text in (a, b))
    slack = scale * 10.0**-decimals if scale < 1 or decimals > 2 else 0.0
    return bool(tolerance.admits(scale * float(a), scale * float(b), slack))
