"""Which fitted shapes are parts of one rigid thing, and which are only the camera's error."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from dworld_cli.checks.residuals.colour_similarity import alike, alike_or_shaded
from dworld_cli.toolkit.perception.fitting.hypothesis import Hypothesis
from dworld_cli.toolkit.perception.geometry.convex import Convex
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.segmentation.patches import CRUMB, HANDLE, SMALL

ROUGH = 0.19
"""A primitive with a greater `Evidence.cost` only stands in for a shape that is none."""
FLAT_M = 0.004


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


def joined(things: list[Assembly], table: float) -> list[Assembly]:
    """From the smallest up, each joins the neighbour with which it has the longest seam, or is dropped."""
    trees = {shape: KDTree(shape.evidence.points) for thing in things for shape in (thing.main, *thing.parts)}
    for thing in sorted(things, key=lambda thing: thing.area):
        others = [other for other in things if other is not thing and other.area >= thing.area]
        seams = {other: seam for other in others if (seam := _seam(thing, other, trees))[0]}
        hosts = [other for other, seam in seams.items() if _belongs(thing, other, seam[1])]
        if any(_inside(thing.main, other.main) for other in others) or _artefact(thing, list(seams), table):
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
                gaps, _ = trees[theirs].query(cloud.points, distance_upper_bound=reach)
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


def _scrap(thing: Assembly) -> bool:
    """Whether it is small, and no more than a face."""
    thinnest = thing.main.pieces[0].size.min()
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


def _belongs(thing: Assembly, host: Assembly, same_colour: float) -> bool:
    """`same_colour` is the share of their seam at which both have one colour."""
    ours, theirs = thing.main, host.main
    if isinstance(ours.shape, Solid) and isinstance(theirs.shape, Solid):
        return False
    if _scrap(thing) or _neck(ours, theirs):
        return True
    if thing.area < min(HANDLE, 0.25 * host.area):
        return same_colour > 0.5 and not (ours.sure and ours.pinned and theirs.pinned)
    if ours.sure:
        return False
    # Two things may touch and share a colour, but then a plain shape fits each of them.
    rough = [each.kind == "other" or (each.cost > ROUGH and not each.pinned) for each in (ours, theirs)]
    plain = bool(alike(np.array(ours.rgb), theirs.rgb) | alike(np.array(theirs.rgb), ours.rgb))
    return same_colour > 0.5 and (all(rough) or (plain and (rough[0] or thing.area < HANDLE)))


def _neck(upper: Hypothesis, lower: Hypothesis) -> bool:
    """Whether a narrow piece stands on the axis of a cylinder, as a bottle's neck or cap does."""
    top, body = upper.pieces[0], lower.pieces[0]
    if lower.kind != "cylinder" or upper.kind == "box" or isinstance(upper.shape, Solid):
        return False
    off_axis = np.linalg.norm(np.cross(top.centre - body.centre, body.axes[:, 2]))
    narrow = np.ptp(top.corners[:, :2], axis=0).max() < 0.8 * body.size[0]
    return bool(narrow and off_axis < 0.2 * body.size[0] and top.centre[2] > body.corners[:, 2].max())
