"""Cloth in the gripper, by contact alone: the tips press on it and close, and it buckles between them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.predicates import points_of
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Attempt, Chunk, Manoeuvre
from dworld_cli.formats.records.predicates import Apart, Closure, Held, Predicate
from dworld_cli.toolkit.motion import free_placement, grasping, poses
from dworld_cli.toolkit.motion.grasping import Grasp
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.poses import UP
from dworld_cli.toolkit.motion.search import Search, clearance, held_by, ranked
from dworld_cli.twin.cloth import beneath

PRESS_M = 0.0005
WIDEST_M = 0.075
HEM_M = 0.018
"""Of cloth outside each finger."""
CLEAR_M = 0.07
"""Under a hanging cloth, which stretches a little."""
GATHERED = 0.7
LET_GO_M = 0.03
"""The tips' height over the place where it is laid."""


def vertices_of(start: ChunkStart, cloth: str) -> Array:
    return points_of(start.world, start.world.posed(start.qpos), cloth)


class Support(NamedTuple):
    body: str
    height: float


def support_of(start: ChunkStart, point: Array) -> Support:
    """What lies under a point of a cloth; the table, if the twin has nothing there."""
    world = start.world
    (height,), (geom,) = beneath(world, world.posed(start.qpos), (point + UP * 0.01)[None])
    if geom < 0:
        return Support(free_placement.table_of(world), free_placement.table_top(world))
    return Support(world.model.body(world.model.geom_bodyid[geom]).name, float(height))


def pressing(search: Search, attempt: Attempt) -> float:
    """How far below the support's top the tips are sent [m]: farther for each attempt that has failed."""
    return PRESS_M * (1 + min(search.attempts(attempt), 3))


def hang(start: ChunkStart, cloth: str, point: Array) -> float:
    """How far it reaches from a point, whether it lies or hangs [m]."""
    return float(np.linalg.norm(vertices_of(start, cloth) - point, axis=1).max())


def pinches(start: ChunkStart, cloth: str, press: float) -> list[Grasp]:
    """About its middle, from which it hangs shortest. Closing along its sides buckles it best."""
    robot, vertices = start.robot, vertices_of(start, cloth)
    middle, highest = vertices.mean(0), vertices[:, 2].max()
    offsets = (vertices - middle) * (1, 1, 0)
    sides = [poses.turned(np.array([1.0, 0, 0]), angle) for angle in np.arange(0, np.pi, np.pi / 60)]
    narrow = min(sides, key=lambda side: np.ptp(offsets @ side) * np.ptp(offsets @ np.cross(UP, side)))
    found = []
    for shift, turn in ((0.0, 0.0), (0.0, np.pi / 4), (0.02, 0.0)):
        options = []
        for arm, quarter in ((arm, quarter) for arm in robot.arms for quarter in range(4)):
            gripper, closing = (
                robot.profile.arms[arm].gripper,
                poses.turned(narrow, turn + quarter * np.pi / 2),
            )
            width = np.clip(np.ptp(offsets @ closing) - 2 * HEM_M, 0.03, min(WIDEST_M, gripper.opening_m))
            pos = middle + shift * np.cross(UP, closing)
            support = support_of(start, np.r_[pos[:2], highest])
            pos[2] = support.height + gripper.reach_m - press
            grasp = Grasp(arm, poses.tool_pose(pos, closing), width, grasping.closure_for(start, arm, width))
            if (joints := poses.reach(robot, arm, grasp.pose, start.targets)) is not None:
                robot.set_closure(joints, arm, grasp.closure)
                options.append((grasp, clearance(start, arm, joints, [support.body]), joints))
        found += ranked(start, options)[:3]
    return found


def _pinch_chunk(start: ChunkStart, cloth: str, grasp: Grasp) -> Chunk:
    arm, pose, support = grasp.arm, grasp.pose, support_of(start, grasp.pose[:3, 3]).body
    hover = poses.shifted(pose, UP * (vertices_of(start, cloth)[:, 2].max() - pose[2, 3] + 0.03))
    path = Path(start).park_others(arm).travel(arm, hover, grasp.closure).line(arm, pose, CAREFUL_SPEED)
    path.wait().grip(arm, 1.0).shift(arm, UP * 0.02, CAREFUL_SPEED)
    # It swings out to the sides of a hand that stops too soon, so the chunk waits for it to hang still.
    path.shift(arm, UP * (hang(start, cloth, pose[:3, 3]) + CLEAR_M - 0.02), 2 * CAREFUL_SPEED).wait(2)
    expect: list[Predicate] = [
        Held(body=cloth, arm=arm),
        Closure(arm=arm, max=1 - start.settings.held_closure),
        Apart(body=cloth, other=support, by=CLEAR_M / 2),
    ]
    return Chunk(
        label=f"pinch {cloth}", actions=path.actions, expect=expect, moves=[cloth], touches=[support]
    )


