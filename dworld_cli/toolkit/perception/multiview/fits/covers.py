"""Things of no known shape, covered with a few upright boxes. A rack leaves room for its slices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception import upright
from dworld_cli.toolkit.perception.multiview.cloud import Cloud
from dworld_cli.toolkit.perception.multiview.fits.simple import Fitted
from dworld_cli.toolkit.perception.multiview.fits.slotted import between
from dworld_cli.toolkit.perception.multiview.matching import refine
from dworld_cli.toolkit.perception.multiview.sights import Sight
from dworld_cli.toolkit.perception.solids import Part, Solid, yawed

FEWEST = 6
FOOT = 0.025
"""A rack's foot reaches at least this far to each side [m]; a thin one is lost in the table's noise."""
PLAY = 0.0015
"""The room left on either side of a slice in its rack [m]."""


def _around(points: Array, floor: float | None) -> Array:
    low, high = upright.span(points, 2)
    low[2] = low[2] if floor is None else floor
    return np.array([low, np.maximum(high, low + upright.THINNEST)])


def boxes_over(points: Array, floor: float | None, splits: int = 3) -> list[Array]:
    """(2, 3) corners of up to 2^splits boxes that hold (N, 3) points, standing on `floor` if it is given."""
    if len(points) < FEWEST:
        return []
    whole, options = _around(points, floor), []
    for axis in range(3 if floor is None else 2) if splits and len(points) >= 3 * FEWEST else ():
        ordered = points[np.argsort(points[:, axis])]
        # The volume of the box around each head and each tail of the ordered points.
        volumes = []
        for run in (ordered, ordered[::-1]):
            low, high = np.minimum.accumulate(run), np.maximum.accumulate(run)
            low[:, 2] = low[:, 2] if floor is None else floor
            volumes.append(np.maximum(high - low, upright.THINNEST).prod(1))
        saved = (volumes[0][-1] - volumes[0][:-1] - volumes[1][-2::-1])[FEWEST:-FEWEST]
        options.append((saved.max(), np.split(ordered, [FEWEST + 1 + saved.argmax()])))
    saving, halves = max(options, key=lambda option: option[0], default=(0, []))
    if saving < max(0.15 * np.ptp(whole, axis=0).prod(), 2e-6):
        return [whole]
    return [box for half in halves for box in boxes_over(half, floor, splits - 1)]


def fit_cover(piece: Cloud, base: float) -> Fitted:
    centre, _, yaw = upright.footprint(piece.points)
    frame = Solid("object", (), (*centre, base), yawed(yaw), piece.colour())
    boxes = boxes_over(frame.local(piece.points), 0.0)
    return Fitted(
        "other", frame.replace(parts=tuple(between(box, f"part{i}") for i, box in enumerate(boxes)))
    )


def _across(slab: Solid, frame: Solid, height: float) -> Array:
    """The least and greatest y, in the rack's frame, of the part of a slab that is lower than `height`."""
    corners = frame.local(slab.corners())
    foot, head = corners[::2], corners[1::2]
    share = np.clip((height - foot[:, 2:]) / (head - foot)[:, 2:], 0, 1)
    return upright.span(np.r_[foot, foot + share * (head - foot)][:, 1], 0)


def _trimmed(rack: Solid, sights: Sequence[Sight]) -> Solid:
    """With its outer faces moved to where the images have them; those towards a slab stay."""
    corners = np.array([upright.span(part.corners(), 0) for part in rack.parts])
    loose = np.zeros(corners.shape, bool)
    for i, part in enumerate(rack.parts):
        if part.name == "floor":
            loose[i, :, :2] = True
        elif part.name.startswith("side"):
            loose[i, :, 0] = loose[i, 1, 2] = loose[i, int(part.pos[1] > 0), 1] = True

    def build(shifts: Array) -> list[Part]:
        moved = corners.copy()
        moved[loose] += shifts
        moved[:, 0], moved[:, 1] = (
            np.minimum(moved[:, 0], corners[:, 1] - 0.002),
            np.maximum(moved[:, 1], corners[:, 0] + 0.002),
        )
        return [between(box, part.name) for box, part in zip(moved, rack.parts, strict=True)]

    return refine(
        rack, sights, build, np.zeros(loose.sum()), np.empty((0, 6)), reaches=(0.008, 0.005, 0.003)
    ).solid


