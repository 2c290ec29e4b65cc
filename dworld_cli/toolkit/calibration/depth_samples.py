"""What a calibration compares: depth of the table and the arm, and points on the model's outside."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View, pixel_rays
from dworld_cli.robot import rays
from dworld_cli.toolkit.calibration.linkage import Linkage
from dworld_cli.toolkit.perception.mapping.planes import tightened

ON_TABLE, ABOVE_TABLE = 150, 700
"""Points kept of each image for a fit."""
OUTLINE_POINTS = 6000
"""Of each image, in which the table's edges are looked for."""
NEAR_M = 0.4
"""Nearer points are kept the less often, or a wrist camera's own fingers would crowd out all else."""
SKIN_POINTS = 9000
LOWEST_M = 0.015
"""Lower than this, a point could as well be the table."""
STEEPEST = 3.5
"""Depth that changes by more pixel widths than this from one pixel to the next is taken for a jump."""
PATCHY_RAD, PATCHY_SHARE = 0.05, 0.04
"""A reading is suspect if, within about this angle of it, more than this share of the pixels are holes."""
SUSPECT_RATE = 0.3
"""How often such readings are kept, next to others."""
_AROUND = np.array([side for side in itertools.product((-1, 0, 1), repeat=3) if np.abs(side).sum() in (1, 3)])


@dataclass(frozen=True, eq=False)
class Sighting:
    """One depth image. Points are (N, 3) in the camera's frame."""

    camera: str
    raw: Array
    """The joints as the driver read them."""
    table: Array
    above: Array
    """In random order, so that any first few are a fair sample."""
    beyond: Array
    """Where rays crossed the table's plane and went on, past its edge."""
    plane: Array | None
    """(4,) the table, if it is in view, with its normal towards the camera."""
    suspect: Array | None = None
    """Flags those of `above` that may be false matches. They count only where they lie on the model."""


def _surface_points(view: View) -> tuple[Array, Array]:
    """(N, 3) of every other pixel, and the mask of those pixels.

    They keep away from jumps in depth, which are fattened or smeared into the air.
    """
    assert view.counts is not None
    depth, around = view.counts[::2, ::2] * view.depth_unit, np.ones((3, 3), np.uint8)
    rise = cv2.dilate(depth, around) - cv2.erode(np.where(depth > 0, depth, np.inf), around)
    smooth = (depth > 0) & (rise < 4 * STEEPEST * depth / view.camera.fx + 0.004)
    return (pixel_rays(view.camera, 2) * depth[..., None])[smooth], smooth


def _patchy(view: View) -> Array:
    """For every other pixel, whether holes surround it. Where stereo fails, it leaves holes and false matches."""
    assert view.counts is not None
    holes, sigma = (view.counts[::2, ::2] == 0).astype(np.float32), PATCHY_RAD * view.camera.fx / 2
    return cv2.GaussianBlur(holes, (0, 0), sigma) > PATCHY_SHARE


def arm_sighting(view: View, raw: Array, arm: Array, rng: np.random.Generator) -> Sighting:
    """Of the pixels that `arm` flags, and of no table."""
    points, pixels = _surface_points(view)
    points = rng.permutation(points[arm[::2, ::2][pixels]])
    return Sighting(view.name, raw, points[:0], points[: 4 * ABOVE_TABLE], points[:0], None)


def sighting(view: View, raw: Array, rng: np.random.Generator, riding: bool = False) -> Sighting:
    """`view.camera_to_world` is only a guess, which helps to tell the table from a floor or a wall.

    A camera that is `riding` on the arm has the hand nearer than it can measure.
    """
    points, pixels = _surface_points(view)
    order = rng.permutation(len(points))
    points, suspect = points[order], _patchy(view)[pixels][order] if riding else np.zeros(len(order), bool)
    plane = _table(points[:3000], view.camera_to_world[2], rng)
    if plane is None:
        return Sighting(view.name, raw, points[:0], points[~suspect][: 4 * ABOVE_TABLE], points[:0], None)
    heights, ranges = points @ plane[:3] + plane[3], points[:, 2] ** 2
    # Most of a stereo camera's error is the same in two frames, and shows only as the table's roughness.
    roughness = 1.5 * np.median((np.abs(heights) / ranges)[np.abs(heights) < LOWEST_M])
    noise = 4 * max(view.noise, roughness) * ranges
    table, raised = np.abs(heights) < 0.003 + noise, np.flatnonzero(heights > LOWEST_M + noise)
    rates = np.minimum(points[raised, 2], NEAR_M) * np.where(suspect[raised], SUSPECT_RATE, 1)
    raised = raised[np.argsort(rng.exponential(size=len(raised)) / rates)][: 4 * ABOVE_TABLE]
    some = np.arange(len(points)) < OUTLINE_POINTS
    below = some & ~suspect & (heights < -3 * LOWEST_M - noise)
    beyond = points[below] * (plane[3] / (plane[3] - heights[below]))[:, None]
    kept = points[table & ~suspect][: max(ON_TABLE, np.count_nonzero(table & some))]
    return Sighting(view.name, raw, kept, points[raised], beyond, plane, suspect[raised])


