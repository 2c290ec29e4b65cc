"""Fit a shape that stands on a level support to (N, 3) world points of one object [m].

Each fit spans the points from `base` up, so it suits an object that was seen from above or from all round.
"""

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry import shapes
from dworld_cli.toolkit.perception.geometry.solids import Solid, yawed

THINNEST = 0.003


def span(values: Array, trim: float = 1.0) -> Array:
    """(2, ...) least and greatest along the first axis, without `trim` percent of strays at each end."""
    return np.percentile(values, [trim, 100 - trim], axis=0)


def footprint(points: Array) -> tuple[Array, Array, float]:
    """The tightest rectangle around (N, 2+) points seen from above: centre, (length, width) and yaw."""
    flat = points[:: 1 + len(points) // 2000, :2]
    yaws = np.radians(np.arange(0, 90, 1.0))
    along, across = (flat @ np.stack([np.cos(a), np.sin(a)]) for a in (yaws, yaws + np.pi / 2))
    lengths, widths = np.diff(span(along), axis=0)[0], np.diff(span(across), axis=0)[0]
    best = np.argmin(lengths * widths)
    yaw = yaws[best] - (np.pi / 2 if widths[best] > lengths[best] else 0)
    axes = rotation(yawed(yaw))[:2, :2]
    low, high = span(points[:, :2] @ axes, 0.5)
    return axes @ (low + high) / 2, np.maximum(high - low, THINNEST), float(yaw)


def circle(points: Array) -> tuple[Array, float]:
    """Centre and radius of the circle through (N, 2) points, or the sphere through (N, 3), despite strays."""
    mean = points.mean(0)
    flat, weights = points - mean, np.ones(len(points))
    terms = np.c_[2 * flat, np.ones(len(flat))]
    for _ in range(5):
        solution = np.linalg.lstsq(terms * weights[:, None], (flat**2).sum(1) * weights)[0]
        distances = np.linalg.norm(flat - solution[:-1], axis=1)
        errors = np.abs(distances - np.median(distances))
        weights = 1 / np.hypot(1, errors / (2 * np.median(errors) + 1e-6))
    return mean + solution[:-1], float(np.median(distances))


def top_of(points: Array) -> float:
    """The height of a flat top, or else of the highest points."""
    highest = span(points[:, 2])[1]
    return float(np.median(points[points[:, 2] > highest - THINNEST, 2]))


def fit_box(points: Array, base: float = 0.0) -> Solid:
    centre, (length, width), yaw = footprint(points)
    solid = shapes.box(length, width, max(top_of(points) - base, THINNEST))
    return solid.replace(pos=(*centre, base), quat=yawed(yaw))


def _outer_circle(points: Array) -> tuple[Array, float]:
    outline = cv2.convexHull(points[:, :2].astype(np.float32))[:, 0].astype(float)
    centre, _ = circle(outline)
    return centre, max(span(np.linalg.norm(points[:, :2] - centre, axis=1), 3)[1], THINNEST)


def fit_cylinder(points: Array, base: float = 0.0) -> Solid:
    centre, radius = _outer_circle(points)
    return shapes.cylinder(radius, max(top_of(points) - base, THINNEST)).replace(pos=(*centre, base))


def main_normals(normals: Array, count: int) -> list[Array]:
    """The directions that most of (N, 3) unit normals share, commonest first: one mean-shift step each."""
    left, modes = normals[:: 1 + len(normals) // 200], list[Array]()
    while len(left) and len(modes) < count:
        near = left @ left.T > 0.95
        mean = left[near[near.sum(1).argmax()]].sum(0, dtype=float) + 1e-9
        modes.append(mean / np.linalg.norm(mean))
        left = left[left @ modes[-1] < 0.8]
    return modes


def directions(count: int) -> Array:
    """(count, 3) unit vectors spread evenly, from straight down to straight up."""
    z, turn = np.linspace(-1, 1, count), np.arange(count) * np.pi * (3 - 5**0.5)
    return np.stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z], 1)


def ring(count: int) -> Array:
    """(count, 3) level unit vectors, spread evenly."""
    angles = 2 * np.pi * np.arange(count) / count
    return np.stack([np.cos(angles), np.sin(angles), np.zeros(count)], 1)


def outermost(points: Array, count: int = 100) -> Array:
    """The few of (N, 3) points that reach farthest in `count` directions."""
    scaled = points / np.maximum(np.ptp(points, axis=0), 1e-4)
    return points[np.unique(np.argmax(directions(count) @ scaled.T, axis=1))]