def fit_rack(piece: Cloud, slabs: Sequence[Solid], sights: Sequence[Sight], table: float) -> Fitted:
    """A floor under the slabs, and boxes around them that leave each free to rise."""
    x_axis = rotation(slabs[0].quat)[:, 0]
    middle = np.array([slab.pos for slab in slabs]).mean(0)
    frame = Solid("rack", (), (*middle[:2], table), yawed(np.arctan2(x_axis[1], x_axis[0])), piece.colour())
    slabs = sorted(slabs, key=lambda slab: frame.local(np.asarray(slab.pos))[1])
    corners = np.concatenate([frame.local(slab.corners()) for slab in slabs])
    (left, _, floor), (right, _, _) = upright.span(corners, 0)
    points = frame.local(piece.points)
    # Each slab's own middle line, at each point's height, divides the points into lanes.
    lanes = np.zeros(len(points), int)
    for slab in slabs:
        facing = rotation(slab.quat)[:, 1] @ rotation(frame.quat)[:, 1]
        lanes += slab.local(piece.points)[:, 1] * facing > 0
    raised = points[:, 2] > floor + piece.slack / 2
    ends = (points[:, 0] < left - 0.004) | (points[:, 0] > right + 0.004)
    ends &= np.min([np.abs(s.local(piece.points)[:, 1]) - s.parts[0].size[1] for s in slabs], axis=0) < 0
    rows = [boxes_over(points[raised & ~ends & (lanes == lane)], floor, 2) for lane in range(len(slabs) + 1)]
    for seen, unseen in ((0, -1), (-1, 0)):
        # The slabs hide most of the far side, which is taken to be like the near one.
        if _face(rows[unseen]) < 0.5 * _face(rows[seen]):
            rows[unseen] = [np.sort(box * [1, -1, 1], axis=0) for box in rows[seen]]
    parts: list[Part] = []
    for lane, boxes in enumerate(rows):
        for box in boxes:
            if lane > 0:
                box[0, 1] = max(
                    box[0, 1], _across(slabs[lane - 1], frame, box[1, 2])[1] + _play(slabs[lane - 1])
                )
                box[1, 1] = max(box[1, 1], box[0, 1] + upright.THINNEST)
            if lane < len(slabs):
                box[1, 1] = min(box[1, 1], _across(slabs[lane], frame, box[1, 2])[0] - _play(slabs[lane]))
            if lane == 0:
                box[0, 1] = min(box[0, 1], box[1, 1] - upright.THINNEST)
            if box[1, 1] - box[0, 1] > 0.001:
                parts.append(between(box, f"side{lane}_{len(parts)}"))
    for side, limit in ((0, right + PLAY), (1, left - PLAY)):
        for box in boxes_over(points[raised & ends & ((points[:, 0] < 0) == side)], floor, 0):
            box[side, 0] = limit
            parts.append(between(np.sort(box, axis=0), f"end{side}"))
    low, high = upright.span(np.r_[np.percentile(points, [1, 99], axis=0), corners[::2]], 0)
    # A foot that shows on one side only is taken to be as wide on the other.
    if min(-low[1], high[1]) < FOOT:
        high[1] = max(high[1], -low[1], FOOT)
        low[1] = -high[1]
    base = between([(*low[:2], 0), (*high[:2], floor)], "floor")
    return Fitted("rack", _trimmed(frame.replace(parts=(base, *parts)), sights))


def _face(boxes: Sequence[Array]) -> float:
    """The area that boxes turn to a slab [m^2]."""
    return float(sum(np.ptp(box, axis=0)[::2].prod() for box in boxes))


def _play(slab: Solid) -> float:
    """None for one that leans, as it rests on the rack."""
    return PLAY if rotation(slab.quat)[2, 2] > 0.9999 else 0.0002


def with_cover(solid: Solid, piece: Cloud) -> Solid:
    """With boxes over points that belong to it and that its shape leaves out."""
    boxes = boxes_over(solid.local(piece.points), None, 2)
    for box in boxes:
        box[0, 2] = max(box[0, 2], 0.001)
    extras = [
        replace(between(box, f"part{len(solid.parts) + i}"), rgb=piece.colour())
        for i, box in enumerate(boxes)
    ]
    return solid.replace(parts=(*solid.parts, *extras))
