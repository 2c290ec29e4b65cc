"""Which fitted shapes are parts of one rigid thing, and which are only the camera's error."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from dworld_cli.checks.residuals.colour_similarity import alike, alike_or_shaded
from dworld_cli.toolkit.perception.fitting.hypothesis import Hypothesis
from dworld_cli.toolkit.perception.geometry.convex import Convex
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.segmentation.association import seen_between
from dworld_cli.toolkit.perception.segmentation.patches import CRUMB, HANDLE, SMALL
from dworld_cli.toolkit.perception.templates.primitives import hull_hypothesis

SMOOTH = np.cos(np.radians(35))
ROUGH = 0.19
"""A primitive with a greater `Evidence.cost` only stands in for a shape that is none."""
FLAT_M = 0.004
UNSEEN_JOINT_M = 0.02
"""By which the points of two parts of one thing may be apart, where their joint is narrow or in shadow."""
DENTED = 0.15
"""The share of the lines within one thing that a fin or a dent may put in the air."""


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

    @property
    def lowest(self) -> float:
        return min(each.evidence.segment.bounds[0, 2] for each in (self.main, *self.parts))

    @property
    def stands(self) -> bool:
        return self.lowest < self.main.evidence.base + 0.025


def joined(things: list[Assembly], table: float, single: bool = False) -> list[Assembly]:
    """From the smallest up, each joins the neighbour with which it has the longest seam, or is dropped.

    If there is said to be a `single` thing, a seam is enough, unless one shape stands on the other.
    """
    trees = {shape: KDTree(shape.evidence.points) for thing in things for shape in (thing.main, *thing.parts)}
    for thing in sorted(things, key=lambda thing: thing.area):
        others = [other for other in things if other is not thing and other.area >= thing.area]
        if vessel := next((other for other in others if _bulges(thing.main, other.main)), None):
            vessel.parts.append(lining := hull_hypothesis(thing.main.evidence))
            trees[lining] = trees[thing.main]
            things.remove(thing)
            continue
        seams = {
            other: seam for other in others if (seam := _seam(thing, other, trees, UNSEEN_JOINT_M * single))
        }
        hosts = {
            other: seam.length
            for other, seam in seams.items()
            if _belongs(thing, other, seam, single) or _on_a_head(thing, other, seam, others)
        }
        double = any(o is not thing and not thing.parts and _inside(thing.main, o.main) for o in things)
        double = double or any(_lines(thing.main, o.main) for o in things if o is not thing)
        if double or _artefact(thing, list(seams), table):
            things.remove(thing)
        elif hosts:
            host = max(hosts, key=lambda other: hosts[other])
            if isinstance(thing.main.shape, Solid):
                host.main, thing.main = thing.main, host.main
            host.parts += [thing.main, *thing.parts]
            things.remove(thing)
    return things


@dataclass(frozen=True)
class _Seam:
    """Where one thing's points touch another's."""

    length: int
    """In points."""
    same_colour: float
    smooth: float
    """The shares of it at which the two sides have one colour, and nearly one normal."""


def _seam(
    thing: Assembly, other: Assembly, trees: dict[Hypothesis, KDTree], least_reach: float
) -> _Seam | None:
    same, smooth = list[bool](), list[bool]()
    for ours, theirs in product((thing.main, *thing.parts), (other.main, *other.parts)):
        if not ours.evidence.segment.near(theirs.evidence.segment, 0.025):
            continue
        reach = 2 * ours.evidence.tolerance + 2.5 * ours.evidence.pitch + ours.evidence.edge_error
        gaps = trees[theirs].query(ours.evidence.points, distance_upper_bound=max(reach, least_reach))[0]
        if len(touching := ours.evidence.points[np.isfinite(gaps)]):
            # The very nearest points are blurred together, so each side is judged a little way in.
            a, b = (
                each.evidence.cloud[trees[each].query(touching, [min(12, trees[each].n)])[1][:, 0]]
                for each in (ours, theirs)
            )
            same += list(alike(a.rgb, b.rgb) | alike(b.rgb, a.rgb))
            smooth += list(np.vecdot(a.normals, b.normals) > SMOOTH)
    return _Seam(len(same), float(np.mean(same)), float(np.mean(smooth))) if same else None


def _inside(shape: Hypothesis, other: Hypothesis) -> bool:
    """Whether it is a second shape for part of what the other one is."""
    if (
        isinstance(shape.shape, Solid)
        or not other.sure
        or not shape.evidence.segment.near(other.evidence.segment, 0.02)
    ):
        return False
    middle, pieces, slack = shape.shape.centre, other.pieces, 0.0
    if (
        isinstance(other.shape, Convex)
        and alike_or_shaded(np.array(shape.rgb), other.rgb)
        and shape.shape.size.min() < 0.015
    ):
        # Its lower part may show only as scraps.
        slack = shape.evidence.edge_error
        pieces = [
            other.shape.pushed(other.shape.underside, max(other.shape.centre[2] - shape.evidence.base, 0))
        ]
    core = middle + 0.6 * (shape.shape.skin[::8] - shape.shape.centre)
    return bool(np.mean(np.min([piece.distance(core) for piece in pieces], axis=0) < slack) > 0.5)


def _lines(inner: Hypothesis, outer: Hypothesis) -> bool:
    """Whether it is a second vessel that was drawn on another's wall, from what a view showed beside that."""
    round_ = inner.kind == outer.kind == "container" and alike_or_shaded(np.array(inner.rgb), outer.rgb)
    if not (round_ or inner.kind == outer.kind == "walls"):
        return False
    (low, high), (least, most) = (span(np.vstack([p.corners for p in e.pieces]), 0) for e in (inner, outer))
    # One side of a wall gives its rim well, its axis less so, and its foot not at all.
    slack = FLAT_M * np.array([3, 3, 1])
    within = (low > least - slack)[:2].all() and (high < most + slack).all()
    within = within and high[2] > (least[2] + most[2]) / 2
    return bool(within and ((high - low) > 0.7 * (most - least))[:2].all())


