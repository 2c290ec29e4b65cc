"""Sliding a body over the table with the finger tips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Action
from dworld_cli.toolkit.motion import grasping, poses
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.poses import UP
from dworld_cli.toolkit.motion.search import clearance, ranked
from dworld_cli.twin import distance
from dworld_cli.twin.world import World

STAND_OFF_M = 0.012
"""Between the fingers and the body as they come down."""
FLOOR_M, HAND_M = 0.007, 0.14
RETREAT_M = 0.15
"""High enough for the wrist camera to see the whole body."""


@dataclass(frozen=True, eq=False)
class Stroke:
    """A straight push at right angles to one side of a body's box."""

    body: str
    direction: Array
    length: float
    """How far the side is to move [m]."""
    offset: Array
    """From the middle of the box to a point on the line of the push."""
    spread: float
    """Between the fingers [m]. A body whose weight lies between them slides without turning."""
    lean: float = 0.0
    """Of the hand, forwards over the body, which keeps the wrist from what stands behind [rad]."""
    arm: str = ""
    pose: Array | None = None
    """Of the tool as the fingers meet the side."""


def weight_offset(start: ChunkStart, body: str) -> Array:
    """From the middle of a body's box to its centre of mass, in the world."""
    data = start.world.posed(start.qpos)
    return data.xipos[start.world.body(body)] - poses.body_box(start.world, data, body).centre


def balance_parameters(world: World, body: str) -> list[str]:
    """Those that move the body's centre of mass."""
    return [
        name
        for name, parameter in world.twin.parameters.items()
        if np.ptp(parameter.range)
        and any(b.field.startswith(f"body.{body}.ipos") for b in parameter.bindings)
    ]


def _front(start: ChunkStart, arm: str, joints: Array, direction: Array, top: float) -> float:
    """How far the parts of the hand below `top` stand out from the tool along a direction [m]."""
    world, qpos = start.world, start.qpos.copy()
    assert world.rig
    world.rig.place(qpos, joints)
    data = world.posed(qpos)
    corners, tool = (
        distance.corners(world.model, data, world.geoms_of(arm)),
        data.site_xpos[world.rig.tools[arm]],
    )
    near = (corners[:, 2] < top) & (np.linalg.norm(corners - tool, axis=1) < 0.1)
    return float(np.max((corners[near] - tool) @ direction, initial=0))


def half_width(start: ChunkStart) -> float:
    """Of the widest hand, along the line on which its fingers close [m]."""
    world, data = start.world, start.world.posed(start.qpos)
    assert world.rig
    widest = 0.0
    for arm, site in world.rig.tools.items():
        corners = distance.corners(world.model, data, world.geoms_of(arm)) - data.site_xpos[site]
        local = corners @ data.site_xmat[site].reshape(3, 3)
        widest = max(widest, np.abs(local[np.linalg.norm(local, axis=1) < HAND_M, 1]).max())
    return float(widest)


def reachable(start: ChunkStart, wanted: Stroke) -> list[Stroke]:
    """The stroke with each arm and pose that can make it without touching anything else; best first."""
    robot, direction = start.robot, wanted.direction
    box = poses.body_box(start.world, start.world.posed(start.qpos), wanted.body)
    along = np.cross(UP, direction)
    # A round body bulges in between the fingers.
    behind = np.sqrt(box.extent(direction) ** 2 - box.round * (wanted.spread / 2) ** 2)
    side = box.centre + along * (along @ wanted.offset) - direction * behind
    approach, options = -UP * np.cos(wanted.lean) - direction * np.sin(wanted.lean), []
    for arm, closing in ((arm, sign * along) for arm in robot.arms for sign in (1, -1)):
        pose = poses.tool_pose(
            [*side[:2], box.bottom + robot.profile.arms[arm].gripper.reach_m + FLOOR_M], closing, approach
        )
        first = poses.reach(robot, arm, poses.shifted(pose, -direction * 2 * STAND_OFF_M), start.targets)
        if (
            first is None
            or poses.reach(robot, arm, poses.shifted(pose, direction * wanted.length), first) is None
        ):
            continue
        closure = grasping.closure_for(start, arm, wanted.spread)
        robot.set_closure(first, arm, closure)
        pose = poses.shifted(pose, -direction * _front(start, arm, first, direction, box.top))
        options.append(
            (replace(wanted, arm=arm, pose=pose), clearance(start, arm, first, [wanted.body]), first)
        )
    return ranked(start, options)


def actions(start: ChunkStart, stroke: Stroke) -> Sequence[Action]:
    """Come down beside the body, push, and back off and up. `stroke` is one from `reachable`."""
    assert stroke.pose is not None
    arm, direction = stroke.arm, stroke.direction
    behind = poses.shifted(stroke.pose, -direction * STAND_OFF_M)
    path = Path(start).park_others(arm)
    path.travel(arm, poses.shifted(behind, UP * 0.03), grasping.closure_for(start, arm, stroke.spread))
    path.line(arm, behind).line(arm, poses.shifted(stroke.pose, direction * stroke.length), CAREFUL_SPEED)
    return path.wait().shift(arm, -direction * STAND_OFF_M).rise(arm, RETREAT_M).actions
