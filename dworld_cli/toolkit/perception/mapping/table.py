"""The height, tilt and extent of a table whose top is near z = 0."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.geometry.solids import ORIGIN, UPRIGHT, Solid, Vector, yawed
from dworld_cli.toolkit.perception.mapping.planes import SAMPLES, broad, find_plane, inset, patches, tightened
from dworld_cli.toolkit.perception.mapping.surface import Surface, surface_of

DROP = 0.05
"""Depth this far under the top [m] is past the table's edge."""


@dataclass(frozen=True, eq=False)
class Table:
    pos: Vector = ORIGIN
    """The centre of the top [m]."""
    quat: Vector = UPRIGHT
    size: Vector = (1.0, 1.0)
    """Length and width of what was seen of it [m]."""
    rgb: Vector = (0.6, 0.6, 0.6)
    outline: Array | None = None
    """The convex hull of what was seen of it, as OpenCV has one; None for the whole rectangle."""

    def heights(self, points: Array) -> Array:
        """Of (..., 3) world points above the top."""
        return (points - self.pos) @ rotation(self.quat)[:, 2]

    def covers(self, points: Array, margin: float = 0.0) -> Array:
        """Whether (..., 3) world points lie over or under the top, widened by `margin`."""
        local = (points - self.pos) @ rotation(self.quat)[:, :2]
        return (np.abs(local) <= np.asarray(self.size) / 2 + margin).all(-1)

    def inset(self, points: Array) -> Array:
        """How far (..., 3) world points lie inside its outline, seen from above; negative outside."""
        if self.outline is not None:
            return inset(self.outline, points[..., :2])
        return (np.asarray(self.size) / 2 - np.abs((points - self.pos) @ rotation(self.quat)[:, :2])).min(-1)

    def under(self, solids: Sequence[Solid]) -> "Table":
        """Widened to reach under things that hide its edge."""
        axes, half = rotation(self.quat)[:, :2], np.asarray(self.size) / 2
        reach = np.vstack([-half, half, *((solid.corners() - self.pos) @ axes for solid in solids)])
        low, high = reach.min(0), reach.max(0)
        return replace(self, pos=self.pos + axes @ (low + high) / 2, size=high - low)


def levelling(normal: Array) -> Array:
    """The least rotation (3, 3) that takes z to `normal`."""
    halfway = np.array([1 + normal[2], -normal[1], normal[0], 0])
    length = np.linalg.norm(halfway)
    return rotation(halfway / length if length > 1e-6 else (0, 1, 0, 0))


def fit_table(views: Sequence[View], level: bool = False) -> Table:
    """The table in posed views whose world has its top near z = 0. `level` holds the top horizontal."""
    surfaces = [surface_of(view, SAMPLES) for view in views]
    upward = [s.points[(np.abs(s.points[..., 2]) < 0.03) & (s.normals[..., 2] > 0.7)] for s in surfaces]
    if sum(map(len, upward)) < 100:
        raise BadInput("no table: the depth shows no level surface within 3 cm of z = 0")
    points = np.concatenate(upward)
    counts, edges = np.histogram(points[:, 2], 15, (-0.03, 0.03))
    # The lowest well-filled level, as a book may cover more of the picture than the table under it.
    lowest = edges[np.argmax(counts > 0.4 * counts.max())] + 0.002
    plane, band = tightened(np.array([0, 0, 1, -lowest]), points, 0.01)
    masks = [top_mask(s, np.abs(s.points @ plane[:3] + plane[3]) < 2 * band, plane) for s in surfaces]
    top = np.concatenate([s.points[mask] for s, mask in zip(surfaces, masks, strict=True)])
    if len(top) < 50:
        raise BadInput("no table: the depth shows no flat surface near z = 0")
    centre, size, yaw = _rectangle(top[:, :2], np.concatenate([_beyond(s, plane) for s in surfaces]))
    height = np.median(top[:, 2]) if level else -(plane[3] + plane[:2] @ centre) / plane[2]
    turn = (np.eye(3) if level else levelling(plane[:3])) @ rotation(yawed(yaw))
    pixels = [s.rgb[mask] for s, mask in zip(surfaces, masks, strict=True)]
    outline = cv2.approxPolyDP(cv2.convexHull(top[:, :2].astype(np.float32)), 0.003, closed=True)
    return Table((*centre, height), quaternion(turn), size, colours.typical(np.concatenate(pixels)), outline)


