"""Boxes, cylinders and balls, upright or tilted, and the convex hull for whatever is none of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce

import cv2
import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation, turn_about
from dworld_cli.toolkit.perception.fitting import sizing
from dworld_cli.toolkit.perception.fitting.evidence import Evidence
from dworld_cli.toolkit.perception.fitting.hypothesis import CONVINCING, SHARP, Hypothesis, Subject
from dworld_cli.toolkit.perception.fitting.refinement import FREE, STANDING, refine
from dworld_cli.toolkit.perception.geometry import shapes
from dworld_cli.toolkit.perception.geometry.convex import FACES, Convex, hull_of, pieces_of
from dworld_cli.toolkit.perception.geometry.solids import Solid, Vector, yawed
from dworld_cli.toolkit.perception.geometry.upright import THINNEST, circle, footprint, main_normals, span
from dworld_cli.toolkit.perception.mapping.table import levelling

UP = np.array([0.0, 0.0, 1.0])
# What a freer shape must save in `Evidence.cost`: it always fits a little better, and knows less of the back.
TILT_PRICE, HULL_PRICE = 0.03, 0.08
ROUND_PRICE = {"box": 0.0, "cylinder": 0.005, "ball": 0.02}
SMALLEST_CORNERS = 30
"""A box of fewer pixels across has no sharp corners in the depth."""
_MAKERS: dict[str, Callable[..., Solid]] = {
    "box": shapes.box,
    "cylinder": shapes.cylinder,
    "roller": shapes.lying_cylinder,
    "ball": shapes.ball,
}
SLIGHT = np.radians(5)
UNSEEN = 0.015
"""A change that adds less than this to the cost is one that the views do not contradict."""


def propose(subject: Subject) -> Iterator[Hypothesis]:
    evidence = subject.evidence
    # What has nothing else to lie or lean on stands on the table.
    ground, rgb = subject.table if subject.alone else None, evidence.cloud.colour()

    def priced(shape: Convex, outline: float = 0.0, errors: Array | None = None) -> Hypothesis:
        # No ray can tell that a shape goes on through the table. An upright one is simply cut off there.
        through = evidence.base - shape.corners[:, 2].min() if _tilted(shape) or _rolls(shape) else 0
        # A bulging face or a bowed depth image is likelier than a lean of a few degrees.
        lean = 0 if not _tilted(shape) else 8 if subject.alone else 5 if _tilt(shape) < SLIGHT else 1
        price = 3 * max(through - 0.01, 0) + TILT_PRICE * lean + ROUND_PRICE[shape.kind]
        kind = "roller" if shape.kind == "cylinder" and _rolls(shape) else shape.kind
        return Hypothesis(kind, shape, evidence, rgb, price, outline, errors)

    guesses = [priced(_grounded(shape, ground)) for shape in _guesses(evidence)]
    guesses.sort(key=lambda each: each.score)
    finalists: dict[tuple[str, bool], Convex] = {}
    for guess in (guess for guess in guesses if guess.score < guesses[0].score + 0.25):
        finalists.setdefault((guess.kind, _tilted(guess.pieces[0])), guess.pieces[0])
    starts = list(finalists.values())[:4]
    found = _by_edges(
        [_thickened(shape, evidence) for shape in starts],
        evidence,
        lambda shape: priced(*_on_edges(shape, evidence, rgb)),
    )
    yield from found
    if not any(each.sure and each.pinned for each in found):
        polished = [priced(_polished(shape, evidence, ground)) for shape in starts]
        yield priced(_thickened(min(polished, key=lambda each: each.score).pieces[0], evidence))
        if min(each.cost for each in polished) > 1.5 * HULL_PRICE:
            yield hull_hypothesis(evidence)


def _by_edges(
    starts: list[Convex], evidence: Evidence, fit: Callable[[Convex], Hypothesis]
) -> list[Hypothesis]:
    """Multi-start refinement, which ends at the first shape that its edges leave no doubt of."""
    if not evidence.edges_count:
        return []
    for box in [shape for shape in starts if shape.kind == "box" and not _tilted(shape)]:
        # Depth spreads a thing past its outline. It rounds a small square off, whose yaw may then be anything.
        sides, spread = [face for face in FACES if face[1] != box.underside[1]], evidence.edge_error / 2
        narrower = reduce(lambda shape, face: shape.pushed(face, -spread), sides, box)
        small = box.size.max() < min(3 * box.size.min(), SMALLEST_CORNERS * evidence.pitch)
        turns = (0, -np.pi / 6, np.pi / 6) if small else (0,)
        starts = [*starts, *(narrower.turned(turn_about(UP * turn)) for turn in turns)]
    found = []
    for start in starts:
        found.append(fit(start))
        if found[-1].sure and found[-1].outline > CONVINCING:
            break
    # Once more from the best, since its start may have been too far off for some edges.
    return [*found, fit(min(found, key=lambda each: each.score).pieces[0])]


def _on_edges(shape: Convex, evidence: Evidence, rgb: Vector) -> tuple[Convex, float, Array]:
    """The shape that the images' edges and the depth give, its `Refinement.outline`, and its sizes' errors."""
    start = shape.solid().replace(rgb=rgb)
    make = _MAKERS["roller" if shape.kind == "cylinder" and _rolls(shape) else shape.kind]
    lowest = shape.corners[:, 2].min()
    if shape.kind == "box" and _tilted(shape):
        motions = FREE
    elif _tilted(shape):
        motions = np.r_[FREE[:3], np.c_[np.zeros((2, 3)), np.linalg.svd(shape.axes[None, :, 2])[2][1:]]]
    else:
        motions = STANDING[: 2 + (shape.kind == "box" or make is shapes.lying_cylinder)]
        motions = np.r_[motions, FREE[2:3]] if _rolls(shape) and lowest > evidence.base + 0.01 else motions
    # Where it does not reach the table, its lower end may be hidden and not an edge at all.
    above = -np.inf if _tilted(shape) or lowest < evidence.base + 0.001 else lowest + 0.004
    fit = partial(
        refine, images=evidence.images, build=lambda s: make(*s).parts, motions=motions, above=above
    )
    fitted = fit(start, sizes=[dimension.value for dimension in start.dimensions])
    if fitted.outline > SHARP and fitted.errors.max() > sizing.UNSEEN:
        # A side that every camera sees edge on has nothing else to place it.
        again = fit(fitted.solid, sizes=fitted.sizes, grazing=True)
        fitted = again if again.outline > SHARP and again.errors.max() < sizing.UNSEEN else fitted
    errors = np.maximum(fitted.errors, sizing.least_error(fitted.solid.parts[0], fitted, evidence.images))
    along = {"box": [0, 1, 2], "cylinder": [0, 0, 1], "ball": [0, 0, 0]}[shape.kind]
    return pieces_of(fitted.solid)[0], fitted.outline, errors[along]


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
    broadest = main_normals(normals, 2)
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


def hull_hypothesis(evidence: Evidence) -> Hypothesis:
    return Hypothesis("other", _hull(evidence), evidence, evidence.cloud.colour(), HULL_PRICE)


def _hull(evidence: Evidence) -> Convex:
    """The hull of the points, with a back like its front where the views leave room for one."""
    # Averaged with their neighbours, the points have lost the noise that would swell the hull.
    near = KDTree(evidence.points).query(evidence.points, min(7, len(evidence.points)))[1]
    lift = np.vecdot(evidence.points[near].mean(1) - evidence.points, evidence.normals)
    points = evidence.points + lift[:, None] * evidence.normals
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
