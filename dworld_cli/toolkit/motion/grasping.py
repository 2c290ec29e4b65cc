"""Grasps from above, and the chunk that takes one and lifts."""

from collections.abc import Iterator
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Closure, Held, Position, Predicate
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.search import Search, clearance, ranked

DEPTH_M = 0.034
"""How far below a body's top the tool goes, if that is not past its middle."""
SPARE_M = 0.012
"""Between each open finger and the body, where there is room."""
FIXED_JAW_SPARE_M = 0.008
MOST_LEAN = 0.3
FLOOR_M = 0.005
"""Between the finger tips and what the body stands on."""
LIFT_M = 0.06
MOST_PARTS = 6


@dataclass(frozen=True, eq=False)
class Grasp:
    arm: str
    pose: Array
    width: float
    """Of the body between the pads [m]."""
    closure: float
    """On the way in."""


def closure_for(start: ChunkStart, arm: str, width: float) -> float:
    """At which the pads are `width` apart."""
    return float(np.clip(1 - width / start.robot.profile.arms[arm].gripper.opening_m, 0, 1))


def grasps(start: ChunkStart, body: str) -> list[Grasp]:
    """Those that an arm can reach without touching anything else, best first."""
    box = poses.body_box(start.world, start.world.posed(start.qpos), body)
    if 2 * box.half[0] > max(arm.gripper.opening_m for arm in start.robot.profile.arms.values()):
        return part_grasps(start, body)
    return ranked(start, _options(start, box, box.bottom))


def part_grasps(start: ChunkStart, body: str) -> list[Grasp]:
    """Of a body's single boxes, such as a handle. The outermost come first, and leave its middle free."""
    world, data = start.world, start.world.posed(start.qpos)
    whole, model = poses.body_box(world, data, body), world.model
    parts = [
        poses.OrientedBox.upright(
            data.geom_xpos[geom], data.geom_xmat[geom].reshape(3, 3), model.geom_size[geom], False
        )
        for geom in world.geoms_of(body)
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_BOX
    ]
    cavities = world.twin.things[body].cavities if body in world.twin.things else []
    middle = data.site(cavities[0]).xpos if cavities else whole.centre
    parts.sort(key=lambda part: -float(np.linalg.norm((part.centre - middle)[:2])))
    return [
        grasp for part in parts[:MOST_PARTS] for grasp in ranked(start, _options(start, part, whole.bottom))
    ]


def _options(start: ChunkStart, box: poses.OrientedBox, floor: float) -> list[tuple[Grasp, float, Array]]:
    """Each with its clearance and joints. `floor` is the height of what the body stands on."""
    robot = start.robot
    sides = [(poses.turned(box.narrow, angle), 2 * box.half[0]) for angle in (0, np.pi)]
    sides += [(poses.turned(box.narrow, angle), 2 * box.half[1]) for angle in (np.pi / 2, -np.pi / 2)]
    if box.round:
        sides = [(poses.turned(box.narrow, angle), 2 * box.half[0]) for angle in np.arange(8) * np.pi / 4]
    options = []
    for arm, (closing, width) in ((arm, side) for arm in robot.arms for side in sides):
        gripper = robot.profile.arms[arm].gripper
        if width > gripper.opening_m - 0.006:
            continue
        for depth, spare in (
            (DEPTH_M, SPARE_M),
            (DEPTH_M / 2, SPARE_M),
            (DEPTH_M / 2, SPARE_M / 2),
            (DEPTH_M / 5, SPARE_M),
        ):
            pos = box.along_height(max(0.0, 1 - depth / box.half[2]))
            pos[2] = max(pos[2], floor + gripper.reach_m + FLOOR_M)
            # A fixed jaw goes down close beside the body, which the other then pushes against it.
            beside = closing * (width / 2 + min(spare, FIXED_JAW_SPARE_M)) * gripper.fixed_jaw
            pose = poses.tool_pose(pos - beside, closing)
            if (found := poses.leaning(robot, arm, pose, start.targets, MOST_LEAN, pos)) is None:
                break
            grasp, joints = Grasp(arm, found[0], width, closure_for(start, arm, width + 2 * spare)), found[1]
            robot.set_closure(joints, arm, grasp.closure)
            room = clearance(start, arm, joints)
            # An upright grasp with little room comes before one that leans.
            options.append((grasp, room if found[0] is pose else min(room, 0.001), joints))
            if room >= FLOOR_M - 0.001:
                break
    return options


def grasp_chunk(start: ChunkStart, body: str, grasp: Grasp, lift: float = LIFT_M) -> Chunk:
    arm, pose, world = grasp.arm, grasp.pose, start.world
    box = poses.body_box(world, world.posed(start.qpos), body)
    hover = poses.shifted(pose, -pose[:3, 2] * (box.top - pose[2, 3] + 0.035))
    hover = (poses.leaning(start.robot, arm, hover, start.targets) or [hover])[0]
    path = Path(start).park_others(arm).travel(arm, hover, grasp.closure).settle()
    path.line(arm, pose, 2 * CAREFUL_SPEED).settle()
    # Commanded past the body's width, so that the fingers squeeze.
    path.grip(arm, 1.0).rise(arm, lift / 2, 2 * CAREFUL_SPEED).rise(arm, lift / 2)
    expect: list[Predicate] = [
        Held(body=body, arm=arm),
        Closure(arm=arm, max=round(closure_for(start, arm, grasp.width / 3), 3)),
        Position(subject=body, axis="z", min=round(box.centre[2] + 0.7 * lift, 4)),
    ]
    return Chunk(label=f"grasp {body}", actions=path.actions, expect=expect, moves=[body])


def lifts(
    search: Search, start: ChunkStart, body: str, lift: float = LIFT_M
) -> Iterator[tuple[str, GateTrial]]:
    """Grasps that pass the gate, each with its arm. Every retry begins with another."""
    options = grasps(start, body)
    if not options:
        search.failures[
            f"no grasp from above fits {body}, is within reach and is clear of its neighbours"
        ] += 1
    options = search.in_turn(f"grasp {body}", options)
    for trial in search.passing(start, options, lambda grasp: grasp_chunk(start, body, grasp, lift)):
        yield next(iter(trial.chunk.actions[-1].arms)), trial
