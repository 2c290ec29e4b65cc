"""Handles: small things that stand out of a face, each as the piece to hold and what joins that to the face."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.mechanisms import boxes
from dworld_cli.toolkit.perception.mechanisms.cases import Face

LEAST_STAND, MOST_STAND = 0.011, 0.07
"""How far a handle stands out [m]. On a large face it may stand out farther, by a third of the face."""
FARTHEST_STAND, ROOT = 0.13, 0.025
"""On a side it may stand out this far, if it is seen to come this near to the face."""
WIDEST = 0.06
THINNEST = 0.006
OFF_THE_TABLE = 0.01


@dataclass(frozen=True, eq=False)
class Handle:
    pieces: list[Array]
    """Boxes in its face's frame turned by `twist`. The first is the one to hold."""
    twist: float
    cloud: PointCloud
    """In the face's frame."""

    @property
    def bounds(self) -> Array:
        return boxes.around(boxes.about_z(self.twist), self.pieces[0])


def protrusions(face: Face, cloud: PointCloud) -> list[PointCloud]:
    """In the face's frame: what stands out of it and is small, clear of the table, and nothing's but its own."""
    local, most = (
        boxes.seen_from(face.frame, cloud),
        max(MOST_STAND, np.ptp(face.bulk, axis=0)[:2].min() / 2.5),
    )
    rooted = most if face.is_top else max(most, FARTHEST_STAND)
    zone = boxes.upright(boxes.grown(face.bulk[:, :2], 0.03), 0, rooted + 0.02)
    local = local[boxes.inside(zone, local.points) & (local.z > 0.004 + 2 * local.noise)]
    found = []
    for piece in (local[members] for members in clumps(local, 12, 0.006)):
        low, high = span(piece.points, 2)
        on_it = boxes.inside(boxes.grown(face.bulk[:, :2], 0.008), np.array([low, high])[:, :2]).all()
        # Depth may drape a long bar down to the table. What stands there has no bridge to the face.
        bridge = (piece.z < ROOT) & (piece.normals[:, 1] > 0.6) & (piece.points[:, 1] > 3 * OFF_THE_TABLE)
        bridged = bridge.sum() > 4 and piece.z.min() < ROOT / 2 and np.percentile(piece.z, 25) > ROOT
        clear = face.is_top or low[1] > OFF_THE_TABLE or bridged
        farthest = rooted if piece.z.min() < ROOT else most
        if on_it and clear and LEAST_STAND < high[2] < farthest and low[2] < 0.75 * farthest:
            found.append(piece)
    return found


def find_handles(face: Face, cloud: PointCloud, images: Sequence[RangeImage]) -> list[Handle]:
    handles = (_fitted(face, piece, images) for piece in protrusions(face, cloud))
    found = sorted(
        (each for each in handles if np.ptp(each.pieces[0], axis=0)[:2].min() < WIDEST),
        key=lambda each: -len(each.cloud),
    )
    # A post or a scrap of a bar that the depth has cut off is no handle of its own.
    return [
        each
        for i, each in enumerate(found)
        if face.is_top or not any(_gap(each.bounds, other.bounds) < 0.02 for other in found[:i])
    ]


def _gap(one: Array, other: Array) -> float:
    return float(np.maximum(one[0] - other[1], other[0] - one[1])[:2].max())


def _fitted(face: Face, piece: PointCloud, images: Sequence[RangeImage]) -> Handle:
    stand = float(np.percentile(piece.z, 93))
    outer = piece.points[piece.z > min(0.6 * stand, stand - THINNEST)]
    twist = boxes.grain(outer)
    turned, square = (
        np.ptp(span(outer @ boxes.about_z(angle)[:3, :3], 3), axis=0)[:2] for angle in (twist, 0)
    )
    twist *= bool(turned.prod() < 0.65 * square.prod())
    turn = boxes.about_z(twist)
    outline, whole = (span(points @ turn[:3, :3], 2)[:, :2] for points in (outer, piece.points))
    outline = boxes.grown(outline, np.maximum(THINNEST - np.ptp(outline, axis=0), 0) / 2)
    long = int(np.ptp(outline, axis=0).argmax())
    behind = max(stand - np.ptp(outline, axis=0).min(), 0)
    along = np.arange(whole[0, long], whole[1, long] + boxes.CELL, boxes.CELL)
    gap = np.tile((*outline.mean(0), behind / 2), (len(along), 1))
    gap[:, long] = along
    free = boxes.seen_through(images, boxes.moved(face.frame @ turn, gap))
    solid = np.convolve(np.pad(free, 2, "edge"), np.ones(5), "valid") < 2
    if behind < THINNEST or solid.mean() > 0.8:
        return Handle([boxes.upright(outline, 0, stand)], twist, piece)
    pieces = [boxes.upright(outline, behind, stand)]
    for first, last in np.flatnonzero(np.diff(np.r_[0, solid, 0])).reshape(-1, 2):
        pieces.append(boxes.upright(outline, 0, behind))
        pieces[-1][:, long] = along[first] - boxes.CELL / 2, along[last - 1] + boxes.CELL / 2
    return Handle(pieces, twist, piece)