def top_mask(surface: Surface, on_plane: Array, plane: Array) -> Array:
    """The pixels of `on_plane` that are the table, and not a wall or other furniture at its height."""
    labels = patches(broad(on_plane & (surface.normals @ plane[:3] > 0.7), surface))
    if not labels.any():
        return labels > 0
    rng, areas = np.random.default_rng(0), np.bincount(labels.ravel())
    main = rng.choice(surface.points[labels == 1 + areas[1:].argmax()], 30)
    keep = np.zeros(len(areas), bool)
    for label in 1 + np.flatnonzero(areas[1:] > 0.002 * areas[1:].max()):
        # Between two pieces of one table the camera sees the table or things on it, never the floor.
        ends = rng.choice(surface.points[labels == label], 30)
        between = main + np.linspace(0, 1, 40)[:, None, None] * (ends - main)
        keep[label] = (surface.clearance(between) > DROP).any(0).mean() < 0.5
    keep[1 + areas[1:].argmax()] = True
    return keep[labels]


def _beyond(surface: Surface, plane: Array) -> Array:
    """(N, 2) places where rays went through the table's plane."""
    origin = surface.view.origin
    below = surface.points[surface.points @ plane[:3] + plane[3] < -DROP]
    below = below[:: 1 + len(below) // 1500] - origin
    return (origin - below * ((origin @ plane[:3] + plane[3]) / (below @ plane[:3]))[:, None])[:, :2]


def _rectangle(top: Array, beyond: Array) -> tuple[Array, Array, float]:
    """Centre, size and yaw of the rectangle around `top` that covers least of `beyond`, and then least."""
    outline = cv2.convexHull(top.astype(np.float32))[:, 0]
    options = []
    for yaw in np.radians(np.arange(-45, 45)):
        axes = rotation(yawed(yaw))[:2, :2]
        low, high = (outline @ axes).min(0), (outline @ axes).max(0)
        covered = ((beyond @ axes > low) & (beyond @ axes < high)).all(1).sum()
        options.append(
            ((covered + 10) * (high - low).prod(), axes @ (low + high) / 2, high - low + 0.01, yaw)
        )
    return min(options, key=lambda option: option[0])[1:]


def table_frame(views: Sequence[View], posed: bool) -> Array:
    """(4, 4) from the views' world to one with z up and the table top at z = 0.

    A posed world moves as little as it can. Otherwise the origin goes to the middle of what the first view
    shows of the table, with x to that camera's right.
    """
    plane = _agreed_plane(views)
    turn = levelling(plane[:3]).T
    frame = np.eye(4)
    frame[:3, :3], frame[2, 3] = turn, plane[3]
    if not posed:
        right = turn @ views[0].camera_to_world[:3, 0]
        frame[:3, :3] = rotation(yawed(-np.arctan2(right[1], right[0]))) @ turn
        points = views[0].points(4) @ frame[:3, :3].T + frame[:3, 3]
        frame[:2, 3] = -np.median(points[np.abs(points[..., 2]) < 0.01][:, :2], axis=0)
    return frame


def _agreed_plane(views: Sequence[View]) -> Array:
    """The table of the first view that shows one, refitted to them all."""
    failures = []
    for view in views:
        try:
            plane = find_plane(view)
        except BadInput as error:
            failures.append(error)
            continue
        if len(views) == 1:
            return plane
        return tightened(plane, np.concatenate([v.points(4).reshape(-1, 3) for v in views]), 0.008)[0]
    raise failures[0]
