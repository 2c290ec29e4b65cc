"""RANSAC for a wire or a rod that the robot has run into, among readings that were too ragged to be trusted alone."""

import numpy as np

from dworld_cli.checks.space.voxel_map import Space, VoxelMap
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View

SPACING_M = 0.008
ASIDE_M = 0.006
"""How far from the line a reading of it may be."""
MET_M = 0.025
"""How far from it the robot's surface may seem to have been."""
SHORTEST_M = 0.08
_DRAWN, _TRIALS = 30_000, 200


def doubted_points(view: View, voxels: VoxelMap) -> Array:
    """(N, 3) the view's rejected readings within the map, one in each cube of `SPACING_M`."""
    if view.rejected is None or view.counts is None:
        return np.zeros((0, 3))
    rows, columns = np.nonzero(view.rejected[::2, ::2])
    depths = view.counts[2 * rows, 2 * columns] * view.depth_unit
    points = view.origin + depths[:, None] * view.rays(2)[rows, columns]
    points = points[voxels.at(points) != Space.OUTSIDE.value]
    return points[np.unique(np.rint(points / SPACING_M), axis=0, return_index=True)[1]]


def wire_through(touched: Array, readings: Array, voxels: VoxelMap) -> Array:
    """(N, 3) along the best line of `readings` that passes one of the `touched` places; none if there is none.

    It goes on both ways for as long as no view has seen through it, since something must hold it up.
    """
    readings = readings[voxels.at(readings) != Space.FREE.value]
    best, found = SHORTEST_M / SPACING_M, np.zeros((0, 3))
    if len(readings) < best:
        return found
    origins, others = np.random.default_rng(0).choice(readings, (2, _DRAWN))
    lengths = np.linalg.norm(others - origins, axis=1)
    ways = (others - origins) / np.maximum(lengths, 1e-9)[:, None]
    misses = np.cross(touched[:: len(touched) // 8 + 1, None] - origins, ways)
    passing = (lengths > SHORTEST_M / 2) & (np.linalg.norm(misses, axis=2).min(0) < MET_M)
    for origin, way in zip(origins[passing][:_TRIALS], ways[passing], strict=False):
        inliers = readings[np.linalg.norm(np.cross(readings - origin, way), axis=1) < ASIDE_M]
        if (covered := len(np.unique(np.rint(inliers @ way / SPACING_M)))) > best:
            best, found = covered, inliers
    if not len(found):
        return found
    middle, way = found.mean(0), np.linalg.svd(found - found.mean(0), full_matrices=False)[2][0]
    reach = voxels.voxel_m * np.linalg.norm(voxels.cells.shape)
    along = np.arange(-reach, reach, SPACING_M / 2)
    line, spanned = middle + along[:, None] * way, (found - middle) @ way
    open_ = np.isin(voxels.at(line), (Space.FREE, Space.OUTSIDE))
    before = along[open_ & (along < spanned.min() - MET_M)].max(initial=-reach)
    after = along[open_ & (along > spanned.max() + MET_M)].min(initial=reach)
    return line[(before < along) & (along < after)]
