"""Camera calibrations and poses as other programs save them: plain JSON, OpenCV, Open3D, ROS and BOP."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.camera_fields import Fields, numbers_in
from dworld_cli.formats.importers.camera_sections import one_camera
from dworld_cli.formats.importers.camera_syntax import YAML_BYTES, contents, parsed, read_array, words_in
from dworld_cli.formats.importers.lenses import LENS_SECTIONS, Lens, read_lens
from dworld_cli.formats.observation import Intrinsics
from dworld_cli.formats.storage import files

_SECTIONS = ("intrinsics", "intrinsic", "camera_intrinsics", "camera_matrix")
_MATRICES = ("cam_K", "intrinsic_matrix", "intrinsics_matrix", "K", "mtx", *_SECTIONS)
_PINHOLE = (("fx", "fl_x"), ("fy", "fl_y"), ("cx", "ppx"), ("cy", "ppy"))
_PROJECTIONS = ("projection_matrix", "P", "new_camera_matrix")
_SIZES = (
    *((f"{prefix}width", f"{prefix}height") for prefix in ("image_", "", "img_", "im_", "resolution_")),
    *(("w", "h"), ("cols", "rows"), ("resolution_x", "resolution_y")),
)
_DEPTH_SCALES = (
    "depth_scale",
    "depth_factor",
    "factor_depth",
    "png_depth_scale",
    "depth_map_factor",
    "depth_shift",
)
_NAMED_UNITS = {
    spelling: metres
    for short, prefix, metres in (("m", "", 1.0), ("cm", "centi", 0.01), ("mm", "milli", 0.001))
    for spelling in (short, *(prefix + word for word in ("metre", "metres", "meter", "meters")))
}


@dataclass(frozen=True, eq=False)
class CameraCalibration:
    source: Path
    matrix: Array
    """(3, 3), as OpenCV has it."""
    size: tuple[int, int] | None = None
    """Width and height, if the file states them."""
    depth_unit: float | None = None
    camera_to_world: Array | None = None
    lens: Lens = field(default_factory=Lens)
    projection: Array | None = None
    """(3, 3) the matrix of the rectified images, if the file has one."""
    section: str = ""
    ignored: list[str] = field(default_factory=list)
    """The fields that were not read."""

    def rectified(self) -> "CameraCalibration":
        """For images from which the lens has been taken out already."""
        return replace(
            self,
            matrix=self.matrix if self.projection is None else self.projection,
            lens=Lens(),
            projection=None,
        )

    def resized(self, size: tuple[int, int], to: tuple[int, int]) -> "CameraCalibration":
        """For the same field of view in other pixels."""
        return self.seen_through(_window((0, 0), np.divide(size, to)), to)

    def seen_through(self, pixels: Array, size: tuple[int, int] | None) -> "CameraCalibration":
        """`pixels` (3, 3) takes this camera's pixels to the new ones."""
        projection = None if self.projection is None else pixels @ self.projection
        return replace(self, matrix=pixels @ self.matrix, projection=projection, size=size)

    def intrinsics(self, width: int, height: int) -> Intrinsics:
        """For images of this size, if the calibration can be theirs."""
        (fx, _, cx), (_, fy, cy), _ = self.matrix.tolist()
        if self.size not in (None, (width, height)):
            raise BadInput(
                f"{self.source}: is for {'x'.join(map(str, self.size or ()))} images, but these are "
                f"{width}x{height}; give the calibration of the stream that they came from"
            )
        # Without a stated size, the principal point is the only sign of another resolution.
        if max(abs(cx / width - 0.5), abs(cy / height - 0.5)) > (0.4 if self.size else 0.1):
            raise BadInput(
                f"{self.source}: the principal point ({cx:g}, {cy:g}) is far from the middle of these "
                f"{width}x{height} images; it must be in pixels, and for this resolution"
                + ". If it is, state width and height in the file"
                * (not self.size)
            )
        if not (0.15 * width < fx < 12 * width and 0.8 * fx < fy < 1.25 * fx):
            raise BadInput(
                f"{self.source}: focal lengths of {fx:g} and {fy:g} fit no camera with {width}x{height} "
                "images; they must be in pixels, and nearly equal"
            )
        return Intrinsics(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)


