"""A depth view made ready to be compared with shapes: levelled on the table, with what stands above it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike, alike_any
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View, with_depth
from dworld_cli.robot.sensing.conditioning import conditioned
from dworld_cli.toolkit.perception.colours import typical
from dworld_cli.toolkit.perception.geometry.solids import Vector
from dworld_cli.toolkit.perception.mapping.surface import Surface, surface_of

LEAST_NOISE = 0.0004
GIVEN_POSE_ERROR = 0.002
"""[m] of a pose that came with an imported frame."""
THINNEST, TALLEST = 0.0008, 0.8
ROOM = 1.8
"""What is farther than this [m], and well beyond most of the table, is part of the room."""
FEWEST = 12
"""Pixels that make a surface."""
GRAZING = 0.27
"""The cosine of incidence under which a surface is likelier a blurred step."""
RAISED, FIRM = 3.5, 6.0
"""In standard deviations over the table: a thing is connected pixels past the first, of which FEWEST are
past the second. A colour that the table does not have halves both."""


@dataclass(frozen=True, eq=False)
class RangeImage(Surface):
    kappa: float
    """The table's ripple per z^2 [1/m]."""
    heights: Array
    """(H, W) over the table [m], without the bow that a depth camera gives a plane."""
    table_rgb: Vector
    raised: Array
    """(H, W) true where something stands above the table."""

    @property
    def origin(self) -> Array:
        return self.view.origin

    def noise(self, depth: Array) -> Array:
        """The standard deviation of a point's distance from its true surface [m]."""
        return np.maximum(self.kappa * np.square(depth), LEAST_NOISE)

    @cached_property
    def sigma(self) -> Array:
        """(H, W) the `noise` of each pixel."""
        return self.noise(self.depth)

    def noise_at(self, point: Array) -> float:
        return float(self.noise(np.asarray(np.linalg.norm(point - self.origin))))

    def pose_error_at(self, point: Array) -> float:
        return float(self.view.pose_error(np.linalg.norm(point - self.origin))) or GIVEN_POSE_ERROR

    def cells(self, points: Array) -> tuple[tuple[Array, Array], Array]:
        """The index of (..., 3) world points into the grids, and their depth: infinite out of sight."""
        rows, columns, depths = self.locate(points)
        return (rows, columns), depths

    def measures(self, points: Array) -> Array:
        """Whether there is a depth reading in the direction of each of (N, 3) world points."""
        pixel, depths = self.cells(points)
        return np.isfinite(depths) & np.isfinite(self.depth[pixel])

    def colours(self, points: Array) -> Array:
        """(A, B, 3) from 0 to 1 at (A, B, 3) world points, between pixels."""
        pixels = self.view.project(points)[..., :2].astype(np.float32)
        sampled = cv2.remap(self.view.rgb, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return sampled / np.float32(255)

    @cached_property
    def front(self) -> Array:
        """The least depth within two cells of each; zero beside the robot and infinite inside a hole."""
        depth = np.nan_to_num(self.depth, nan=1e3)
        return cv2.erode(np.where(self.masked, 0, depth).astype(np.float32), np.ones((5, 5), np.uint8))

    @cached_property
    def masked(self) -> Array:
        """Where the robot fills the grid."""
        robot = self.view.robot
        return np.zeros(self.depth.shape, bool) if robot is None else robot[:: self.stride, :: self.stride]

    def may_show(self, pixel: tuple[Array, Array], tones: Array) -> Array:
        """Whether each pixel may show one of (..., K, 3) colours. A view without an image cannot object."""
        return alike_any(self.rgb[pixel] / np.float32(255), tones) | (not self.view.image)


def range_images(views: Sequence[View], top: float = 0.0) -> list[RangeImage]:
    """Of the views that have depth. `top` is the table's height [m]."""
    for view in with_depth(views):
        if (RangeImage, top) not in view.derived:
            view.derived[RangeImage, top] = _range_image(conditioned(view), top)
    return [view.derived[RangeImage, top] for view in with_depth(views)]


def best_images(images: Sequence[RangeImage], points: Array, count: int = 4) -> list[RangeImage]:
    """Those that show most of the (N, 3) points with least noise, best first."""
    merits = []
    for image in images:
        pixel, depths = image.cells(points)
        shown = np.mean(depths < image.front[pixel] + 0.02)
        merits.append(shown / image.noise_at(points.mean(0)))
    return [images[i] for i in np.argsort(merits)[::-1][:count] if merits[i] > 0]


def _range_image(view: View, top: float) -> RangeImage:
    surface = surface_of(view)
    heights = surface.points[..., 2] - np.float32(top)
    bow, kappa, bare = _table_bow(surface, heights)
    heights, sigma = heights - bow, np.maximum(kappa * surface.depth**2, LEAST_NOISE)
    # A steep ray turns more of its error into height than the table's usual one, on which `kappa` was measured.
    steepness = np.fmax(np.median(surface.depth[bare]) / surface.depth, 1) if bare.any() else 1
    raised = _raised(surface, heights, sigma, FIRM * np.minimum(steepness, 1.5), surface.rgb[bare])
    ranges = np.linalg.norm(surface.points - view.origin.astype(np.float32), axis=-1)
    raised &= ranges < max(ROOM, 1.5 * np.median(ranges[bare]) if bare.any() else np.inf)
    fattened = _fattened(surface, raised)
    surface.depth[fattened] = surface.points[fattened] = heights[fattened] = np.nan
    if bare.any() and abs(offset := float(np.median(bow[bare]))) > 2 * LEAST_NOISE:
        pose = view.camera_to_world.copy()
        pose[2, 3] -= offset
        surface.points[..., 2] -= offset
        view = replace(view, camera_to_world=pose)
    grids = surface.stride, surface.depth, surface.points, surface.normals
    return RangeImage(view, *grids, kappa, heights, typical(surface.rgb[bare]), raised & ~fattened)


def _table_bow(surface: Surface, heights: Array) -> tuple[Array, float, Array]:
    """A quadric through the table's heights, the ripple that is left per z^2, and the pixels that it rests on."""
    v, u = np.indices(heights.shape, np.float32) / max(heights.shape) - 0.5
    terms = np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], -1)
    kappa, some = float(surface.view.sigma(1.0)), np.s_[::3, ::3]
    level = (surface.normals[some][..., 2] > 0.7) & (np.abs(heights[some]) < 0.025)
    known, measured, squared = (
        terms[some][level].astype(float),
        heights[some][level],
        surface.depth[some][level] ** 2,
    )
    weights, least = np.zeros(6), 0.4 * kappa
    near, bare = np.abs(measured) < 0.001 + 2.5 * kappa * squared, np.zeros(heights.shape, bool)
    if near.sum() < 10 * FEWEST:
        return np.zeros_like(heights), kappa, bare
    for _ in range(4):
        # The ridge keeps the bow flat where little of the table shows.
        normal = known[near].T @ known[near] + 1e-4 * near.sum() * np.eye(6)
        weights = np.linalg.solve(normal, known[near].T @ measured[near])
        off = measured - known @ weights
        kappa = max(1.25 * float(np.mean(np.abs(off / squared)[near])), least)
        near = np.abs(off) < 3.5 * kappa * squared + 0.0005
        # A sheet that is thinner than the ripple still shows in the mean of its neighbourhood.
        grid = np.full(level.shape, np.nan, np.float32)
        grid[level] = off
        if (
            clear := near & (local_mean(grid, 2)[level] < THINNEST + 0.5 * kappa * squared)
        ).sum() > 10 * FEWEST:
            near = clear
    bare[some][level] = near
    bow = terms @ weights.astype(np.float32)
    return np.clip(bow, bow[bare].min() - 0.003, bow[bare].max() + 0.003), kappa, bare


