"""Fronts that stand open when they are first seen. Their joints show, so each has one hypothesis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.mechanism import MovingPart, PartRole
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.mechanisms import articulation, boxes, fronts
from dworld_cli.toolkit.perception.mechanisms.cases import Case, Face
from dworld_cli.toolkit.perception.mechanisms.handles import Handle, find_handles
from dworld_cli.toolkit.perception.mechanisms.interior import AJAR_RAD, THICKEST

LEAST_DRAWN = 0.03
LEAST_RAD = 0.3
_SLICE = 0.004


def open_drawer(case: Case, face: Face, cloud: PointCloud, images: Sequence[RangeImage]) -> MovingPart | None:
    """A tray that stands out of a side: two walls that run from the face to a front, and a floor between them."""
    local = boxes.seen_from(face.frame, cloud)
    zone = boxes.upright(boxes.grown(face.bulk[:, :2], 0.01), 0.008, -1.1 * face.bulk[0, 2] + 0.07)
    local = local[boxes.inside(zone, local.points) & (local.points[:, 1] > 0.006)]
    for tray in (local[members] for members in clumps(local, 150, 0.008)):
        root = tray.points[tray.z < LEAST_DRAWN]
        if len(root) < 20 or np.ptp(width := span(root[:, 0], 1)) < 0.35 * np.ptp(face.bulk[:, 0]):
            continue
        slices = np.arange(LEAST_DRAWN, tray.z.max() + _SLICE, _SLICE)
        rows = [tray.points[np.abs(tray.z - at) < _SLICE, 0] for at in slices]
        wide = [len(row) > 3 and np.ptp(row) > 0.85 * np.ptp(width) for row in rows]
        drawn = float(slices[len(wide) - 1 - np.argmax(wide[::-1])]) if any(wide) else 0.0
        body = tray[tray.z < drawn + _SLICE]
        if not drawn or np.ptp(heights := span(body.points[:, 1], 1)) < 0.025:
            continue
        # Something that only stands against the case may slant in any way.
        if np.mean(np.abs(body.normals).max(1) > 0.9) < 0.5:
            continue
        for at, _ in boxes.levels(body.z[(body.up > 0.8) & (body.z > drawn - 3 * _SLICE)], 40)[:1]:
            drawn = at
        outline = np.c_[span(body.points[:, 0], 0.5), heights]
        front = Face(
            face.frame @ geometry.matrix((0, 0, drawn), np.eye(3)), boxes.upright(outline, -drawn, 0)
        )
        joint = fronts.drawer(face, outline, 0)
        joint = joint.replace(range=(0.0, max(joint.range[1], round(drawn, 4))))
        handle = _handle_on(front, cloud, images, tray)
        return fronts.moving_part(case, face, handle, [joint], body.colour()).replace(
            position=round(drawn, 4)
        )
    return None


def open_door(case: Case, face: Face, cloud: PointCloud, images: Sequence[RangeImage]) -> MovingPart | None:
    """A side that the views see into, with a board that stands out from one of its upright edges."""
    (left, _, _), (right, height, _) = face.bulk
    mouth = np.stack(np.meshgrid(np.linspace(left, right, 12), np.linspace(0, height, 12), [-0.012]), -1)
    if boxes.seen_through(images, boxes.moved(face.frame, mouth)).mean() < 0.12:
        return None
    local = boxes.seen_from(face.frame, cloud)
    outside = ~boxes.inside(boxes.grown(face.bulk, 0.012), local.points)
    local, best = (
        local[outside & (np.abs(local.points[:, 1] - 0.6 * height) < 0.42 * height)],
        (0.0, 0, 0.0, 0.0),
    )
    angles, steps = np.arange(LEAST_RAD, 2.4, 0.02), np.arange(0.03, 1.1 * (right - left), 2 * _SLICE)
    for end, edge in enumerate((left, right)):
        plan = np.c_[(1 - 2 * end) * (local.points[:, 0] - edge), local.z]
        plan = plan[np.linalg.norm(plan, axis=1) < 1.1 * (right - left)]
        # A Hough transform, over lines through the edge.
        for angle in angles:
            along, off = (plan @ boxes.about_z(angle)[:2, :2]).T
            on = along[(np.abs(off) < fronts.BOARD) & (along > 0)]
            filled = np.histogram(on, steps)[0] > 2
            if (length := steps[np.argmin(np.r_[filled, False])]) > max(0.35 * (right - left), 0.05):
                best = max(best, (float(np.sum(on < length)), end, float(angle), float(length)))
    count, end, angle, length = best
    if not count:
        return None
    outline, inwards = np.array([[left, fronts.WALL / 2], [right, height]]), 1 - 2 * end
    plan = np.c_[inwards * (local.points[:, 0] - outline[end, 0]), local.z]
    slab = _slab(plan, angle, length, float(np.median(local.noise)))
    angle, length = (slab.angle, slab.length) if slab else (angle, length)
    outline[1 - end, 0] = np.clip(outline[end, 0] + inwards * length, left, right)
    panel, hollow = fronts.board(face, outline)
    panel[0, 2] = hollow[1, 2] = -slab.thickness if slab else -fronts.BOARD
    joint = fronts.hinged(PartRole.DOOR, panel, hollow, 0, 0, end)
    if slab:
        pivot = outline[end, 0] + inwards * slab.pivot[0], joint.pivot[1], slab.pivot[1]
        joint = joint.replace(pivot=geometry.vec3(pivot))
    joint = joint.replace(range=(0.0, max(joint.range[1], round(angle, 4))))
    front = Face(
        face.frame @ articulation.motions(joint, np.array([angle]))[0], boxes.upright(outline, -0.01, 0)
    )
    handle = _handle_on(front, cloud, images, local)
    return fronts.moving_part(case, face, handle, [joint], case.rgb).replace(position=round(angle, 4))


class _Slab(NamedTuple):
    angle: float
    length: float
    thickness: float
    pivot: Array


def _slab(plan: Array, angle: float, length: float, noise: float) -> _Slab | None:
    """A door whose thickness shows, from (N, 2) points about the corner where its outer face ends when it is shut.

    A thick door does not turn about that corner. Its hinge is the one point that the turn leaves in place.
    """
    near = plan @ boxes.about_z(angle)[:2, :2]
    kept = boxes.inside([(-THICKEST, -THICKEST), (length + THICKEST, THICKEST)], near)
    angle += float(np.clip(boxes.grain(near[kept]), -LEAST_RAD, LEAST_RAD))
    turn = boxes.about_z(angle)[:2, :2]
    along, off = (plan[kept] @ turn).T
    slices = np.floor(along / fronts.BOARD)
    # By the median, a handle or a window counts for nothing.
    inner, outer = np.median([span(off[slices == each], 3) for each in np.unique(slices)], axis=0)
    if angle < AJAR_RAD or not fronts.BOARD + 4 * noise < outer - inner < THICKEST:
        return None
    first, last = span(along[(off > inner - _SLICE) & (off < outer + _SLICE)], 0.2)
    pivot = np.linalg.solve(np.eye(2) - turn, turn @ (first, outer))
    return _Slab(angle, last - first, outer - inner, pivot) if np.abs(pivot).max() < THICKEST else None


def _handle_on(front: Face, cloud: PointCloud, images: Sequence[RangeImage], own: PointCloud) -> Handle:
    """Without one in sight, a patch of the front's upper part stands in: it can be pushed shut there."""
    patch: Array = boxes.grown(np.tile(np.array([0.3, 0.7]) @ front.bulk, (2, 1)), 0.005)
    patch[:, 2] = -fronts.BOARD, 0
    return next(iter(find_handles(front, cloud, images)), Handle([patch], 0.0, own))
