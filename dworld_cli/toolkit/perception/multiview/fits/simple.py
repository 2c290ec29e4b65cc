"""Fit the shapes that are one piece: boxes, cans, balls and open containers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception import shapes, upright
from dworld_cli.toolkit.perception.multiview import marks
from dworld_cli.toolkit.perception.multiview.cloud import Cloud
from dworld_cli.toolkit.perception.multiview.fits import sizing
from dworld_cli.toolkit.perception.multiview.matching import FREE, STANDING, refine
from dworld_cli.toolkit.perception.multiview.searching import TURNS, frames_of
from dworld_cli.toolkit.perception.multiview.sights import Sight
from dworld_cli.toolkit.perception.solids import Solid, yawed

_QUARTER = rotation(yawed(np.pi / 2))
SLAB = 0.3
"""A box is a slab when its least size is under this share of the next."""
LEANING = np.radians(2.5)
"""A smaller tilt is taken for none."""


@dataclass(frozen=True, eq=False)
class Fitted:
    shape: str
    """One of the shapes that the categories list."""
    solid: Solid
    outline: float = 0.0
    """See `Match`."""
    racked: bool = False

    def size(self, name: str) -> float:
        return next(dimension.value for dimension in self.solid.dimensions if dimension.name == name)

    def moved(self, **fields: object) -> "Fitted":
        return replace(self, solid=self.solid.replace(**fields))


def _fit(
    shape: str,
    make: Callable[..., Solid],
    sizes: Sequence[float],
    at: Solid,
    sights: Sequence[Sight],
    **how: Any,
) -> Fitted:
    """The first of `make`'s dimensions are its first arguments."""
    fitted = partial(refine, sights=sights, build=lambda values: make(*values).parts, **how)
    match = fitted(solid=at, sizes=sizes)
    if match.outline < 0.9:
        # Once more from there, since the start may have been too far off for some edges.
        again = fitted(solid=match.solid, sizes=match.sizes)
        match = again if again.outline > match.outline else match
    if match.outline > 0.8 and match.errors.max() > sizing.UNSEEN:
        # A side that every camera sees edge on has nothing else to place it.
        again = fitted(solid=match.solid, sizes=match.sizes, grazing=True)
        match = again if again.outline > 0.8 and again.errors.max() < sizing.UNSEEN else match
    sizes, errors, quat = list(match.sizes), list(match.errors), match.solid.quat
    if shape == "box" and sizes[1] > sizes[0]:
        sizes[:2], errors[:2], quat = sizes[1::-1], errors[1::-1], quaternion(rotation(quat) @ _QUARTER)
    solid, noise = make(*sizes), min(sight.noise_at(np.asarray(at.pos)) for sight in sights)
    measured = [d for d in solid.dimensions if d.name != "floor"]
    if len(solid.parts) == 1:
        errors = list(np.maximum(errors, sizing.least_error(solid.parts[0], match, sights)))
    dimensions = [sizing.ranged(d, error, noise) for d, error in zip(measured, errors, strict=False)]
    dimensions += solid.dimensions[len(measured) :]
    solid = solid.replace(pos=match.solid.pos, quat=quat, rgb=at.rgb, dimensions=tuple(dimensions))
    return Fitted(shape, solid, match.outline)


def _values(solid: Solid) -> list[float]:
    return [dimension.value for dimension in solid.dimensions]


def fit_box(start: Solid, sights: Sequence[Sight], above: float = -np.inf) -> Fitted:
    return _fit("box", shapes.box, _values(start), start, sights, above=above)


def fit_slab(start: Solid, sights: Sequence[Sight], above: float) -> Fitted:
    """A thin box on its edge, which may lean to either side."""
    motions = np.vstack([STANDING, np.r_[0, 0, 0, rotation(start.quat)[:, 0]]])
    leaning = _fit("box", shapes.box, _values(start), start, sights, above=above, motions=motions)
    if rotation(leaning.solid.quat)[2, 2] > np.cos(LEANING):
        return fit_box(start, sights, above)
    return _fit(
        "box", shapes.box, _values(leaning.solid), leaning.solid, sights, above=above, motions=motions
    )


def fit_tilted(piece: Cloud, sights: Sequence[Sight]) -> Fitted:
    """A box that leans on something."""
    frame = max(frames_of(piece)[1] @ TURNS, key=lambda turn: turn[2, 2])
    low, high = upright.span(piece.points @ frame)
    start = shapes.box(*np.maximum(high - low, upright.THINNEST))
    start = start.replace(
        pos=frame @ np.r_[(low + high)[:2] / 2, low[2]], quat=quaternion(frame), rgb=piece.colour()
    )
    return _fit("box", shapes.box, _values(start), start, sights, motions=FREE)


def fit_lying(piece: Cloud, sights: Sequence[Sight]) -> Fitted | None:
    """A can that lies on its side or leans on something."""
    axis = np.linalg.eigh(np.cov(piece.points.T))[1][:, 2]
    across = np.cross([0, 0, 1], axis)
    if np.linalg.norm(across) < 0.3:
        return None
    across /= np.linalg.norm(across)
    frame = np.stack([axis, across, np.cross(axis, across)], 1)
    local = piece.points @ frame
    side = local[np.abs(piece.normals @ axis) < 0.5, 1:]
    if len(side) < 30:
        return None
    (centre, radius), (low, high) = upright.circle(side), upright.span(local[:, 0])
    if not upright.THINNEST < radius < min(np.ptp(side[:, 0]), (high - low) / 2):
        return None
    base = frame @ [(low + high) / 2, centre[0], centre[1] - radius]
    start = shapes.lying_cylinder(radius, high - low).replace(
        pos=base, quat=quaternion(frame), rgb=piece.colour()
    )
    motions = np.r_[FREE[:3], np.c_[np.zeros((2, 3)), frame.T[1:]]]
    return _fit("roller", shapes.lying_cylinder, _values(start), start, sights, motions=motions)


