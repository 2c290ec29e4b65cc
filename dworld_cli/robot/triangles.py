"""Rays against a mesh that keeps changing. MuJoCo's own call for a flex takes one ray at a time."""

import numpy as np

from dworld_cli.formats.arrays import Array

_CELLS = 48
"""Rays are sorted into this many cells a side, so that a triangle is tested only against those near it."""
_AHEAD = 1e-3


def _image_plane(rays: Array) -> Array:
    """(3, 3) whose rows are two sideways directions and the one in which the rays point."""
    forward = rays[:: 1 + len(rays) // 64].mean(0)
    axes = np.linalg.svd(forward[None])[2]
    return axes[[1, 2, 0]] * np.sign(axes[0] @ forward)


def first_hits(corners: Array, rays: Array) -> tuple[Array, Array, Array]:
    """The indices of the rays that meet a triangle; how far along, in their own lengths; and which triangle.

    `corners` (T, 3, 3) are measured from the origin of the `rays` (N, 3), which are those of one camera.
    """
    axes = _image_plane(rays)
    x, y, z = axes @ rays.T
    x, y = x / np.maximum(z, _AHEAD), y / np.maximum(z, _AHEAD)
    local = corners @ axes.T
    # A corner behind the camera has no place in the image, so its triangle is tested against every ray.
    flat, behind = local[..., :2] / np.maximum(local[..., 2:], _AHEAD), local[..., 2] < _AHEAD
    crossing = np.any(behind, axis=1, keepdims=True)
    low = np.where(crossing, (x.min(), y.min()), np.maximum(flat.min(1), (x.min(), y.min())))
    high = np.where(crossing, (x.max(), y.max()), np.minimum(flat.max(1), (x.max(), y.max())))
    shown = np.flatnonzero((low <= high).all(1) & ~behind.all(1))
    if not len(shown):
        return shown, np.zeros(0), shown
    start, end = low[shown].min(0), high[shown].max(0)
    scale = (_CELLS - 0.01) / np.maximum(end - start, 1e-9)
    near = np.flatnonzero((x >= start[0]) & (x <= end[0]) & (y >= start[1]) & (y <= end[1]))
    columns, rows = (((v[near] - start[i]) * scale[i]).astype(np.uint16) for i, v in enumerate((x, y)))
    cells = rows * np.uint16(_CELLS) + columns
    near = near[np.argsort(cells, kind="stable")]
    offsets = np.r_[0, np.cumsum(np.bincount(cells, minlength=_CELLS**2))].tolist()
    directions, order = rays[near], np.arange(len(near))

    # A ray is a sum of the three corners with weights of one sign exactly where it passes between them.
    sides = np.cross(np.roll(corners, -1, 1), np.roll(corners, -2, 1))
    volumes = np.einsum("ij,ij->i", sides[:, 0], corners[:, 0])
    sides *= np.sign(volumes)[:, None, None]
    depth, triangle = np.full(len(near), np.inf), np.full(len(near), -1)
    boxes = np.hstack([(low[shown] - start) * scale, (high[shown] - start) * scale]).astype(int).tolist()
    for t, (left, top, right, bottom) in zip(shown, boxes, strict=True):
        lines = range(top * _CELLS, bottom * _CELLS + 1, _CELLS)
        tested = np.concatenate([order[offsets[i + left] : offsets[i + right + 1]] for i in lines])
        weights = sides[t] @ directions.take(tested, 0).T
        total = weights.sum(0)
        inside = (weights.min(0) >= -1e-9 * total) & (total > 0)
        tested, along = tested[inside], abs(volumes[t]) / total[inside]
        nearer = along < depth[tested]
        depth[tested[nearer]], triangle[tested[nearer]] = along[nearer], t
    met = triangle >= 0
    return near[met], depth[met], triangle[met]
