"""Greedy hypothesis verification: from the top down, each segment's best shape takes the points it explains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike, alike_or_shaded
from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.fitting.evidence import Evidence, evidence_of
from dworld_cli.toolkit.perception.fitting.hypothesis import CONVINCING, Hypothesis, Subject
from dworld_cli.toolkit.perception.fitting.part_grouping import Assembly, halves, joined, one_convex
from dworld_cli.toolkit.perception.geometry.convex import FACES, Convex
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.segmentation.association import REACH, Segment, associated, seen_between
from dworld_cli.toolkit.perception.segmentation.colour_cuts import cut_by_colour
from dworld_cli.toolkit.perception.segmentation.patches import CRUMB, SMALL, Patch
from dworld_cli.toolkit.perception.templates import TEMPLATES
from dworld_cli.toolkit.perception.templates.primitives import hull_hypothesis

MOST_SHAPES = 400
HOPELESS = 0.6
"""The `Evidence.cost` of a shape that is nothing like its segment."""
GAP = 0.01
"""[m] of a side that may go unseen."""


def assemble(
    patches: Sequence[Patch],
    cloud: PointCloud,
    images: Sequence[RangeImage],
    table: float,
    known: Sequence[Solid],
    single: bool = False,
) -> list[Assembly]:
    """`known` solids have no pixels among the patches, and may carry what has."""
    queue = [piece for segment in associated(patches) for piece in cut_by_colour(segment)]
    things, split = list[Assembly](), set[Segment]()
    for _ in range(MOST_SHAPES):
        if not (queue := [segment for segment in queue if segment.area > CRUMB / 2]):
            break
        segment = max(queue, key=lambda each: (each.area > SMALL, each.bounds[1, 2]))
        queue.remove(segment)
        search = _Search(cloud, images, table, [thing.main for thing in things], known, [segment, *queue])
        best = search.best(segment)
        if best.cost > HOPELESS and segment not in split and len(lumps := _lumps(segment)) > 1:
            # Faces of different things have lined up by chance.
            queue, split = queue + lumps, split | set(lumps)
            continue
        parts, before = list[Hypothesis](), len(things)
        for earlier in list(things):
            if both := search.united(earlier, best):
                things.remove(earlier)
                best, segment, parts = both, both.evidence.segment, parts + earlier.parts
        things.append(Assembly(best, search.alone(best.evidence.segment), parts))
        cloud, left = cloud[~_explained(best, cloud)], _left_by(best, [segment])
        # What a united shape leaves out would only be united with it again.
        if len(things) <= before or sum(len(patch.pixels) for patch in left) > 0.9 * len(segment.cloud):
            left = []
        if isinstance(best.shape, Convex) and best.evidence.segment is segment and not best.pinned:
            # What its shape leaves out, such as a bottle's neck, is still part of it and in a gripper's way.
            pieces = associated(left)
            own = [each for each in pieces if not _off_to_the_side(each, best.shape)]
            things[-1].parts += [hull_hypothesis(evidence_of(each, images, table)) for each in own]
            left = [patch for each in pieces if each not in own for patch in each.patches]
        on = {other: _explained(best, other.cloud) for other in queue}
        taken = [other for other in queue if on[other].mean() > 0.3]
        queue = [_without(other, best, on[other]) for other in queue if other not in taken]
        queue = _with_support(best, queue + associated(left + _left_by(best, taken)), table)
    return joined(things, table, single)


def _lumps(segment: Segment) -> list[Segment]:
    return associated(lump for patch in segment.patches for lump in patch.lumps(patch.pixels >= 0))


def _off_to_the_side(piece: Segment, shape: Convex) -> bool:
    """Whether it is a neighbour's, which one view had in the same patch."""
    level = np.c_[piece.cloud.points[:, :2], np.full(len(piece.cloud), shape.centre[2])]
    return bool(np.percentile(shape.distance(level), 5) > 2 * GAP)


