"""The ways in which a shut front may open, from where its handle is: drawers, doors and lids."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.mechanism import JointHypothesis, JointKind, MovingPart, PartRole
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mechanisms import boxes
from dworld_cli.toolkit.perception.mechanisms.cases import Case, Face
from dworld_cli.toolkit.perception.mechanisms.handles import Handle

BOARD, WALL = 0.01, 0.008
"""The thicknesses that an unseen front and an unseen wall are given [m]."""
DRAWN, SLID = 0.8, 0.9
"""The share of its case's depth by which a drawer is taken to come out, and of its own width a sliding door."""
DOOR_RAD, LID_RAD = 1.6, 1.8
"""A lid has to pass the vertical to stay up."""
LEAF_RAD, LEVER_RAD = 1.2, 1.5
NAMED = 2.0
"""What the task's word for a part adds to the logarithm of a prior."""
STEP = 0.004
"""A front that is this much out of the plane of what is beside it [m] ends there."""
_AXES = np.eye(3)


def moving_part(
    case: Case, face: Face, handle: Handle, hypotheses: Sequence[JointHypothesis], rgb: Sequence[float]
) -> MovingPart:
    """With the likeliest hypothesis chosen. It is named once its mechanism is."""
    pose = geometry.as_pose(np.linalg.inv(case.frame) @ face.frame)
    return MovingPart(
        name="",
        pos=pose.pos,
        quat=pose.quat,
        handle=[boxes.stored(piece) for piece in handle.pieces],
        twist=round(handle.twist, 4),
        rgb=geometry.vec3(np.round(rgb, 2)),
        handle_rgb=geometry.vec3(np.round(handle.cloud.colour(), 2)),
        hypotheses=sorted(hypotheses, key=lambda each: -each.log_prior),
    )


def hypothesis(
    role: PartRole, panel: Array, hollow: Array, prior: float, axis: Array, travel: float, pivot: Array | None = None
) -> JointHypothesis:  # fmt: skip
    """Of a slide, or with a `pivot` of a hinge."""
    return JointHypothesis(
        role=role,
        kind=JointKind.SLIDE if pivot is None else JointKind.HINGE,
        axis=geometry.vec3(axis),
        pivot=geometry.vec3(np.zeros(3) if pivot is None else pivot),
        range=(0.0, round(float(travel), 4)),
        panel=boxes.stored(panel),
        hollow=boxes.stored(hollow),
        log_prior=round(float(prior), 2),
    )


def hinged(role: PartRole, panel: Array, hollow: Array, prior: float, axis: int, end: int) -> JointHypothesis:
    """At one end of the panel along an axis."""
    pivot, inwards = panel.mean(0), _AXES[axis] * (1 - 2 * end)
    pivot[axis] = panel[end, axis]
    turn = np.cross(inwards, _AXES[np.ptp(panel, axis=0).argmin()])
    return hypothesis(role, panel, hollow, prior, turn, LID_RAD if role is PartRole.LID else DOOR_RAD, pivot)


def board(face: Face, outline: Array) -> tuple[Array, Array]:
    """The panel with that (2, 2) outline in a face, and the hollow behind it."""
    hollow = boxes.upright(boxes.grown(outline, -WALL), face.bulk[0, 2] + WALL, -BOARD)
    return boxes.upright(outline, -BOARD, 0), hollow


def drawer(face: Face, outline: Array, prior: float) -> JointHypothesis:
    return hypothesis(PartRole.DRAWER, *board(face, outline), prior, _AXES[2], -DRAWN * face.bulk[0, 2])


def fronts_on(
    case: Case, face: Face, handles: Sequence[Handle], cloud: PointCloud, named: Collection[PartRole]
) -> list[MovingPart]:
    """One for each handle on a side; on a top, one for the likeliest. The rest may be things that stand there."""
    local, parts = boxes.seen_from(face.frame, cloud), []
    flat = local[(local.up > 0.8) & boxes.inside(boxes.upright(face.bulk[:, :2], -0.06, 0.01), local.points)]
    if face.is_top and handles:
        handles = [min(handles, key=lambda each: _oddness(face, each))]
    for handle in handles:
        outline = face.bulk[:, :2] if face.is_top else _outline(face, handle, handles, flat)
        ways = _lids(face, handle) if face.is_top else _fronts(face, outline, handle)
        hypotheses = [each.replace(log_prior=each.log_prior + NAMED * (each.role in named)) for each in ways]
        own = flat[boxes.inside(outline, flat.points[:, :2])]
        parts.append(moving_part(case, face, handle, hypotheses, own.colour() if len(own) else case.rgb))
    return parts


def leaf(case: Case, face: Face, handle: Handle) -> MovingPart:
    """A board that is all door. It shuts only its doorway."""
    panel = face.bulk.copy()
    panel[0, 1] = WALL
    across = _offsets(panel[:, :2], handle)[0]
    ways = [
        hinged(PartRole.DOOR, panel, boxes.grown(panel, -STEP), 3 * across * (1 - 2 * end), 0, end)
        for end in (0, 1)
    ]
    ways = [way.replace(range=(0.0, LEAF_RAD)) for way in ways]
    return moving_part(case, face, handle, ways, case.rgb).replace(explored=True, latch=_latch(handle))


