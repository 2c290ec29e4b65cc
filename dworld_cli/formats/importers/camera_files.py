"""Camera calibrations and poses as other programs save them: plain JSON, Open3D, ROS and BOP."""

import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from dworld_cli.formats import files
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import Intrinsics

YAML_BYTES = 2**16
"""A camera_info message takes under 1 kB, and YAML is slow to parse."""
_LENSES = {"plumb_bob": (4, 5), "rational_polynomial": (8,), "equidistant": (4,)}


@dataclass(frozen=True, eq=False)
class CameraCalibration:
    source: Path
    matrix: Array
    """(3, 3), as OpenCV has it."""
    size: tuple[int, int] | None = None
    """Width and height, if the file states them."""
    depth_unit: float | None = None
    camera_to_world: Array | None = None
    distortion: Array = field(default_factory=lambda: np.zeros(5))
    fisheye: bool = False

    def intrinsics(self, width: int, height: int) -> Intrinsics:
        """For images of this size, if the calibration can be theirs."""
        (fx, _, cx), (_, fy, cy), _ = self.matrix.tolist()
        if self.size not in (None, (width, height)):
            raise BadInput(
                f"{self.source}: is for {'x'.join(map(str, self.size or ()))} images, but these are "
                f"{width}x{height}; give the calibration of the stream that they came from"
            )
        # Without a stated size, the principal point is the only sign of another resolution.
        if max(abs(cx / width - 0.5), abs(cy / height - 0.5)) > (0.4 if self.size else 0.2):
            raise BadInput(
                f"{self.source}: the principal point ({cx:g}, {cy:g}) is far from the middle of these "
                f"{width}x{height} images; it must be in pixels, and for this resolution"
            )
        if not (0.15 * width < fx < 12 * width and 0.8 * fx < fy < 1.25 * fx):
            raise BadInput(
                f"{self.source}: focal lengths of {fx:g} and {fy:g} fit no camera with {width}x{height} "
                "images; they must be in pixels, and nearly equal"
            )
        return Intrinsics(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)


@dataclass(frozen=True)
class _Fields:
    source: Path
    values: dict[str, Any]
    """By lower-case name: ROS 1 writes K where ROS 2 writes k."""

    @classmethod
    def of(cls, source: Path, values: object) -> "_Fields":
        if not isinstance(values, dict):
            raise BadInput(f"{source}: expected named fields, as in a JSON object or a YAML mapping")
        return cls(
            source, {str(key).strip().lower(): value for key, value in values.items() if value is not None}
        )

    def first(self, *names: str) -> str | None:
        return next((name for name in names if name.lower() in self.values), None)

    def numbers(self, name: str, *counts: int) -> Array:
        if name.lower() not in self.values:
            raise BadInput(f"{self.source}: field {name}: missing")
        value = self.values[name.lower()]
        value = value.get("data") if isinstance(value, dict) else value
        return _numbers(value, f"{self.source}: field {name}", counts)

    def number(self, name: str) -> float:
        return float(self.numbers(name, 1)[0])

    def size(self) -> tuple[int, int] | None:
        prefix = "image_" if self.first("image_width") else ""
        if not self.first(f"{prefix}width", f"{prefix}height"):
            return None
        return round(self.number(f"{prefix}width")), round(self.number(f"{prefix}height"))

    def matrix(self, name: str) -> Array:
        """By rows, or by columns as Open3D writes it: the zeros tell which."""
        matrix = self.numbers(name, 9).reshape(3, 3)
        for option in (matrix, matrix.T):
            if np.array_equal(option[2], [0, 0, 1]) and option[1, 0] == 0:
                return option
        raise BadInput(f"{self.source}: field {name}: not a camera matrix [fx, 0, cx, 0, fy, cy, 0, 0, 1]")


def _numbers(value: Any, where: str, counts: tuple[int, ...]) -> Array:
    rows = value if isinstance(value, list) else [value]
    try:
        # By way of text, so that `true` is no number and YAML's 1e-3, which it reads as text, is one.
        items = [item for row in rows[:20] for item in (row[:20] if isinstance(row, list) else [row])]
        numbers = np.array([np.nan if isinstance(item, list | dict) else float(str(item)) for item in items])
    except ValueError:
        numbers = np.array([np.nan])
    if len(numbers) not in counts or not (np.abs(numbers) < 1e9).all():
        wanted = "a number" if counts == (1,) else f"{' or '.join(map(str, counts))} numbers"
        raise BadInput(f"{where}: expected {wanted}")
    return numbers


def _parsed(path: Path) -> Any:
    text = files.read_text(path)
    try:
        if path.suffix.lower() == ".json" or (
            path.suffix.lower() not in (".yaml", ".yml") and "{" in text[:9]
        ):
            return json.loads(text, object_pairs_hook=lambda pairs: _once_each(path, pairs))
        # `rostopic echo` ends each message with ---, and OpenCV adds a header and tags of its own.
        text = re.sub(r"^%YAML.*|!!opencv-matrix", "", text[:YAML_BYTES], flags=re.MULTILINE)
        return next((document for document in yaml.safe_load_all(text) if document), None)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise BadInput(f"{path}: not valid JSON or YAML: {' '.join(str(error).split())}") from error


