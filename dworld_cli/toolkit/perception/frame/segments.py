"""Sort the pixels of the views into objects, each made of convex pieces or of a container's walls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.frame.colour_cuts import cut_by_colour
from dworld_cli.toolkit.perception.frame.evidence import Patch
from dworld_cli.toolkit.perception.frame.facets import Facets, facets_of
from dworld_cli.toolkit.perception.frame.foreground import FEWEST, Foreground
from dworld_cli.toolkit.perception.frame.grouping import EXPOSED, along_lines, convex_groups, linked
from dworld_cli.toolkit.perception.frame.hollow import Vessel
from dworld_cli.toolkit.perception.frame.vessels import find_vessels
from dworld_cli.toolkit.perception.upright import span

CRUMB = 1.5e-4
"""Less area than this [m^2] makes no object."""
REACH = 0.04
"""How far [m] the hidden side of one thing may reach towards another."""
POSE_ERROR = 0.008
"""How far apart [m] two views may put the same point."""
HANDLE = 25e-4
"""The largest area [m^2] of a handle, spout or cap."""


@dataclass(frozen=True, eq=False)
class Segment:
    patches: list[Patch]
    """Its main piece, in each view that shows it."""
    extras: list[Patch]
    """Small pieces that stick out of it."""
    vessel: Vessel | None = None
    alone: bool = False
    """Whether it is too far from all others to lean or lie on one."""

    @property
    def area(self) -> float:
        return sum(patch.area for patch in self.patches)

    @cached_property
    def extent(self) -> Array:
        """(2, 2) least and greatest x and y."""
        return span(np.concatenate([patch.points[:, :2] for patch in self.patches]))


def segments_of(foregrounds: Sequence[Foreground]) -> list[Segment]:
    segments = [segment for foreground in foregrounds for segment in _in_one_view(facets_of(foreground))]
    segments.sort(key=lambda segment: -segment.area)
    joined = []
    links = _matches(segments)
    for one, other in combinations(linked(links), 2):
        if _sides_of_one([segments[i].patches[0] for i in one], [segments[i].patches[0] for i in other]):
            links[one[0], other[0]] = True
    for same in linked(links):
        group = [segments[i] for i in same]
        vessel = next((segment.vessel for segment in group if segment.vessel), None)
        joined.append(Segment([segment.patches[0] for segment in group], group[0].extras, vessel))
    return [replace(segment, alone=_alone(segment, joined)) for segment in joined]


def _alone(segment: Segment, segments: list[Segment]) -> bool:
    low, high = segment.extent + np.array([[-REACH], [REACH]])
    return not any(
        s is not segment and (s.extent[0] < high).all() and (s.extent[1] > low).all() for s in segments
    )


def _in_one_view(facets: Facets) -> list[Segment]:
    if not len(facets):
        return []
    segments = [Segment([Patch(facets, members)], [], vessel) for vessel, members in find_vessels(facets)]
    taken = {i for segment in segments for i in segment.patches[0].members}
    groups = convex_groups(facets, [i for i in range(len(facets)) if i not in taken])
    # A smooth hollow is cut into narrow facets, whereas two things meet in a crease of broad ones.
    narrow = np.array([Patch(facets, [i]).area < HANDLE for i in range(len(facets))])
    smooth = facets.borders * (facets.concave(np.radians(40)) & np.outer(narrow, narrow))
    for patch in sorted((Patch(facets, members) for members in groups), key=lambda patch: -patch.area):
        owned = [[i for p in (*segment.patches, *segment.extras) for i in p.members] for segment in segments]
        contact = [facets.borders[np.ix_(patch.members, members)].sum() for members in owned]
        hosts = [
            segments[i]
            for i in np.argsort(contact)[::-1]
            if contact[i] >= 2
            and _belongs(
                patch, segments[i].patches[0], smooth[np.ix_(patch.members, owned[i])].sum() / contact[i]
            )
        ]
        if hosts:
            hosts[0].extras.append(patch)
        elif patch.area > CRUMB and len(patch.pixels) >= 2 * FEWEST and not _smear(patch, segments):
            segments += [Segment([piece], []) for piece in cut_by_colour(patch)]
    return segments


def _belongs(patch: Patch, host: Patch, smooth: float) -> bool:
    """Whether a piece is part of a larger one, with which it has a border that is this share `smooth`."""
    small = patch.area < min(HANDLE, 0.25 * host.area)
    if small and _fringe(patch):
        return True
    darker, lighter = sorted((colours.typical(patch.rgb), colours.typical(host.rgb)), key=sum)
    return (small or smooth > 0.5) and bool(alike(darker, lighter))


def _fringe(patch: Patch) -> bool:
    return bool(patch.inner.sum() < FEWEST)


def _smear(patch: Patch, segments: list[Segment]) -> bool:
    """Whether it is a streak that the camera left just off the outline of something much larger."""
    if not _fringe(patch) and patch.area > 2 * CRUMB:
        return False
    larger = [segment.patches[0].points for segment in segments if segment.area > 10 * patch.area]
    return any(np.linalg.norm(points - patch.points.mean(0), axis=1).min() < REACH for points in larger)


def _sides_of_one(ours: list[Patch], theirs: list[Patch]) -> bool:
    """Whether pieces that no view shows together meet along an edge, and are convex as one."""
    views = [{patch.facets.foreground for patch in patches} for patches in (ours, theirs)]
    if views[0] & views[1]:
        return False
    rng = np.random.default_rng(0)
    a, b = (rng.choice(np.concatenate([patch.points for patch in some]), 400) for some in (ours, theirs))
    if np.maximum(a.min(0) - b.max(0), b.min(0) - a.max(0)).max() > REACH / 2:
        return False
    meet = np.sum(np.linalg.norm(a[:, None] - b, axis=2).min(1) < REACH / 2) >= 5
    between = along_lines(a, b)
    clear = np.max([view.surface.clearance(between).max(0) for view in views[0] | views[1]], axis=0)
    return bool(meet and np.mean(clear > POSE_ERROR) < EXPOSED / 3)


def _matches(segments: list[Segment]) -> Array:
    """(S, S) links from each segment to the one that shows most of it in each other view."""
    links = np.zeros((len(segments), len(segments)), bool)
    patches = [segment.patches[0] for segment in segments]
    for facets in {patch.facets for patch in patches}:
        surface, owners = facets.foreground.surface, np.full(facets.labels.shape, -1)
        for i, patch in enumerate(patches):
            if patch.facets is facets:
                owners.flat[patch.pixels] = i
        for i, patch in enumerate(patches):
            if patch.facets is not facets:
                rows, columns, depths = surface.locate(patch.points[:: 1 + len(patch.points) // 300])
                there = np.abs(surface.depth[rows, columns] - depths) < POSE_ERROR
                votes = np.bincount(owners[rows, columns][there] + 1, minlength=len(patches) + 1)[1:]
                links[i, votes.argmax()] = votes.max() > 0.15 * len(depths)
    return links