def _table(points: Array, expected: Array, rng: np.random.Generator) -> Array | None:
    """The plane with the most points near the camera, and a little in favour of where it should be."""
    if len(points) < 100:
        return None
    first, second, third = points[rng.integers(len(points), size=(3, 400))]
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    planes = np.c_[normals, -np.sum(normals * first, 1)]
    planes *= np.sign(planes[:, 3:])
    planes = planes[planes[:, 3] > 0.05]
    if not len(planes):
        return None
    shares = np.mean(np.abs(points @ planes[:, :3].T + planes[:, 3]) < 0.004 + 0.015 * points[:, 2:] ** 2, 0)
    astray = 2 * (1 - planes[:, :3] @ expected[:3]) + np.square((planes[:, 3] - expected[3]) / 0.25)
    best = int(np.argmax(shares / (1 + astray)))
    if shares[best] < 0.1 or planes[best, 3] > expected[3] + 0.45:
        return None
    return tightened(planes[best], points, 0.015)[0]


@dataclass(frozen=True, eq=False)
class VisibleSurface:
    """Points on what can be seen of the robot, each in the frame of its body."""

    bodies: Array
    points: Array
    normals: Array
    spacing: float


def skin_of(linkage: Linkage, rng: np.random.Generator) -> VisibleSurface:
    """By rays from all around, which leave out the faces inside a part."""
    model, data = linkage.model, linkage.posed(linkage.home)
    shown = np.flatnonzero(np.isin(model.geom_group, rays.VISIBLE))
    areas = model.geom_rbound[shown] ** 2
    geoms = rng.choice(shown, (len(_AROUND), SKIN_POINTS // 3), p=areas / areas.sum())
    local = model.geom_aabb[geoms, :3] + rng.uniform(-1, 1, (*geoms.shape, 3)) * model.geom_aabb[geoms, 3:]
    aims = data.geom_xpos[geoms] + np.einsum("...ij,...j", data.geom_xmat.reshape(-1, 3, 3)[geoms], local)
    middle, found = aims.mean((0, 1)), []
    for side, targets in zip(_AROUND, aims, strict=True):
        eye = middle + 2 * side
        hits = rays.cast(model, data, eye, targets - eye, normals=True)
        assert hits.normal is not None
        met = hits.geom >= 0
        along, normals = (targets - eye)[met], hits.normal[met]
        outward = normals * -np.sign(np.sum(normals * along, 1, keepdims=True))
        found.append((model.geom_bodyid[hits.geom[met]], eye + along * hits.depth[met, None], outward))
    bodies, points, normals = (np.concatenate(column) for column in zip(*found, strict=True))
    # Evenly, whatever the number of rays that each part drew.
    for spacing in 0.003 * 1.2 ** np.arange(20):
        cells = (np.floor(points / spacing).astype(np.int64) + 2**15) @ (1, 2**16, 2**32)
        if len(kept := np.unique(cells, return_index=True)[1]) <= SKIN_POINTS:
            break
    kept = rng.permutation(kept)
    bodies, axes = bodies[kept], data.xmat[bodies[kept]].reshape(-1, 3, 3)
    inward = np.einsum("nij,ni->nj", axes, points[kept] - data.xpos[bodies])
    return VisibleSurface(bodies, inward, np.einsum("nij,ni->nj", axes, normals[kept]), spacing)
