"""What the views say about one segment, and how well a shape agrees with that: render and compare."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.geometry.convex import Convex
from dworld_cli.toolkit.perception.geometry.solids import box_corners
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, best_images
from dworld_cli.toolkit.perception.segmentation.association import Segment
from dworld_cli.toolkit.perception.segmentation.facets import flatness

OWN_RAYS, OTHER_RAYS, POINTS = 700, 1100, 2500
COARSE = 8
"""Depth cannot tell the shape of a thing that is fewer of its edge bands across than this."""


@dataclass(frozen=True, eq=False)
class Evidence:
    segment: Segment
    images: list[RangeImage]
    """The few that show it best."""
    cloud: PointCloud
    """Some of the segment's points; most are from its sharpest view."""
    pitch: float
    """The distance between neighbouring points [m]."""
    base: float
    """The height of the table [m]."""
    origins: Array
    """(R, 3) with the fields below: a sample of the pixels on and around the segment."""
    rays: Array
    depths: Array
    tolerances: Array
    own: Array
    weights: Array
    """Those of the segment's own pixels sum to 1."""

    @property
    def points(self) -> Array:
        return self.cloud.points

    @property
    def normals(self) -> Array:
        return self.cloud.normals

    @property
    def tolerance(self) -> float:
        """See `flatness`."""
        return float(flatness(np.asarray(self.cloud.sigma)))

    @property
    def edge_error(self) -> float:
        """How far the depth's outline may be from the true one [m]."""
        view = self.images[0].view
        return float(view.edge_error(np.linalg.norm(self.points[0] - view.origin)))

    @property
    def edges_count(self) -> bool:
        """Whether the colour images place its outline better than the depth does."""
        view = self.images[0].view
        assert view.sensor
        return bool(view.image) and (
            view.sensor.registered or self.segment.area**0.5 < COARSE * self.edge_error
        )

    def cost(self, *pieces: Convex) -> float:
        """0 for a perfect fit, and 1 for a shape that explains nothing.

        An own pixel costs by its depth error. Any other costs only if the shape would hide what it saw.
        """
        depth = np.min([piece.cast(self.origins, self.rays)[0] for piece in pieces], axis=0)
        error = (self.depths - depth) / (4 * self.tolerances)
        own = np.where(np.isfinite(depth), 0.6 * np.minimum(np.abs(error), 1), 1)
        return float(self.weights @ np.where(self.own, own, np.clip(error - 0.25, 0, 1)))


def evidence_of(segment: Segment, images: Sequence[RangeImage], base: float) -> Evidence:
    """A view that does not show the segment still shows where it is not."""
    rng, cloud = np.random.default_rng(0), segment.cloud
    sharpness = np.concatenate(
        [np.full(len(patch.pixels), patch.cloud.sigma**-2) for patch in segment.patches]
    )
    shares = sharpness / sharpness.max()
    cloud = cloud[rng.random(len(cloud)) < shares * POINTS / shares.sum()] if len(cloud) > 300 else cloud
    cloud = PointCloud(cloud.points.astype(float), cloud.rgb, cloud.normals, cloud.noise)
    first = segment.patches[0].image
    images = list(dict.fromkeys([first, *best_images(images, cloud.points[:: 1 + len(cloud) // 100], 3)]))
    low, high = segment.bounds + np.array([[-0.018], [0.018]])
    room, middle = box_corners((*low[:2], base), high), (low + high) / 2
    columns = []
    for image in images:
        mine, near = np.zeros((2, *image.depth.shape), bool)
        for patch in (patch for patch in segment.patches if patch.image is image):
            mine[patch.cells] = True
        u, v, z = image.view.project(room).T / image.stride
        if (z > 0).any():
            rows, across = (slice(*np.clip([x.min(), x.max() + 1], 0, 1e5).astype(int)) for x in (v, u))
            near[rows, across] = np.isfinite(image.depth[rows, across]) & ~mine[rows, across]
        for mask, budget in ((mine, OWN_RAYS), (near, OTHER_RAYS)):
            pixels = np.flatnonzero(mask)
            chosen = rng.permutation(pixels)[: round(budget / len(images))]
            depths, origins = image.depth.flat[chosen], np.tile(image.origin, (len(chosen), 1))
            rays = (image.points.reshape(-1, 3)[chosen] - origins) / depths[:, None]
            tolerance = flatness(np.asarray(image.noise_at(middle)))
            weights = np.full(len(chosen), len(pixels) / max(len(chosen), 1) / image.noise_at(middle) ** 0.5)
            same = np.ones(len(chosen))
            columns.append((origins, rays, depths, tolerance * same, (same > 0) & (mask is mine), weights))
    origins, rays, depths, tolerances, own, weights = map(np.concatenate, zip(*columns, strict=True))
    pitch = float(np.median(first.pitch[segment.patches[0].cells]))
    return Evidence(
        segment,
        images,
        cloud,
        pitch,
        base,
        origins,
        rays,
        depths,
        tolerances,
        own,
        weights / weights[own].sum(),
    )
