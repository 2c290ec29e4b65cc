"""Fitted objects as a scene: hidden undersides reach their supports, and no two objects share space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.convex import FACES, Convex, pieces_of
from dworld_cli.toolkit.perception.frame.evidence import Evidence, Patch, evidence_of
from dworld_cli.toolkit.perception.frame.fitting import HULL_PRICE, UNSEEN, fit_hull, fit_shape, room
from dworld_cli.toolkit.perception.frame.foreground import Foreground
from dworld_cli.toolkit.perception.frame.hollow import WALL, Vessel
from dworld_cli.toolkit.perception.frame.segments import HANDLE, Segment
from dworld_cli.toolkit.perception.shapes import EDGE_ERROR, NOISY
from dworld_cli.toolkit.perception.solids import Part, Solid, Vector

TOUCH = 0.0003
"""Overlaps under this [m] are left to the contact solver."""


@dataclass(frozen=True, eq=False)
class Body:
    shape: Convex | Vessel
    evidence: Evidence
    extras: list[Convex]
    rgb: Vector
    base: float = 0.0
    """The height that a container stands at [m]."""
    alone: bool = False

    @property
    def slight(self) -> bool:
        return len(self.evidence.points) * self.evidence.pitch**2 < HANDLE / 2

    @cached_property
    def main(self) -> list[Convex]:
        return [self.shape] if isinstance(self.shape, Convex) else pieces_of(self.shape.solid(self.base))


def fit_body(segment: Segment, foregrounds: Sequence[Foreground], base: float) -> Body:
    evidence = evidence_of(segment.patches, foregrounds, base)
    rgb = colours.typical(np.concatenate([patch.rgb for patch in segment.patches]))
    shape = segment.vessel or fit_shape(evidence, base if segment.alone else None)
    body = Body(shape, evidence, [], rgb, base, segment.alone)

    def outside(patch: Patch) -> Array:
        return np.min([piece.distance(patch.points) for piece in body.main], axis=0) > 2 * evidence.tolerance

    # What the shape leaves out, such as a bottle's neck, is still in a gripper's way.
    sticking_out = [] if segment.vessel else segment.patches[0].lumps(outside(segment.patches[0]))
    for patch in [*sticking_out, *(extra for extra in segment.extras if outside(extra).mean() > 0.4)]:
        body.extras.append(fit_hull(evidence_of([patch], foregrounds, base)))
    return body


def arranged(bodies: Sequence[Body], base: float) -> list[Body]:
    """From the lowest up: each body is cut back from the table and the others, and let down onto them."""
    placed: list[Body] = []
    for body in sorted(bodies, key=lambda body: np.percentile(body.evidence.points[:, 2], 5)):
        body = _let_down(body, [piece for other in placed for piece in other.main], base)
        if not _stray(body, base):
            placed.append(body)
    for i in range(len(placed)):
        for j in range(i):
            placed[j] = _reaching_under(placed[j], placed[i], base)
    for i in range(len(placed)):
        for j in range(i):
            placed[i], placed[j] = _parted(placed[i], placed[j])
    mains = [body.main for body in placed]
    for i, body in enumerate(placed):
        others = [piece for j, main in enumerate(mains) if j != i for piece in main]
        extras = [extra.cut(np.array([0, 0, -1, base])) for extra in body.extras]
        placed[i] = replace(
            body, extras=[e for e in extras if not any(_overlap(e, o) > 0.002 for o in others)]
        )
    return placed


def _stray(body: Body, base: float) -> bool:
    """Whether it is a few false readings in mid-air."""
    return body.alone and body.slight and bool(body.main[0].corners[:, 2].min() > base + 0.03)


def support(flat: Array, below: Array | float, others: Sequence[Convex], base: float) -> Array:
    """(N,) the height of the highest top over (N, 2) places, among shapes that start lower than `below`."""
    heights = np.full(len(flat), base)
    for other in others:
        low, high = other.corners.min(0), other.corners.max(0)
        if (flat.max(0) > low[:2]).all() and (flat.min(0) < high[:2]).all():
            bottom, top = other.columns(flat)
            with np.errstate(invalid="ignore"):
                heights = np.where(((bottom + top) / 2 < below) & (top > heights), top, heights)
    return heights


def _let_down(body: Body, others: Sequence[Convex], base: float) -> Body:
    shape, evidence = body.shape, body.evidence
    if isinstance(shape, Vessel) and shape.axes is not None:
        lowest = min(np.percentile(evidence.points @ shape.axes[:, 2], 1), shape.floor - WALL)
        sunk = max(base - shape.solid(lowest).corners()[:, 2].min(), 0)
        lift = shape.axes[2] * sunk
        shape = replace(
            shape, centre=shape.centre + lift[:2], floor=shape.floor + lift[2], rim=shape.rim + lift[2]
        )
        return replace(body, shape=shape, base=lowest + lift[2])
    if isinstance(shape, Vessel):
        foot = shape.ring(shape.floor)
        foot = foot.mean(0) + np.array([0.1, 0.5, 0.9])[:, None, None] * (foot - foot.mean(0))
        height = np.percentile(support(foot.reshape(-1, 3)[:, :2], shape.floor, others, base), 90)
        return replace(body, base=min(float(height), shape.rim - 0.01))
    face = shape.underside
    upright = abs(shape.axes[2, face[1]])
    gap = float((shape.skin[:, 2] - support(shape.skin[:, :2], shape.skin[:, 2], others, base)).min())
    if gap > 1e-5:
        # The last few millimetres are lost in the support's noise, and what stands alone is on the table.
        bound = body.alone or gap < 3 * evidence.tolerance
        limit = evidence.cost(shape) + UNSEEN * (15 if bound else 5)
        options = [_on_a_foot(shape, gap, evidence, evidence.cost(shape) + 3 * UNSEEN)]
        if shape.kind != "hull":
            options.append(shape.pushed(face, gap / upright))
            options.append(shape.lowered(gap))
        longer = min(options, key=partial(_loss, shape, evidence=evidence))
        if evidence.cost(longer) < limit:
            shape = longer
    return replace(body, shape=_above(shape, base, evidence))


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


def _reaching_under(lower: Body, upper: Body, base: float) -> Body:
    """A body that carries another's edge goes on, unseen, to under that one's middle."""
    shape, load = lower.shape, upper.shape
    if not (isinstance(shape, Convex) and isinstance(load, Convex)) or load.corners[:, 2].min() < base + 0.01:
        return lower
    if shape.distance(load.skin).min() > 0.008 or load.centre[2] < shape.corners[:, 2].max() - 0.005:
        return lower
    middle = load.centre @ shape.axes
    for side, axis in FACES if shape.kind == "box" else []:
        short = (2 * side - 1) * (middle[axis] - shape.bounds[side, axis]) + 0.2 * np.median(load.size)
        if (
            axis != shape.underside[1]
            and short > 0
            and room(shape, (side, axis), lower.evidence, short) == short
        ):
            shape = _above(shape.pushed((side, axis), short), base, lower.evidence)
    return replace(lower, shape=shape)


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


def _parted(one: Body, other: Body) -> tuple[Body, Body]:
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


def solid_of(body: Body) -> Solid:
    shape = body.shape
    solid = _with_doubts(shape, body.evidence) if isinstance(shape, Convex) else shape.solid(body.base)
    extras = [
        Part("hull", name=f"piece{i}", vertices=solid.local(e.corners)) for i, e in enumerate(body.extras)
    ]
    return solid.replace(parts=(*solid.parts, *extras), rgb=body.rgb)


def _with_doubts(shape: Convex, evidence: Evidence) -> Solid:
    """The shape's solid, with a wide range for each size that the views leave open."""
    solid = shape.solid()
    values = {dimension.name: dimension.value for dimension in solid.dimensions}
    seen = np.ptp(evidence.points @ shape.axes, axis=0)
    for name, axis in shape.named_axes().items():
        # A camera drops or smears the last pixel or two at each end.
        error = max(EDGE_ERROR, 2.5 * evidence.pitch) / (2 if name == "radius" else 1)
        solid = solid.doubting(name, max(values[name] - error, values[name] / 2), values[name] + error, NOISY)
        if name == "radius" or (axis == shape.underside[1] and rotation(solid.quat)[2, 2] > 0.99):
            continue
        most = float(np.clip(np.median(shape.size), 0.03, 0.1))
        more = sum(room(shape, (side, axis), evidence, most) for side in (0, 1))
        if more > 4 * EDGE_ERROR or seen[axis] < values[name] - 2 * EDGE_ERROR:
            least = max(min(seen[axis], values[name] - EDGE_ERROR), 0.002)
            solid = solid.doubting(name, least, values[name] + max(more, EDGE_ERROR), "one end is hidden")
    return solid
