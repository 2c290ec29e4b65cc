"""Region growing: facets that are flat within the noise. A curved side becomes several."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.mapping.planes import fit_plane
from dworld_cli.toolkit.perception.mapping.range_image import FEWEST, RangeImage
from dworld_cli.toolkit.perception.mapping.surface import NEIGHBOURS, STEEPEST

SAMPLES = 64
AGREEMENT = np.cos(np.radians(28))
"""Between the normals of a pixel and of its facet."""


def flatness(noise: Array) -> Array:
    """How far a point of a flat face may lie from its plane [m]: noise, and the bulge of a real face."""
    return 2 * noise + 0.0008


@dataclass(frozen=True, eq=False)
class Facets:
    image: RangeImage
    mask: Array
    """(H, W) the pixels that were to be divided."""
    labels: Array
    """(H, W), with -1 for no facet."""
    planes: Array
    """(F, 4), facing the camera."""

    def __len__(self) -> int:
        return len(self.planes)

    @cached_property
    def pixels(self) -> list[Array]:
        """Each facet's indices into the flattened image."""
        order = np.argsort(self.labels, axis=None, kind="stable")
        return np.split(order, np.searchsorted(self.labels.flat[order], np.arange(len(self))))[1:]

    @cached_property
    def sizes(self) -> Array:
        return np.array([len(pixels) for pixels in self.pixels])

    @cached_property
    def samples(self) -> Array:
        """(F, SAMPLES, 3) points of each facet, away from its outline where it is broad enough."""
        rng, inner = np.random.default_rng(0), interior(self.labels).ravel()
        chosen = [rng.choice(p[inner[p]] if inner[p].mean() > 0.2 else p, SAMPLES) for p in self.pixels]
        return self.image.points.reshape(-1, 3)[np.array(chosen)]

    @cached_property
    def tolerances(self) -> Array:
        """(F,) see `flatness`."""
        return flatness(self.image.sigma.flat[[pixels[len(pixels) // 2] for pixels in self.pixels]])

    @cached_property
    def borders(self) -> Array:
        """(F, F) the number of pixel edges along which two facets meet without a jump in depth."""
        surface, labels, shared = self.image, self.labels, np.zeros((len(self), len(self)))
        for a, b in NEIGHBOURS:
            meet = (labels[a] != labels[b]) & (labels[a] >= 0) & (labels[b] >= 0)
            meet &= np.abs(surface.depth[a] - surface.depth[b]) < STEEPEST * surface.pitch[a]
            np.add.at(shared, (labels[a][meet], labels[b][meet]), 1)
        return shared + shared.T

    def concave(self, sharpest: float) -> Array:
        """(F, F) whether two facets meet in a valley that turns by less than `sharpest` [rad]."""
        normals = self.planes[:, :3]
        ahead = normals @ self.samples.mean(1).T + self.planes[:, 3:] > 0
        return (self.borders >= 3) & ahead & ahead.T & (normals @ normals.T > np.cos(sharpest))

    def along(self, axes: Array) -> "Facets":
        """The same, in coordinates whose axes are the columns of `axes` (3, 3)."""
        surface, turn = self.image, np.eye(4)
        turn[:3, :3] = axes
        view = replace(surface.view, camera_to_world=turn.T @ surface.view.camera_to_world)
        surface = replace(surface, view=view, points=surface.points @ axes, normals=surface.normals @ axes)
        return Facets(surface, self.mask, self.labels, self.planes @ turn)

    def pixels_of(self, members: Iterable[int]) -> Array:
        return np.concatenate([self.pixels[i] for i in members])

    def points_of(self, members: Iterable[int]) -> Array:
        return self.image.points.reshape(-1, 3)[self.pixels_of(members)].astype(float)


def facets_of(image: RangeImage, mask: Array) -> Facets:
    left = mask.copy()
    labels, planes = np.full(left.shape, -1, np.int32), list[Array]()
    # Where normals agree their mean is long, so the middles of large faces come first.
    mean = cv2.blur(image.normals * left[..., None], (7, 7))
    evenness = np.linalg.norm(mean, axis=2)
    untried, tolerance = left.copy(), flatness(image.sigma)
    seeds = np.argwhere(left)[np.argsort(-evenness[left], kind="stable")]
    for row, column in seeds.tolist():
        if not untried[row, column]:
            continue
        window, region, plane = _grown(image, left, tolerance, row, column)
        untried[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = False
        untried[window] &= ~region
        if region.sum() >= FEWEST:
            labels[window][region] = len(planes)
            left[window] &= ~region
            planes.append(plane)
    if not planes:
        return Facets(image, mask, labels, np.empty((0, 4)))
    return _tidied(image, mask, labels, np.array(planes), tolerance)


def _tidied(image: RangeImage, mask: Array, labels: Array, planes: Array, tolerance: Array) -> Facets:
    """Blur makes slivers along creases. They keep only the pixels that no broad facet can take."""

    def sizes(some: Array) -> Array:
        return np.bincount(some.ravel() + 1, minlength=len(planes) + 1)[1:]

    broad = np.append(sizes(labels[interior(labels)]) > 0.12 * sizes(labels), False)
    tidy = np.where(broad[labels], labels, -1)
    _spread(image, mask, tidy, planes, tolerance, (1, 1, 1, 1.5, 1.5))
    kept = broad | np.append(sizes(labels[tidy < 0]) >= FEWEST, False)
    tidy = np.where((tidy < 0) & kept[labels], labels, tidy)
    _spread(image, mask, tidy, planes, tolerance, (1, 1, 2, 2, 3, 3, 5, 5))
    return Facets(image, mask, np.where(tidy >= 0, np.cumsum(kept)[tidy] - 1, -1), planes[kept[:-1]])


def interior(labels: Array) -> Array:
    """(H, W) true where a pixel's eight neighbours share its label."""
    return cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0


def _grown(
    image: RangeImage, left: Array, tolerance: Array, row: int, column: int
) -> tuple[tuple[slice, slice], Array, Array]:
    """The facet around one pixel: a window of the image, the facet's mask in it, and its plane."""
    points, normals = image.points, image.normals
    plane = np.append(normals[row, column], -normals[row, column] @ points[row, column])
    reach, size = 5, 0
    for _ in range(8):
        top, side = max(row - reach, 0), max(column - reach, 0)
        window = np.s_[top : row + reach + 1, side : column + reach + 1]
        normal = plane[:3].astype(np.float32)
        fits = left[window] & (np.abs(points[window] @ normal + np.float32(plane[3])) < tolerance[window])
        fits = (fits & (normals[window] @ normal > AGREEMENT)).astype(np.uint8)
        fits[row - top, column - side] = 1
        cv2.floodFill(fits, None, (column - side, row - top), (2,))
        region = fits == 2
        before, size = size, int(np.count_nonzero(region))
        if size < FEWEST / 2:
            break
        inside = points[window][region]
        fitted = fit_plane(inside[:: 1 + size // 600])
        # A strip one pixel wide fixes no plane, but its pixels' normals do.
        mean = normals[window][region].sum(0)
        mean /= np.linalg.norm(mean) + 1e-9
        agrees = fitted[:3] @ mean
        plane = fitted * np.sign(agrees) if abs(agrees) > 0.97 else np.append(mean, -mean @ inside.mean(0))
        if size < 1.03 * before:
            break
        if region[0].any() or region[-1].any() or region[:, 0].any() or region[:, -1].any():
            reach = round(2.2 * reach)
    return window, region, plane


def _spread(
    image: RangeImage, mask: Array, labels: Array, planes: Array, tolerance: Array, slacks: Iterable[float]
) -> None:
    """Give the pixels along creases and outlines to the neighbouring facet whose plane is nearest."""
    width = labels.shape[1] + 2
    padded, depth = np.pad(labels, 1, constant_values=-1), np.pad(image.depth, 1).ravel()
    for slack in slacks:
        rows, columns = np.nonzero(mask & (padded[1:-1, 1:-1] < 0))
        here = (rows + 1) * width + columns + 1
        around = here[:, None] + [-1, 1, -width, width]
        options = padded.ravel()[around]
        distances = np.einsum("nki,ni->nk", planes[options, :3], image.points[rows, columns])
        distances = np.abs(distances + planes[options, 3])
        jump = np.abs(depth[around] - depth[here, None]) > STEEPEST * image.pitch[rows, columns, None]
        distances[(options < 0) | jump] = np.inf
        best = options[np.arange(len(here)), distances.argmin(1)]
        padded.ravel()[here] = np.where(distances.min(1) < slack * tolerance[rows, columns], best, -1)
    labels[:] = padded[1:-1, 1:-1]