def _window(corner: Array | tuple[float, float], pitch: Array) -> Array:
    """(3, 3) to the pixels of an image that starts at this corner, with pixels `pitch` times as wide and high."""
    return np.vstack([np.c_[np.diag(1 / pitch), (0.5 - np.asarray(corner)) / pitch - 0.5], [0, 0, 1]])


def read_calibration(path: Path, frame: int | None = None, section: str | None = None) -> CameraCalibration:
    """`frame` chooses among the images of BOP's scene_camera.json, and `section` among a file's cameras."""
    fields = Fields.of(path, contents(path))
    if fields.values and all(key.isdecimal() for key in fields.values):
        fields = _bop_frame(fields, frame)
    section, fields = one_camera(fields, _calibrates, section)
    pose = _pose(fields)
    fields = fields.opened(*_SECTIONS).opened(*_SECTIONS, *LENS_SECTIONS)
    projection = _projection(fields)
    matrix = _matrix(fields, projection)
    whole = CameraCalibration(
        path, matrix, _size(fields, matrix), _depth_unit(fields), pose, read_lens(fields), projection
    )
    calibration = _binned(whole, fields)
    if (undistorted := _undistorted(fields)) is not None:
        calibration = calibration.rectified() if undistorted else replace(calibration, projection=None)
    return replace(calibration, section=section, ignored=fields.ignored())


def _calibrates(fields: Fields) -> bool:
    return bool(fields.opened(*_SECTIONS).first(*_MATRICES, *_PINHOLE[0], "principal_point", *_PROJECTIONS))


def _matrix(fields: Fields, projection: Array | None) -> Array:
    """From every form in which the file gives it."""
    found = {}
    for own in fields.every(*_MATRICES):
        numbers = fields.numbers(own, 9, 4, 16)
        found[own] = _pinhole(fields, *numbers) if len(numbers) == 4 else fields.matrix(own)
    if name := fields.first(*_PINHOLE[0]):
        found[name] = _pinhole(
            fields, *(fields.number(fields.first(*names) or names[0]) for names in _PINHOLE)
        )
    elif not found and (name := fields.first("principal_point")):
        focal = np.broadcast_to(fields.numbers("focal_length", 1, 2), 2)
        found[name] = _pinhole(fields, *focal, *fields.numbers(name, 2))
    if not found and projection is None:
        raise BadInput(
            f"{fields.source}: holds no calibration: expected fx, fy, cx and cy; Open3D's intrinsic_matrix; "
            "ROS's camera_matrix or K; or BOP's cam_K"
        )
    matrix, *others = list(found.values()) or [np.asarray(projection)]
    if not all(np.allclose(other, matrix, atol=1) for other in others):
        raise fields.error(" and ".join(found), "give different camera matrices")
    return matrix


def _pinhole(fields: Fields, *numbers: float) -> Array:
    fx, fy, cx, cy = numbers
    return np.array([[fx, fields.number("skew") if fields.first("skew") else 0, cx], [0, fy, cy], [0, 0, 1]])


def _undistorted(fields: Fields) -> bool | None:
    if not (name := fields.first("rectified", "is_rectified", "undistorted", "is_undistorted")):
        return None
    if (said := str(fields.take(name)).casefold()) not in ("true", "false", "1", "0"):
        raise fields.error(name, "expected true or false")
    return said in ("true", "1")


def _projection(fields: Fields) -> Array | None:
    """Its last column is a stereo baseline, which moves the camera and not its pixels. All zeros is none."""
    if not (name := fields.first(*_PROJECTIONS)):
        return None
    if not (matrix := fields.numbers(name, 12, 9).reshape(3, -1)[:, :3]).any():
        return None
    if not np.array_equal(matrix[2], [0, 0, 1]) or matrix[1, 0]:
        raise fields.error(name, "not a projection matrix [fx, 0, cx, Tx, 0, fy, cy, Ty, 0, 0, 1, 0]")
    return matrix


def _size(fields: Fields, matrix: Array | None = None) -> tuple[int, int] | None:
    """A pair is width and height for some programs and the reverse for others, so the principal point decides."""
    for names in _SIZES:
        if fields.first(*names):
            return round(fields.number(names[0])), round(fields.number(names[1]))
    for name in fields.every("resolution", "image_size", "img_size", "size", "image_shape", "shape"):
        pair = re.findall(r"\d+(?:\.0*)?", str(fields.values[name])[:200])
        if matrix is not None and len(pair) in (2, 3) and not isinstance(fields.values[name], dict):
            first, second = (round(float(number)) for number in pair[:2])
            fields.take(name)
            return min(
                (first, second), (second, first), key=lambda size: np.abs(2 * matrix[:2, 2] - size).max()
            )
    return None