def lifts(search: Search, start: ChunkStart, cloth: str) -> Iterator[tuple[str, GateTrial]]:
    """Pinches that pass the gate, each with its arm. Every retry begins with another, and presses harder."""
    attempt = Attempt(manoeuvre=Manoeuvre.PINCH, body=cloth)
    options = pinches(start, cloth, pressing(search, attempt))
    if not options:
        search.failures[f"no arm gets to the middle of {cloth}"] += 1
    in_turn = search.in_turn(attempt, options)
    for trial in search.passing(
        start, in_turn, lambda grasp: _pinch_chunk(start, cloth, grasp).replace(attempt=attempt)
    ):
        yield next(arm for action in trial.chunk.actions[::-1] for arm in action.arms), trial


def _lay(
    search: Search,
    start: ChunkStart,
    arm: str,
    cloth: str,
    places: Sequence[Array],
    expect: list[Predicate],
    label: str,
) -> list[GateTrial]:
    robot, tool = start.robot, poses.tool_of(start.robot, arm, start.targets)
    length = hang(start, cloth, tool[:3, 3])

    def write(place: Array) -> Chunk:
        pose = poses.shifted(
            tool, place + UP * (LET_GO_M + robot.profile.arms[arm].gripper.reach_m) - tool[:3, 3]
        )
        above = poses.shifted(pose, UP * length)
        path = Path(start).park_others(arm).travel(arm, above, higher=length).wait()
        path.line(arm, pose, 2 * CAREFUL_SPEED).grip(arm, 0.3).shift(arm, UP * 0.15)
        return Chunk(
            label=label, actions=path.actions, expect=[*expect, Apart(body=cloth, other=arm)], moves=[cloth]
        )

    for trial in search.passing(start, places, write):
        return [trial]
    search.failures[f"arm {arm} has no way to {label}"] += 1
    return []


def footprint(held: ChunkStart, cloth: str) -> float:
    """The radius that a hanging cloth takes up once it is laid down: it seldom spreads to its full reach [m]."""
    tool = poses.tool_of(held.robot, held_by(held, cloth) or "", held.targets)[:3, 3]
    return GATHERED * hang(held, cloth, tool)


def free_places(held: ChunkStart, cloth: str, near: Array, away: float = 0.0) -> list[Array]:
    """Points of the table on which to lay a hanging cloth; first those with room for all of its reach."""
    radius = footprint(held, cloth)
    roomy, tight = (
        free_placement.free_places(held, cloth, r, near, away) for r in (radius / GATHERED, radius)
    )
    return roomy[:5] + tight


def carry(
    search: Search,
    start: ChunkStart,
    cloth: str,
    places: Callable[[ChunkStart], Sequence[Array]],
    expect: list[Predicate],
    label: str,
) -> list[GateTrial]:
    """Pinch the cloth unless an arm holds it, and lower it onto the first of the places that works."""
    if arm := held_by(start, cloth):
        if laid := _lay(search, start, arm, cloth, places(start), expect, label):
            return laid
        raise search.no_plan(label)
    for _, (arm, lifted) in zip(range(2), lifts(search, start, cloth), strict=False):
        if laid := _lay(search, lifted.end, arm, cloth, places(lifted.end), expect, label):
            return [lifted, *laid]
    raise search.no_plan(label)


def lay_over(
    search: Search,
    start: ChunkStart,
    cloth: str,
    boxes: Sequence[poses.OrientedBox],
    expect: list[Predicate],
    label: str,
) -> list[GateTrial]:
    """Carry it onto what lies under the middle of a body's top or of a cavity's mouth, or a little beside that."""
    points = [
        box.along_height(1) + 0.2 * box.half[0] * offset
        for box in boxes
        for offset in (np.zeros(3), *box.axes.T[:2], *-box.axes.T[:2])
    ]
    places = [np.r_[point[:2], support_of(start, point).height] for point in points]
    return carry(search, start, cloth, lambda held: places, expect, label)
