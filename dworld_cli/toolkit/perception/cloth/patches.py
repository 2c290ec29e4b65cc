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
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, local_mean, range_images

CELL = 0.004
"""Of the footprint's grid [m]."""
LINK = 0.008
COLOUR_STEP = 0.1
"""From the table's colour, with channels from 0 to 1."""
THINNEST, THICKEST = 0.0015, 0.012
"""Of a spread cloth [m]. Anything thinner is a shadow or a print, and anything thicker may be a book."""
TALLEST_HEAP, NARROWEST = 0.08, 0.04
SPREAD_AREA, HEAP_AREA = 0.01, 0.004
"""The least [m^2]."""
HANGING_M, SWING_M = 0.02, 0.09
FEWEST = 150


@dataclass(frozen=True, eq=False)
class ClothPatch:
    cloud: PointCloud
    rgb: Vector
    top: float
    """The table's height [m]."""
    height: float
    """Of most of it, above the table [m]."""

    @cached_property
    def outline(self) -> Array:
        """(N, 2) around its footprint [m]."""
        low = self.cloud.points[:, :2].min(0) - 4 * CELL
        columns, rows = np.rint((self.cloud.points[:, :2] - low) / CELL).astype(int).T
        grid = np.zeros((rows.max() + 5, columns.max() + 5), np.uint8)
        grid[rows, columns] = 1
        closed = cv2.morphologyEx(grid, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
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

    def bordered(self, images: Sequence[RangeImage]) -> float:
        """The share of its outline beyond which a camera saw that the cloth does not go on."""
        outward = self.outline - self.middle[:2]
        beyond = self.outline + 0.015 * outward / np.linalg.norm(outward, axis=1, keepdims=True)
        points, seen = np.c_[beyond, np.full(len(beyond), self.top)], np.zeros(len(beyond), bool)
        for image in images:
            pixel, depths = image.cells(points)
            seen |= image.depth[pixel] > depths - 0.04
        return float(seen.mean())


def _off_table(image: RangeImage, top: float) -> tuple[PointCloud, Array]:
    """The points that are not the table's, by height or by colour, and where their camera is."""
    surface = image
    heights, noise = surface.points[..., 2] - top, image.noise(surface.depth)
    odd = np.linalg.norm(surface.rgb / np.float32(255) - np.asarray(image.table_rgb), axis=-1) > COLOUR_STEP
    # Light and shade change the table's colour too, but do not raise it.
    odd &= local_mean(image.heights.clip(max=THICKEST), 3) > THINNEST / 2 + 0.5 * noise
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


def _patches_of(cloud: PointCloud, origins: Array, rgb: Vector, top: float) -> list[ClothPatch]:
    """The connected pieces of one colour, largest first."""
    same, patches = np.flatnonzero(alike(cloud.rgb, rgb)), []
    for members in clumps(cloud[same], FEWEST, LINK):
        piece, origin = cloud[same[members]], origins[same[members]]
        height = float(np.median(piece.z[piece.noise <= np.median(piece.noise)])) - top
        # Noise runs along the ray and would fray the outline, so points near that height are slid onto it.
        near = np.abs(piece.z - top - height) < 3 * piece.noise
        share = np.where(near, (origin[:, 2] - top - height) / np.maximum(origin[:, 2] - piece.z, 1e-3), 1)
        slid = origin + np.clip(share, 0.95, 1.05)[:, None] * (piece.points - origin)
        patches.append(ClothPatch(replace(piece, points=slid), piece.colour(), top, height))
    return patches


def _sheet_like(patch: ClothPatch) -> bool:
    cloud, heights = patch.cloud, patch.cloud.z - patch.top
    (width, length), tallest = sorted(cv2.minAreaRect(patch.outline)[1]), np.percentile(heights, 90)
    thinnest = max(THINNEST, 2 * np.percentile(cloud.noise, 25))
    if width < NARROWEST or patch.area < HEAP_AREA or patch.height < thinnest:
        return False
    if patch.height < THICKEST and tallest < 2 * THICKEST and patch.area > SPREAD_AREA:
        return True
    # A heap is mostly slopes, unlike a box; lower than long, unlike a ball; and not hollow, unlike a bowl.
    radii = np.linalg.norm((cloud.points - patch.middle)[:, :2], axis=1)
    sloping = np.mean((np.abs(cloud.up) > 0.35) & (np.abs(cloud.up) < 0.9)) > 0.5
    domed = np.median(heights[radii < np.percentile(radii, 30)]) > 0.8 * patch.height
    return bool(sloping and domed and tallest < min(TALLEST_HEAP, 0.75 * length))


def lying_patches(views: Sequence[View], top: float) -> list[ClothPatch]:
    """Whatever is wide, low and of one colour, largest first. No camera can tell that it is soft."""
    if not (images := range_images(views, top)):
        return []
    (cloud, origins), found = _gathered(images, top), list[ClothPatch]()
    low = cloud[cloud.z < top + TALLEST_HEAP]
    for _ in range(6):
        if len(low) < FEWEST:
            break
        rgb = low.colour()
        for patch in filter(_sheet_like, _patches_of(cloud, origins, rgb, top)):
            found += [patch] if all(np.linalg.norm(patch.middle - p.middle) > 0.03 for p in found) else []
        low = low[~alike(low.rgb, rgb)]
    return sorted(found, key=lambda patch: -patch.area)


def patch_of(views: Sequence[View], top: float, rgb: Vector, vertices: Array) -> ClothPatch | None:
    """A known cloth, whatever its shape: where its (N, 3) vertices are believed to be, or lying elsewhere."""
    if not (images := range_images(views, top)):
        return None
    cloud, origins = _gathered(images, top)
    # Fingers and its own folds cut a hanging cloth into pieces, and it swings.
    if vertices[:, 2].min() > top + HANGING_M:
        aloft = cloud[alike(cloud.rgb, rgb) & (cloud.z > top + HANGING_M)]
        aloft = aloft[np.linalg.norm(aloft.points[:, None] - vertices, axis=-1).min(1) < SWING_M]
        if len(aloft) > FEWEST and np.percentile(aloft.z, 75) > top + TALLEST_HEAP:
            return ClothPatch(aloft, rgb, top, float(np.median(aloft.z)) - top)
    patches = _patches_of(cloud, origins, rgb, top)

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
            same = alike(view.rgb[rows, columns] / np.float32(255), patch.rgb) if view.image else slice(None)
            covered[rows[same], columns[same]] = 1
        # The pixels of its edge have neither colour.
        hidden = cv2.dilate(covered, np.ones((5, 5), np.uint8)) > 0
        robot = hidden if view.robot is None else hidden | view.robot
        masked.append(replace(view, robot=robot) if hidden.any() else view)
    return masked
