"""A user's colour image, depth image and calibration, read as one View."""

import io
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dworld_cli.formats import files, limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.camera_files import CameraCalibration, read_array
from dworld_cli.formats.observation import View, encode_image

NEAREST, FARTHEST = 0.1, 4.0
"""The distances [m] between which a depth camera can make out things on a table."""
_UNITS = "0.001 for millimetres (ROS, Kinect, RealSense D435), 0.0001 for a D405, 0.00025 for an L515"


def read_view(
    name: str, rgb: Path | None, depth: Path, calibration: CameraCalibration, unit: float | None
) -> View:
    """At the calibration's pose, or else at the origin. `unit` [m] overrides the calibration's."""
    raw = _read_depth(depth)
    image, pixels = _read_colour(rgb) if rgb else (b"", raw)
    height, width = raw.shape
    if pixels.shape[:2] != raw.shape:
        raise BadInput(
            f"{rgb} is {pixels.shape[1]}x{pixels.shape[0]} and {depth} is {width}x{height}: "
            "the depth must be aligned to the colour image, pixel for pixel"
        )
    camera = calibration.intrinsics(width, height)
    metres = _in_metres(depth, raw, unit, calibration.depth_unit)
    if calibration.distortion.any():
        build = cv2.fisheye.initUndistortRectifyMap if calibration.fisheye else cv2.initUndistortRectifyMap
        matrix = calibration.matrix
        maps = build(matrix, calibration.distortion, np.eye(3), matrix, (width, height), cv2.CV_32FC1)
        # Blending depths would put points in the air along every outline.
        metres = cv2.remap(metres, *maps, cv2.INTER_NEAREST)
        image = encode_image(cv2.remap(pixels, *maps, cv2.INTER_LINEAR), 95) if rgb else b""
    pose = np.eye(4) if calibration.camera_to_world is None else calibration.camera_to_world
    return View(name, camera, pose, image, *_counted(metres))


def _decoded(path: Path, content: bytes, flags: int) -> tuple[Array, str]:
    """The pixels, and Pillow's name for their kind. Pillow tells the size before anything is unpacked."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM")) as image,
        ):
            limits.require(image.width * image.height, limits.IMAGE_PIXELS, f"{path}: pixels")
            image.load()
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except Image.UnidentifiedImageError as error:
        raise BadInput(f"{path}: not a PNG or JPEG image") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, cv2.error) as error:
        raise BadInput(f"{path}: not a whole image: {error}") from error
    if pixels is None:
        raise BadInput(f"{path}: not a whole image")
    return pixels, image.mode


def _read_colour(path: Path) -> tuple[bytes, Array]:
    content = files.read_bytes(path, limits.ASSET_BYTES)
    pixels, mode = _decoded(path, content, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    if mode[0] in "IF":
        raise BadInput(f"{path}: has one deep channel, as a depth image does; --rgb takes the colour image")
    return content if content.startswith((b"\x89PNG", b"\xff\xd8")) else encode_image(pixels, 95), pixels


def _read_depth(path: Path) -> Array:
    content = files.read_bytes(path, limits.ASSET_BYTES)
    if content.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npy":
        raw = np.squeeze(read_array(path, content))
    else:
        raw = _decoded(path, content, cv2.IMREAD_UNCHANGED)[0]
    if raw.dtype.itemsize == 1:
        raise BadInput(
            f"{path}: has 8 bits a channel, so it is a picture and cannot hold depth; "
            "--depth takes the raw depth, as a 16-bit PNG or a float .npy"
        )
    if raw.ndim == 3 and raw.shape[2] in (3, 4) and np.array_equal(raw[..., 0], raw[..., 2], equal_nan=True):
        raw = raw[..., 0]
    if raw.ndim != 2 or min(raw.shape) < 32:
        raise BadInput(f"{path}: has shape {raw.shape}; depth is one number a pixel, at least 32x32")
    limits.require(raw.size, limits.IMAGE_PIXELS, f"{path}: pixels")
    return raw


def _in_metres(path: Path, raw: Array, given: float | None, stated: float | None) -> Array:
    """(H, W) with 0 for no reading."""
    whole = raw.dtype.kind != "f"
    # Some drivers write the largest count for no reading.
    valid = (
        np.isfinite(raw)
        & (raw > 0)
        & (raw != (np.iinfo(raw.dtype).max if whole else np.inf))
        & (raw != 65535.0)
    )
    values = raw[valid].astype(float)
    if len(values) < max(0.01 * raw.size, 100):
        raise BadInput(f"{path}: no valid depth: only {len(values)} of {raw.size} pixels have a reading")
    if values.min() == values.max():
        raise BadInput(f"{path}: every reading is {values[0]:g}, so it shows no scene and no table")
    if not whole and values.max() == 1 and np.mean(values == 1) < 1e-3:
        raise BadInput(
            f"{path}: its largest value is exactly 1, so it was scaled for display; give raw depth"
        )
    if raw.dtype == np.uint16 and not (values % 257).any():
        raise BadInput(f"{path}: was widened from 8 bits, so it is a picture and cannot hold depth")
    # Floats are metres, unless they are counts that were merely saved as floats.
    unit = given if given is not None else stated if whole or not (values % 1).any() else 1.0
    if unit is None:
        raise BadInput(f"{path}: holds counts, and the camera file gives no unit; add --depth-unit: {_UNITS}")
    if not 0 < unit < 1e3:
        raise BadInput(f"the depth unit is {unit:g}; it is the metres in one count: {_UNITS}")
    near, middle = unit * np.percentile(values, [10, 50])
    if near > FARTHEST or middle < NEAREST:
        raise BadInput(
            f"{path}: a depth unit of {unit:g} m puts the scene {middle:.3g} m away, and a table can be made "
            f"out from {NEAREST:g} to {FARTHEST:g} m; set --depth-unit: {_UNITS}, 1 for metres"
        )
    metres = np.zeros(raw.shape)
    metres[valid] = np.where(values < 100 / unit, values, 0) * unit
    return metres


def _counted(metres: Array) -> tuple[Array, float]:
    """Counts and their unit, which are the same however the same depths were saved."""
    fine = np.rint(metres * 1e5).astype(np.int64)
    step = max(int(np.gcd.reduce(fine, axis=None)), 10)
    counts = np.rint(fine / step)
    return counts.astype(np.uint16 if counts.max() < 2**16 else np.uint32), step / 1e5