def _bulges(ours: Hypothesis, vessel: Hypothesis) -> bool:
    """Whether it is a lining that sags into a cavity. A whole shape with that surface would pierce the wall."""
    shape = vessel.shape
    if not (isinstance(shape, Solid) and isinstance(ours.shape, Convex)) or ours.sure:
        return False
    seen, skin = shape.local(ours.evidence.points), shape.local(ours.shape.skin)
    return any(
        (np.abs(seen - site.pos) < np.add(site.size, FLAT_M)).all(1).mean() > 0.9
        and (np.abs(skin - site.pos) - site.size)[:, :2].max() > 6 * FLAT_M
        for site in shape.sites
        if site.role == "cavity" and site.shape == "box"
    )


def _scrap(thing: Assembly) -> bool:
    """Whether it is small, and no more than a face."""
    if isinstance(thing.main.shape, Solid):
        return False
    thinnest = thing.main.shape.size.min()
    flat = thinnest < (FLAT_M if thing.main.pinned else 2 * FLAT_M)
    return thing.area < SMALL or (thing.area < HANDLE / 2 and bool(flat))


def _artefact(thing: Assembly, touched: Sequence[Assembly], table: float) -> bool:
    """Whether it is the camera's error: a fringe of a shape that its edges pin, or a scrap by itself."""
    segment, cloud = thing.main.evidence.segment, thing.main.evidence.cloud
    if thing.area > HANDLE / 2 or (thing.main.sure and not _scrap(thing)):
        return False
    if not touched:
        vague = all(patch.fringe for patch in segment.patches) or thing.main.pieces[0].size.min() < FLAT_M
        return thing.area < CRUMB or vague or bool(segment.bounds[0, 2] > table + 0.03)
    for other in (other.main for other in touched if other.main.pinned):
        apart = np.min([piece.distance(cloud.points) for piece in other.pieces], axis=0)
        if np.mean(apart < 2 * cloud.slack) > 0.8 or thing.area < 2 * CRUMB:
            return True
    return False


