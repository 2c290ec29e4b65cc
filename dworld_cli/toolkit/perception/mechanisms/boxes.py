"""Axis-aligned boxes as (2, 3) least and greatest corners, and what points and views say of them."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.mechanism import Bounds, Mechanism, MovingPart
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.geometry.solids import box_corners
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage

CELL = 0.002
SLIVER = 0.0012
LEVEL = 0.003
"""Points this near to a plane [m] lie in it."""


def stored(box: ArrayLike) -> Bounds:
    low, high = np.sort(np.asarray(box), axis=0)
    return geometry.vec3(low), geometry.vec3(high)


def frame_of(placed: Mechanism | MovingPart) -> Array:
    return geometry.matrix(placed.pos, geometry.rotation(placed.quat))


def about_z(angle: float) -> Array:
    return geometry.matrix(np.zeros(3), geometry.turn_about((0, 0, angle)))


def moved(pose: Array, points: ArrayLike) -> Array:
    return np.asarray(points) @ pose[:3, :3].T + pose[:3, 3]


def seen_from(frame: Array, cloud: PointCloud) -> PointCloud:
    """The cloud in the coordinates of a (4, 4) frame."""
    turn = frame[:3, :3]
    return PointCloud((cloud.points - frame[:3, 3]) @ turn, cloud.rgb, cloud.normals @ turn, cloud.noise)


def around(pose: Array, box: ArrayLike) -> Array:
    """The box that holds another after a rigid motion."""
    corners = moved(pose, box_corners(*np.asarray(box)))
    return np.array([corners.min(0), corners.max(0)])


def grown(box: ArrayLike, by: ArrayLike) -> Array:
    return np.asarray(box) + np.array([[-1.0], [1.0]]) * np.asarray(by)


def inside(box: ArrayLike, points: Array) -> Array:
    low, high = np.asarray(box)
    return ((points > low) & (points < high)).all(-1)


def without(boxes: Sequence[ArrayLike], hole: ArrayLike) -> list[Array]:
    """Boolean difference, as up to six boxes for each."""
    (low, high), left = np.asarray(hole), []
    for rest in (np.array(box, float) for box in boxes):
        if (np.minimum(rest[1], high) <= np.maximum(rest[0], low)).any():
            left.append(rest)
            continue
        for axis in (2, 1, 0):
            below, above = rest.copy(), rest.copy()
            below[1, axis], above[0, axis] = low[axis], high[axis]
            left += [piece for piece in (below, above) if piece[1, axis] - piece[0, axis] > SLIVER]
            rest[:, axis] = rest[:, axis].clip(low[axis], high[axis])
    return left


def levels(values: Array, fewest: float) -> list[tuple[float, int]]:
    """Mode seeking: the values around which at least `fewest` gather, with their counts, the fullest first."""
    values, found = np.sort(values), []
    while len(values):
        counts = np.searchsorted(values, values + LEVEL) - np.searchsorted(values, values - LEVEL)
        if counts.max() < fewest:
            break
        level = float(np.median(values[np.abs(values - values[counts.argmax()]) <= LEVEL]))
        found.append((level, int(counts.max())))
        values = values[np.abs(values - level) > 2 * LEVEL]
    return found


def seen_through(images: Sequence[RangeImage], points: Array) -> Array:
    """Space carving: whether some view measures past each of (..., 3) world points."""
    free = np.zeros(points.shape[:-1], bool)
    for image in images:
        pixel, depths = image.cells(points)
        free |= image.nearest[pixel] > depths + 0.002 + 2.5 * image.noise(np.minimum(depths, 9))
    return free


def raster(points: Array, closing: float = 0.008) -> tuple[Array, Array]:
    """The cells that (N, 2+) points fill, with gaps up to `closing` [m] shut; and the centre of the first."""
    size = 2 * round(closing / CELL / 2) + 1
    origin = points[:, :2].min(0) - size * CELL
    cells = np.rint((points[:, :2] - origin) / CELL).astype(int)
    filled = np.zeros(cells.max(0) + size + 1, np.uint8)
    filled[*cells.T] = 1
    return cv2.morphologyEx(filled, cv2.MORPH_CLOSE, np.ones((size, size), np.uint8)) > 0, origin


def grain(points: Array) -> float:
    """The angle about z, from -45 to 45 degrees, along and across which (N, 2+) points line up best."""
    flat, angles = points[:: 1 + len(points) // 1500, :2], np.radians(np.arange(-45, 45))

    def sharpness(angle: float) -> float:
        cells = (flat - flat.mean(0)) @ about_z(angle)[:2, :2] / CELL
        cells = np.rint(cells - cells.min(0)).astype(int)
        return sum(float(np.sum(np.convolve(np.bincount(each), (1, 2, 1)) ** 2)) for each in cells.T)

    return float(max(angles, key=sharpness))


def cover(points: Array, most: int) -> list[Array]:
    """Greedy set cover of the footprint of (N, 2+) points by at most that many (2, 2) rectangles."""
    filled, origin = raster(points)
    # A rectangle may cut across a ragged outline.
    allowed, wanted, found = np.where(filled, 0.0, -1.5), filled.copy(), list[Array]()
    while len(found) < most and wanted.sum() > 0.12 * filled.sum():
        sums, best = np.pad((wanted + allowed).cumsum(0).cumsum(1), ((1, 0), (1, 0))), (0.0, 0, 0, 0, 0)
        for first in range(len(filled)):
            strips = sums[first + 1 :] - sums[first]
            gains = strips - np.minimum.accumulate(strips, axis=1)
            rows, end = np.unravel_index(gains.argmax(), gains.shape)
            start = int(strips[rows, : end + 1].argmin())
            best = max(best, (float(gains[rows, end]), first, start, first + 1 + int(rows), int(end)))
        if best[0] <= 0:
            break
        wanted[best[1] : best[3], best[2] : best[4]] = False
        found.append(origin + CELL * (np.reshape(best[1:], (2, 2)) - 0.5))
    return found


def upright(rectangle: Array, low: float, high: float) -> Array:
    return np.c_[rectangle, (low, high)]
