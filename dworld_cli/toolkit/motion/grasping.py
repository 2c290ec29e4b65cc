"""Grasps from above, and the chunk that takes one and lifts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.gate import Start, Trial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.decision import Chunk
from dworld_cli.formats.predicates import Closure, Held, Position
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.poses import UP
from dworld_cli.toolkit.motion.search import Search, clearance, ranked

DEPTH_M = 0.034
"""How far below a body's top the tool goes, if that is not past its middle."""
SPARE_M = 0.012
"""Between each open finger and the body, where there is room."""
FLOOR_M = 0.005
"""Between the finger tips and what the body stands on."""
LIFT_M = 0.06


@dataclass(frozen=True, eq=False)
class Grasp:
    arm: str
    pose: Array
    width: float
    """Of the body between the pads [m]."""
    closure: float
    """On the way in."""


def closure_for(start: Start, arm: str, width: float) -> float:
    """At which the pads are `width` apart."""
    return float(np.clip(1 - width / start.robot.profile.arms[arm].gripper.opening_m, 0, 1))


def grasps(start: Start, body: str) -> list[Grasp]:
    """Those that an arm can reach without touching anything else, best first."""
    robot, world = start.robot, start.world
    box = poses.body_box(world, world.posed(start.qpos), body)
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
            pos[2] = max(pos[2], box.bottom + gripper.reach_m + FLOOR_M)
            grasp = Grasp(
                arm, poses.tool_pose(pos, closing), width, closure_for(start, arm, width + 2 * spare)
            )
            if (joints := poses.reach(robot, arm, grasp.pose, start.targets)) is None:
                break
            joints[robot.grippers[robot.arms.index(arm)]] = robot.gripper_position(arm, grasp.closure)
            room = clearance(start, arm, joints)
            options.append((grasp, room, joints))
            if room >= FLOOR_M - 0.001:
                break
    return ranked(start, options)


def grasp_chunk(start: Start, body: str, grasp: Grasp, lift: float = LIFT_M) -> Chunk:
    arm, pose, world = grasp.arm, grasp.pose, start.world
    box = poses.body_box(world, world.posed(start.qpos), body)
    hover = poses.shifted(pose, -pose[:3, 2] * (box.top - pose[2, 3] + 0.035))
    path = Path(start).park_others(arm).travel(arm, hover, grasp.closure).line(arm, pose, 2 * CAREFUL_SPEED)
    # Commanded past the body's width, so that the fingers squeeze.
    path.grip(arm, 1.0).shift(arm, UP * lift / 2, 2 * CAREFUL_SPEED).shift(arm, UP * lift / 2)
    expect = [
        Held(body=body, arm=arm),
        Closure(arm=arm, max=round(closure_for(start, arm, grasp.width / 3), 3)),
        Position(subject=body, axis="z", min=round(box.centre[2] + 0.7 * lift, 4)),
    ]
    return Chunk(label=f"grasp {body}", actions=path.actions, expect=expect, moves=[body])


def lifts(search: Search, start: Start, body: str, lift: float = LIFT_M) -> Iterator[tuple[str, Trial]]:
    """Grasps that pass the gate, each with its arm. Every retry begins with another."""
    options = grasps(start, body)
    if not options:
        search.failures[
            f"no grasp from above fits {body}, is within reach and is clear of its neighbours"
        ] += 1
    skip = search.attempts(f"grasp {body}") % max(1, len(options))
    for trial in search.passing(
        start, options[skip:] + options[:skip], lambda grasp: grasp_chunk(start, body, grasp, lift)
    ):
        yield next(iter(trial.chunk.actions[-1].arms)), trial
