"""A solid of revolution with a neck, standing or lying: a bottle. A flat one is symmetric by half turns only.

The points are cut into slices along the axis. Each slice's support function, taken on both sides of the axis, gives
its outline all round, and slices join into as few convex pieces as the profile allows.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.fitting.hypothesis import WHOLE, Hypothesis, Subject
from dworld_cli.toolkit.perception.geometry.convex import Convex, hull_of
from dworld_cli.toolkit.perception.geometry.solids import Solid, yawed
from dworld_cli.toolkit.perception.geometry.upright import footprint, ring, span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, joined_to

SLICE = 0.007
RADII = 0.014, 0.07
"""The least and the greatest of a barrel [m]."""
ROUND = 0.8
"""The least that a round outline's narrowest width is of its widest. A square has 0.71."""
_WAYS = ring(24)[:12, :2]


def propose(subject: Subject) -> Iterator[Hypothesis]:
    own, near = subject.evidence.cloud, subject.around
    near = near[np.linalg.norm(near.points[:, :2] - own.points[:, :2].mean(0), axis=1) < 0.25]
    if not len(near):
        return
    cloud = near[joined_to(own, near, 0.008)]
    for origin, axes in _axes(subject):
        if pieces := _pieces(cloud, origin, axes, subject.table):
            solid = _solid(pieces).replace(rgb=cloud.colour())
            yield Hypothesis("bottle", solid, subject.evidence, solid.rgb, WHOLE)


def _axes(subject: Subject) -> Iterator[tuple[Array, Array]]:
    """A point of each likely axis, and a frame whose third column is along it.

    The highest part of a bottle is its cap if it stands, and its barrel if it lies.
    """
    top = np.percentile(subject.top.z, 90)
    if (cap := footprint(subject.top.points))[1][0] < RADII[1]:
        yield np.r_[cap[0], 0], np.eye(3)
    middle, (length, width), yaw = footprint(subject.evidence.points)
    if length > width and top - subject.table < min(1.6 * width, 2 * RADII[1]):
        yield np.r_[middle, (top + subject.table) / 2], rotation(yawed(yaw))[:, [1, 2, 0]]


def _pieces(cloud: PointCloud, origin: Array, axes: Array, table: float) -> list[Convex]:
    """The barrel first. None unless the profile is a bottle's."""
    local, standing = (cloud.points - origin) @ axes, axes[2, 2] > 0.5
    local = local[np.hypot(*local[:, :2].T) < (RADII[1] if standing else 1.7 * (origin[2] - table))]
    if len(local) < 100:
        return []
    low, high = span(local[:, 2], 0.2)
    ends = np.linspace(low, high, max(round((high - low) / SLICE), 1) + 1)
    slices = [local[(local[:, 2] >= a) & (local[:, 2] <= b), :2] for a, b in pairwise(ends)]
    if len(slices) < 8 or min(map(len, slices)) < 4:
        return []
    supports = np.array([np.percentile(np.abs(each @ _WAYS.T), 96, axis=0) for each in slices]) - cloud.sigma
    if not standing and supports[:3].mean() < supports[-3:].mean():
        supports, ends = supports[::-1], ends[::-1]
    if not _necked(supports, abs(ends[1] - ends[0]), cloud.sigma, standing):
        return []
    radii, pieces = supports.mean(1), []
    if standing and low < table + 0.03:
        ends[0] = table
    full = np.flatnonzero(radii > 0.9 * radii.max())
    # Only a true cylinder rolls.
    if barrel := (full[-1] + 1) * bool(full[0] < 2 and _roundness(np.median(supports[full], axis=0)) > 0.88):
        bounds = np.c_[np.median(radii[full]) * np.array([[-1, -1], [1, 1]]), np.sort(ends[[0, barrel]])]
        pieces.append(Convex("cylinder", axes, bounds + origin @ axes))
    for first, last in _convex_runs(radii, barrel, 0.002 + cloud.sigma):
        levels = [ends[first], *(ends[first + 1 : last - 1] + ends[first + 2 : last]) / 2, ends[last]]
        rows = [first, *range(first + 1, last - 1), last - 1]
        rings = [np.c_[_outline(supports[i]), np.full(24, z)] for i, z in zip(rows, levels, strict=True)]
        pieces.append(hull_of(np.concatenate(rings) @ axes.T + origin))
    return sorted(pieces, key=lambda piece: -piece.size.prod())


def _roundness(support: Array) -> float:
    return float(support.min() / support.max())


def _necked(supports: Array, step: float, noise: float, standing: bool) -> bool:
    """Whether (slices, directions) half widths narrow from a long barrel to a round neck, and stay narrow."""
    radii = supports.mean(1)
    widest, neck = np.percentile(radii, 90), np.median(radii[-3:])
    beyond = radii[np.flatnonzero(radii >= widest)[-1] :]
    # What only stands on something wider has no shoulder.
    shoulder = np.sum((beyond > neck + 0.2 * (widest - neck)) & (beyond < widest - 0.2 * (widest - neck)))
    return bool(
        RADII[0] < widest < len(radii) * step / 3.6
        and 0.25 * widest < neck < 0.75 * widest
        and np.mean(radii > 0.75 * widest) > 0.35
        and (beyond - np.minimum.accumulate(beyond)).max() < 0.005 + noise
        and _roundness(np.median(supports[-3:], axis=0)) > (ROUND if standing else ROUND**2)
        and shoulder >= standing
    )


def _convex_runs(radii: Array, first: int, slack: float) -> list[tuple[int, int]]:
    """Douglas-Peucker splitting of the slices from `first` on, wherever the profile is hollow."""
    if len(own := radii[first:]) < 3:
        return [(first, len(radii))] * bool(len(own))
    i, j, k = np.ogrid[: len(own), : len(own), : len(own)]
    chords = np.where((i < k) & (k < j), own[i] + (own[j] - own[i]) * (k - i) / np.maximum(j - i, 1), 0)
    hollows = chords.max((0, 1)) - own
    if hollows.max() < slack:
        return [(first, len(radii))]
    cut = first + int(hollows.argmax())
    return _convex_runs(radii[:cut], first, slack) + _convex_runs(radii, cut, slack)


def _outline(support: Array) -> Array:
    """(24, 2) points of the convex outline with these half widths along `_WAYS`."""
    rays = np.r_[_WAYS, -_WAYS]
    return rays * (np.maximum(support, 0.002) / np.maximum(np.abs(rays @ _WAYS.T), 1e-6)).min(1)[:, None]


def _solid(pieces: list[Convex]) -> Solid:
    solid = pieces[0].solid()
    parts = (piece.part_of(solid, f"neck{i}") for i, piece in enumerate(pieces[1:]))
    return solid.replace(parts=(*solid.parts, *parts))
