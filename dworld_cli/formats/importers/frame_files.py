"""A user's colour image, depth image and calibration, read as one View."""

import io
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers import edge_alignment
from dworld_cli.formats.importers.camera_files import CameraCalibration
from dworld_cli.formats.importers.camera_syntax import read_array
from dworld_cli.formats.observation import View, encode_image
from dworld_cli.formats.storage import files

NEAREST, FARTHEST = 0.1, 4.0
"""The distances [m] between which a depth camera can make out things on a table."""
SAME_SHAPE = 0.01
"""Images of one field of view differ in aspect ratio by less than this share."""
UNITS = "0.001 for millimetres (ROS, Kinect, RealSense D435), 0.0001 for a D405, 0.00025 for an L515"


def read_view(
    name: str,
    rgb: Path | None,
    depth: Path,
    calibration: CameraCalibration,
    unit: float | None,
    aligned: bool = False,
) -> View:
    """In the depth's pixels, at the calibration's pose or else at the origin.

    `unit` [m] overrides the calibration's. With `aligned`, the images' edges need not match.
    """
    metres = _in_metres(depth, _read_depth(depth), unit, calibration.depth_unit)
    size = colour_size = metres.shape[1], metres.shape[0]
    image, pixels = b"", None
    if rgb:
        image, pixels = _matching_colour(rgb, depth, metres, aligned)
        colour_size = pixels.shape[1], pixels.shape[0]
        if colour_size != size:
            image, pixels = (
                b"",
                cv2.resize(
                    pixels, size, interpolation=cv2.INTER_AREA if colour_size > size else cv2.INTER_LINEAR
                ),
            )
    calibration = _for_depth(calibration, size, colour_size)
    camera = calibration.intrinsics(*size)
    if calibration.lens.bends or calibration.matrix[0, 1]:
        maps = calibration.lens.sources(calibration.matrix, size)
        # Blending depths would put points in the air along every outline.
        metres = cv2.remap(metres, *maps, cv2.INTER_NEAREST)
        image, pixels = b"", None if pixels is None else cv2.remap(pixels, *maps, cv2.INTER_LINEAR)
    pose = np.eye(4) if calibration.camera_to_world is None else calibration.camera_to_world
    return View(
        name, camera, pose, image if image or pixels is None else encode_image(pixels, 95), *_counted(metres)
    )


def _for_depth(
    calibration: CameraCalibration, depth: tuple[int, int], colour: tuple[int, int]
) -> CameraCalibration:
    """The file may be for either image. Without a stated size, its principal point tells which."""
    own = calibration.size or min(
        depth, colour, key=lambda size: np.abs(calibration.matrix[:2, 2] / size - 0.5).max()
    )
    if own == depth or own != colour:
        return calibration
    calibration.intrinsics(*colour)
    return calibration.resized(colour, depth)


def _matching_colour(rgb: Path, depth: Path, metres: Array, aligned: bool) -> tuple[bytes, Array]:
    """The colour image's file, if it can be kept, and its pixels.

    One program turns the depth as a photo's EXIF says and another does not, so the edges decide.
    """
    height, width = metres.shape
    readings = _read_colour(rgb)
    fitting = [r for r in readings if abs(r[1].shape[1] * height / (r[1].shape[0] * width) - 1) < SAME_SHAPE]
    if not fitting:
        raise BadInput(
            f"{rgb} is {readings[0][1].shape[1]}x{readings[0][1].shape[0]} and {depth} is {width}x{height}: "
            "they may differ in resolution, but must show one field of view; align the depth to the colour image"
        )
    found = [edge_alignment.alignment(pixels, metres) for _, pixels in fitting]
    best = int(np.argmax([own.score if own else 0 for own in found]))
    if not aligned and (own := found[best]) and own.refuted:
        raise BadInput(
            f"{rgb}: its edges do not match those of {depth}, and would match better {own.rival}. Give the colour "
            "image of the same moment, with the depth aligned to it; if it is that, add --aligned"
        )
    return fitting[best]


def _decoded(path: Path, content: bytes, flags: int) -> tuple[Array, str, int]:
    """The pixels, their kind and their EXIF orientation. Pillow tells the size before anything is unpacked."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM")) as image,
        ):
            limits.require(image.width * image.height, limits.IMAGE_PIXELS, f"{path}: pixels")
            image.load()
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except Image.UnidentifiedImageError as error:
        raise BadInput(f"{path}: not a PNG or JPEG image") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, cv2.error) as error:
        raise BadInput(f"{path}: not a whole image: {error}") from error
    if pixels is None:
        raise BadInput(f"{path}: not a whole image")
    return pixels, image.mode, orientation


def _read_colour(path: Path) -> list[tuple[bytes, Array]]:
    """Turned as its EXIF says, and as it is stored. With each, the file if that can be kept."""
    content = files.read_bytes(path, limits.ASSET_BYTES)
    pixels, mode, orientation = _decoded(path, content, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    if mode[0] in "IF":
        raise BadInput(f"{path}: has one deep channel, as a depth image does; --rgb takes the colour image")
    if orientation in range(2, 9):
        return [(b"", _decoded(path, content, cv2.IMREAD_COLOR_RGB)[0]), (b"", pixels)]
    return [(content if content.startswith((b"\x89PNG", b"\xff\xd8")) else b"", pixels)]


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
    counts = whole or not (values % 1).any() or (stated and np.percentile(values, 10) > FARTHEST)
    unit = given if given is not None else stated if counts else 1.0
    if unit is None:
        raise BadInput(f"{path}: holds counts, and the camera file gives no unit; add --depth-unit: {UNITS}")
    if not 0 < unit < 1e3:
        raise BadInput(f"the depth unit is {unit:g}; it is the metres in one count: {UNITS}")
    near, middle = unit * np.percentile(values, [10, 50])
    if near > FARTHEST or middle < NEAREST:
        raise BadInput(
            f"{path}: a depth unit of {unit:g} m puts the scene {middle:.3g} m away, and a table can be made "
            f"out from {NEAREST:g} to {FARTHEST:g} m; set --depth-unit: {UNITS}, 1 for metres"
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
