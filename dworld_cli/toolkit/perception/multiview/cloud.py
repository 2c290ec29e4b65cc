"""The points that stand above the table, each from the view that measures it best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.colours import well_lit
from dworld_cli.toolkit.perception.multiview.sights import Sight
from dworld_cli.toolkit.perception.table import Table

SPACING = 0.0025
"""One point is kept in each cube of this side [m]."""
LINK = 0.005
TALLEST = 0.6
_AROUND = (np.indices((3, 3, 3)).reshape(3, -1).T - 1)[14:]
_PLACES = np.array([1 << 40, 1 << 20, 1])


@dataclass(frozen=True, eq=False)
class Cloud:
    points: Array
    rgb: Array
    """(N, 3) from 0 to 1."""
    normals: Array
    noise: Array
    """Standard deviation of each point's depth [m]."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, chosen: Array) -> "Cloud":
        return Cloud(self.points[chosen], self.rgb[chosen], self.normals[chosen], self.noise[chosen])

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


def cloud_of(sights: Sequence[Sight], table: Table) -> Cloud:
    nothing = np.empty((0, 3), np.float32)
    columns = [(nothing, nothing, nothing, nothing[:, 0])]
    for sight in sights:
        surface = sight.surface
        heights, noise = surface.points[..., 2] + (sight.shift[2] - table.pos[2]), sight.noise(surface.depth)
        pixel = np.nonzero((heights > 0.001 + noise) & (heights < TALLEST))
        points, noise, rgb = surface.points[pixel] + sight.shift, noise[pixel], surface.rgb[pixel] / 255
        # Colour tells a low thing from the table where depth alone cannot.
        keep = (heights[pixel] > 0.002 + 5 * noise) | ~alike(rgb, sight.table_rgb)
        keep &= table.covers(points, 0.05)
        for other in sights:
            if other is not sight:
                there, depths = other.locate(points[keep])
                better = other.noise(depths) < 0.6 * noise[keep]
                keep[keep] = ~(better & (other.surface.depth[there] > depths - 3 * noise[keep]))
        columns.append((points[keep], rgb[keep], surface.normals[pixel][keep], noise[keep]))
    cloud = Cloud(*(np.concatenate(column) for column in zip(*columns, strict=True)))
    cloud = cloud[np.argsort(cloud.noise, kind="stable")]
    return cloud[np.unique(_cells(cloud.points, SPACING), return_index=True)[1]]


def _cells(points: Array, side: float) -> Array:
    return (np.floor(points / side).astype(np.int64) + (1 << 19)) @ _PLACES


def components(points: Array, link: float = LINK) -> Array:
    """(N,) labels from 0, equal for points that a chain of neighbouring cubes of side `link` joins."""
    cells, inverse = np.unique(_cells(points, link), return_inverse=True)
    wanted = cells[:, None] + _AROUND @ _PLACES
    found = np.searchsorted(cells, wanted).clip(max=len(cells) - 1)
    first, slot = np.nonzero(cells[found] == wanted)
    second, labels = found[first, slot], np.arange(len(cells))
    while (apart := labels[first] != labels[second]).any():
        first, second = first[apart], second[apart]
        ends = labels[first], labels[second]
        labels[np.maximum(*ends)] = np.minimum(*ends)
        while (labels != (roots := labels[labels])).any():
            labels = roots
    return np.unique(labels, return_inverse=True)[1][inverse]


def clumps(cloud: Cloud, fewest: int, link: float = LINK) -> list[Array]:
    """The indices of each connected set of at least `fewest` points, largest first."""
    if not len(cloud):
        return []
    labels = components(cloud.points, link)
    counts = np.bincount(labels)
    return [np.flatnonzero(labels == i) for i in np.argsort(-counts, kind="stable") if counts[i] >= fewest]


def joined_to(seeds: Cloud, cloud: Cloud, link: float) -> Array:
    """Which points of the cloud hang together with most of the seeds."""
    labels = components(np.r_[seeds.points, cloud.points], link)
    return labels[len(seeds) :] == np.bincount(labels[: len(seeds)]).argmax()
