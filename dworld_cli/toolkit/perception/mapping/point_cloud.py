"""Fusion: the points that stand above the table, each from the view that measures it best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.colours import well_lit
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage

SPACING = 0.0025
"""One point is kept in each cube of this side [m]."""
LINK = 0.005
_AROUND = (np.indices((3, 3, 3)).reshape(3, -1).T - 1)[14:]
_PLACES = np.array([1 << 40, 1 << 20, 1])


@dataclass(frozen=True, eq=False)
class PointCloud:
    points: Array
    rgb: Array
    """(N, 3) from 0 to 1."""
    normals: Array
    noise: Array
    """Standard deviation of each point's depth [m]."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, chosen: Array) -> "PointCloud":
        rows = np.arange(len(self))[chosen]
        return PointCloud(*(each.take(rows, 0) for each in (self.points, self.rgb, self.normals, self.noise)))

    @property
    def z(self) -> Array:
        return self.points[:, 2]

    @property
    def up(self) -> Array:
        return self.normals[:, 2]

    @property
    def sigma(self) -> float:
        return float(np.median(self.noise))

    @property
    def slack(self) -> Array:
        """How far each point may lie from its surface, by noise and by its camera's pose [m]."""
        return 0.0025 + 2 * self.noise

    def colour(self) -> tuple[float, ...]:
        return well_lit(self.rgb)


def points_in(image: RangeImage, mask: Array | tuple[Array, Array]) -> PointCloud:
    return PointCloud(image.points[mask], image.rgb[mask] / 255, image.normals[mask], image.sigma[mask])


def concatenated(clouds: Sequence[PointCloud]) -> PointCloud:
    nothing = np.empty((0, 3), np.float32)
    columns = [(nothing, nothing, nothing, nothing[:, 0]), *(vars(cloud).values() for cloud in clouds)]
    return PointCloud(*map(np.concatenate, zip(*columns, strict=True)))


def thinned(cloud: PointCloud, spacing: float) -> Array:
    """The index of the least noisy point in each cube of that side [m]."""
    order = np.argsort(cloud.noise, kind="stable")
    return order[np.unique(_cells(cloud.points[order], spacing), return_index=True)[1]]


def fuse(images: Sequence[RangeImage], masks: Sequence[Array] | None = None) -> PointCloud:
    """Of the raised pixels, or of `masks`. What another view sees through is not there (space carving)."""
    clouds = []
    for image, mask in zip(images, masks or [image.raised for image in images], strict=True):
        cloud = points_in(image, mask)
        for other in (other for other in images if other is not image):
            there, depths = other.cells(cloud.points)
            noise, past = other.noise(depths), other.depth[there] - depths
            bettered = (noise < 0.6 * cloud.noise) & (past > -3 * cloud.noise)
            through = np.minimum(past, other.front[there] - depths) > 2 * cloud.slack + 3 * noise
            cloud = cloud[~(bettered | through)]
        clouds.append(cloud)
    cloud = concatenated(clouds)
    return cloud[thinned(cloud, SPACING)]


def _cells(points: Array, side: float) -> Array:
    return (np.floor(points / side).astype(np.int64) + (1 << 19)) @ _PLACES


def components(points: Array, link: float = LINK) -> Array:
    """(N,) labels from 0, equal for points that a chain of neighbouring cubes of side `link` joins."""
    cells, inverse = np.unique(_cells(points, link), return_inverse=True)
    wanted = cells[:, None] + _AROUND @ _PLACES
    found = np.searchsorted(cells, wanted).clip(max=len(cells) - 1)
    first, slot = np.nonzero(cells[found] == wanted)
    return linked(first, found[first, slot], len(cells))[inverse]


def linked(first: Array, second: Array, count: int) -> Array:
    """Connected components of a graph of `count` nodes, with an edge between each `first` and `second`."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def clumps(cloud: PointCloud, fewest: int, link: float = LINK) -> list[Array]:
    """The indices of each connected set of at least `fewest` points, largest first."""
    if not len(cloud):
        return []
    labels = components(cloud.points, link)
    counts = np.bincount(labels)
    return [np.flatnonzero(labels == i) for i in np.argsort(-counts, kind="stable") if counts[i] >= fewest]


def joined_to(seeds: PointCloud, cloud: PointCloud, link: float) -> Array:
    """Which points of the cloud hang together with most of the seeds."""
    labels = components(np.r_[seeds.points, cloud.points], link)
    return labels[len(seeds) :] == np.bincount(labels[: len(seeds)]).argmax()