def _latch(handle: Handle) -> JointHypothesis | None:
    """A level bar on one post at its end is a lever, whose other end goes down."""
    bar, *posts = handle.pieces
    length, height, _ = np.ptp(bar, axis=0)
    if len(posts) != 1 or length < 2 * height or abs(handle.twist) > 0.2:
        return None
    side = np.sign((posts[0] - bar).mean(0)[0])
    if abs((posts[0] - bar).mean(0)[0]) < length / 6:
        return None
    pivot = geometry.vec3((posts[0].mean(0)[0], *bar.mean(0)[1:]))
    return JointHypothesis(
        role=PartRole.KNOB, kind=JointKind.HINGE, axis=(0, 0, side), pivot=pivot, range=(0, LEVER_RAD)
    )


def _offsets(outline: Array, handle: Handle) -> Array:
    """(2,) from -1 to 1: where the handle is between the outline's edges."""
    return (handle.bounds.mean(0)[:2] - outline.mean(0)) / (np.ptp(outline, axis=0) / 2)


def _oddness(face: Face, handle: Handle) -> float:
    """A lid's handle is narrow, and on one of its centre lines."""
    narrow = np.ptp(handle.pieces[0], axis=0)[:2].min()
    return float(np.abs(_offsets(face.bulk[:, :2], handle)).min() + narrow / WALL / 10 + abs(handle.twist))


def _outline(face: Face, handle: Handle, handles: Sequence[Handle], flat: PointCloud) -> Array:
    """A side is shared out halfway between its handles. A front also ends where the plane has a step."""
    outline, own = face.bulk[:, :2].copy(), handle.bounds[:, :2]
    outline[0, 1] = WALL / 2
    for other in (each.bounds[:, :2] for each in handles if each is not handle):
        axis = int(np.maximum(own[0] - other[1], other[0] - own[1]).argmax())
        end = int(other[0, axis] > own[0, axis])
        halfway = (own.mean(0) + other.mean(0))[axis] / 2
        outline[end, axis] = (max, min)[end](outline[end, axis], halfway)
    flat = flat[boxes.inside(outline, flat.points[:, :2]) & (flat.noise < STEP)]
    if len(near := flat[boxes.inside(boxes.grown(own, 0.025), flat.points[:, :2])]) < 30:
        return outline
    for axis, end in np.ndindex(2, 2):
        band = flat[np.abs(flat.points[:, 1 - axis] - own.mean(0)[1 - axis]) < 0.03]
        out = (2 * end - 1) * (band.points[:, axis] - own[end, axis])
        sunk = (band.z < np.median(near.z) - STEP - band.noise)[out > 0][np.argsort(out[out > 0])]
        # The cut beyond which the sunk points most outnumber the others.
        lead = np.cumsum(np.where(sunk, 1, -1)[::-1])[::-1]
        if len(lead) and lead.max() > 40:
            outline[end, axis] = own[end, axis] + (2 * end - 1) * np.sort(out[out > 0])[lead.argmax()]
    return outline


def _fronts(face: Face, outline: Array, handle: Handle) -> Iterator[JointHypothesis]:
    (across, up), (width, height) = _offsets(outline, handle), np.ptp(handle.bounds, axis=0)[:2]
    aside, standing, middle = min(abs(across) / 0.4, 1.5), float(height > 1.5 * width), handle.bounds.mean(0)
    own, reach = outline.copy(), 1.6 * np.abs(outline[:, 1] - middle[1]).min() + WALL
    own[:, 1] = own[:, 1].clip(middle[1] - reach, middle[1] + reach)
    yield drawer(face, own, -2.5 * aside - 1.5 * standing)
    for end in (0, 1):
        # A door's handle is near its free edge.
        prior, own = -2.5 + 2 * aside * np.sign(across) * (1 - 2 * end) + standing, outline.copy()
        if across * (1 - 2 * end) > 0:
            edge = handle.bounds[1 - end, 0]
            own[1 - end, 0] = np.clip(own[1 - end, 0], edge - 5 * WALL, edge + 5 * WALL)
        yield hinged(PartRole.DOOR, *board(face, own), prior, 0, end)
        way, travel = _AXES[0] * (2 * end - 1), SLID * np.ptp(own[:, 0])
        yield hypothesis(PartRole.DOOR, *board(face, own), prior - 1.5, way, travel)
    if up > 0.3:
        yield hinged(PartRole.DOOR, *board(face, outline), -2.5 - 2 * aside, 1, 0)
    if handle.bounds[1, 1] > face.bulk[1, 1] - 2 * BOARD:
        panel, hollow = face.bulk.copy(), boxes.grown(face.bulk, -WALL)
        panel[0, 1] = hollow[1, 1] = face.bulk[1, 1] - BOARD
        yield hinged(PartRole.LID, panel, hollow, -0.5 - 2 * aside, 2, 0)


def _lids(face: Face, handle: Handle) -> Iterator[JointHypothesis]:
    offsets, (panel, hollow) = _offsets(face.bulk[:, :2], handle), board(face, face.bulk[:, :2])
    aside = np.minimum(np.abs(offsets) / 0.3, 1.5)
    loose = hypothesis(PartRole.LID, panel, hollow, -2 * aside.max(), _AXES[2], 0.1)
    yield loose.replace(kind=JointKind.LOOSE)
    for axis, end in np.ndindex(2, 2):
        prior = -1.5 + 1.5 * aside[axis] * np.sign(offsets[axis]) * (1 - 2 * end) - 2 * aside[1 - axis]
        yield hinged(PartRole.LID, panel, hollow, prior, axis, end)
        way, travel = _AXES[axis] * (2 * end - 1), SLID * np.ptp(panel[:, axis])
        yield hypothesis(PartRole.LID, panel, hollow, prior - 2, way, travel)
