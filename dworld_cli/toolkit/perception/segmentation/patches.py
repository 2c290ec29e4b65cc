"""What a segmenter returns: sets of pixels of one range image, each of one thing or of a part of one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.geometry.vessel import Vessel
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, points_in
from dworld_cli.toolkit.perception.mapping.range_image import FEWEST, RangeImage
from dworld_cli.toolkit.perception.segmentation.facets import interior

CRUMB = 1.2e-4
"""Less area than this [m^2] makes no object."""
SMALL = 4e-4
"""Less than this [m^2] is likelier a part of something than a thing."""
HANDLE = 25e-4
"""The largest area [m^2] of a handle, spout or cap."""


@dataclass(frozen=True, eq=False)
class Patch:
    image: RangeImage
    pixels: Array
    """Indices into the flattened image."""
    vessel: Vessel | None = None
    """The hollow whose walls it shows, if the segmenter found one."""
    whole: bool = False
    """Whether the segmenter knows it to be all that the view shows of one thing, as an instance mask is."""

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        return np.divmod(self.pixels, self.image.depth.shape[1])

    @cached_property
    def cloud(self) -> PointCloud:
        return points_in(self.image, self.cells)

    @cached_property
    def points(self) -> Array:
        return self.cloud.points.astype(float)

    @cached_property
    def inner(self) -> Array:
        """(N,) whether each pixel is away from the patch's outline."""
        rows, columns = (each - each.min() + 1 for each in self.cells)
        mask = np.zeros((rows.max() + 2, columns.max() + 2), bool)
        mask[rows, columns] = True
        return interior(mask)[rows, columns]

    @cached_property
    def area(self) -> float:
        """As the camera sees it [m^2]."""
        return float((self.image.pitch[self.cells] ** 2).sum())

    @property
    def fringe(self) -> bool:
        """Whether it is too thin to be more than the camera's error along an outline."""
        return bool(self.inner.sum() < FEWEST / 2)

    def where(self, chosen: Array) -> "Patch":
        return Patch(self.image, self.pixels[chosen])

    def lumps(self, chosen: Array) -> list["Patch"]:
        """The connected parts of the (N,) `chosen` pixels that are more than a fringe."""
        if chosen.sum() < FEWEST:
            return []
        mask = np.zeros(self.image.depth.shape, bool)
        mask.flat[self.pixels[chosen]] = True
        labels = self.image.components(mask)[self.cells]
        large = 1 + np.flatnonzero(np.bincount(labels)[1:] >= FEWEST)
        return [lump for label in large if not (lump := self.where(labels == label)).fringe]


Segmenter = Callable[[RangeImage, Array], list[Patch]]
"""Divides the pixels of an (H, W) mask. It may leave a thing in several patches, which fitting joins."""