def _once_each(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for key, value in pairs:
        if values[key] is not value and values[key] != value:
            raise BadInput(f"{path}: field {key}: given twice, with different values")
    return values


def read_calibration(path: Path, frame: int | None = None) -> CameraCalibration:
    """`frame` chooses among the images of BOP's scene_camera.json."""
    fields = _Fields.of(path, _parsed(path))
    if fields.values and all(key.isdecimal() for key in fields.values):
        fields = _bop_frame(fields, frame)
    pose = None
    if fields.first("cam_K"):
        return _bop(fields)
    if fields.first("camera_to_world"):
        pose = _rigid(fields.numbers("camera_to_world", 12, 16), f"{path}: field camera_to_world")
    unit = fields.number("depth_unit") if fields.first("depth_unit") else None
    if fields.first("intrinsic") and fields.first("extrinsic"):
        by_columns = fields.numbers("extrinsic", 16).reshape(4, 4).T
        pose = np.linalg.inv(_rigid(by_columns, f"{path}: field extrinsic"))
        fields = _Fields.of(path, fields.values["intrinsic"])
    if name := fields.first("intrinsic_matrix", "camera_matrix", "K"):
        matrix = fields.matrix(name)
    elif fields.first("fx", "fy", "cx", "cy"):
        names = "fx", "fy", fields.first("cx", "ppx") or "cx", fields.first("cy", "ppy") or "cy"
        fx, fy, cx, cy = map(fields.number, names)
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    else:
        raise BadInput(
            f"{path}: holds no calibration: expected fx, fy, cx and cy; Open3D's intrinsic_matrix; "
            "ROS's camera_matrix or K; or BOP's cam_K"
        )
    return CameraCalibration(path, matrix, fields.size(), unit, pose, *_lens(fields))


def _lens(fields: _Fields) -> tuple[Array, bool]:
    name = fields.first("distortion_coefficients", "D")
    if not name or not fields.numbers(name, *range(15)).any():
        return np.zeros(5), False
    model = str(fields.values.get("distortion_model", "plumb_bob"))
    if model not in _LENSES:
        raise BadInput(f"{fields.source}: field distortion_model: {model!r} is none of {', '.join(_LENSES)}")
    return fields.numbers(name, *_LENSES[model]), model == "equidistant"


def _bop_frame(fields: _Fields, frame: int | None) -> _Fields:
    frames = {int(key[-18:]): value for key, value in fields.values.items()}
    if frame is None and len(frames) == 1:
        (frame,) = frames
    if frame is None or frame not in frames:
        raise BadInput(
            f"{fields.source}: describes images {min(frames)} to {max(frames)}, "
            f"{'and' if frame is None else f'but not {frame};'} --frame must say which"
        )
    return _Fields.of(fields.source, frames[frame])


def _bop(fields: _Fields) -> CameraCalibration:
    """BOP counts in millimetres, and its poses go from the world to the camera."""
    unit = fields.number("depth_scale") / 1000 if fields.first("depth_scale") else None
    pose = None
    if fields.first("cam_R_w2c"):
        inverse = np.c_[fields.numbers("cam_R_w2c", 9).reshape(3, 3), fields.numbers("cam_t_w2c", 3) / 1000]
        pose = np.linalg.inv(_rigid(inverse, f"{fields.source}: field cam_R_w2c"))
    return CameraCalibration(fields.source, fields.matrix("cam_K"), None, unit, pose)


def read_array(path: Path, content: bytes) -> Array:
    """The numbers in a .npy file."""
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError, EOFError, SyntaxError) as error:
        raise BadInput(f"{path}: not a whole .npy file of numbers: {error}") from error
    if array.dtype.kind not in "iuf":
        raise BadInput(f"{path}: holds {array.dtype}, not numbers")
    return array


def read_pose(path: Path) -> Array:
    """Camera to world (4, 4) [m], from a matrix as JSON, .npy or rows of text."""
    if path.suffix.lower() == ".npy":
        value = read_array(path, files.read_bytes(path, YAML_BYTES)).tolist()
    elif path.suffix.lower() in (".json", ".yaml", ".yml"):
        value = _parsed(path)
        value = _Fields.of(path, value).values.get("camera_to_world") if isinstance(value, dict) else value
    else:
        value = re.findall(r"[^\s,;\[\]]+", re.sub("#.*", "", files.read_text(path, YAML_BYTES)))
    return _rigid(_numbers(value, f"{path}: the camera_to_world matrix", (12, 16)), str(path))


def _rigid(numbers: Array, where: str) -> Array:
    rows, pose = numbers.reshape(-1, 4), np.eye(4)
    pose[: len(rows)] = rows
    left, stretch, right = np.linalg.svd(pose[:3, :3])
    if (
        np.abs(stretch - 1).max() > 0.01
        or np.linalg.det(pose[:3, :3]) < 0
        or not np.allclose(pose[3], [0, 0, 0, 1])
    ):
        raise BadInput(f"{where}: not a rotation and a translation, with a last row of 0 0 0 1")
    if (distance := np.linalg.norm(pose[:3, 3])) > 30:
        raise BadInput(f"{where}: puts the camera {distance:.0f} m from the origin; it must be in metres")
    pose[:3, :3] = left @ right
    return pose