def _binned(whole: CameraCalibration, fields: Fields) -> CameraCalibration:
    """ROS calibrates the whole sensor, and says which region of it an image shows, in how large pixels."""
    pitch = np.array(
        [
            max(fields.number(own), 1) if (own := fields.first(name, "binning")) else 1
            for name in ("binning_x", "binning_y")
        ]
    )
    corner, size = np.zeros(2), whole.size
    if fields.first("roi"):
        region = Fields.of(fields.source, fields.take("roi") if isinstance(fields.take("roi"), dict) else {})
        if not region.first("x_offset"):
            raise fields.error("roi", "expected x_offset, y_offset, width and height")
        corner = np.array([region.number("x_offset"), region.number("y_offset")])
        size = stated if (stated := _size(region)) and all(stated) else size
    if not corner.any() and (pitch == 1).all() and size == whole.size:
        return whole
    return whole.seen_through(
        _window(corner, pitch), size and (int(size[0] / pitch[0]), int(size[1] / pitch[1]))
    )


def _depth_unit(fields: Fields) -> float | None:
    """A scale is metres in a count for RealSense, millimetres for BOP, and counts in a metre for Open3D."""
    units = {}
    for name in fields.every("depth_unit", "depth_units"):
        units[name] = _NAMED_UNITS.get(str(fields.take(name)).casefold()) or fields.number(name)
    for name in fields.every(*_DEPTH_SCALES):
        scale = fields.number(name)
        units[name] = (
            scale / 1000 if fields.first("cam_K") or 0.05 <= scale < 50 else scale if scale < 1 else 1 / scale
        )
    if len(units) > 1:
        # Beside a scale, "metres" says what that scale gives.
        units = {name: unit for name, unit in units.items() if unit != 1}
    if units and not np.allclose(list(units.values()), max(units.values()), 1e-4, 0):
        raise fields.error(" and ".join(units), "give different depth units")
    # RealSense reports its millimetre in single precision.
    return next((float(f"{unit:.6g}") for unit in units.values()), None)


def _pose(fields: Fields) -> Array | None:
    """Open3D's and BOP's go from the world to the camera, and BOP counts in millimetres."""
    where = f"{fields.source}: field"
    if fields.first("cam_R_w2c"):
        inverse = np.c_[fields.numbers("cam_R_w2c", 9).reshape(3, 3), fields.numbers("cam_t_w2c", 3) / 1000]
        return np.linalg.inv(_rigid(inverse, f"{where} cam_R_w2c"))
    if fields.first("intrinsic") and fields.first("extrinsic"):
        return np.linalg.inv(_rigid(fields.numbers("extrinsic", 16).reshape(4, 4).T, f"{where} extrinsic"))
    if fields.first("camera_to_world"):
        return _rigid(fields.numbers("camera_to_world", 12, 16), f"{where} camera_to_world")
    return None


def _bop_frame(fields: Fields, frame: int | None) -> Fields:
    frames = {int(key[-18:]): value for key, value in fields.values.items()}
    if frame is None and len(frames) == 1:
        (frame,) = frames
    if frame is None or frame not in frames:
        raise BadInput(
            f"{fields.source}: describes images {min(frames)} to {max(frames)}, "
            f"{'and' if frame is None else f'but not {frame};'} --frame must say which"
        )
    return Fields.of(fields.source, frames[frame])


def read_pose(path: Path) -> Array:
    """Camera to world (4, 4) [m], from a matrix as JSON, .npy or rows of text."""
    if path.suffix.lower() == ".npy":
        value = read_array(path, files.read_bytes(path, YAML_BYTES)).tolist()
    elif path.suffix.lower() in (".json", ".yaml", ".yml"):
        value = parsed(path)
        value = Fields.of(path, value).take("camera_to_world") if isinstance(value, dict) else value
    else:
        value = words_in(files.read_text(path, YAML_BYTES))
    return _rigid(numbers_in(value, f"{path}: the camera_to_world matrix", (12, 16)), str(path))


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
