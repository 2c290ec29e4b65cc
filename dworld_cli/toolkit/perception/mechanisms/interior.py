"""Looking inside: the walls, floor and shelves of a hollow that stands open, and where to see them from."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.mechanism import JointHypothesis, JointKind, Mechanism, MovingPart, PartRole
from dworld_cli.formats.records.twin import Pose, Viewpoint
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.active.viewpoints import looking_at
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.mechanisms import articulation, boxes
from dworld_cli.toolkit.perception.mechanisms.fronts import BOARD, WALL

FEWEST = 40
TRAY = 0.004
"""The thickness of a drawer's walls [m]."""
THICKEST, AJAR_RAD = 0.045, 0.5
SEEN = 0.25
"""The share of a hollow that the views have to see through for it to count as explored."""


def measured(
    mechanism: Mechanism, part: MovingPart, cloud: PointCloud, images: Sequence[RangeImage]
) -> MovingPart:
    """With what the views show of its hollow, if it stands open enough at its `position`."""
    joint, frame = part.joint, boxes.frame_of(mechanism) @ boxes.frame_of(part)
    if joint.hollow is None or joint.panel is None or part.explored:
        return part
    hollow, panel, up = np.array(joint.hollow), np.array(joint.panel), int(frame[2, :3].argmax())
    if joint.role is PartRole.DRAWER:
        frame = frame @ articulation.motions(joint, np.array([part.position]))[0]
    grid = np.stack(np.meshgrid(*np.linspace(hollow[0], hollow[1], 9)[1:-1].T), -1)
    if boxes.seen_through(images, boxes.moved(frame, grid)).mean() < SEEN:
        return part
    local = boxes.seen_from(frame, cloud)
    if joint.role is PartRole.DRAWER:
        zone = boxes.grown(panel, (0.015, 0.02, 0.004))
        zone[0, 2] = WALL - part.position
        local = local[boxes.inside(zone, local.points)]
        hollow, panel = _tray(hollow, panel, local)
    else:
        local = local[boxes.inside(boxes.grown(hollow, WALL), local.points)]
    hollow, shelves = _walls(hollow, local, int(np.ptp(panel, axis=0).argmin()), up, joint.role)
    if joint.role is PartRole.DOOR:
        # No camera sees a ceiling, but for its edge. The hand has to keep under it.
        edge = local[
            (local.normals[:, 2] > 0.8)
            & (local.z > panel[0, 2] - 2 * BOARD)
            & (local.points[:, 1] > 0.75 * hollow[1, 1])
        ]
        across = edge.points[np.abs(edge.points[:, 0] - hollow.mean(0)[0]) < np.ptp(hollow[:, 0]) / 3, 1]
        hollow[1, 1] = (
            np.percentile(across, 3) if len(across) > FEWEST else hollow[1, 1] - WALL / 2
        ) - WALL / 2
    if joint.role is PartRole.LID:
        rim = boxes.seen_from(frame, cloud)
        rim = rim[boxes.inside(boxes.grown(panel, 0.02 * np.eye(3)[up] + 0.002), rim.points)]
        rim = rim[(rim.normals[:, up] > 0.7) & (rim.points[:, up] < panel[1, up] - boxes.LEVEL)]
        for height, _ in boxes.levels(rim.points[:, up], FEWEST)[:1]:
            panel[0, up] = hollow[1, up] = height
    part = part.with_joint(joint.replace(hollow=boxes.stored(hollow), panel=boxes.stored(panel)))
    return part.replace(explored=True, shelves=[boxes.stored(each) for each in shelves])


def swung(mechanism: Mechanism, part: MovingPart, cloud: PointCloud) -> MovingPart:
    """A door that stands open on an upright hinge, as thick as its two faces or its upper edge show it."""
    joint = part.joint
    if (
        not (joint.panel and joint.hollow and joint.axis[1])
        or joint.role is not PartRole.DOOR
        or part.position < AJAR_RAD
    ):
        return part
    panel, hollow, case = np.array(joint.panel), np.array(joint.hollow), boxes.frame_of(mechanism)
    cloud = cloud[~boxes.inside(boxes.grown(mechanism.bulk[0], WALL), boxes.seen_from(case, cloud).points)]
    frame = case @ boxes.frame_of(part) @ articulation.motions(joint, np.array([part.position]))[0]
    local = boxes.seen_from(frame, cloud)
    local = local[
        boxes.inside(boxes.upright(boxes.grown(panel[:, :2], WALL), -THICKEST, THICKEST / 2), local.points)
    ]
    front, back = (local.points[side * local.up > 0.9] for side in (1, -1))
    edge = local.points[(local.normals[:, 1] > 0.7) & (local.points[:, 1] > panel[1, 1] - WALL)]

    def off(points: Array, others: Array) -> Array:
        """From the line through the others, since the door's angle may be a little off."""
        return points[:, 2] - np.polyval(np.polyfit(others[:, 0], others[:, 2], 1), points[:, 0])

    if min(len(front), len(back)) > 5 * FEWEST:
        thickness = float(np.median(off(front, back)))
    elif len(edge) > FEWEST:
        thickness = float(np.ptp(span(off(edge, edge), 10)) / 0.8)
    else:
        return part
    panel[0, 2] = -np.clip(thickness, BOARD, THICKEST)
    hollow[1, 2] = hollow[1, 2] if part.explored else panel[0, 2]
    return part.with_joint(joint.replace(panel=boxes.stored(panel), hollow=boxes.stored(hollow)))


