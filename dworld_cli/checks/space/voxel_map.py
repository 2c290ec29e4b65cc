"""An occupancy grid of the workspace, in which space that nothing has shown is unknown, and not free."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from dworld_cli.checks.space import free_range
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.robot import Box

VOXEL_M = 0.015
MOST_VOXELS = 400_000
"""A larger workspace gets larger voxels."""
SIGMAS = 3.0


class Space(IntEnum):
    UNKNOWN = 0
    FREE = 1
    OCCUPIED = 2
    OUTSIDE = 3
    """Beyond the workspace, where the profile's keep-outs are all that is known."""


@dataclass(frozen=True, eq=False)
class VoxelMap:
    """Each `with_` method returns a new map."""

    low: Array
    """(3,) the first voxel's corner."""
    voxel_m: float
    cells: Array
    """(X, Y, Z) of `Space`, with one layer of OUTSIDE all round."""

    @classmethod
    def unknown(cls, workspace: Box) -> Self:
        size = np.subtract(workspace.high, workspace.low)
        voxel = max(VOXEL_M, float(np.prod(size) / MOST_VOXELS) ** (1 / 3))
        inner = np.full(np.ceil(size / voxel).astype(int), Space.UNKNOWN, np.uint8)
        return cls(np.subtract(workspace.low, voxel), voxel, np.pad(inner, 1, constant_values=Space.OUTSIDE))

    def index(self, points: Array) -> Array:
        """(..., 3) -> (...,) into `cells.flat`."""
        x, y, z = (((points[..., i] - self.low[i]) / self.voxel_m).astype(np.intp) for i in range(3))
        return np.asarray(np.ravel_multi_index((x, y, z), self.cells.shape, mode="clip"))

    def at(self, points: Array) -> Array:
        """(..., 3) -> (...,) of `Space`."""
        return self.cells.ravel()[self.index(points)]

    def centres(self, index: Array) -> Array:
        return self.low + (np.stack(np.unravel_index(index, self.cells.shape), -1) + 0.5) * self.voxel_m

    def where(self, space: Space) -> Array:
        """(N, 3) the centres of all such voxels."""
        return self.centres(np.flatnonzero(self.cells == space.value))

    def with_points(self, points: Array, space: Space) -> Self:
        return self.with_voxels(self.index(points), space)

    def with_voxels(self, index: Array, space: Space) -> Self:
        cells = self.cells.copy()
        flat = cells.ravel()
        flat[index[flat[index] != Space.OUTSIDE.value]] = space
        return type(self)(self.low, self.voxel_m, cells)

    def with_view(self, view: View, own: Array | None = None) -> Self:
        """`own` is as for `free_range.of`."""
        points = view.points(free_range.block_size(view)).reshape(-1, 3)
        return self._carved(view, own).with_points(points[np.isfinite(points[:, 0])], Space.OCCUPIED)

    def _carved(self, view: View, own: Array | None) -> Self:
        """Space carving: a voxel is free if all the pixels that it covers measure something behind it."""
        block, nearest = free_range.block_size(view), free_range.of(view, own)
        doubtful = np.flatnonzero((self.cells == Space.UNKNOWN.value) | (self.cells == Space.OCCUPIED.value))
        u, v, z = view.project(self.centres(doubtful)).T
        u, v = (u + 0.5) / block, (v + 0.5) / block
        shown = (z > self.voxel_m) & (u > 0) & (v > 0) & (u < nearest.shape[1]) & (v < nearest.shape[0])
        doubtful, u, v, z = doubtful[shown], u[shown].astype(int), v[shown].astype(int), z[shown]
        behind = free_range.least_around(nearest, u, v, self.voxel_m / 2 * view.camera.fx / block / z)
        free = doubtful[behind - SIGMAS * view.sigma(behind) > z + self.voxel_m / 2]
        return self.with_voxels(free, Space.FREE)
