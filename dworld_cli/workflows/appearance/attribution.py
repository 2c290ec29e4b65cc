"""Which part of the twin each pixel of a view shows, by comparing its measured depth with the twin's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import mujoco
import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.twin import render
from dworld_cli.twin.world import World
from dworld_cli.workflows.appearance.atlas import spread
from dworld_cli.workflows.appearance.exposure import equalised
from dworld_cli.workflows.appearance.projection import Photo

NOBODY, BACKDROP = -1, 0
OUTLINE_M, OUTLINE_ALONE_M = 0.004, 0.0015
"""How far a body's outline may be from the photo's: among several cameras, and in the one that it was fitted to."""
HALO = 3
"""The table is kept this many times as clear of a body, whose colours would otherwise stay behind when it moves."""
AGREEMENT_M, AGREEMENT_SHARE = 0.008, 0.01
"""Depths agree within this, plus this share of the distance, plus the view's own errors."""
BELONGING_M = 0.05
"""What is measured this near a movable body, and is not in the twin, moves with that body."""
THINNEST_PIXELS = 5
"""Stereo matching fattens every edge by less than this."""
FARTHEST_M = 3.0
FEATHER_SHARE = 0.25
DOUBTED = 0.01
"""The trust in a pixel whose depth disagrees: it is used only where no other photo shows the surface."""


@dataclass(frozen=True, eq=False)
class Attributed:
    photo: Photo
    extra: Array
    """(H, W) for what the twin lacks: the body that it moves with, or `BACKDROP`. Elsewhere `NOBODY`."""


def attribute(world: World, data: mujoco.MjData, views: Sequence[View]) -> list[Attributed]:
    done: list[Attributed] = []
    movable = np.r_[world.model.body_weldid > 0, False]
    for view in views:
        twin = render.render(world, data, view)
        depth = np.minimum(twin.depth, 1e3).astype(np.float32)
        gap = (view.depth - depth) / _tolerance(view, view.depth)
        robot = np.zeros(depth.shape, bool) if view.robot is None else view.robot
        nearer = _solid((gap < -1) & (view.depth < FARTHEST_M), np.isnan(gap) & ~robot, twin.body < 0)
        moves = movable[twin.body]
        extra = _owners(view, nearer, np.where(moves, twin.body, NOBODY), depth)

        margin = (OUTLINE_M if len(views) > 1 else OUTLINE_ALONE_M) * view.camera.fx
        outlined = np.where(extra > BACKDROP, extra, np.where(moves, twin.body, NOBODY))
        outlined = np.where(outlined > BACKDROP, world.model.body_rootid[outlined], NOBODY)
        trust = np.where(gap > 1, DOUBTED, 1.0) * ~(robot | (extra == BACKDROP) & (twin.body >= 0))
        trust *= (extra <= BACKDROP) | (extra == twin.body)
        trust *= _from_outlines(outlined) > margin * np.where(moves, 1, HALO) / np.fmin(depth, view.depth)
        trust *= _feathered(~robot)
        photo = Photo(view, view.rgb, twin.body.astype(np.float32), depth, trust.astype(np.float32))
        done.append(Attributed(photo, np.where(_kept(view, extra, views, done), extra, NOBODY)))
    photos = equalised([each.photo for each in done])
    return [replace(each, photo=photo) for each, photo in zip(done, photos, strict=True)]


def _feathered(usable: Array) -> Array:
    """From 1 down to nearly 0 at the image's edge and at the robot, so that no photo ends in a seam."""
    inward = cv2.distanceTransform(np.pad(usable, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return np.square(np.minimum(inward / (FEATHER_SHARE * min(usable.shape)), 1))


def _tolerance(view: View, depth: Array) -> Array:
    return AGREEMENT_M + AGREEMENT_SHARE * depth + 3 * view.sigma(depth) + view.pose_error(depth)


def _opened(mask: Array) -> Array:
    square = np.ones((THINNEST_PIXELS, THINNEST_PIXELS), np.uint8)
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, square) > 0


def _solid(nearer: Array, holes: Array, empty: Array) -> Array:
    """`nearer` with the holes in its readings, and without slivers, except where the twin has nothing."""
    if holes.all():
        return nearer
    reach = cv2.distanceTransform(holes.astype(np.uint8), cv2.DIST_L2, 3)
    filled = spread(nearer, ~holes) & (reach < 4 * THINNEST_PIXELS)
    return _opened(filled) | (filled & empty)


def _owners(view: View, nearer: Array, movable: Array, depth: Array) -> Array:
    extra = np.where(nearer, BACKDROP, NOBODY)
    measured, on_bodies = nearer & np.isfinite(view.depth), (movable > BACKDROP)[::3, ::3]
    if measured.any() and on_bodies.any():
        surface = (view.origin + depth[::3, ::3, None] * view.rays(3))[on_bodies]
        _, nearest = KDTree(surface).query(view.points()[measured], distance_upper_bound=BELONGING_M)
        extra[measured] = np.r_[movable[::3, ::3][on_bodies], BACKDROP][nearest]
        extra = np.where(nearer, spread(extra, measured), NOBODY)
    return extra


def _from_outlines(labels: Array) -> Array:
    """(H, W) pixels from each to the nearest border between labels."""
    levels = labels.astype(np.float32)
    border = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    return cv2.distanceTransform((~border).astype(np.uint8), cv2.DIST_L2, 3) + 0.5


def _kept(view: View, extra: Array, views: Sequence[View], earlier: Sequence[Attributed]) -> Array:
    """Not what another view sees through, nor what an earlier one has given a mesh already."""
    kept, measured = extra > NOBODY, (extra > NOBODY) & np.isfinite(view.depth)
    if len(views) == 1 or not measured.any():
        return kept
    points, dropped = view.points()[measured], np.zeros(measured.sum(), bool)
    meshed = {done.photo.view: done.extra for done in earlier}
    for other in views:
        if other is not view and other.counts is not None:
            own, there = other.depth_at(points)
            gap = (there - own) / _tolerance(other, own)
            dropped |= gap > 1
            if other in meshed:
                same = np.abs(gap) <= 1
                column, row = np.rint(other.project(points[same])[:, :2]).astype(int).T
                dropped[same] |= meshed[other][row, column] > NOBODY
    kept[measured] = ~dropped
    return _opened(spread(kept, measured) & (extra > NOBODY))
