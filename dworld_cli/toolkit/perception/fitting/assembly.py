"""Greedy hypothesis verification: from the top down, each segment's best shape takes the points it explains.

Shapes that are not plainly whole things are then joined to the neighbours that they are parts of.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.fitting.evidence import evidence_of
from dworld_cli.toolkit.perception.fitting.hypothesis import SHARP, Hypothesis, Subject
from dworld_cli.toolkit.perception.geometry.convex import Convex
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.segmentation.association import REACH, Segment, associated
from dworld_cli.toolkit.perception.segmentation.patches import CRUMB, HANDLE, Patch
from dworld_cli.toolkit.perception.templates import TEMPLATES
from dworld_cli.toolkit.perception.templates.primitives import hull_hypothesis

MOST_SHAPES = 400
SMALL = 4e-4
"""A segment of less area [m^2] waits for the larger ones, whose shapes may explain it."""


@dataclass(eq=False)
class Assembly:
    """One rigid thing."""

    main: Hypothesis
    alone: bool
    parts: list[Hypothesis] = field(default_factory=list)
    """Convex pieces that stick out of it."""

    @property
    def area(self) -> float:
        return sum(each.evidence.segment.area for each in (self.main, *self.parts))


def assemble(
    patches: Sequence[Patch],
    cloud: PointCloud,
    images: Sequence[RangeImage],
    table: float,
    known: Sequence[Solid],
) -> list[Assembly]:
    """`known` solids have no pixels among the patches, and may carry what has."""
    queue, things, shapes = associated(patches), list[Assembly](), list[Hypothesis]()
    for _ in range(MOST_SHAPES):
        if not (queue := [segment for segment in queue if segment.area > CRUMB / 2]):
            break
        segment = max(queue, key=lambda each: (each.area > SMALL, each.bounds[1, 2]))
        queue.remove(segment)
        alone = _alone(segment, [*queue, *(shape.evidence.segment for shape in shapes)], known)
        best = _best(segment, cloud, images, table, shapes, alone)
        shapes.append(best)
        things.append(Assembly(best, alone and best.evidence.segment is segment))
        cloud = cloud[~_explained(best, cloud)]
        left = [patch.where(~_explained(best, patch.cloud)) for patch in segment.patches]
        if sum(len(patch.pixels) for patch in left) > 0.9 * len(segment.cloud):
            left = []
        kept = []
        for other in queue:
            on = _explained(best, other.cloud)
            if on.mean() < 0.3:
                kept.append(other)
            else:
                left += [patch.where(~_explained(best, patch.cloud)) for patch in other.patches]
        queue = kept + associated(lump for patch in left for lump in patch.lumps(patch.pixels >= 0))
    return _joined(things, table)


def _alone(segment: Segment, others: Sequence[Segment], known: Sequence[Solid]) -> bool:
    extents = [other.bounds for other in others if other.area > SMALL]
    extents += [np.array([solid.corners().min(0), solid.corners().max(0)]) for solid in known]
    low, high = segment.bounds[:, :2]
    return not any((np.maximum(a[:2] - high, low - b[:2]) < REACH).all() for a, b in extents)


def _best(
    segment: Segment,
    cloud: PointCloud,
    images: Sequence[RangeImage],
    table: float,
    found: Sequence[Hypothesis],
    alone: bool,
) -> Hypothesis:
    def ranked(some: Segment, apart: bool) -> Hypothesis:
        subject = Subject(evidence_of(some, images, table), cloud, found, apart)
        return min((each for propose in TEMPLATES for each in propose(subject)), key=lambda each: each.score)

    if segment.area < SMALL and not alone:
        return hull_hypothesis(evidence_of(segment, images, table))
    if (best := ranked(segment, alone)).outline > SHARP and best.sure or isinstance(best.shape, Solid):
        return best
    # Depth blurs two small things into one. The upper one may show by its colour.
    rgb = Subject(best.evidence, cloud, found, alone).top.colour()
    lumps = [lump for patch in segment.patches for lump in patch.lumps(alike(patch.cloud.rgb, rgb))]
    share = sum(len(lump.pixels) for lump in lumps) / len(segment.cloud)
    if 0.2 < share < 0.9 and (upper := Segment(tuple(lumps))).area > SMALL:
        part = ranked(upper, False)
        if part.sure and part.outline > SHARP and part.score < best.score - 0.05:
            return part
    return best


def _explained(shape: Hypothesis, cloud: PointCloud) -> Array:
    """Which points lie on or in a shape, to within their noise."""
    corners = np.concatenate([piece.corners for piece in shape.pieces])
    near = ((cloud.points > corners.min(0) - 0.02) & (cloud.points < corners.max(0) + 0.02)).all(1)
    some = cloud[near]
    apart = np.min([piece.distance(some.points) for piece in shape.pieces], axis=0)
    # The twin's walls are thinner than a camera makes them, and what has another colour may be a neighbour.
    share = np.where(alike(some.rgb, shape.rgb), 1.3, 0.7 if isinstance(shape.shape, Convex) else 1)
    near[near] = apart < share * some.slack
    return near


def _joined(things: list[Assembly], table: float) -> list[Assembly]:
    """From the smallest up, each joins the neighbour with which it has the longest seam, or is dropped."""
    trees = {shape: KDTree(shape.evidence.points) for thing in things for shape in [thing.main]}
    for thing in sorted(things, key=lambda thing: thing.area):
        others = [other for other in things if other is not thing and other.area >= thing.area]
        seams = {other: seam for other in others if (seam := _seam(thing, other, trees))[0]}
        hosts = [other for other, seam in seams.items() if _belongs(thing, other, seam[1], table)]
        if _artefact(thing, list(seams), table):
            things.remove(thing)
        elif hosts:
            host = max(hosts, key=lambda other: seams[other][0])
            if isinstance(thing.main.shape, Solid):
                host.main, thing.main = thing.main, host.main
            host.parts += [thing.main, *thing.parts]
            things.remove(thing)
    return things


def _seam(thing: Assembly, other: Assembly, trees: dict[Hypothesis, KDTree]) -> tuple[int, float]:
    """How many of a thing's points touch another's, and the share of them that have its colour there."""
    same = []
    for ours in thing.main, *thing.parts:
        for theirs in other.main, *other.parts:
            if ours.evidence.segment.near(theirs.evidence.segment, 0.025):
                cloud, reach = ours.evidence.cloud, 2 * ours.evidence.tolerance + 2.5 * ours.evidence.pitch
                gaps, nearest = trees[theirs].query(cloud.points, distance_upper_bound=reach)
                touching = np.isfinite(gaps)
                # Nearest points may lie on the same side of the seam, so each side's colour is its own mean.
                if touching.any():
                    across = (
                        trees[theirs]
                        .query(cloud.points[touching], 12)[1]
                        .clip(max=len(theirs.evidence.cloud) - 1)
                    )
                    inward = trees[ours].query(cloud.points[touching], 12)[1].clip(max=len(cloud) - 1)
                    a, b = cloud.rgb[inward[:, -1]], theirs.evidence.cloud.rgb[across[:, -1]]
                    same += list(alike(a, b) | alike(b, a))
    return len(same), float(np.mean(same)) if same else 0.0


def _artefact(thing: Assembly, touched: Sequence[Assembly], table: float) -> bool:
    """Whether it is the camera's error: a fringe of a shape that its edges pin, or a scrap in mid-air."""
    segment = thing.main.evidence.segment
    if thing.area > HANDLE / 2 or (thing.main.sure and thing.area > SMALL):
        return False
    if not touched:
        fringe = all(patch.fringe for patch in segment.patches)
        return thing.area < CRUMB or fringe or bool(segment.bounds[0, 2] > table + 0.03)
    cloud = thing.main.evidence.cloud
    for other in (other.main for other in touched if other.main.outline > SHARP):
        apart = np.min([piece.distance(cloud.points) for piece in other.pieces], axis=0)
        if np.mean(apart < 2 * cloud.slack) > 0.8 or thing.area < 2 * CRUMB:
            return True
    return False


def _belongs(thing: Assembly, host: Assembly, same_colour: float, table: float) -> bool:
    if isinstance(thing.main.shape, Solid) and isinstance(host.main.shape, Solid):
        return False
    small = thing.area < min(HANDLE, 0.25 * host.area)
    if thing.main.sure and thing.main.outline > SHARP and thing.area > SMALL:
        return small and same_colour > 0.7 and not (host.main.sure and host.main.outline > SHARP)
    if thing.main.sure and not small and host.main.sure:
        return False
    return same_colour > 0.5 or thing.area < SMALL