def local_mean(grid: Array, reach: int) -> Array:
    """Of the values that are not NaN, within `reach` cells of each."""
    known, window = np.isfinite(grid).astype(np.float32), (2 * reach + 1,) * 2
    return np.asarray(cv2.blur(np.nan_to_num(grid), window) / (cv2.blur(known, window) + 1e-6))


def _raised(surface: Surface, heights: Array, sigma: Array, firmly: Array, table: Array) -> Array:
    """Hysteresis thresholding of the heights, with `firmly` as the upper threshold.

    `table` is (N, 3) colours of bare table.
    """
    deviations = np.where(heights < TALLEST, heights / np.maximum(sigma, 0.0006), 0)
    low = (deviations > RAISED / 2) & (deviations < firmly) & bool(len(table))
    rgb, left = surface.rgb[low] / np.float32(255), table[:: 1 + len(table) // 300]
    odd, fewest = np.ones(len(rgb), bool), 0.05 * len(left)
    while len(left) > fewest:
        tone = typical(left)
        same = alike(left / 255, tone)
        odd, left = odd & ~alike(rgb, tone), left[~same] if same.any() else left[:0]
    deviations[low] *= 1 + odd
    blobs = surface.components(deviations > RAISED)
    firm = np.bincount(blobs[deviations > firmly], minlength=blobs.max() + 1) >= FEWEST
    return np.asarray(firm[blobs] & (blobs > 0))


def _fattened(surface: Surface, raised: Array) -> Array:
    """Where stereo matching has spread a raised thing: a rim in the background's colour, and a ramp down."""
    assert surface.view.sensor
    reach = int(np.ceil(surface.view.sensor.edge_px / surface.stride))
    if not (surface.view.image and surface.view.sensor.registered) or raised.all():
        return np.zeros_like(raised)
    apart, nearest = cv2.distanceTransformWithLabels(
        raised.astype(np.uint8), cv2.DIST_C, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    change = surface.rgb[raised].astype(np.float32) - surface.rgb[~raised][nearest[raised].astype(int) - 1]
    contrast = np.zeros(raised.shape, np.float32)
    contrast[raised] = np.sqrt(np.vecdot(change, change))
    around = cv2.dilate(contrast, np.ones((2 * reach + 1,) * 2, np.uint8))
    rays = surface.points - surface.view.origin.astype(np.float32)
    ramp = np.abs(np.vecdot(surface.normals, rays)) < GRAZING * np.sqrt(np.vecdot(rays, rays))
    return np.asarray(raised & (ramp | ((apart <= reach) & (contrast < 0.3 * around) & (around > 35))))
