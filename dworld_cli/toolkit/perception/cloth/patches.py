"""The measured points of a cloth. A flat one is hardly thicker than depth noise, so colour outlines it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.perception.geometry.solids import Vector
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps, thinned
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, local_mean, range_images

CELL = 0.004
"""Of the footprint's grid [m]."""
LINK = 0.008
COLOUR_STEP = 0.1
"""From the table's colour, with channels from 0 to 1."""
GRAIN = 1.3
"""How much brighter than the rest a part of the table may be."""
THINNEST, THICKEST = 0.0015, 0.012
"""Of a spread cloth [m]. Anything thinner is a shadow or a print, and anything thicker may be a book."""
TALLEST_HEAP, NARROWEST = 0.08, 0.04
SPREAD_AREA, HEAP_AREA = 0.01, 0.004
"""The least [m^2]."""
HANGING_M, SWING_M = 0.02, 0.09
FEWEST = 150
LEVEL = 0.8
"""The least upward part of a top's normal."""
MOST_TONES, LEAST_SHARE, FRINGE_SHARE = 6, 0.05, 0.25


@dataclass(frozen=True, eq=False)
class ClothPatch:
    cloud: PointCloud
    tones: tuple[Vector, ...]
    """Its colours, the commonest first."""
    top: float
    """The height of what it lies on [m]."""
    height: float
    """Of most of it, above that [m]."""

    @cached_property
    def outline(self) -> Array:
        """(N, 2) around its footprint [m]."""
        low = self.cloud.points[:, :2].min(0) - 4 * CELL
        columns, rows = np.rint((self.cloud.points[:, :2] - low) / CELL).astype(int).T
        grid = np.zeros((rows.max() + 5, columns.max() + 5), np.uint8)
        grid[rows, columns], disc = 1, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))
        closed = cv2.morphologyEx(grid, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
        # Without the whiskers that noise adds, unless they are all that there is.
        closed = opened if (opened := cv2.morphologyEx(closed, cv2.MORPH_OPEN, disc)).any() else closed
        contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        return (low + CELL * max(contours, key=cv2.contourArea)[:, 0]).astype(np.float32)

    @property
    def area(self) -> float:
        return float(cv2.contourArea(self.outline))

    @property
    def flat(self) -> bool:
        off = np.abs(self.cloud.z - self.top - self.height) > 0.002 + 3 * self.cloud.noise
        return bool(off.mean() < 0.02)

    @property
    def middle(self) -> Array:
        return (self.cloud.points.min(0) + self.cloud.points.max(0)) / 2

    def covers(self, point: Array) -> bool:
        return cv2.pointPolygonTest(self.outline, point[:2].tolist(), False) >= 0

    def bordered(self, images: Sequence[RangeImage]) -> float:
        """The share of its outline beyond which a camera saw that the cloth does not go on."""
        outward = self.outline - self.middle[:2]
        beyond = self.outline + 0.015 * outward / np.linalg.norm(outward, axis=1, keepdims=True)
        level = self.top + self.height
        points, seen = np.c_[beyond, np.full(len(beyond), level)], np.zeros(len(beyond), bool)
        for image in images:
            pixel, depths = image.cells(points)
            seen |= image.depth[pixel] > depths - 0.04
        return float(seen.mean())


def _off_table(image: RangeImage, top: float) -> tuple[PointCloud, Array]:
    """The points that are not the table's, by height or by colour, and where their camera is."""
    surface = image
    heights, noise = surface.points[..., 2] - top, image.noise(surface.depth)
    rgb = surface.rgb / np.float32(255)
    odd = np.linalg.norm(rgb - np.asarray(image.table_rgb), axis=-1) > COLOUR_STEP
    # Light, shade and grain change the table's colour too, but do not raise it.
    doubt = np.where(alike(rgb, image.table_rgb, GRAIN), 2, 0.5)
    odd &= local_mean(image.heights.clip(max=THICKEST), 3) > doubt * (THINNEST / 2 + noise)
    pixel = np.nonzero((heights > 0.002 + 3.5 * noise) | (odd & (heights > -3 * noise)))
    cloud = PointCloud(surface.points[pixel], surface.rgb[pixel] / 255, surface.normals[pixel], noise[pixel])
    return cloud, np.broadcast_to(image.origin, cloud.points.shape)


def _gathered(images: Sequence[RangeImage], top: float) -> tuple[PointCloud, Array]:
    """Of all images, thinned to the sharpest point in each cell."""
    clouds, origins = zip(*(_off_table(image, top) for image in images), strict=True)
    fields = ("points", "rgb", "normals", "noise")
    cloud = PointCloud(*(np.concatenate([getattr(each, field) for each in clouds]) for field in fields))
    sharpest = np.argsort(cloud.noise, kind="stable")
    cells = np.floor(cloud.points[sharpest] / CELL).astype(np.int64) @ (1 << 40, 1 << 20, 1)
    kept = sharpest[np.unique(cells, return_index=True)[1]]
    return cloud[kept], np.concatenate(origins)[kept]


def _tones(cloud: PointCloud) -> list[Vector]:
    """The colours that each have a fair share of the points, the commonest first."""
    tones, rest = list[Vector](), cloud[np.arange(0, len(cloud), 1 + len(cloud) // 600)]
    fewest = LEAST_SHARE * len(rest)
    while len(tones) < MOST_TONES and len(rest) > fewest:
        if (same := alike(rest.rgb, tone := rest.colour())).sum() < fewest:
            break
        tones, rest = [*tones, tone], rest[~same]
    return tones


def _fringe(tone: Vector, cloud: PointCloud, images: Sequence[RangeImage]) -> bool:
    """Whether it is the table's, which depth raises along a cloth's edge. A pattern has more of each colour."""
    tables = any(alike(np.array(tone), image.table_rgb, GRAIN**2) for image in images)
    return tables and bool(alike(cloud.rgb, tone).mean() < FRINGE_SHARE)


def _of_tones(rgb: Array, tones: Sequence[Vector]) -> Array:
    return np.any([alike(rgb, tone) for tone in tones], axis=0)


def _raised_floor(patch: ClothPatch, others: PointCloud) -> float | None:
    """The height of a level top that shows around most of the patch, such as a box's."""
    level = others[(others.up > LEVEL) & (np.abs(others.z - patch.top - patch.height) < TALLEST_HEAP / 2)]
    if len(level := level[level.z > patch.top + THICKEST]) < FEWEST:
        return None
    apart = np.linalg.norm(level.points[:, None, :2] - patch.outline[::3], axis=-1)
    # Nearer than that, depth is still on its way down from the cloth.
    around = level[(apart.min(1) > LINK) & (apart.min(1) < 3 * LINK)]
    if len(around) < FEWEST / 3 or np.mean(apart.min(0) < 2 * LINK) < 0.5:
        return None
    return floor if (floor := float(np.median(around.z))) < patch.top + patch.height else None


def _patches_of(cloud: PointCloud, origins: Array, tones: Sequence[Vector], top: float) -> list[ClothPatch]:
    """The connected pieces of those colours, largest first."""
    own, patches = _of_tones(cloud.rgb, tones), []
    same = np.flatnonzero(own)
    for members in clumps(cloud[same], FEWEST, LINK):
        piece, origin = cloud[same[members]], origins[same[members]]
        level = float(np.median(piece.z[piece.noise <= np.median(piece.noise)]))
        # Noise runs along the ray and would fray the outline, so points near that height are slid onto it.
        near = np.abs(piece.z - level) < 3 * piece.noise
        share = np.where(near, (origin[:, 2] - level) / np.maximum(origin[:, 2] - piece.z, 1e-3), 1)
        slid = origin + np.clip(share, 0.95, 1.05)[:, None] * (piece.points - origin)
        patch = ClothPatch(replace(piece, points=slid), tuple(tones), top, level - top)
        if (floor := _raised_floor(patch, cloud[~own])) is not None:
            patch = replace(patch, top=floor, height=level - floor)
        patches.append(patch)
    return patches


def _sheet_like(patch: ClothPatch) -> bool:
    cloud, heights = patch.cloud, patch.cloud.z - patch.top
    (width, length), tallest = sorted(cv2.minAreaRect(patch.outline)[1]), np.percentile(heights, 90)
    thinnest = max(THINNEST, 2 * np.percentile(cloud.noise, 25))
    if width < NARROWEST or patch.area < HEAP_AREA or patch.height < thinnest:
        return False
    # The fringe that depth gives a tall thing has an outline too, with nothing in it.
    if len(thinned(replace(cloud, points=cloud.points * (1, 1, 0)), LINK)) * LINK**2 < 0.75 * patch.area:
        return False
    if patch.height < THICKEST and tallest < 2 * THICKEST and patch.area > SPREAD_AREA:
        return True
    # A heap is mostly slopes, unlike a box; lower than long, unlike a ball; and not hollow, unlike a bowl.
    radii = np.linalg.norm((cloud.points - patch.middle)[:, :2], axis=1)
    sloping = np.mean((np.abs(cloud.up) > 0.35) & (np.abs(cloud.up) < 0.9)) > 0.5
    domed = np.median(heights[radii < np.percentile(radii, 30)]) > 0.8 * patch.height
    return bool(sloping and domed and tallest < min(TALLEST_HEAP, 0.75 * length))


def lying_patches(views: Sequence[View], top: float) -> list[ClothPatch]:
    """Whatever is wide and low, on the table or on a level top, largest first. No camera can tell that it is soft.

    Of the colours that hang together, a cloth has all, all but its support's or its neighbour's, or one.
    """
    if not (images := range_images(views, top)):
        return []
    (cloud, origins), found = _gathered(images, top), list[ClothPatch]()
    tops = np.flatnonzero((cloud.up > LEVEL) & (cloud.z > top + THICKEST))
    for members in [
        *clumps(cloud, FEWEST, LINK),
        *(tops[each] for each in clumps(cloud[tops], FEWEST, LINK)),
    ]:
        group = cloud[members]
        tones = [tone for tone in _tones(group) if not _fringe(tone, group, images)]
        guesses = [
            tones,
            *([t for t in tones if t is not tone] for tone in tones),
            *([tone] for tone in tones),
        ]
        for guess in dict.fromkeys(tuple(guess) for guess in guesses if guess):
            for patch in filter(_sheet_like, _patches_of(group, origins[members], guess, top)):
                found += [] if any(each.covers(patch.middle) for each in found) else [patch]
    return sorted(found, key=lambda patch: -patch.area)


def patch_of(
    views: Sequence[View], top: float, tones: Sequence[Vector], vertices: Array, hanging: bool = False
) -> ClothPatch | None:
    """A known cloth, whatever its shape: where its (N, 3) vertices are believed to be, or lying elsewhere."""
    if not (images := range_images(views, top)):
        return None
    cloud, origins = _gathered(images, top)
    # Fingers and its own folds cut a hanging cloth into pieces, and it swings.
    if hanging:
        aloft = cloud[_of_tones(cloud.rgb, tones) & (cloud.z > top + HANGING_M)]
        aloft = aloft[np.linalg.norm(aloft.points[:, None] - vertices, axis=-1).min(1) < SWING_M]
        if len(aloft) > FEWEST and np.percentile(aloft.z, 75) > top + TALLEST_HEAP:
            return ClothPatch(aloft, tuple(tones), top, float(np.median(aloft.z)) - top)
    patches = _patches_of(cloud, origins, tones, top)

    def there(patch: ClothPatch) -> bool:
        apart = np.linalg.norm(patch.cloud.points[::10, None] - vertices, axis=-1).min(1)
        return patch.height > THINNEST and bool(np.mean(apart < 0.04) > 0.5)

    near = [patch for patch in patches if there(patch)]
    if near and (len(near[0].cloud) > 3 * FEWEST or not any(map(_sheet_like, patches))):
        return near[0]
    return next(filter(_sheet_like, patches), None)


def without(views: Sequence[View], patches: Sequence[ClothPatch]) -> list[View]:
    """With the patches' pixels masked as the robot's are, so that no rigid shape is fitted to them."""
    masked = []
    for view in views:
        covered = np.zeros(view.depth.shape, np.uint8)
        for patch in patches if view.counts is not None else ():
            points = patch.cloud.points
            own, measured = view.depth_at(points)
            shown = view.project(points[~(measured < own - 0.02) & (own > 0.02)])
            spots = np.zeros_like(covered)
            for column, row, depth in shown[(np.abs(shown[:, :2]) < 1e4).all(1)].tolist():
                cv2.circle(
                    spots, (round(column), round(row)), round(2 * CELL * view.camera.fx / depth), 1, -1
                )
            rows, columns = np.nonzero(spots)
            same = (
                _of_tones(view.rgb[rows, columns] / np.float32(255), patch.tones)
                if view.image
                else slice(None)
            )
            covered[rows[same], columns[same]] = 1
        # The pixels of its edge have neither colour.
        hidden = cv2.dilate(covered, np.ones((5, 5), np.uint8)) > 0
        robot = hidden if view.robot is None else hidden | view.robot
        masked.append(replace(view, robot=robot) if hidden.any() else view)
    return masked
