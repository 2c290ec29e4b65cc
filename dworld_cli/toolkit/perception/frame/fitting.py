"""Choose and fit the convex shape of one piece, upright or tilted, by rendering and comparing."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation, turn_about
from dworld_cli.toolkit.perception.convex import FACES, Convex, hull_of
from dworld_cli.toolkit.perception.frame.evidence import Evidence
from dworld_cli.toolkit.perception.solids import yawed
from dworld_cli.toolkit.perception.table import levelling
from dworld_cli.toolkit.perception.upright import THINNEST, circle, footprint, span

UP = np.array([0.0, 0.0, 1.0])
# What a freer shape must save in `Evidence.cost`: it always fits a little better, and knows less of the back.
TILT_PRICE, HULL_PRICE, ROUND_PRICE = 0.03, 0.08, 0.005
SLIGHT = np.radians(5)
UNSEEN = 0.015
"""A change that adds less than this to the cost is one that the views do not contradict."""


def fit_shape(evidence: Evidence, ground: float | None = None) -> Convex:
    """`ground` is the height that it must stand at, where there is nothing else for it to lie or lean on."""

    def misfit(shape: Convex) -> float:
        # No ray can tell that a shape goes on through the table. An upright one is simply cut off there.
        through = evidence.base - shape.corners[:, 2].min() if _tilted(shape) or _rolls(shape) else 0
        return evidence.cost(shape) + 3 * max(through - 0.01, 0)

    def price(shape: Convex) -> float:
        # A bulging face or a bowed depth image is likelier than a lean of a few degrees.
        lean = 0 if not _tilted(shape) else 8 if ground is not None else 5 if _tilt(shape) < SLIGHT else 1
        return misfit(shape) + TILT_PRICE * lean + ROUND_PRICE * (shape.kind != "box")

    guesses = [_grounded(shape, ground) for shape in _guesses(evidence)]
    priced = sorted(((price(shape), shape) for shape in guesses), key=lambda pair: pair[0])
    finalists: dict[tuple[str, bool], Convex] = {}
    for cost, shape in priced:
        if cost < priced[0][0] + 0.25:
            finalists.setdefault((shape.kind, _tilted(shape)), shape)
    polished = [_polished(shape, evidence, ground) for shape in list(finalists.values())[:4]]
    closest = min(map(misfit, polished))
    if closest > 1.5 * HULL_PRICE and evidence.cost(hull := fit_hull(evidence)) + HULL_PRICE < closest:
        return hull
    return _thickened(min(polished, key=price), evidence)


def _grounded(shape: Convex, ground: float | None) -> Convex:
    if ground is None or _tilted(shape):
        return shape
    face = shape.underside
    gap = shape.centre[2] - shape.size[face[1]] / 2 - ground
    return shape.lowered(gap) if _rolls(shape) else shape.pushed(face, gap)


def _rolls(shape: Convex) -> bool:
    return shape.kind == "ball" or (shape.kind == "cylinder" and shape.underside[1] != 2)


def _tilt(shape: Convex) -> float:
    """The angle from resting squarely on a level support [rad]."""
    angles = np.arccos(np.abs(shape.axes[2]).clip(max=1))
    return float(min(angles[2], np.pi / 2 - angles[2]) if shape.kind == "cylinder" else angles.min())


def _tilted(shape: Convex) -> bool:
    return _tilt(shape) > 1e-5


def _guesses(evidence: Evidence) -> Iterator[Convex]:
    normals = evidence.normals
    facings, counts = np.unique(evidence.planes[:, :3], axis=0, return_counts=True)
    broadest = list(facings[np.argsort(-counts)[:2]])
    for axis in (UP, broadest[0]):
        frame = levelling(axis)
        flat = normals @ frame[:, :2]
        # A box's sides face four ways, so four times their bearing is the same for all.
        bearing = np.angle(((flat[:, 0] + 1j * flat[:, 1]) ** 4).sum()) / 4
        for yaw in (bearing, footprint(evidence.points @ frame)[2]):
            yield _box(evidence, frame @ rotation(yawed(yaw)))
    spine = np.linalg.eigh(normals.T @ normals)[1][:, 0]
    longest = np.linalg.eigh(np.cov(evidence.points.T))[1][:, 2]
    axes = [spine, longest, *broadest]
    lying = [
        flat / np.linalg.norm(flat) for axis in axes if abs(axis[2]) < 0.3 for flat in [axis * [1, 1, 0]]
    ]
    for axis in (UP, *lying, *(axis for axis in axes if abs(axis[2]) < 0.999)):
        frame = levelling(axis)
        # With its first axis as nearly up as can be, so that a lying one has an underside.
        yield from _cylinders(evidence, frame @ rotation(yawed(np.arctan2(frame[2, 1], frame[2, 0]))))
    yield from _balls(evidence)


def _bounds(evidence: Evidence, axes: Array) -> Array:
    """Along each axis: the middle of a face that is seen, and otherwise the last of the points."""
    local, facing = evidence.points @ axes, evidence.normals @ axes
    bounds = span(local, 0.7) + np.array([[-0.25], [0.25]]) * evidence.pitch
    for side, axis in FACES:
        on_face = (facing[:, axis] * (2 * side - 1) > 0.9) & (
            np.abs(local[:, axis] - bounds[side, axis]) < 0.015
        )
        if on_face.sum() > max(10, 0.03 * len(local)):
            bounds[side, axis] = np.median(local[on_face, axis])
    for axis in np.flatnonzero(bounds[1] - bounds[0] < THINNEST).tolist():
        hidden = int(facing[:, axis].mean() < 0)
        bounds[hidden, axis] = bounds[1 - hidden, axis] + (2 * hidden - 1) * THINNEST
    return bounds


def _box(evidence: Evidence, axes: Array) -> Convex:
    return Convex("box", axes, _bounds(evidence, axes))


def _cylinders(evidence: Evidence, axes: Array) -> Iterator[Convex]:
    flat, bounds = evidence.points @ axes[:, :2], _bounds(evidence, axes)
    side = np.abs(evidence.normals @ axes[:, 2]) < 0.5
    outline = cv2.convexHull(flat.astype(np.float32))[:, 0].astype(float)
    for arc in (flat[side], outline):
        if len(arc) > 5:
            centre, radius = circle(arc)
            if THINNEST < radius < (bounds[1] - bounds[0])[:2].max():
                yield Convex("cylinder", axes, np.c_[centre + np.array([[-radius], [radius]]), bounds[:, 2]])


def _balls(evidence: Evidence) -> Iterator[Convex]:
    centre, radius = circle(evidence.points)
    if THINNEST < radius < 0.7 * np.ptp(evidence.points, axis=0).max():
        yield Convex("ball", np.eye(3), centre + np.array([[-radius], [radius]]))


def _polished(shape: Convex, evidence: Evidence, ground: float | None) -> Convex:
    """Pattern search over the faces and the turns that keep an upright shape upright."""
    pivots = list(shape.axes.T) if _tilted(shape) else [UP]
    if shape.kind != "box":
        pivots = [p for p in pivots if shape.kind == "cylinder" and abs(p @ shape.axes[:, 2]) < 0.9]

    # Moving one side of a round shape changes its radius, so it needs plain shifts too.
    shifts = {"cylinder": 2, "ball": 3}.get(shape.kind, 0)

    def moved(start: Convex, move: int, step: float) -> Convex:
        if move < len(FACES):
            return start.pushed(FACES[move], step)
        if move < len(FACES) + shifts:
            return replace(start, bounds=start.bounds + step * np.eye(3)[move - len(FACES)])
        return start.turned(turn_about(pivots[move - len(FACES) - shifts] * 2 * step / start.size.max()))

    cost = evidence.cost(shape)
    for step in evidence.tolerance * np.array([1.5, 0.7, 0.3]):
        for move in range(len(FACES) + shifts + len(pivots)):
            for signed in (step, -step):
                before = cost
                for _ in range(6):
                    trial = _grounded(moved(shape, move, signed), ground)
                    if (trial_cost := evidence.cost(trial)) > cost - 5e-4:
                        break
                    shape, cost = trial, trial_cost
                if cost < before:
                    break
    return shape


def room(shape: Convex, face: tuple[int, int], evidence: Evidence, most: float) -> float:
    """How far a face can move outward, up to `most` [m], before the views contradict it."""
    limit = evidence.cost(shape) + UNSEEN
    if evidence.cost(shape.pushed(face, most)) < limit:
        return most
    fits, fails = 0.0, most
    for _ in range(5):
        middle = (fits + fails) / 2
        fits, fails = (middle, fails) if evidence.cost(shape.pushed(face, middle)) < limit else (fits, middle)
    return fits


def _thickened(shape: Convex, evidence: Evidence) -> Convex:
    """A shape seen only face on gets half as deep as it is wide, where there is room."""
    axis = int(shape.size.argmin())
    facing = evidence.normals @ shape.axes[:, axis]
    if shape.size[axis] > 4 * evidence.tolerance or axis == shape.underside[1] or abs(facing.mean()) < 0.8:
        return shape
    back = int(facing.mean() < 0), axis
    wanted = np.median(shape.size) / 2
    free = room(shape, back, evidence, wanted)
    return shape.pushed(back, free if free == wanted else free / 2)


def fit_hull(evidence: Evidence) -> Convex:
    """The hull of the points, with a back like its front where the views leave room for one."""
    normals = evidence.planes[:, :3]
    # On their facets' planes the points have lost the noise that would swell the hull.
    points = evidence.points - normals * ((evidence.points * normals).sum(1) + evidence.planes[:, 3])[:, None]
    axes = np.linalg.eigh(np.cov(points.T))[1]
    points = np.clip(points @ axes, *span(points @ axes, 0.5)) @ axes.T
    away = evidence.rays[evidence.own].mean(0)
    front = hull_of(np.concatenate([points, points + THINNEST * away / max(np.linalg.norm(away), 0.5)]))
    limit = evidence.cost(front) + 2 * UNSEEN
    mirrored = front.corners * [-1, -1, 1] + front.centre * [2, 2, 0]
    for share in (1.0, 0.8, 0.6):
        back = front.centre + (mirrored - front.centre) * [share, share, 1]
        if evidence.cost(whole := hull_of(np.concatenate([front.corners, back]))) < limit:
            return whole
    return front