def lying(part: MovingPart, pose: Pose, table: float, cloud: PointCloud) -> tuple[MovingPart, Pose]:
    """A lid that has been set down on the table near `pose`: with the thickness that shows there, and at rest."""
    assert part.joint.panel and part.joint.hollow
    panel, frame = np.array(part.joint.panel), geometry.pose_matrix(pose)
    over = boxes.inside(boxes.grown(panel, (-WALL, -WALL, 2.5 * BOARD)), boxes.seen_from(frame, cloud).points)
    heights = boxes.levels(cloud.z[over & (cloud.up > 0.8)] - table, 3 * FEWEST)
    if not heights or frame[2, 2] < 0.99 or frame[2, 3] - table > 4 * BOARD:
        return part, pose
    panel[0, 2] = panel[1, 2] - max(heights[0][0], boxes.LEVEL)
    resting = pose.replace(pos=geometry.vec3((*pose.pos[:2], table - panel[0, 2])))
    return part.with_joint(part.joint.replace(panel=boxes.stored(panel))), resting


def _tray(hollow: Array, panel: Array, local: PointCloud) -> tuple[Array, Array]:
    """A drawer's width and the height of its sides, and its front's, from the points that stand out of the case."""
    front, sides = local[local.z > -BOARD], local[local.z < -2.5 * BOARD]
    if len(sides) > FEWEST:
        hollow[:, 0] = boxes.grown(span(sides.points[:, :1], 0.5), -TRAY)[:, 0]
        outer = np.abs(sides.points[:, :1] - hollow[:, 0]).min(1) < WALL
        hollow[1, 1] = np.percentile(sides.points[outer, 1], 92)
    if len(front) > FEWEST:
        panel[:, 0] = span(front.points[:, 0], 0.5)
        panel[1, 1] = max(np.percentile(front.points[:, 1], 97), hollow[1, 1])
    return hollow, panel


def _walls(
    hollow: Array, local: PointCloud, mouth: int, up: int, role: PartRole
) -> tuple[Array, list[Array]]:
    """Each wall goes to the farthest broad plane that faces inwards. Nearer ones are contents, or shelves."""
    fitted, shelves = hollow.copy(), []
    for axis, end in np.ndindex(3, 2):
        if (axis, end) == (up if role is PartRole.DRAWER else mouth, 1):
            continue
        sign = 2 * end - 1
        facing = local.points[-sign * local.normals[:, axis] > 0.8]
        if not (planes := boxes.levels(facing[:, axis], FEWEST)):
            continue
        # What lies in the hollow hides its walls, and is narrower than they are.
        others = np.arange(3) != axis
        shares = {
            at: (
                np.ptp(span(facing[np.abs(facing[:, axis] - at) < boxes.LEVEL], 3), axis=0)
                / np.ptp(hollow, axis=0)
            )
            for at, _ in planes
        }
        # Over a drawer, the edge of the case's top faces the same way as its back.
        least = 0.5 if role is PartRole.DRAWER and axis == mouth else 0.15
        broad = [
            at for at, share in shares.items() if share[others].max() > 0.55 and share[others].min() > least
        ]
        if broad and sign * ((wall := sign * max(sign * at for at in broad)) - hollow.mean(0)[axis]) > 0:
            fitted[end, axis] = wall
        if (axis, end, role) == (up, 0, PartRole.DOOR):
            shelves = [at for at in broad if fitted[0, up] + 4 * BOARD < at < hollow[1, up] - 2 * BOARD]
    if np.ptp(fitted, axis=0).min() < BOARD or (fitted[1] < fitted[0]).any():
        return hollow, []
    boards = [fitted.copy() for _ in shelves]
    for shelf, height in zip(boards, shelves, strict=True):
        shelf[:, up] = height - WALL, height
    return fitted, boards


def viewpoints(
    mechanism: Mechanism, part: MovingPart, joint: JointHypothesis, position: float
) -> list[Viewpoint]:
    """From which its hollow shows, with its joint at `position`."""
    assert joint.hollow and joint.panel
    frame, hollow = boxes.frame_of(mechanism) @ boxes.frame_of(part), np.array(joint.hollow)
    middle, reason = hollow.mean(0), f"{part.name}: what is inside"
    far = 0.2 + 0.45 * float(np.ptp(hollow, axis=0).max())
    away = middle - joint.pivot if joint.kind is JointKind.HINGE else -np.array(joint.axis)
    away = frame[:3, :3] @ away * (1, 1, 0)
    if joint.role is PartRole.DRAWER:
        target = boxes.moved(frame, (*middle[:2], position / 2))
        return [looking_at(target, frame[:3, 2], 15, reason, far, part.name)]
    target = boxes.moved(frame, middle)
    if joint.role is PartRole.LID:
        return [looking_at(target, away if away.any() else target, 12, reason, far, part.name)]
    target[2] -= np.ptp(hollow[:, 1]) / 4
    sides = (frame[:3, 2] + share * away / np.linalg.norm(away + 1e-9) for share in (0.45, -0.1))
    return [
        looking_at(target, side, degrees, reason, far, part.name)
        for side, degrees in zip(sides, (50, 65), strict=True)
    ]
