"""Knobs, valves and buttons: a handle on a stem or a base, which turns about its normal or goes in along it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.mechanism import JointHypothesis, JointKind, Mechanism, MovingPart, PartRole
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps, joined_to
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.mechanisms import boxes
from dworld_cli.toolkit.perception.mechanisms.cases import Face

SHORTEST, LONGEST = 0.015, 0.22
TALLEST = 0.07
LAYER = 0.007
"""A handle's upper face is within this of one height [m]. A hub may rise twice as far over it."""
STEM = 0.008
"""Half the width of a stem that no view shows."""
TURN_RAD = 6.5
"""To either side, until a stop is found."""
LINK = 0.007
MOST_STUBS = 2


def is_bar(corners: Array) -> bool:
    """Whether a piece is plainly longer than wide, seen along the axis."""
    sides = np.ptp(corners, axis=0)[:2]
    return bool(sides.max() > 1.8 * sides.min())


@dataclass(frozen=True, eq=False)
class Rotor:
    frame: Array
    """(4, 4) in the world, along its arms, with z out of what carries it."""
    pieces: list[Array]
    pivots: list[Array]
    """(2,) each, the likeliest first."""
    overhang: float
    """The share of it under which the views see through."""
    rgb: tuple[float, ...]
    skirt: float = 0.0
    """The radius of the disc that it stands on, if any."""

    @property
    def outline(self) -> Array:
        return span(np.vstack(self.pieces), 0)

    @property
    def hub(self) -> Array:
        """In the world, on the likeliest axis."""
        return boxes.moved(self.frame, (*self.pivots[0], 0))

    @property
    def radius(self) -> float:
        return float(np.abs(self.outline[:, :2] - self.pivots[0]).max())

    @property
    def has_arms(self) -> bool:
        return is_bar(self.pieces[0])

    def part(self, frame: Array, role: PartRole) -> MovingPart:
        """Of the mechanism with that frame."""
        pose, rgb = geometry.as_pose(np.linalg.inv(frame) @ self.frame), geometry.vec3(np.round(self.rgb, 2))
        turning = JointHypothesis(
            role=role, kind=JointKind.HINGE, axis=(0, 0, 1), range=(-TURN_RAD, TURN_RAD)
        )
        joints = [
            turning.replace(pivot=geometry.vec3((*p, 0)), log_prior=-2.0 * bool(i), centred=self.skirt > 0)
            for i, p in enumerate(self.pivots)
        ]
        if role is PartRole.BUTTON:
            travel = round(0.6 * float(np.ptp(self.outline[:, 2])), 4)
            joints = [JointHypothesis(role=role, kind=JointKind.SLIDE, axis=(0, 0, -1), range=(0, travel))]
        handle = [boxes.stored(piece) for piece in self.pieces]
        return MovingPart(
            name="",
            **dict(pose),
            handle=handle,
            grips=len(handle),
            rgb=rgb,
            handle_rgb=rgb,
            hypotheses=joints,
        )


