"""A view's depth as a cleaned grid of points with normals, at the resolution that perception works in."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.robot.sensing import depth_filters
from dworld_cli.robot.sensing.depth_filters import STEEPEST

PIXELS = 80_000
NEIGHBOURS: tuple[tuple[Any, Any], ...] = ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1], np.s_[1:]))
"""Slices that pair each pixel with the one to its right, and with the one below."""


@dataclass(frozen=True, eq=False)
class Surface:
    view: View
    stride: int
    depth: Array
    """(H, W) [m] of `view.depth[::stride, ::stride]`, with NaN for flying pixels too."""
    points: Array
    """(H, W, 3) in the world frame."""
    normals: Array
    """(H, W, 3) towards the camera; zero where there is no depth."""

    @cached_property
    def pitch(self) -> Array:
        """(H, W) the width of each pixel where it meets the scene [m]."""
        return self.depth * np.float32(self.stride / self.view.camera.fx)

    @cached_property
    def rgb(self) -> Array:
        if not self.view.image:
            return np.full((*self.depth.shape, 3), 150, np.uint8)
        return self.view.rgb[:: self.stride, :: self.stride]

    @cached_property
    def nearest(self) -> Array:
        """(H, W) the least depth around each pixel; 0 in a hole. Nothing can be nearer than this."""
        filled = np.nan_to_num(self.depth, nan=1e3)
        return np.where(np.isnan(self.depth), 0, cv2.erode(filled, np.ones((3, 3), np.uint8)))

    def locate(self, points: Array) -> tuple[Array, Array, Array]:
        """The row, column and depth of (..., 3) world points. Out of sight the depth is infinite."""
        (u, v, z), (height, width) = self.view.projected(points), self.depth.shape
        u, v = np.rint(u / self.stride), np.rint(v / self.stride)
        columns, rows = np.fmin(np.fmax(u, 0), width - 1), np.fmin(np.fmax(v, 0), height - 1)
        seen = (z > 0) & (columns == u) & (rows == v)
        return rows.astype(int), columns.astype(int), np.where(seen, z, np.inf)

    def clearance(self, points: Array) -> Array:
        """How far (..., 3) world points lie in front of what was measured [m]; negative if unseen."""
        rows, columns, depths = self.locate(points)
        return self.nearest[rows, columns] - depths

    def components(self, mask: Array) -> Array:
        """(H, W) labels from 1 for the parts of `mask` that hang together in space."""
        return depth_filters.components(mask, self.depth, STEEPEST * self.pitch)


def widened(mask: Array, reach: int) -> Array:
    """`mask` and the pixels within `reach` of it."""
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)) > 0


def surface_of(view: View, pixels: int = PIXELS) -> Surface:
    stride = max(1, round((view.camera.width * view.camera.height / pixels) ** 0.5))
    spread = stride / view.camera.fx
    depth = _averaged(view.depth, stride, spread)
    for axis in (0, 1):
        before, after = _steps(depth, axis)
        flying = (np.minimum(np.abs(before), np.abs(after)) > STEEPEST * spread * depth) & (
            before * after > 0
        )
        depth[flying] = np.nan
    rays = view.rays(stride).astype(np.float32)
    points = view.origin.astype(np.float32) + depth[..., None] * rays
    return Surface(view, stride, depth, points, _normals(depth, rays, spread))


def _averaged(depth: Array, stride: int, spread: float) -> Array:
    """Every `stride`th reading, averaged with opposite pairs of neighbours that lie on the same surface."""
    reach, (height, width) = max(1, stride // 2), depth.shape
    padded = np.pad(depth, reach, constant_values=np.nan)
    centre = depth[::stride, ::stride]
    total, count = centre.copy(), np.ones_like(centre)
    for dv, du in ((0, reach), (reach, 0), (reach, reach), (reach, -reach)):
        one, other = (
            padded[reach + side * dv :, reach + side * du :][:height:stride, :width:stride]
            for side in (1, -1)
        )
        level = np.abs(one + other - 2 * centre) < 2 * spread * centre
        total += np.where(level, one + other, 0)
        count += 2 * level
    return total / count


def _steps(grid: Array, axis: int) -> tuple[Array, Array]:
    """The change from the pixel before, and to the pixel after."""
    edge = np.full_like(np.take(grid, [0], axis), np.nan)
    steps = np.diff(grid, axis=axis)
    return np.concatenate([edge, steps], axis), np.concatenate([steps, edge], axis)


def _normals(depth: Array, rays: Array, spread: float) -> Array:
    tangents = []
    for axis in (0, 1):
        # Slopes, not depths, are smoothed, so that a jump tilts no normal beside it.
        steps = np.stack(_steps(depth, axis))
        smooth = np.abs(steps) < STEEPEST * spread * depth
        total, count = np.where(smooth, steps, 0).sum(0), smooth.sum(0, dtype=np.float32)
        slope = cv2.GaussianBlur(total, (5, 5), 1.1) / (cv2.GaussianBlur(count, (5, 5), 1.1) + 1e-6)
        turn = np.take(rays, [min(1, rays.shape[axis] - 1)], axis) - np.take(rays, [0], axis)
        tangents.append(slope[..., None] * rays + depth[..., None] * turn)
    normals = np.cross(*tangents)
    return np.nan_to_num(normals / (np.sqrt(np.einsum("...i,...i", normals, normals))[..., None] + 1e-12))
