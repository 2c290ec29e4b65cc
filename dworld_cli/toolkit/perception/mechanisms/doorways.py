"""Doors that stand on their own: an upright board with a handle, and the jambs beside it."""

from collections.abc import Iterator, Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.mechanism import Mechanism
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.mechanisms import boxes, fronts
from dworld_cli.toolkit.perception.mechanisms.cases import Case
from dworld_cli.toolkit.perception.mechanisms.handles import find_handles

THICK, SMALLEST, JAMB = 0.035, 0.12, 0.09
"""A board's thickness, which no view from its front shows; its least side; the widest jamb [m]."""
FEWEST = 400
MOST_BOARDS = 3
LINK = 0.015


def find_door(cloud: PointCloud, table: float, images: Sequence[RangeImage]) -> Mechanism | None:
    for board in _boards(cloud, table):
        face = board.sides[0]
        for handle in find_handles(face, cloud, images)[:1]:
            return Mechanism(
                category="frame",
                **dict(geometry.as_pose(board.frame)),
                bulk=[boxes.stored(box) for box in (board.bulk, *_jambs(board, cloud))],
                rgb=geometry.vec3(np.round(board.rgb, 2)),
                parts=[fronts.leaf(board, face, handle)],
            )
    return None


def _boards(cloud: PointCloud, table: float) -> Iterator[Case]:
    """Upright planes, by a Hough transform over their normals' bearings and then their offsets. x faces the views."""
    left = cloud[np.abs(cloud.up) < 0.2]
    for _ in range(MOST_BOARDS):
        bearings = np.arctan2(left.normals[:, 1], left.normals[:, 0])
        counts, edges = np.histogram(bearings, 72, (-np.pi, np.pi))
        facing = np.cos(bearings - edges[counts.argmax() :][:2].mean()) > 0.97
        own, left = left[facing], left[~facing]
        if len(own) < FEWEST:
            return
        own = own[clumps(own, 1, LINK)[0]]
        middle = own.points[:, :2].mean(0)
        normal = np.linalg.eigh(np.cov(own.points[:, :2].T))[1][:, 0]
        x, y = normal * np.sign(normal @ own.normals[:, :2].mean(0))
        frame = geometry.matrix((*middle, table), boxes.about_z(np.arctan2(y, x))[:3, :3])
        local = boxes.seen_from(frame, own)
        local = local[np.abs(local.points[:, 0]) < local.slack]
        if len(local) < FEWEST:
            continue
        bulk = span(local.points, 0.2)
        bulk[:, 0], bulk[0, 2] = (-THICK, 0), 0
        if np.ptp(bulk, axis=0)[1:].min() > SMALLEST:
            yield Case(frame, bulk, own.colour(), [])


def _jambs(board: Case, cloud: PointCloud) -> Iterator[Array]:
    local = boxes.seen_from(board.frame, cloud)
    local = local[boxes.inside(boxes.grown(board.bulk, (THICK, JAMB, JAMB)), local.points)]
    for end in (0, 1):
        beside = local.points[(2 * end - 1) * (local.points[:, 1] - board.bulk[end, 1]) > boxes.LEVEL]
        if len(beside) > FEWEST / 4 and np.ptp(beside[:, 2]) > SMALLEST:
            jamb = span(beside, 0.5)
            jamb[0, 0], jamb[:, 2] = (
                min(jamb[0, 0], -THICK),
                (0, max(jamb[1, 2], board.bulk[1, 2] + THICK / 2)),
            )
            yield jamb