def fit_rotor(face: Array, layer: PointCloud, floor: float, images: Sequence[RangeImage]) -> Rotor | None:
    """`layer` is its outer points in the (4, 4) frame `face`, in which it stands over the height `floor`."""
    top = float(np.percentile(layer.z, 70))
    turn = geometry.matrix(
        (*layer.points[:, :2].mean(0), 0), boxes.about_z(boxes.grain(layer.points))[:3, :3]
    )
    frame, points = face @ turn, boxes.seen_from(turn, layer).points
    arms = [each for each in boxes.cover(points, 8) if np.ptp(each, axis=0).min() > 0.003]
    if (
        not arms
        or not SHORTEST < np.ptp(np.vstack(arms), axis=0).max() < LONGEST
        or top - floor < boxes.LEVEL
    ):
        return None
    places = points[:: 1 + len(points) // 300, :2]
    heights = np.arange(top - LAYER, floor + boxes.CELL, -boxes.CELL)
    columns = np.stack(np.broadcast_arrays(places[:, :1], places[:, 1:], heights), -1)
    free = boxes.seen_through(images, boxes.moved(frame, columns))
    hollow = free.sum(1) > 1
    bottom = floor + boxes.CELL / 2
    outline, long = span(np.vstack(arms), 0), int(np.ptp(arms[0], axis=0).argmax())
    middle = outline.mean(0)
    inset = np.eye(2)[long] * (np.ptp(outline, axis=0)[long] - np.ptp(outline, axis=0)[1 - long]) / 2
    pivots = [middle, middle - inset, middle + inset]
    if overhang := float(hollow.mean() * (hollow.mean() > 0.2)):
        bottom = float(np.percentile(heights[free[hollow].argmax(1)], 80))
        just_under = free[:, (heights <= bottom) & (heights > bottom - 2 * LAYER)].any(1)
        # Just under a wheel, its own spokes hide the space.
        if (stem := _stem(places[~just_under], places)) is None and (
            stem := _stem(places[~hollow], places)
        ) is None:
            return None
        along = middle + np.eye(2)[long] * (stem - middle)[long]
        pivots.insert(0, middle if np.linalg.norm(along - middle) < 2 * STEM else along)
    distinct = [
        p for i, p in enumerate(pivots) if all(np.linalg.norm(p - other) > 2 * STEM for other in pivots[:i])
    ]
    if max(np.linalg.norm(places - each, axis=1).min() for each in (distinct[0], middle)) > 1.5 * STEM:
        # The rim of a vessel.
        return None
    return Rotor(frame, [boxes.upright(arm, bottom, top) for arm in arms], distinct, overhang, layer.colour())


def _stem(held: Array, places: Array) -> Array | None:
    """Where the (N, 2) places `held` are the greatest share of all `places`, if most of them are near there."""
    if len(held) < 3:
        return None
    near, around = (np.linalg.norm(held[:, None] - each, axis=2) < 2 * STEM for each in (held, places))
    middle = held[near[(near.sum(1) ** 2 / around.sum(1)).argmax()]].mean(0)
    return middle if np.mean(np.linalg.norm(held - middle, axis=1) < 4 * STEM) > 0.5 else None


def on_a_side(face: Face, piece: PointCloud, images: Sequence[RangeImage]) -> Rotor | None:
    """`piece` is one of the face's protrusions."""
    return fit_rotor(face.frame, piece[piece.z > np.percentile(piece.z, 93) - LAYER], 0, images)


def apart(found: Iterable[Rotor]) -> list[Rotor]:
    """Without those that are within the sweep of a larger one: they are its stem, or scraps of it."""
    kept: list[Rotor] = []
    for rotor in sorted(found, key=lambda each: -each.radius):
        if all(np.linalg.norm(rotor.hub - other.hub) > other.radius + STEM for other in kept):
            kept.append(rotor)
    return kept


def standing(
    cloud: PointCloud, table: float, images: Sequence[RangeImage], role: PartRole
) -> list[Mechanism]:
    """Those with an upright axis: the likeliest, and any others that are nearly as likely."""
    rated = sorted(_summits(cloud, table, images), key=lambda each: -each[0])
    if role is PartRole.BUTTON:
        rated = [(score, rotor, base) for score, rotor, base in rated if not rotor.overhang]
    found, taken = list[Mechanism](), list[Array]()
    rated = [each for each in rated if each[0] > rated[0][0] - 0.5]
    # The stem of one that lies over another would stand in that one's way.
    free = apart(rotor for _, rotor, _ in rated)
    for score, rotor, base in (each for each in rated if each[1] in free):
        middle = rotor.hub
        if any(
            boxes.inside(boxes.grown(box, LAYER), middle * (1, 1, 0) + (0, 0, rotor.outline[1, 2]))
            for box in taken
        ):
            continue
        taken.append(boxes.around(rotor.frame, rotor.outline))
        for i, other in enumerate(found):
            frame = boxes.frame_of(other)
            own = boxes.moved(np.linalg.inv(frame), middle)[:2]
            if any(boxes.inside(np.array(box)[:, :2], own) for box in other.bulk):
                hole = boxes.grown(
                    boxes.around(np.linalg.inv(frame) @ rotor.frame, rotor.outline), boxes.CELL
                )
                bulk = [boxes.stored(box) for box in boxes.without(other.bulk, hole)]
                found[i] = other.replace(bulk=bulk, parts=[*other.parts, rotor.part(frame, role)])
                break
        else:
            found += [_mounted(rotor, base, table, role)] * (score > 2 or not found)
    return found


def stubs(cloud: PointCloud, table: float, based: bool = False) -> list[Array]:
    """The tops of the few small things that stand up from something wider, the likeliest knob first."""
    upper, found = cloud[cloud.z > table + 2 * SHORTEST + LAYER / 2], []
    for piece in (upper[members] for members in clumps(upper, 10, 1.5 * LINK)):
        top, across = piece.points[piece.z.argmax()], np.ptp(piece.points[:, :2], axis=0).max()
        around = np.linalg.norm(cloud.points[:, :2] - top[:2], axis=1) < TALLEST
        base = around & (cloud.up > 0.8) & (cloud.z > table + LAYER) & (cloud.z < top[2] - LAYER)
        if (
            across < LONGEST / 2
            and top[2] - table < LONGEST
            and (base.sum() > 0.1 * around.sum() or not based)
        ):
            found.append((base.sum() / around.sum() - across / LONGEST, top.astype(float)))
    return [top for _, top in sorted(found, key=lambda each: -each[0])[:MOST_STUBS]]


def _summits(
    cloud: PointCloud, table: float, images: Sequence[RangeImage]
) -> Iterator[tuple[float, Rotor, PointCloud]]:
    """Each rotor with a score, and the points of what carries it. Arms, an overhang and a base speak for one.

    A pan's handle has those too. A fin on a disc is nothing but a dial.
    """
    raised, taken = cloud[(cloud.up > 0.6) & (cloud.z > table + SHORTEST)], list[Array]()
    patches = [raised[members] for members in clumps(raised, 15, 0.004)]
    tops = [
        patch[np.abs(patch.z - at) < LAYER] for patch in patches for at, _ in boxes.levels(patch.z, 12)[:2]
    ]
    for top in sorted(tops, key=len, reverse=True):
        height, middle = float(np.median(top.z)), top.points.mean(0)
        if np.ptp(top.points, axis=0).max() > LONGEST or any(boxes.inside(box, middle) for box in taken):
            continue
        near = cloud[np.linalg.norm(cloud.points[:, :2] - middle[:2], axis=1) < 1.5 * LONGEST]
        upper = near[near.z > height - LAYER]
        own_points = joined_to(top, upper, LINK)
        if not len(layer := upper[own_points]) or np.percentile(layer.z, 97) > height + 2.5 * LAYER:
            continue
        beneath = boxes.upright(
            boxes.grown(span(layer.points[:, :2], 0), 0.015), table + 0.005, height - LAYER
        )
        under = near[boxes.inside(beneath, near.points) & (near.up > 0.7)]
        floor = max((at for at, _ in boxes.levels(under.z, 20)[:1]), default=table)
        if not (rotor := fit_rotor(np.eye(4), layer, floor, images)):
            continue
        across = boxes.seen_from(rotor.frame, under).points[:, np.ptp(rotor.outline, axis=0)[:2].argmin()]
        # A ledge on one side of a wall is no base.
        if not (rotor.overhang or (floor > table and min(np.sum(across < 0), np.sum(across > 0)) > 3)):
            continue
        if not _is_free(rotor, upper[~own_points]):
            continue
        rotor = _on_a_disc(rotor, near, floor) if floor > table and not rotor.overhang else rotor
        taken.append(boxes.grown(span(layer.points, 0), 0.001))
        own = boxes.inside(
            boxes.grown(rotor.outline, (0.005, 0.005, 0.002)), boxes.seen_from(rotor.frame, near).points
        )
        lower = near[~own & (near.z < height - LAYER)]
        foot = lower[boxes.inside(beneath, lower.points)]
        base = lower[joined_to(foot, lower, 1.5 * LINK)] if len(foot) else foot
        dial = rotor.has_arms and rotor.skirt > 0
        yield 2 * min(rotor.overhang / 0.4, 1) + rotor.has_arms + (floor > table) + 3 * dial, rotor, base


def _on_a_disc(rotor: Rotor, near: PointCloud, floor: float) -> Rotor:
    """A fin on a round skirt turns about the skirt's middle, wherever its own is."""
    local = boxes.seen_from(rotor.frame, near)
    upper = local[local.z > floor - boxes.LEVEL]
    own = upper[boxes.inside(boxes.grown(rotor.outline, boxes.CELL), upper.points)]
    plan = upper.points[joined_to(own, upper, 2 * boxes.CELL), :2].astype(np.float32)
    middle, radius = cv2.minEnclosingCircle(plan)
    is_round = cv2.contourArea(cv2.convexHull(plan)) > 0.85 * np.pi * radius**2
    if not is_round or not boxes.inside(rotor.outline[:, :2], np.array(middle)):
        return rotor
    return replace(rotor, pivots=[np.array(middle)], skirt=radius)


def _is_free(rotor: Rotor, others: PointCloud) -> bool:
    """Whether it has a handle's proportions, and nothing else stands in the circle that its top would sweep."""
    (low, high), local = rotor.outline, boxes.seen_from(rotor.frame, others).points
    swept = (np.linalg.norm(local[:, :2] - rotor.pivots[0], axis=1) < rotor.radius) & (
        local[:, 2] > high[2] - LAYER
    )
    foreign = (
        swept
        & (local[:, 2] < high[2] + 3 * LAYER)
        & ~boxes.inside(boxes.grown(rotor.outline, (LAYER, LAYER, 1)), local)
    )
    return bool(foreign.sum() < 10 and high[2] - low[2] < TALLEST)


def _mounted(rotor: Rotor, base: PointCloud, table: float, role: PartRole) -> Mechanism:
    """The base is a terrace of boxes, which leaves the handle free."""
    pivot, bottom = rotor.hub[:2], rotor.outline[0, 2] - table
    frame = geometry.matrix(
        (*pivot, table), boxes.about_z(boxes.grain(base.points) if len(base) else 0)[:3, :3]
    )
    local = boxes.seen_from(frame, base)
    bulk = [boxes.upright(boxes.grown(np.zeros((2, 2)), max(STEM, rotor.skirt)), 0, bottom)]
    heights = [at for at, _ in boxes.levels(local.z[local.up > 0.7], max(15, len(local) / 30))[:3]]
    for height in (*heights, *(at / 2 for at in sorted(heights)[:1] if at > 4 * LAYER)):
        points = local.points[local.z > height - boxes.LEVEL]
        points = points[
            (np.linalg.norm(points[:, :2], axis=1) > rotor.radius) | (height < bottom + boxes.LEVEL)
        ]
        if height < bottom + boxes.LEVEL:
            # What the handle and its stem hide from above.
            points = np.r_[
                points, np.stack(np.meshgrid(*[np.linspace(-STEM, STEM, 6)] * 2, [0]), -1).reshape(-1, 3)
            ]
        bulk += [boxes.upright(each, 0, height) for each in boxes.cover(points, 3)] if len(points) else []
    pose = geometry.as_pose(frame)
    return Mechanism(
        category="valve" if role is PartRole.KNOB else "switch",
        **dict(pose),
        bulk=[boxes.stored(box) for box in bulk],
        rgb=geometry.vec3(np.round(base.colour() if len(base) else rotor.rgb, 2)),
        parts=[rotor.part(frame, role)],
    )