def _belongs(thing: Assembly, host: Assembly, seam: _Seam, single: bool) -> bool:
    ours, theirs, joined = thing.main, host.main, seam.same_colour > 0.5
    if isinstance(ours.shape, Solid) and isinstance(theirs.shape, Solid):
        return False
    # A mat has an edge or a colour of its own. A sheet with neither is the other's top.
    sheet = isinstance(ours.shape, Convex) and np.ptp(ours.evidence.segment.bounds[:, 2]) < 2 * FLAT_M
    if sheet and (single or min(seam.same_colour, seam.smooth) > 0.85) and thing.area < host.area / 2:
        return True
    carried = (a.rests_on(b.evidence.segment, a.evidence.base) for a, b in ((ours, theirs), (theirs, ours)))
    if ours.evidence.segment.whole or any(carried):
        return False
    if (
        single
        or _scrap(thing)
        or one_convex(ours, theirs)
        or _hafted(thing, host)
        or _hafted(host, thing)
        or _ear(thing, theirs)
    ):
        return True
    if (ours.sure and ours.pinned and theirs.pinned) or _contained(ours, theirs) or _neighbours(thing, host):
        return False
    entwined = seam.length > 0.2 * len(ours.evidence.cloud) and not any(
        e.sure or e.pinned for e in (ours, theirs)
    )
    if entwined or _hangs(thing):
        return True
    if thing.area < min(HANDLE, 0.25 * host.area):
        return joined
    # Two things may touch and share a colour, but they meet in a crease, and a plain shape fits each.
    rough = [each.kind == "other" or (each.cost > ROUGH and not each.pinned) for each in (ours, theirs)]
    plain = bool(alike(np.array(ours.rgb), theirs.rgb) | alike(np.array(theirs.rgb), ours.rgb))
    bends = seam.smooth > 0.6 and thing.area < 3 * HANDLE
    # Colours run together where two large things graze each other, or stand side by side.
    grazes = seam.length**2 < len(ours.evidence.cloud)
    two = not plain and thing.area > 3 * HANDLE and (grazes or (thing.stands and host.stands))
    return joined and (
        (all(rough) and not two) or (plain and (bends or rough[0] or (thing.area < HANDLE and not ours.sure)))
    )


def _neighbours(thing: Assembly, other: Assembly) -> bool:
    """Whether two tall primitives stand on the table with a gap between them, which their rims may bridge."""
    ours, theirs = thing.main.shape, other.main.shape
    if not (isinstance(ours, Convex) and isinstance(theirs, Convex) and thing.stands and other.stands):
        return False
    tall = all(
        each.kind != "hull" and np.ptp(each.corners[:, 2]) > 0.7 * each.size.max() for each in (ours, theirs)
    )
    return bool(tall and thing.area > HANDLE and theirs.distance(ours.skin).min() > FLAT_M)


def _hafted(shaft: Assembly, head: Assembly) -> bool:
    """Whether two long things lie as a T, as a tool's handle and head do. Loose things seldom meet so squarely."""
    ours, theirs = (np.vstack([each.evidence.points for each in (t.main, *t.parts)]) for t in (shaft, head))
    axes = np.linalg.eigh(np.cov(ours[:, :2].T))[1]
    own, other = (span(points[:, :2] @ axes, 1) for points in (ours, theirs))
    (width, length), (across, along) = np.ptp(own, axis=0), np.ptp(other, axis=0)
    aside, apart = np.abs(own.mean(0) - other.mean(0))
    square = abs(np.linalg.eigh(np.cov(theirs[:, :2].T))[1][:, 1] @ axes[:, 1]) < 0.2
    lying = max(np.ptp(ours[:, 2]), np.ptp(theirs[:, 2]), along) < 2 * width
    butts = aside < across / 6 and abs(apart - (length + along) / 2) < width / 2
    return bool(square and lying and butts and length > 2 * width and across > 1.8 * along)