def _with_support(load: Hypothesis, queue: list[Segment], table: float) -> list[Segment]:
    """A vessel hides most of a small thing that it stands on. What shows of that on different sides is one."""
    under = [each for each in queue if load.rests_on(each, table) and each.area < load.evidence.segment.area]
    under = [each for each in under if not seen_between(each, max(under, key=lambda each: each.area))]
    if len(under) < 2:
        return queue
    whole = Segment(tuple(patch for each in under for patch in each.patches))
    return [whole, *(each for each in queue if each not in under)]


def _without(segment: Segment, shape: Hypothesis, on: Array) -> Segment:
    """A blurred view may have lent it some points of a neighbour, which that one's edges now claim."""
    on = on & alike(segment.cloud.rgb, shape.rgb)
    return rest if shape.pinned and on.mean() > 0.05 and (rest := segment.where(~on)).patches else segment


def _left_by(shape: Hypothesis, segments: Sequence[Segment]) -> list[Patch]:
    patches = (patch for segment in segments for patch in segment.patches)
    return [lump for patch in patches for lump in patch.lumps(~_explained(shape, patch.cloud))]


@dataclass(frozen=True, eq=False)
class _Search:
    """For the best shape of one segment."""

    cloud: PointCloud
    images: Sequence[RangeImage]
    table: float
    found: Sequence[Hypothesis]
    known: Sequence[Solid]
    unexplained: Sequence[Segment]

    def best(self, segment: Segment) -> Hypothesis:
        if segment.area < SMALL and not self.alone(segment):
            return hull_hypothesis(evidence_of(segment, self.images, self.table))
        best = self._ranked(segment)
        if isinstance(best.shape, Solid) or segment.whole or not best.evidence.edges_count:
            return best
        if not (best.sure and best.outline > CONVINCING) and (upper := self._upper_colour(best)):
            part = self._ranked(upper, carried=True)
            best = part if part.sure and part.pinned and part.score < best.score - 0.05 else best
        if (whole := self._continued(best)) and (longer := self._ranked(whole)).sure:
            return longer if longer.score < best.score + 0.15 else best
        return best

    def united(self, earlier: Assembly, shape: Hypothesis) -> Hypothesis | None:
        """One shape for two that cannot both be things, if it fits no worse. Views saw that thing in pieces."""
        pair = earlier.main, shape
        if any(each.evidence.segment.whole for each in pair):
            return None
        if not (one_convex(*pair) or one_convex(*pair[::-1]) or halves(*pair)):
            return None
        whole = self._ranked(
            Segment(tuple(patch for each in pair for patch in each.evidence.segment.patches))
        )
        whole = min(whole, hull_hypothesis(whole.evidence), key=lambda each: each.cost + each.price)
        return whole if whole.cost < max(each.cost for each in pair) + 0.02 else None

    def alone(self, segment: Segment) -> bool:
        """Whether it is too far from all else to lean or lie on anything but the table."""
        others = [*self.unexplained, *(shape.evidence.segment for shape in self.found)]
        extents = [other.bounds for other in others if other.area > SMALL and not _within(other, segment)]
        extents += [np.array([solid.corners().min(0), solid.corners().max(0)]) for solid in self.known]
        low, high = segment.bounds[:, :2]
        return not any((np.maximum(a[:2] - high, low - b[:2]) < REACH).all() for a, b in extents)

    def _subject(self, evidence: Evidence) -> Subject:
        return Subject(
            evidence, self.images, self.cloud, self.found, self.alone(evidence.segment), self.known
        )

    def _ranked(self, segment: Segment, carried: bool = False) -> Hypothesis:
        """`carried` if it was parted from points below it, on which it may stand."""
        subject = self._subject(evidence_of(segment, self.images, self.table))
        subject = replace(subject, alone=False) if carried else subject
        proposed: list[Hypothesis] = []
        for propose in TEMPLATES:
            proposed += map(self._with_claims, propose(subject))
            if any(each.conclusive for each in proposed):
                break
        return min(proposed, key=lambda each: each.score)

    def _with_claims(self, shape: Hypothesis) -> Hypothesis:
        """A shape of many parts spans several segments, and is judged on all that it would take."""
        if isinstance(shape.shape, Convex):
            return shape
        own = shape.evidence.segment
        taken = [
            s for s in self.unexplained if not _within(s, own) and _explained(shape, s.cloud).mean() > 0.5
        ]
        whole = Segment((*own.patches, *(patch for segment in taken for patch in segment.patches)))
        return replace(shape, evidence=evidence_of(whole, self.images, self.table)) if taken else shape

    def _upper_colour(self, shape: Hypothesis) -> Segment | None:
        """Depth blurs two small things into one, and the upper one may show by its colour."""
        segment, rgb = shape.evidence.segment, self._subject(shape.evidence).top.colour()
        lumps = [lump for patch in segment.patches for lump in patch.lumps(alike(patch.cloud.rgb, rgb))]
        share = sum(len(lump.pixels) for lump in lumps) / len(segment.cloud)
        return upper if 0.2 < share < 0.9 and (upper := Segment(tuple(lumps))).area > SMALL else None

    def _continued(self, shape: Hypothesis) -> Segment | None:
        """With the points of its colour that carry its sides on past an end.

        A near view from above shows a top apart from the sides, and a finger cuts a long thing in two.
        """
        piece, segment = shape.pieces[0], shape.evidence.segment
        near = [other for other in self.unexplained if other.near(segment, 0.1)]
        patches = [patch.where(~_shared(patch, segment)) for other in near for patch in other.patches]
        patches = [patch.where(alike_or_shaded(patch.cloud.rgb, shape.rgb)) for patch in patches]
        more: list[Patch] = []
        for side, axis in {"box": FACES, "cylinder": [(0, 2), (1, 2)]}.get(piece.kind, []):
            prism, outward = piece.pushed((side, axis), 0.3), (2 * side - 1) * piece.axes[:, axis]
            end, lumps = (piece.corners @ outward).max(), []
            for patch in patches:
                on = (np.abs(prism.distance(patch.points)) < patch.cloud.slack) & (
                    patch.points @ outward > end
                )
                lumps += patch.lumps(on & (patch.cloud.normals @ outward > -0.8))
            reached = np.sort(np.concatenate([[end], *(lump.points @ outward for lump in lumps)]))
            farthest = reached[np.append(np.diff(reached) > 2 * GAP, True).argmax()]
            more += [lump for lump in lumps if (lump.points @ outward).min() <= farthest > end + GAP]
        return Segment((*segment.patches, *more)) if more else None


