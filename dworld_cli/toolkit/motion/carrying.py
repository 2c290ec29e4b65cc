"""Taking a body somewhere and letting go of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Apart, Predicate
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import grasping, poses
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.poses import UP, OrientedBox
from dworld_cli.toolkit.motion.search import COMFORTABLE_M, Search, clearance, held_by, ranked

LET_GO_M = 0.007
"""How far each finger opens to let go."""
MOST_LEAN = 0.3
"""Only for an arm that cannot reach a spot upright; the gate finds whether the body then lands well."""
ASKEW = 0.2
"""A smaller tilt [rad] rights itself as the body lands."""
RETREAT_M = 0.09
"""Far enough up for a wrist camera to see what was set down."""


@dataclass(frozen=True, eq=False)
class Spot:
    """Where a body is to be when the fingers open."""

    bottom: Array
    """The middle of its underside."""
    narrow: Array
    """The horizontal direction of its thinnest side."""
    run_in: float = 0.025
    """The last part of the way down, taken slowly [m]."""


Spots = Callable[[ChunkStart, OrientedBox], Sequence[Sequence[Spot]]]
"""From the start and the held body's box: groups of equally good spots, the best group first."""


def _tool_at(start: ChunkStart, arm: str, box: OrientedBox, spot: Spot) -> Array:
    """The commanded pose that brings the body there. One that hangs plainly askew is turned level."""
    angle = np.arctan2(np.cross(box.narrow, spot.narrow)[2], box.narrow @ spot.narrow)
    turn, tool = geometry.turn_about(angle * UP), poses.tool_of(start.robot, arm, start.targets)
    bottom = box.along_height(-1)
    if (tilt := np.arccos(min(1.0, box.axes[2, 2]))) > ASKEW:
        turn = turn @ geometry.turn_about(tilt * poses.unit(np.cross(box.axes[:, 2], UP)))
    else:
        bottom[2] = box.bottom
    return geometry.matrix(spot.bottom + turn @ (tool[:3, 3] - bottom), turn @ tool[:3, :3])


def _set_down(
    search: Search, start: ChunkStart, arm: str, body: str, spots: Spots, expect: list[Predicate], label: str
) -> list[GateTrial]:
    robot, world = start.robot, start.world
    assert world.rig
    box, index = poses.body_box(world, world.posed(start.qpos), body), robot.arms.index(arm)
    gripped = robot.closures(start.qpos[world.rig.qpos])[index]
    opened = max(0.0, gripped - 2 * LET_GO_M / robot.profile.arms[arm].gripper.opening_m)

    def reachable(group: Sequence[Spot], most_lean: float) -> list[tuple[Array, Spot]]:
        options = []
        for spot in group:
            pose = _tool_at(start, arm, box, spot)
            if found := poses.leaning(robot, arm, pose, start.targets, most_lean, spot.bottom):
                pose, joints = found
                robot.set_closure(joints, arm, opened)
                options.append(
                    ((pose, spot), clearance(start, arm, joints, [body]) - COMFORTABLE_M / 3, joints)
                )
        return ranked(start, options)[:2]

    def write(option: tuple[Array, Spot]) -> Chunk:
        pose, spot = option
        hover = poses.shifted(pose, UP * spot.run_in)
        hover = (poses.leaning(robot, arm, hover, start.targets) or [hover])[0]
        path = Path(start).park_others(arm).travel(arm, hover, load=[body])
        path.settle(1).line(arm, pose, CAREFUL_SPEED).settle()
        # Barely open at first, the pads guide a tall body as it drops the last bit, and it stays upright.
        path.grip(arm, gripped + (opened - gripped) / 4).wait().grip(arm, opened)
        if robot.profile.arms[arm].gripper.fixed_jaw:
            aside = poses.shifted(pose, -pose[:3, 1] * LET_GO_M / 2)
            path.line(arm, (poses.leaning(robot, arm, aside, path.joints) or [aside])[0])
        path.rise(arm, 0.04).grip(arm, max(0.0, opened - 0.16)).rise(arm, RETREAT_M - 0.04)
        return Chunk(
            label=label, actions=path.actions, expect=[*expect, Apart(body=body, other=arm)], moves=[body]
        )

    groups = spots(start, box)
    options = (option for lean in (0.0, MOST_LEAN) for group in groups for option in reachable(group, lean))
    for trial in search.passing(start, options, write):
        return [trial]
    search.failures[f"arm {arm} has no way to {label}"] += 1
    return []


def carry(
    search: Search, start: ChunkStart, body: str, spots: Spots, expect: list[Predicate], label: str
) -> list[GateTrial]:
    """Grasp the body unless an arm holds it already, choosing a grasp from which it can also be set down."""
    if arm := held_by(start, body):
        if placed := _set_down(search, start, arm, body, spots, expect, label):
            return placed
        raise search.no_plan(label)
    for arm, lifted in grasping.lifts(search, start, body):
        if placed := _set_down(search, lifted.end, arm, body, spots, expect, label):
            return [lifted, *placed]
    raise search.no_plan(label)
