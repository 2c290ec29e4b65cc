"""Places that are out of the way of moving parts, and from which those show."""

from typing import TYPE_CHECKING

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.toolkit.mechanisms import parts
from dworld_cli.toolkit.motion import free_placement, looking, poses

if TYPE_CHECKING:
    from dworld_cli.toolkit.skills import Step

ROOM_M = 0.02
HAND_M = 0.05
"""Beyond what a part sweeps, for the hand on it."""
MOST_PLACES = 8


def places(start: ChunkStart, body: str, box: poses.OrientedBox) -> list[Array]:
    """Free points of the table for a body, clear of all that the drawers, doors and lids sweep; the best first."""
    radius = float(np.hypot(*box.half[:2])) + ROOM_M
    if not (free := free_placement.free_places(start, body, radius, box.centre)):
        return []
    swept = (part.distances(start.qpos, np.array(free)) for part in parts.every_shutter(start.world))
    apart = np.min([np.full(len(free), np.inf), *swept], axis=0)
    order = np.argsort(-np.digitize(apart, (radius, radius + HAND_M)), kind="stable")
    return [free[i] for i in order[:MOST_PLACES]]


def view_of_handle(start: ChunkStart, step: "Step") -> Viewpoint:
    """From the side to which it stands out, with the part around it in view."""
    world, data, part = start.world, start.world.posed(start.qpos), step.target or step.object
    middle = predicates.centre(world, data, part)
    if not (site := parts.handle_of(world, part)):
        return looking.viewpoint_on(middle, poses.near_side(start.robot, middle))
    point, out = data.site(site).xpos.copy(), data.site(site).xmat[2::3]
    if out[2] > 0.7:
        return looking.viewpoint_on(point, poses.near_side(start.robot, point), slant=0.35)
    return looking.viewpoint_on(
        point, out + 0.5 * poses.level(poses.near_side(start.robot, point)), slant=0.7
    )