def _shared(patch: Patch, segment: Segment) -> Array:
    """(N,) which of a patch's pixels are also the segment's."""
    own = [each.pixels for each in segment.patches if each.image is patch.image]
    return np.isin(patch.pixels, np.concatenate([np.empty(0, int), *own]), kind="table")


def _within(other: Segment, segment: Segment) -> bool:
    if other is segment or not other.near(segment, 0):
        return other is segment
    return bool(np.concatenate([_shared(patch, segment) for patch in other.patches]).mean() > 0.8)


def _explained(shape: Hypothesis, cloud: PointCloud) -> Array:
    """Which points lie on or in a shape, to within their noise."""
    corners = np.concatenate([piece.corners for piece in shape.pieces])
    near = ((cloud.points > corners.min(0) - 0.02) & (cloud.points < corners.max(0) + 0.02)).all(1)
    some = cloud[near]
    apart = np.min([piece.distance(some.points) for piece in shape.pieces], axis=0)
    # The twin's walls are thinner than a camera makes them, and what has another colour may be a neighbour.
    share = np.where(alike_or_shaded(some.rgb, shape.rgb), 1.3, 0.7 if isinstance(shape.shape, Convex) else 1)
    near[near] = apart < share * some.slack + (shape.shape.roughness if isinstance(shape.shape, Solid) else 0)
    return near
