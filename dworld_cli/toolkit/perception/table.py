"""Find the table: among the floor and walls of one view, or near z = 0 in views that have poses."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.solids import ORIGIN, UPRIGHT, Vector, quat_of, rotation_of, yawed
from dworld_cli.toolkit.perception.upright import footprint

SAMPLES = 20_000
"""Pixels of a view that the search looks at."""


@dataclass(frozen=True, eq=False)
class Table:
    pos: Vector = ORIGIN
    """The centre of the top [m]."""
    quat: Vector = UPRIGHT
    size: Vector = (1.0, 1.0)
    """Length and width of what was seen of it [m]."""
    rgb: Vector = (0.6, 0.6, 0.6)

    def heights(self, points: Array) -> Array:
        """Of (..., 3) world points above the top."""
        return (points - self.pos) @ rotation_of(self.quat)[:, 2]

    def covers(self, points: Array, margin: float = 0.0) -> Array:
        """Whether (..., 3) world points lie over or under the top, widened by `margin`."""
        local = (points - self.pos) @ rotation_of(self.quat)[:, :2]
        return (np.abs(local) <= np.asarray(self.size) / 2 + margin).all(-1)


def levelling(normal: Array) -> Array:
    """The least rotation (3, 3) that takes z to `normal`."""
    halfway = np.array([1 + normal[2], -normal[1], normal[0], 0])
    length = np.linalg.norm(halfway)
    return rotation_of(halfway / length if length > 1e-6 else (0, 1, 0, 0))


def fit_plane(points: Array) -> Array:
    """(4,) unit normal and offset, so that `plane @ (x, y, z, 1)` is a signed distance."""
    mean = points.mean(0)
    normal = np.linalg.eigh((points - mean).T @ (points - mean))[1][:, 0]
    return np.append(normal, -normal @ mean)


def _stride(view: View) -> int:
    return max(1, round((view.camera.width * view.camera.height / SAMPLES) ** 0.5))


def _tightened(plane: Array, points: Array, band: float) -> tuple[Array, float]:
    """Refit a plane to the points near it, narrowing the band to the noise that they show."""
    for _ in range(5):
        distances = np.abs(points @ plane[:3] + plane[3])
        if (near := distances < band).sum() < 3:
            break
        band = float(np.clip(4.5 * np.median(distances[near]), 0.001, band))
        fitted = fit_plane(points[near])
        plane = fitted * np.sign(fitted[:3] @ plane[:3])
    return plane, band


def find_plane(view: View) -> Array:
    """The table's plane (4,) in the view's world frame, with the normal on the camera's side."""
    points = view.points(_stride(view)).reshape(-1, 3)
    points = points[np.isfinite(points[:, 0])]
    if len(points) < 100:
        raise BadInput(f"view {view.name!r}: no table: there is too little depth")
    triples = points[np.random.default_rng(0).integers(len(points), size=(200, 3))]
    planes = np.array([fit_plane(triple) for triple in triples])
    best = planes[(np.abs(points @ planes[:, :3].T + planes[:, 3]) < 0.005).sum(0).argmax()]
    return _tightened(best * np.sign(best[:3] @ view.origin + best[3]), points, 0.01)[0]


def fit_table(views: Sequence[View], level: bool = False) -> Table:
    """The table in posed views whose world has its top near z = 0. `level` holds the top horizontal."""
    grids = [view.points(_stride(view)) for view in views]
    points = np.concatenate([grid.reshape(-1, 3) for grid in grids] or [np.empty((0, 3))])
    points = points[np.abs(points[:, 2]) < 0.03]
    if len(points) < 100:
        raise BadInput("no table: the depth shows no surface within 3 cm of z = 0")
    counts, edges = np.histogram(points[:, 2], 15, (-0.03, 0.03))
    plane, band = _tightened(np.array([0, 0, 1, -edges[counts.argmax()] - 0.002]), points, 0.008)
    tops, pixels = [], []
    for view, grid in zip(views, grids, strict=True):
        on = (np.abs(grid @ plane[:3] + plane[3]) < 1.5 * band).astype(np.uint8)
        # A wall crosses the table's plane in a thin line.
        on = cv2.morphologyEx(on, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
        tops.append(grid[on])
        if view.image:
            pixels.append(view.rgb[:: _stride(view), :: _stride(view)][on])
    top = np.concatenate(tops)
    if len(top) < 50:
        raise BadInput("no table: the depth shows no flat surface near z = 0")
    centre, size, yaw = footprint(cv2.convexHull(top[:, :2].astype(np.float32))[:, 0].astype(float))
    height = np.median(top[:, 2]) if level else -(plane[3] + plane[:2] @ centre) / plane[2]
    rotation = (np.eye(3) if level else levelling(plane[:3])) @ rotation_of(yawed(yaw))
    rgb = colours.typical(np.concatenate(pixels or [np.empty((0, 3))]))
    return Table((*centre, height), quat_of(rotation), size + 0.02, rgb)
