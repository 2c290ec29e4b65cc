"""Cube-projection UV atlas: each face of a convex shape is laid flat along the axis nearest its normal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.workflows.appearance.surfaces import Surface

GUTTER = 2
"""Texels around each chart, so that filtering reads nothing of its neighbour."""
LONGEST_SIDE = 1024
Spacing = Callable[[Array, Array], float]
"""The side of a texel [m] for a chart with these (N, 3) corners and this (3,) outward direction."""


@dataclass(frozen=True, eq=False)
class UvChart:
    part: int
    side: int
    """0 to 5 for +x, -x, +y, -y, +z and -z, so `side ^ 1` is the opposite one."""
    vertices: Array
    """(V, 3) in the part's frame."""
    faces: Array
    texel: Array
    """(V, 2) column and row of each vertex in the chart."""
    points: Array
    """(H, W, 3) the surface at each texel, in the part's frame."""
    normals: Array


@dataclass(frozen=True, eq=False)
class Atlas:
    charts: list[UvChart]
    corners: list[tuple[int, int]]
    """The first row and column of each chart."""
    shape: tuple[int, int]

    def window(self, index: int) -> tuple[slice, slice]:
        (row, column), (height, width) = self.corners[index], self.charts[index].points.shape[:2]
        return np.s_[row : row + height, column : column + width]

    def mesh(self) -> tuple[Array, Array, Array, Array]:
        """Vertices in their parts' frames, the part of each, the faces, and the texture coordinates."""
        counts = [len(chart.vertices) for chart in self.charts]
        faces = [
            chart.faces + first for chart, first in zip(self.charts, np.cumsum([0, *counts]), strict=False)
        ]
        texels = [chart.texel + at[::-1] for chart, at in zip(self.charts, self.corners, strict=True)]
        return (
            np.vstack([chart.vertices for chart in self.charts]),
            np.repeat([chart.part for chart in self.charts], counts),
            np.vstack(faces),
            (np.vstack(texels) + 0.5) / self.shape[::-1],
        )


def unwrap(parts: Sequence[Surface], poses: Sequence[Array], spacing: Spacing) -> Atlas:
    """`poses` are (4, 4), from each part's frame to the one in which `spacing` works."""
    charts = []
    for part, ((vertices, faces), pose) in enumerate(zip(parts, poses, strict=True)):
        a, b, c = vertices[faces.T]
        normals = np.cross(b - a, c - a)
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
        sides = np.stack([normals, -normals], -1).reshape(-1, 6).argmax(1)
        for side in np.unique(sides[normals.any(1)]).tolist():
            chosen = (sides == side) & normals.any(1)
            used, own = np.unique(faces[chosen], return_inverse=True)
            outward = pose[:3, side // 2] * (-1) ** side
            texel_m = spacing(vertices[used] @ pose[:3, :3].T + pose[:3, 3], outward)
            charts.append(_chart(part, side, vertices[used], own.reshape(-1, 3), normals[chosen], texel_m))
    return _shelved(charts)


def _chart(part: int, side: int, vertices: Array, faces: Array, normals: Array, texel_m: float) -> UvChart:
    along, across = side // 2, [axis for axis in range(3) if axis != side // 2]
    low, extent = vertices[:, across].min(0), np.ptp(vertices[:, across], axis=0)
    counts = np.ceil(extent / texel_m).clip(1, LONGEST_SIDE).astype(int)
    step = np.maximum(extent, 1e-9) / counts
    texel = (vertices[:, across] - low) / step + GUTTER - 0.5
    width, height = counts + 2 * GUTTER
    face = (
        _nearest_faces(texel, faces, (height, width))
        if np.ptp(normals, axis=0).any()
        else np.zeros((1, 1), int)
    )
    planes = np.c_[normals, np.einsum("ij,ij->i", normals, vertices[faces[:, 0]])].astype(np.float32)[face]
    points = np.empty((height, width, 3), np.float32)
    points[..., across[0]] = low[0] + step[0] * (np.arange(width) - GUTTER + 0.5).clip(0, counts[0])
    points[..., across[1]] = low[1] + step[1] * (np.arange(height) - GUTTER + 0.5).clip(0, counts[1])[:, None]
    rest = planes[..., 3] - sum(planes[..., axis] * points[..., axis] for axis in across)
    points[..., along] = rest / planes[..., along]
    return UvChart(part, side, vertices, faces, texel, points, np.broadcast_to(planes[..., :3], points.shape))


def _nearest_faces(texel: Array, faces: Array, shape: tuple[int, int]) -> Array:
    """(H, W) the face that covers each texel, or else the nearest that covers one."""
    face = np.full(shape, -1, np.int32)
    for index, corners in enumerate(np.rint(16 * texel[faces]).astype(np.int32)):
        cv2.fillConvexPoly(face, corners, [index], shift=4)
    return spread(face, face >= 0)


def spread(values: Array, known: Array) -> Array:
    """Nearest-neighbour inpainting: (H, W) `values` from the nearest pixel that is `known`."""
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return values[known][nearest.astype(int) - 1]


def _shelved(charts: list[UvChart]) -> Atlas:
    """Shelf packing, tallest first, into a nearly square texture."""
    sizes = np.array([chart.points.shape[:2] for chart in charts])
    width = max(int(sizes[:, 1].max()), int(np.sqrt(sizes.prod(1).sum())))
    # Rows of a multiple of four bytes are what OpenGL unpacks by default.
    width += -width % 4
    corners, top, left, bottom = [(0, 0)] * len(charts), 0, 0, 0
    for index in np.argsort(-sizes[:, 0], kind="stable"):
        rows, columns = sizes[index].tolist()
        if left + columns > width:
            top, left = bottom, 0
        corners[index], left, bottom = (top, left), left + columns, max(bottom, top + rows)
    return Atlas(charts, corners, (bottom, width))