def _on_a_head(thing: Assembly, head: Assembly, seam: _Seam, others: Sequence[Assembly]) -> bool:
    """Whether it sticks out of a tool's head in the same colour, as a hammer's face does."""
    small = seam.same_colour > 0.5 and thing.area < head.area / 2 and not isinstance(thing.main.shape, Solid)
    return small and any(_hafted(shaft, head) for shaft in others if shaft is not head)


def _ear(thing: Assembly, vessel: Hypothesis) -> bool:
    """Whether it is a slim piece on the outside of a vessel's wall, clear of its foot: a handle, in any colour."""
    shape, ours = vessel.shape, thing.main.shape
    if not (vessel.kind == "container" and isinstance(shape, Solid) and isinstance(ours, Convex)):
        return False
    (cavity,), middle = shape.sites, shape.local(ours.centre)
    beside = np.hypot(*middle[:2]) > cavity.size[0] and middle[2] < cavity.pos[2] + cavity.size[1]
    slim = thing.area < HANDLE and ours.size.min() < 6 * FLAT_M
    return bool(beside and slim and thing.lowest > shape.pos[2] + 5 * FLAT_M)


def _contained(ours: Hypothesis, vessel: Hypothesis) -> bool:
    """Whether it is a lump in the middle of a cavity, and so no piece of the wall."""
    if (
        not (isinstance(vessel.shape, Solid) and isinstance(ours.shape, Convex))
        or ours.shape.size.min() < 4 * FLAT_M
    ):
        return False
    middle = vessel.shape.local(ours.shape.centre)
    return any(
        np.hypot(*(middle - site.pos)[:2]) < 0.6 * site.size[0]
        for site in vessel.shape.sites
        if site.role == "cavity"
    )


def _hangs(thing: Assembly) -> bool:
    """Whether it is no broad box, is off the table, and has air under its middle: then it cannot stand alone."""
    evidence, shapes = thing.main.evidence, (thing.main, *thing.parts)
    if isinstance(thing.main.shape, Solid) or thing.stands:
        return False
    if thing.main.kind == "box" and (thing.main.pinned or thing.area > 4 * HANDLE):
        return False
    middle = np.average(
        [each.pieces[0].centre for each in shapes], 0, [each.evidence.segment.area for each in shapes]
    )
    under = np.c_[np.tile(middle[:2], (8, 1)), np.linspace(evidence.base + 0.01, thing.lowest - 0.01, 8)]
    return bool(np.any([image.clearance(under) > 0.01 for image in evidence.images], axis=0).mean() > 0.3)


def halves(ours: Hypothesis, theirs: Hypothesis) -> bool:
    """Whether two shapes stand flush and fit badly, as boxes do that each take a slope of one roof."""
    a, b = ours.evidence.segment, theirs.evidence.segment
    if not (isinstance(ours.shape, Convex) and isinstance(theirs.shape, Convex) and a.near(b, 0.025)):
        return False
    level = max(a.bounds[0, 2], b.bounds[0, 2]) < ours.evidence.base + 0.02
    several = len({patch.image for patch in a.patches + b.patches}) > 1
    return bool(
        level and several and max(ours.cost, theirs.cost) > 0.8 * ROUGH and not seen_between(a, b, DENTED)
    )


def one_convex(ours: Hypothesis, theirs: Hypothesis) -> bool:
    """Whether it is a bare side of the other, or takes up the same space. Neither can be a thing of its own."""
    if not (isinstance(ours.shape, Convex) and isinstance(theirs.shape, Convex)):
        return False
    if not ours.evidence.segment.near(theirs.evidence.segment, 0.025):
        return False
    if ours.shape.share_in(theirs.shape, ours.evidence.tolerance) > 0.3 and not ours.pinned:
        return True
    facing = ours.evidence.normals.mean(0)
    bare = np.linalg.norm(facing[:2]) > 0.85 and ours.shape.size.min() < 4 * FLAT_M
    beside = ours.shape.centre[2] > theirs.shape.corners[:, 2].min()
    return bool(bare and beside and not seen_between(ours.evidence.segment, theirs.evidence.segment, DENTED))
