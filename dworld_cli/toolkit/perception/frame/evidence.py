"""What the views say about one piece of an object, and how well a shape agrees with that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.convex import Convex
from dworld_cli.toolkit.perception.frame.facets import Facets, flatness, interior
from dworld_cli.toolkit.perception.frame.foreground import FEWEST, Foreground
from dworld_cli.toolkit.perception.solids import box_corners

OWN_RAYS, OTHER_RAYS = 700, 1100


@dataclass(frozen=True, eq=False)
class Patch:
    """Some facets of one view."""

    facets: Facets
    members: list[int]
    only: Array | None = None
    """Its pixels, where it has only a part of those facets."""

    @cached_property
    def pixels(self) -> Array:
        return self.facets.pixels_of(self.members) if self.only is None else self.only

    def take(self, image: Array) -> Array:
        """The patch's entries of an (H, W, ...) image."""
        return image.reshape(-1, *image.shape[2:])[self.pixels]

    @cached_property
    def points(self) -> Array:
        return self.take(self.facets.foreground.surface.points).astype(float)

    @cached_property
    def inner(self) -> Array:
        """(N,) whether each pixel is away from the patch's outline."""
        rows, columns = np.divmod(self.pixels, self.facets.labels.shape[1])
        rows, columns = rows - rows.min() + 1, columns - columns.min() + 1
        mask = np.zeros((rows.max() + 2, columns.max() + 2), bool)
        mask[rows, columns] = True
        return interior(mask)[rows, columns]

    def lumps(self, chosen: Array) -> list["Patch"]:
        """The connected parts of the (N,) `chosen` pixels that are more than a fringe."""
        mask = np.zeros(self.facets.labels.shape, bool)
        mask.flat[self.pixels[chosen]] = True
        labels = self.take(self.facets.foreground.surface.components(mask))
        lumps = [replace(self, only=self.pixels[labels == label]) for label in np.unique(labels[labels > 0])]
        return [lump for lump in lumps if lump.inner.sum() >= FEWEST]

    @cached_property
    def area(self) -> float:
        """As the camera sees it [m^2]."""
        return float((self.take(self.facets.foreground.surface.pitch) ** 2).sum())

    @property
    def rgb(self) -> Array:
        return self.take(self.facets.foreground.surface.rgb)

    @property
    def planes(self) -> Array:
        """(N, 4) of each pixel's facet."""
        return self.facets.planes[self.take(self.facets.labels)]


@dataclass(frozen=True, eq=False)
class Evidence:
    points: Array
    """(N, 3) measured on the piece."""
    normals: Array
    planes: Array
    """(N, 4) of each point's facet."""
    tolerance: float
    """See `flatness`."""
    pitch: float
    """The distance between neighbouring points [m]."""
    base: float
    """The height of the table [m]."""
    origins: Array
    """(R, 3) with `rays`, `depths`, `own` and `weights`: a sample of the pixels on and around the piece."""
    rays: Array
    depths: Array
    own: Array
    weights: Array
    """Those of the piece's own pixels sum to 1."""

    def cost(self, shape: Convex) -> float:
        """Rendered against measured: 0 for a perfect fit, and 1 for a shape that explains nothing.

        An own pixel costs by its depth error. Any other costs only if the shape would hide what it saw.
        """
        depth = shape.cast(self.origins, self.rays)[0]
        error = (self.depths - depth) / (4 * self.tolerance)
        own = np.where(np.isfinite(depth), 0.6 * np.minimum(np.abs(error), 1), 1)
        return float(self.weights @ np.where(self.own, own, np.clip(error - 0.25, 0, 1)))


def evidence_of(patches: Sequence[Patch], foregrounds: Sequence[Foreground], base: float) -> Evidence:
    """`foregrounds` are all the views: one that does not show the piece still shows where it is not."""
    rng, points = np.random.default_rng(0), np.concatenate([patch.points for patch in patches])
    low, high = points.min(0) - 0.015, points.max(0) + 0.015
    low[2] = base
    room = box_corners(low, high)
    columns = []
    for foreground in foregrounds:
        surface = foreground.surface
        mine = np.zeros(surface.depth.shape, bool)
        for patch in patches:
            if patch.facets.foreground is foreground:
                mine.flat[patch.pixels] = True
        u, v, z = surface.view.project(room).T / surface.stride
        near = np.zeros_like(mine)
        if (z > 0).any():
            (top, bottom), (left, right) = (
                np.clip([x.min(), x.max() + 1], 0, 1e5).astype(int) for x in (v, u)
            )
            near[top:bottom, left:right] = True
        near &= np.isfinite(surface.depth) & ~mine
        for mask, budget in ((mine, OWN_RAYS), (near, OTHER_RAYS)):
            pixels = np.flatnonzero(mask)
            chosen = rng.permutation(pixels)[: round(budget / len(foregrounds) ** 0.5)]
            depths, origins = surface.depth.flat[chosen], np.tile(surface.view.origin, (len(chosen), 1))
            rays = (surface.points.reshape(-1, 3)[chosen] - origins) / depths[:, None]
            weights = np.full(len(chosen), len(pixels) / max(len(chosen), 1) / len(points))
            columns.append((origins, rays, depths, np.full(len(chosen), mask is mine), weights))
    some = rng.permutation(len(points))[:3000]
    views = [(patch, patch.facets.foreground) for patch in patches]
    return Evidence(
        points[some],
        np.concatenate([patch.take(seen.surface.normals) for patch, seen in views])[some],
        np.concatenate([patch.planes for patch in patches])[some],
        float(flatness(np.median(np.concatenate([patch.take(seen.noise) for patch, seen in views])))),
        float(np.median(np.concatenate([patch.take(seen.surface.pitch) for patch, seen in views]))),
        base,
        *(np.concatenate(column) for column in zip(*columns, strict=True)),
    )
