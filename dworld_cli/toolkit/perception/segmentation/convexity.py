"""Convexity-based grouping of facets, by lines of sight.

A straight line between two points of one convex body stays inside it, so the camera can never see past such
a line. Lines between two bodies cross the air at a concave crease, a step or a notch in the outline.
"""

from collections.abc import Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.mapping.point_cloud import linked
from dworld_cli.toolkit.perception.segmentation.facets import Facets

EXPOSED = 0.12
"""The share of lines between two parts of one body that noise and dents may put in the air."""
LARGEST = 0.6
"""Facets farther apart than this [m] are not compared."""


def along_lines(starts: Array, ends: Array) -> Array:
    """(8, ..., N, 3) points on the lines between (..., N, 3) points."""
    # Staggered from line to line, or a row of evenly spaced things could hide every gap between them.
    stagger = np.arange(ends.shape[-2], dtype=np.float32)[:, None] * 0.618 % 1
    return np.stack([starts + (step + stagger) / 8 * (ends - starts) for step in range(8)])


def exposure(facets: Facets) -> Array:
    """(F, F) the share of the lines between two facets that the camera sees past."""
    samples, surface = facets.samples, facets.image
    centres, exposed = samples.mean(1), np.ones((len(facets), len(facets)))
    for i in range(len(facets)):
        near = i + np.flatnonzero(np.linalg.norm(centres[i:] - centres[i], axis=1) < LARGEST)
        between = along_lines(samples[i], samples[near, ::-1])
        seen_past = surface.clearance(between).max(0) > facets.tolerances[i]
        exposed[i, near] = exposed[near, i] = seen_past.mean(1)
    return exposed


def convex_groups(facets: Facets, among: Sequence[int]) -> list[list[int]]:
    """The facets `among`, grouped. Those with the longest common border and the least exposure go first."""
    pairs = np.ix_(among, among)
    groups, sizes = [[i] for i in among], facets.sizes[among].astype(float)
    weights = np.sqrt(sizes)
    exposed, borders = exposure(facets)[pairs] * np.outer(weights, weights), facets.borders[pairs]
    level = _coplanar(facets)[pairs] * np.minimum.outer(sizes, sizes)
    while len(groups) > 1:
        smaller = np.minimum.outer(sizes, sizes)
        # Two parts of a face that something in front divides have no border, and come last.
        contact = np.where(borders >= 3, borders / np.sqrt(smaller), 0) + 0.01 * (level > 0.3 * smaller)
        merit = contact * (EXPOSED - exposed / np.outer(weights, weights))
        np.fill_diagonal(merit, 0)
        keep, drop = sorted(np.unravel_index(merit.argmax(), merit.shape))
        if merit[keep, drop] <= 0:
            break
        groups[keep] += groups.pop(drop)
        sizes, weights, exposed, borders, level = (
            _folded(totals, keep, drop) for totals in (sizes, weights, exposed, borders, level)
        )
    return groups


def _folded(totals: Array, keep: np.intp, drop: np.intp) -> Array:
    for axis in range(totals.ndim):
        rows = np.moveaxis(totals, axis, 0)
        rows[keep] += rows[drop]
        totals = np.delete(totals, drop, axis)
    return totals


def _coplanar(facets: Facets) -> Array:
    """(F, F) whether two facets may be one face."""
    normals, centres = facets.planes[:, :3], facets.samples.mean(1)
    offsets = np.abs(normals @ centres.T + facets.planes[:, 3:])
    apart = np.linalg.norm(centres[:, None] - centres, axis=2)
    near = np.minimum(offsets, offsets.T) < facets.tolerances[:, None] + 0.02 * apart
    return near & near.T & (normals @ normals.T > np.cos(np.radians(15)))


def connected(links: Array) -> list[list[int]]:
    """The connected sets of an (N, N) table of links."""
    first, second = np.nonzero(links)
    labels = linked(first, second, len(links))
    return [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
