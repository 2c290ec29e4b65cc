"""A stand around the lower part of upright slabs, such as a rack: a floor, and boxes that leave them free to rise."""

from collections.abc import Iterator, Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.fitting.hypothesis import Hypothesis, Subject
from dworld_cli.toolkit.perception.fitting.refinement import Refinement, refine
from dworld_cli.toolkit.perception.geometry import upright
from dworld_cli.toolkit.perception.geometry.convex import Convex
from dworld_cli.toolkit.perception.geometry.shapes import SLAB
from dworld_cli.toolkit.perception.geometry.solids import Part, Solid, between, yawed
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, joined_to
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage

PRICE = -0.45
"""Any other shape of these points would pass through the slab."""
FEWEST = 10
FOOT, FLOOR = 0.016, 0.002
"""Its foot reaches at least this far to each side, and is this thick unless it shows [m]: a thin one is lost
in the table's noise."""
PLAY = 0.0015
"""The room left on either side of a slab [m]."""


def propose(subject: Subject) -> Iterator[Hypothesis]:
    piece, around, table = subject.evidence.cloud, subject.around, subject.table
    slabs = [
        shape
        for each in subject.found
        if isinstance(shape := each.shape, Convex) and _holds(piece, shape, table)
    ]
    if not slabs or not len(around):
        return
    apart = np.min([_beside(slab.solid(), around.points) for slab in slabs], axis=0)
    near = (apart < 0.05) & (around.z < piece.z.max() + 0.003)
    near[near] = (apart[near] < 0.015) | joined_to(piece, around[near], 0.007)
    if len(cloud := around[near]) < FEWEST:
        return
    level = cloud.z[(cloud.up > 0.8) & (cloud.z < table + 0.02)]
    floor = max(float(np.median(level)) - table, FLOOR) if len(level) > 2 * FEWEST else FLOOR
    standing = [_down_to(slab, table + floor) for slab in slabs]
    fit = _trimmed(_around(cloud, standing, table, floor), subject.evidence.images)
    yield Hypothesis("rack", fit.solid, subject.evidence, fit.solid.rgb, PRICE, fit.outline)


def _beside(slab: Solid, points: Array) -> Array:
    return np.asarray((np.abs(slab.local(points)) - slab.parts[0].size)[:, :2].max(1))


def _holds(piece: PointCloud, shape: Convex, table: float) -> bool:
    """Whether a piece lies against the lower part of a thin box that stands on its edge."""
    if shape.kind != "box":
        return False
    slab, top = shape.solid(), shape.corners[:, 2].max()
    length, width, _ = 2 * slab.parts[0].half
    if width > SLAB * min(length, top - table) or rotation(slab.quat)[2, 2] < 0.95:
        return False
    beside = _beside(slab, piece.points)
    low = shape.corners[:, 2].min() - 0.04 < piece.z.max() < top - 0.015
    return bool(low and np.sum(beside < 0.012) >= FEWEST and np.mean(beside < 0.05) > 0.9)


def _down_to(shape: Convex, height: float) -> Solid:
    return shape.pushed(shape.underside, shape.corners[:, 2].min() - height).solid()


def _around(cloud: PointCloud, slabs: Sequence[Solid], table: float, floor: float) -> Solid:
    along, middle = rotation(slabs[0].quat)[:, 0], np.array([slab.pos for slab in slabs]).mean(0)
    frame = Solid("rack", (), (*middle[:2], table), yawed(np.arctan2(along[1], along[0])), cloud.colour())
    slabs = sorted(slabs, key=lambda slab: frame.local(np.asarray(slab.pos))[1])
    points, feet = frame.local(cloud.points), np.concatenate([frame.local(s.corners()[::2]) for s in slabs])
    # Each slab's own middle, at each point's height, divides the points into lanes.
    facing = [np.sign(rotation(slab.quat)[:, 1] @ rotation(frame.quat)[:, 1]) for slab in slabs]
    across = np.array(
        [slab.local(cloud.points)[:, 1] * sign for slab, sign in zip(slabs, facing, strict=True)]
    )
    raised = (points[:, 2] > floor + cloud.slack) & (np.abs(across).min(0) > slabs[0].parts[0].half[1])
    lanes = [points[raised & ((across > 0).sum(0) == lane)] for lane in range(len(slabs) + 1)]
    for seen, unseen in ((0, -1), (-1, 0)):
        # The slabs hide most of the far side, which is taken to be like the near one.
        if len(lanes[unseen]) < 0.5 * len(lanes[seen]):
            lanes[unseen] = lanes[seen] * [1, -1, 1]
    parts: list[Part] = []
    for lane, own in enumerate(lanes):
        if len(own) >= FEWEST:
            box = upright.span(own, 3)
            box[0, 2] = floor
            if lane > 0:
                box[0, 1] = _across(slabs[lane - 1], frame, box[1, 2])[1]
                box[1, 1] = max(box[1, 1], box[0, 1] + upright.THINNEST)
            if lane < len(slabs):
                box[1, 1] = _across(slabs[lane], frame, box[1, 2])[0]
                box[0, 1] = box[0, 1] if lane else min(box[0, 1], box[1, 1] - upright.THINNEST)
            parts += [between(box, f"side{lane}")] if box[1, 1] - box[0, 1] > 0.001 else []
    low, high = upright.span(np.r_[upright.span(points, 2), feet], 0)
    if min(-low[1], high[1]) < FOOT:
        high[1] = max(high[1], -low[1], FOOT)
        low[1] = -high[1]
    return frame.replace(parts=(between([(*low[:2], 0), (*high[:2], floor)], "floor"), *parts))


def _across(slab: Solid, frame: Solid, height: float) -> Array:
    """The least and greatest y, in the holder's frame, of the room for a slab up to `height`."""
    corners = frame.local(slab.corners())
    foot, head = corners[::2], corners[1::2]
    share = np.clip((height - foot[:, 2:]) / (head - foot)[:, 2:], 0, 1)
    # One that leans rests on the holder.
    play = PLAY if rotation(slab.quat)[2, 2] > 0.9999 else 0.0002
    return upright.span(np.r_[foot, foot + share * (head - foot)][:, 1], 0) + np.array([-play, play])


def _trimmed(holder: Solid, images: Sequence[RangeImage]) -> Refinement:
    """With its outer faces moved to where the images have them; those towards a slab stay."""
    corners = np.array([upright.span(part.corners(), 0) for part in holder.parts])
    loose = np.zeros(corners.shape, bool)
    loose[0, :, :2] = loose[1:, :, 0] = loose[1:, 1, 2] = True
    loose[1:2, 0, 1] = corners[1:2, 1, 1] < 0
    loose[1:][-1:, 1, 1] = corners[1:][-1:, 0, 1] > 0

    def build(shifts: Array) -> list[Part]:
        moved = corners.copy()
        moved[loose] += shifts
        moved[:, 0] = np.minimum(moved[:, 0], corners[:, 1] - 0.002)
        moved[:, 1] = np.maximum(moved[:, 1], corners[:, 0] + 0.002)
        return [between(box, part.name) for box, part in zip(moved, holder.parts, strict=True)]

    still, reaches = np.empty((0, 6)), (0.008, 0.005, 0.003)
    return refine(holder, images, build, np.zeros(loose.sum()), still, reaches=reaches)