def fit_cylinder(start: Solid, sights: Sequence[Sight]) -> Fitted:
    return _fit("cylinder", shapes.cylinder, _values(start), start, sights, motions=STANDING[:2])


def fit_ball(piece: Cloud, table: float, sights: Sequence[Sight]) -> Fitted | None:
    centre, radius = upright.circle(piece.points)
    off = np.abs(np.linalg.norm(piece.points - centre, axis=1) - radius)
    if not 0.006 < radius < 0.15 or np.median(off) > min(0.0005 + 0.6 * piece.sigma, 0.1 * radius):
        return None
    raised = centre[2] - radius > table + 0.01
    start = shapes.ball(radius).replace(
        pos=(*centre[:2], centre[2] - radius if raised else table), rgb=piece.colour()
    )
    return _fit("ball", shapes.ball, [radius], start, sights, motions=FREE[: 2 + int(raised)])


def roundness(points: Array) -> float:
    """How much of its rectangle the outline of (N, 2+) points leaves empty: 0 for a box, 1 for a disc."""
    outline = cv2.convexHull(points[:, :2].astype(np.float32))
    length, width = cv2.minAreaRect(outline)[1]
    return (1 - cv2.contourArea(outline) / max(length * width, 1e-9)) / (1 - np.pi / 4)


def _open(sights: Sequence[Sight], mouth: Array) -> bool:
    """Whether some view sees down through a good part of the (N, 3) points."""
    clear = [
        sight.surface.clearance(mouth - sight.shift) > 0.002 + 2 * sight.noise_at(mouth[0])
        for sight in sights
    ]
    return bool(np.any(clear, axis=0).mean() > 0.25)


def fit_container(piece: Cloud, rim: Cloud, base: float, sights: Sequence[Sight]) -> Fitted | None:
    """A round or a square one, if the highest points of the piece are a ring around an opening."""
    top = upright.top_of(rim.points)
    centre, size, yaw = upright.footprint(rim.points)
    middle, radius = upright.circle(rim.points[:, :2])
    reach = np.linalg.norm(rim.points[:, :2] - middle, axis=1)
    inset = (size / 2 - np.abs((rim.points[:, :2] - centre) @ rotation(yawed(yaw))[:2, :2])).min(1)
    off_circle, off_square = (np.percentile(np.abs(x - np.median(x)), 85) for x in (reach, inset))
    square = off_square < off_circle
    middle, radius = (centre, size[1] / 2) if square else (middle, radius)
    ring = min(off_circle, off_square) < 0.17 * radius and (not square or np.median(inset) < 0.2 * radius)
    if (
        not ring
        or not (0.03 if square else 0.02) < radius < 0.25
        or top - base < 0.012
        or size[1] < radius / 2
    ):
        return None
    if not _open(sights, np.r_[middle, top] + upright.directions(40) * [0.6 * radius, 0.6 * radius, 0]):
        return None
    reach, rise = np.linalg.norm(piece.points[:, :2] - middle, axis=1), (piece.z - base) / (top - base)
    level = piece.z[(reach < 0.5 * radius) & (piece.up > 0.8) & (rise < 0.7)]
    floor = max(float(np.percentile(level, 30)) - base, 0.003) if len(level) > 15 else 0.005
    wall = float(np.clip(2 * min(off_circle, off_square) - 2 * piece.sigma, 0.004, 0.015))
    start = Solid("bowl", (), (*middle, base), yawed(yaw), piece.colour())
    if square:

        def tray(length: float, width: float, height: float) -> Solid:
            return shapes.tray(length, width, height, wall, floor)

        return _fit("tray", tray, [*size, top - base], start, sights)
    side = (reach < radius + 0.01) & (piece.z > base + floor + piece.slack)
    profile = np.polyfit(rise[side], reach[side], 2) if side.sum() > 30 else np.array([radius])
    foot, waist, radius = (
        np.polyval(profile, [0, shapes.WAIST, 1]).clip(0.3 * radius, 1.15 * radius) + wall / 2
    )
    bulges = waist - (foot + shapes.WAIST * (radius - foot)) > 0.004

    def bowl(radius: float, height: float, foot: float, *waist: float) -> Solid:
        return shapes.container(radius, height, foot, wall, floor, *waist)

    sizes = [radius, top - base, foot, *([waist] if bulges else [])]
    # Below the rim, the creases between staves are the twin's own and not the bowl's.
    parts = bowl(*sizes).parts
    every = marks.marks_of(parts)
    real = every[(every.kind != marks.CREASE) | (every.on(parts)[:, 2] > 0.85 * (top - base))]
    return _fit("container", bowl, sizes, start, sights, motions=STANDING[:2], marks=real)


def explained(solid: Solid, cloud: Cloud) -> Array:
    """Which points lie on or in a solid."""
    return marks.distance(solid, cloud.points) < cloud.slack
