"""Fitted objects as a scene: hidden undersides reach their supports, and no two objects share space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.fitting import sizing
from dworld_cli.toolkit.perception.fitting.evidence import Evidence
from dworld_cli.toolkit.perception.fitting.hypothesis import Hypothesis
from dworld_cli.toolkit.perception.fitting.part_grouping import Assembly
from dworld_cli.toolkit.perception.geometry.convex import FACES, Convex, pieces_of, support
from dworld_cli.toolkit.perception.geometry.shapes import EDGE_ERROR, NOISY
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.segmentation.patches import HANDLE
from dworld_cli.toolkit.perception.templates.primitives import HULL_PRICE, UNSEEN, room

TOUCH = 0.0003
"""Overlaps under this [m] are left to the contact solver."""


@dataclass(frozen=True, eq=False)
class FittedBody:
    fitted: Hypothesis
    shape: Convex | Solid
    """The fitted one, as it is arranged."""
    extras: list[Convex]
    alone: bool

    @property
    def evidence(self) -> Evidence:
        return self.fitted.evidence

    @property
    def slight(self) -> bool:
        return self.evidence.segment.area < HANDLE / 2 and not self.fitted.pinned

    @cached_property
    def main(self) -> list[Convex]:
        return [self.shape] if isinstance(self.shape, Convex) else pieces_of(self.shape)


def arranged(things: Sequence[Assembly], known: Sequence[Solid], base: float) -> list[FittedBody]:
    """From the lowest up: each body is cut back from the table and the others, and let down onto them."""
    bodies = [
        FittedBody(t.main, t.main.shape, [piece for part in t.parts for piece in part.pieces], t.alone)
        for t in things
    ]
    placed, fixed = list[FittedBody](), [piece for solid in known for piece in pieces_of(solid)]
    for body in sorted(bodies, key=_lowest):
        body = _let_down(body, [*fixed, *(piece for other in placed for piece in other.main)], base)
        if isinstance(body.shape, Convex):
            body = replace(
                body, shape=_cleared(body.shape, fixed, partial(_loss, body.shape, evidence=body.evidence))
            )
        placed.append(body)
    for i in range(len(placed)):
        for j in range(i):
            placed[j] = _reaching_under(placed[j], placed[i], base)
    placed = _merged(placed)
    for i in range(len(placed)):
        for j in range(i):
            placed[i], placed[j] = _parted(placed[i], placed[j])
    mains = [body.main for body in placed]
    for i, body in enumerate(placed):
        others = [piece for j, main in enumerate(mains) if j != i for piece in main]
        extras = [extra.cut(np.array([0, 0, -1, base])) for extra in body.extras]
        extras = [_cleared(extra, others, lambda option: -option.size.prod()) for extra in extras]
        placed[i] = replace(
            body, extras=[e for e in extras if not any(_overlap(e, o) > 0.002 for o in others)]
        )
    return placed


def _lowest(body: FittedBody) -> float:
    """A hollow thing comes before what stands in it, though more of that may show."""
    if isinstance(body.shape, Solid):
        return float(body.shape.corners()[:, 2].min()) - 1e-3
    return max(float(np.percentile(body.evidence.points[:, 2], 5)), body.evidence.base)


def _let_down(body: FittedBody, others: Sequence[Convex], base: float) -> FittedBody:
    shape, evidence = body.shape, body.evidence
    if isinstance(shape, Solid):
        foot = body.main[0].skin
        gap = (foot[:, 2] - support(foot[:, :2], foot[:, 2] + 0.005, others, base)).min()
        # The foot of a leaning vessel may be beside what it leans on, and not on top of that.
        gap = min(max(gap, 0) if shape.leans else gap, shape.corners()[:, 2].min() - base)
        if shape.parts[0].name == "floor" and not shape.leans and 2 * evidence.tolerance + 0.003 < gap < 0.02:
            return replace(body, shape=_footed(shape, gap))
        return replace(body, shape=shape.replace(pos=np.subtract(shape.pos, [0, 0, gap * (gap < 0.015)])))
    if (
        min((piece.corners[:, 2].min() for piece in body.extras), default=np.inf)
        < shape.corners[:, 2].min() - 0.01
    ):
        return body
    face = shape.underside
    upright = abs(shape.axes[2, face[1]])
    gap = float((shape.skin[:, 2] - support(shape.skin[:, :2], shape.skin[:, 2], others, base)).min())
    if gap > 1e-5:
        # The last few millimetres are lost in the support's noise, and what stands alone is on the table.
        bound = body.alone or body.fitted.pinned or gap < 3 * evidence.tolerance
        limit = evidence.cost(shape) + UNSEEN * (15 if bound else 5)
        options = [_on_a_foot(shape, gap, evidence, evidence.cost(shape) + 3 * UNSEEN)]
        if shape.kind != "hull":
            options.append(shape.pushed(face, gap / upright))
            options.append(shape.lowered(gap))
        longer = min(options, key=partial(_loss, shape, evidence=evidence))
        if evidence.cost(longer) < limit:
            shape = longer
    return replace(body, shape=_above(shape, base, evidence))


def _footed(vessel: Solid, gap: float) -> Solid:
    """On a foot that its own wall hides. Lowering it would take its rim away from where it was seen."""
    floor = vessel.parts[0]
    foot = replace(floor, size=(*floor.size[:-1], gap / 2), pos=(*floor.pos[:2], -gap / 2), name="foot")
    return vessel.replace(parts=(*vessel.parts, foot))


def _above(shape: Convex, base: float, evidence: Evidence) -> Convex:
    if (sunk := base - shape.corners[:, 2].min()) < 1e-6:
        return shape
    faces = [face for face in FACES if (2 * face[0] - 1) * shape.axes[2, face[1]] < -0.2]
    options = [shape.pushed(face, -sunk / abs(shape.axes[2, face[1]])) for face in faces]
    options.append(shape.cut(np.array([0, 0, -1, base])))
    return min(options, key=lambda option: _loss(shape, option, evidence))


def _on_a_foot(shape: Convex, gap: float, evidence: Evidence, limit: float) -> Convex:
    """A hull with the broadest flat base that the views allow, `gap` under its lowest point."""
    for share in (1.0, 0.85, 0.7, 0.5):
        foot = shape.centre + share * (shape.corners - shape.centre)
        foot[:, 2] = shape.corners[:, 2].min() - gap
        if evidence.cost(footed := shape.around(np.concatenate([shape.corners, foot]))) < limit:
            break
    return footed


def _reaching_under(lower: FittedBody, upper: FittedBody, base: float) -> FittedBody:
    """A body that carries another's edge goes on, unseen, past that one's middle."""
    shape, load = lower.shape, upper.main[0]
    if not isinstance(shape, Convex) or load.corners[:, 2].min() < base + 0.01:
        return lower
    if shape.distance(load.skin).min() > 0.008 or load.centre[2] < shape.corners[:, 2].max() - 0.005:
        return lower
    middle = load.centre @ shape.axes
    for side, axis in FACES if shape.kind == "box" else []:
        to_middle = (2 * side - 1) * (middle[axis] - shape.bounds[side, axis])
        least, likely = to_middle + np.array([0.2, 0.45]) * np.median(load.size)
        if axis == shape.underside[1] or least <= 0:
            continue
        if (free := room(shape, (side, axis), lower.evidence, likely)) >= least:
            shape = _above(shape.pushed((side, axis), free), base, lower.evidence)
    return replace(lower, shape=shape)


def _merged(bodies: Sequence[FittedBody]) -> list[FittedBody]:
    """Boxes that reach through each other under a load are the two ends of one."""
    kept: list[FittedBody] = []
    for body in bodies:
        for i, other in enumerate(kept):
            ours, theirs = body.shape, other.shape
            if not (isinstance(ours, Convex) and isinstance(theirs, Convex) and _near(ours, theirs)):
                continue
            if ours.kind == theirs.kind == "box" and min(ours.share_in(theirs), theirs.share_in(ours)) > 0.4:
                local = body.evidence.points @ theirs.axes
                for side, axis in (face for face in FACES if face[1] != other.main[0].underside[1]):
                    end = np.percentile(local[:, axis], (1, 99)[side])
                    beyond = (2 * side - 1) * (end - theirs.bounds[side, axis])
                    theirs = theirs.pushed((side, axis), max(beyond, 0))
                kept[i] = replace(other, shape=theirs)
                break
        else:
            kept.append(body)
    return kept


def _near(one: Convex, other: Convex) -> bool:
    a, b = one.corners, other.corners
    return bool((a.min(0) < b.max(0)).all() and (b.min(0) < a.max(0)).all())


def _shared(one: Convex, other: Convex) -> Array:
    """(N, 3) points on the outside of the space that two shapes share."""
    if not _near(one, other):
        return np.empty((0, 3))
    return np.concatenate([a.skin[b.distance(a.skin) < -TOUCH] for a, b in ((one, other), (other, one))])


def _overlap(one: Convex, other: Convex) -> float:
    shared = _shared(one, other)
    return float(-np.minimum(one.distance(shared), other.distance(shared)).min(initial=0))


def _parted(one: FittedBody, other: FittedBody) -> tuple[FittedBody, FittedBody]:
    """Two bodies, with whichever face of either costs least to draw back out of the other."""
    ours, theirs = one.evidence.points, other.evidence.points
    if (ours.min(0) - theirs.max(0))[:2].max() > 0.1 or (theirs.min(0) - ours.max(0))[:2].max() > 0.1:
        return one, other
    pair = [one, other]
    for _ in range(3):
        mains = [body.main for body in pair]
        shared = np.concatenate([_shared(a, b) for a in mains[0] for b in mains[1]])
        options = []
        for i, body in enumerate(pair):
            if len(shared) and isinstance(body.shape, Convex):
                seen = len(body.evidence.points) ** 0.5
                for shape in _drawn_back(body.shape, shared, mains[1 - i]):
                    options.append((seen * _loss(body.shape, shape, body.evidence), i, shape))
        if not options:
            break
        _, i, shape = min(options, key=lambda option: option[0])
        pair[i] = replace(pair[i], shape=shape)
    return pair[0], pair[1]


def _cleared(shape: Convex, others: list[Convex], loss: Callable[[Convex], float]) -> Convex:
    """Drawn back out of shapes that stay as they are."""
    for _ in range(3):
        shared = np.concatenate([np.empty((0, 3)), *(_shared(shape, other) for other in others)])
        if not (options := _drawn_back(shape, shared, others) if len(shared) else []):
            break
        shape = min(options, key=loss)
    return shape


def _drawn_back(shape: Convex, shared: Array, others: list[Convex]) -> list[Convex]:
    local = shared @ shape.axes
    depths = np.stack([local.max(0) - shape.bounds[0], shape.bounds[1] - local.min(0)])
    options = [
        shape.pushed(face, -depths[face]) for face in FACES if depths[face] < 0.8 * shape.size[face[1]]
    ]
    planes = np.concatenate([other.planes for other in others if _near(shape, other)])
    shallowest = np.argsort(-(shared @ planes[:, :3].T + planes[:, 3]).min(0))[:2]
    return options + [cut for plane in planes[shallowest] if (cut := shape.cut(-plane)) is not shape]


def _loss(before: Convex, after: Convex, evidence: Evidence) -> float:
    """What a changed shape gives up: agreement with the views, bulk, and being a plain box or cylinder."""
    bulk = max(1 - after.size.prod() / before.size.prod(), 0)
    return (
        evidence.cost(after) - evidence.cost(before) + 0.05 * bulk + HULL_PRICE * (after.kind != before.kind)
    )


def solid_of(body: FittedBody) -> Solid:
    solid = _with_ranges(body.shape, body) if isinstance(body.shape, Convex) else body.shape
    extras = [piece.part_of(solid, f"piece{i}", guessed=True) for i, piece in enumerate(body.extras)]
    return solid.replace(parts=(*solid.parts, *extras), rgb=body.fitted.rgb)


def _with_ranges(shape: Convex, body: FittedBody) -> Solid:
    """The shape's solid, with a range for each size that is as wide as the views leave it."""
    solid, evidence, errors = shape.solid(), body.evidence, body.fitted.errors
    dimensions, seen = {d.name: d for d in solid.dimensions}, np.ptp(evidence.points @ shape.axes, axis=0)
    noise = min(image.noise_at(shape.centre) for image in evidence.images)
    for name, axis in shape.named_axes().items():
        value, standing = dimensions[name].value, axis == shape.underside[1] and not solid.leans
        if body.fitted.pinned and errors is not None and shape.kind != "hull":
            size = sizing.ranged(dimensions[name], errors[axis], noise)
            solid = solid.doubting(name, *size.range, size.reason)
        else:
            # A camera drops or smears the last pixels at each end.
            error = max(EDGE_ERROR, 2.5 * evidence.pitch, evidence.edge_error + noise) / (
                2 if name == "radius" else 1
            )
            solid = solid.doubting(name, max(value - error, value / 2), value + error, NOISY)
            most = float(np.clip(np.median(shape.size), 0.03, 0.1)) * (name != "radius" and not standing)
            more = sum(room(shape, (side, axis), evidence, most) for side in (0, 1)) if most else 0
            if more > 4 * EDGE_ERROR:
                least = max(min(seen[axis], value - EDGE_ERROR), 0.002)
                solid = solid.doubting(name, least, value + more, sizing.HIDDEN)
        under = float(shape.corners[:, 2].min()) - evidence.base
        if standing and name != "radius" and under > 0.001 and seen[axis] < value - 2 * EDGE_ERROR:
            solid = solid.doubting(
                name, seen[axis], value + min(under, 1.5 * EDGE_ERROR), "its lower end is hidden"
            )
    return solid
