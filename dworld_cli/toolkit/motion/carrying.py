"""Taking a body somewhere and letting go of it."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Apart, Inside, Predicate
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import grasping, poses
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.grasping import Grasp
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, STEEP_RAD, Path
from dworld_cli.toolkit.motion.poses import UP, OrientedBox
from dworld_cli.toolkit.motion.search import COMFORTABLE_M, Search, deferring, held_by, ranked

LET_GO_M = 0.007
"""How far each finger opens to let go."""
OFF_A_RIM_M = 0.018
"""The same at a vessel's wall, where there is room. One that tips as it lands wedges in a narrower gap."""
HAND_ROOM_M = 0.002
SILL_M = 0.02
MOST_LEAN = 0.3
"""Only for an arm that cannot reach a spot as the body is to stand; the gate finds whether it then lands well."""
ASKEW_RAD, ASKEW_M = 0.2, 0.015
"""A smaller tilt, with less between the two sides of the bottom, rights itself as the body lands."""
RETREAT_M = 0.09
"""Far enough back for a wrist camera to see what was set down."""
FALL_COST = 10.0
"""In units of a grasp's risk, for each metre that it makes the body fall."""
SAME_SPOT_M = 0.015
"""A spot this near to where the load has met something is tried last."""
MOST_MISSES = 8
"""Poses out of reach, after which a grasp counts as one from which the body cannot be set down."""


@dataclass(frozen=True, eq=False)
class Spot:
    """Where a body is to be when the fingers open."""

    bottom: Array
    """The middle of its underside."""
    narrow: Array
    """The horizontal direction of its thinnest side."""
    run_in: float = 0.025
    """The last part of the way down, taken slowly [m]."""
    up: Array | None = None
    """To turn it over: the direction, in the world as it is now, of the side that is to be on top."""

    def motion(self, box: OrientedBox) -> Array:
        """The rigid (4, 4) motion that brings a box there. One that hangs plainly askew is turned level."""
        box = box if self.up is None else box.stance(self.up)
        top, bottom, levelling = box.axes[:, 2], box.along_height(-1), np.eye(3)
        tilt = np.arccos(np.clip(top[2], -1, 1))
        if tilt > ASKEW_RAD or 2 * tilt * box.half[1] > ASKEW_M:
            axis = box.axes[:, 0] if top[2] < -1 + 1e-9 else poses.unit(np.cross(top, UP))
            levelling = geometry.turn_about(tilt * axis)
        else:
            bottom[2] = box.bottom
        narrow = poses.level(levelling @ box.axes[:, 0])
        angle = np.arctan2(np.cross(narrow, self.narrow)[2], narrow @ self.narrow)
        turn = geometry.turn_about(angle * UP) @ levelling
        return geometry.matrix(self.bottom - turn @ bottom, turn)

    def raised(self, metres: float) -> "Spot":
        return replace(self, bottom=self.bottom + UP * metres)


Spots = Callable[[ChunkStart, OrientedBox], Iterable[Sequence[Spot]]]
"""From a start and the body's box there: groups of equally good spots, the best group first.

It is asked before the grasp too, so that one is chosen from which the body can be set down."""


class _Landings:
    """The spots for a body, and how a hand that holds it would get to each."""

    def __init__(self, start: ChunkStart, body: str, spots: Spots) -> None:
        self.start, self.load = start, [body, *grasping.contents(start, body)]
        self.box = poses.body_box(start.world, start.world.posed(start.qpos), body)
        groups = ([(spot, spot.motion(self.box)) for spot in group] for group in spots(start, self.box))
        self._groups, self._checkers = (
            itertools.tee(filter(None, groups), 1)[0],
            dict[str, CollisionChecker](),
        )
        self._missed: set[tuple[str, float, bytes]] = set()

    def groups(self) -> Iterator[list[tuple[Spot, Array]]]:
        """Each spot with the body's motion to it. They are worked out once, and only as far as they are read."""
        return copy.copy(self._groups)

    def checker(self, arm: str) -> CollisionChecker:
        if arm not in self._checkers:
            self._checkers[arm] = CollisionChecker(
                self.start, arm, ignoring=self.load, ample=COMFORTABLE_M + HAND_ROOM_M, alone=True
            )
        return self._checkers[arm]

    def hands(self, arm: str, tool: Array, closure: float) -> Iterator[list[tuple[Spot, Array]]]:
        """Group by group, the spots at which the hand has room, with its poses; the least turn first."""
        robot, checker = self.start.robot, self.checker(arm)
        for group in self.groups():
            tools = np.array([motion @ tool for _, motion in group])
            places, frames = tools[:, :3, 3], tools[:, :3, :3]
            turns = poses.efforts(robot, arm, poses.tool_of(robot, arm, robot.home), places, frames)
            near = poses.within_span(robot, arm, places, frames, MOST_LEAN)
            rows = [
                i for i in np.argsort(turns) if near[i] and checker.hand_room(tools[i], closure) > HAND_ROOM_M
            ]
            if rows:
                yield [(group[i][0], tools[i]) for i in rows]

    def reached(
        self, arm: str, spot: Spot, pose: Array, closure: float, lean: float
    ) -> tuple[Array, float, Array] | None:
        """The pose as the arm takes it, the room that it has there, and its joints."""
        robot = self.start.robot
        if (found := poses.leaning(robot, arm, pose, self.start.targets, lean, spot.bottom)) is None:
            return None
        robot.set_closure(found[1], arm, closure)
        room = self.checker(arm).arm_room(found[1]) - HAND_ROOM_M
        return (found[0], room, found[1]) if room > 0 else None

    def cost(self, grasp: Grasp) -> float:
        """Of setting the body down from a grasp."""
        closure = grasping.closure_for(self.start, grasp.arm, grasp.width + 2 * LET_GO_M)
        for lean in (0.0, MOST_LEAN):
            options = itertools.chain.from_iterable(self.hands(grasp.arm, grasp.pose, closure))
            misses = 0
            for spot, pose in options:
                key = grasp.arm, lean, (np.round(pose[:3] * (4, 4, 4, 50)) + 0.0).tobytes()
                if key in self._missed:
                    continue
                if self.reached(grasp.arm, spot, pose, closure, lean):
                    fall = spot.bottom[2] - next(self.groups())[0][0].bottom[2]
                    return float(FALL_COST * max(fall, 0) + grasping.LEAN_COST * (lean > 0))
                self._missed.add(key)
                if (misses := misses + 1) == MOST_MISSES:
                    break
        return np.inf


def _let_go(path: Path, arm: str, gripped: float, opened: float, outwards: Array) -> None:
    robot, pose = path.robot, path.pose(arm)
    # Barely open at first, the pads guide a tall body as it drops the last bit, and it stays upright.
    path.grip(arm, gripped + (opened - gripped) / 4).wait().grip(arm, opened)
    if robot.profile.arms[arm].gripper.fixed_jaw:
        aside = poses.shifted(pose, -pose[:3, 1] * LET_GO_M / 2)
        path.line(arm, (poses.leaning(robot, arm, aside, path.joints) or [aside])[0])
    path.shift(arm, outwards).withdraw(arm, 0.04)
    if -pose[2, 2] > np.cos(STEEP_RAD):
        path.grip(arm, max(0.0, opened - 0.16))
    path.withdraw(arm, RETREAT_M - 0.04)


def _comes_to_rest(trial: GateTrial) -> bool:
    """Whether all that a chunk has moved would stay as it is left."""
    assert trial.rollout
    run = trial.rollout.settled()
    shifts = run.displacements(np.array([len(trial.rollout.qpos), len(run.qpos)]) - 1)
    return all(np.ptp(shifts[name]) < trial.start.settings.moved_m / 2 for name in trial.chunk.moves)


def _set_down(
    search: Search, start: ChunkStart, arm: str, body: str, spots: Spots, expect: list[Predicate], label: str
) -> list[GateTrial]:
    robot, world, landings = start.robot, start.world, _Landings(start, body, spots)
    assert world.rig
    gripped = robot.closures(start.qpos[world.rig.qpos])[robot.arms.index(arm)]
    opened, wide = (
        max(0.0, gripped - 2 * spare / robot.profile.arms[arm].gripper.opening_m)
        for spare in (LET_GO_M, OFF_A_RIM_M)
    )
    tool, loaded = poses.tool_of(robot, arm, start.targets), CollisionChecker(start, arm, landings.load)

    def options() -> Iterator[tuple[Array, Spot]]:
        for lean in (0.0, MOST_LEAN):
            for group in itertools.islice(landings.hands(arm, tool, opened), 2 * start.settings.rollouts):
                found = ((spot, landings.reached(arm, spot, pose, opened, lean)) for spot, pose in group)
                rated = (((each[0], spot), *each[1:]) for spot, each in found if each)
                yield from ranked(start, itertools.islice(rated, 3))[:2]

    def has_headroom(pose: Array) -> bool:
        return (
            min(loaded.hand_room(pose, gripped), loaded.load_room(pose @ np.linalg.inv(tool))) > HAND_ROOM_M
        )

    def widest(pose: Array) -> float:
        hollow = (thing := world.twin.things.get(body)) and thing.cavities
        return wide if hollow and landings.checker(arm).hand_room(pose, wide) > HAND_ROOM_M else opened

    def ways_out(pose: Array) -> tuple[Array, Array]:
        """The hand's from under a roof; and with the load, which is also the way in."""
        assert world.rig
        if (joints := poses.reach(robot, arm, pose, start.targets)) is None:
            return np.zeros(3), np.zeros(3)
        qpos = poses.with_moved(world, start.qpos, landings.load, pose @ np.linalg.inv(tool))
        robot.set_closure(joints, arm, gripped)
        world.rig.place(qpos, joints)
        there = Path(replace(start, qpos=qpos, targets=joints))
        out = there.way_out(arm, RETREAT_M, landings.load)
        return out, out if out.any() else there.sidestep(arm, 2 * RETREAT_M, landings.load)

    def write(option: tuple[Array, Spot]) -> Chunk:
        pose, spot = option
        hovers = [poses.shifted(pose, UP * spot.run_in * share) for share in (1, 0.5, 0.25, 0)]
        hover = next(filter(has_headroom, hovers), hovers[0])
        hover = (poses.leaning(robot, arm, hover, start.targets) or [hover])[0]
        outwards, inwards = ways_out(hover)
        # A load that goes in from the side passes the sill before the hand needs any headroom.
        slope = UP * max(pose[2, 3] + SILL_M - hover[2, 3], 0) * outwards.any()
        slope *= loaded.load_room(poses.shifted(hover, slope) @ np.linalg.inv(tool)) > HAND_ROOM_M
        entry = poses.shifted(hover, inwards + slope)
        path = Path(start).park_others(arm).travel(arm, entry, load=landings.load)
        path.settle(1).line(arm, hover, 2 * CAREFUL_SPEED).line(arm, pose, CAREFUL_SPEED)
        _let_go(path.settle(), arm, gripped, widest(pose), outwards)
        released = [*expect, Apart(body=body, other=arm)]
        return Chunk(label=label, actions=path.actions, expect=released, moves=landings.load)

    stopped = [ran.motion for ran in search.history if ran.chunk.label == label and ran.motion.contact]
    bumps = [poses.tool_of(robot, arm, each.sent[each.last_forward])[:2, 3] for each in stopped]
    elsewhere = deferring(
        options(), lambda option: any(np.linalg.norm(option[0][:2, 3] - at) < SAME_SPOT_M for at in bumps)
    )
    containers = [each.container for each in expect if isinstance(each, Inside)]
    owners = [world.twin.cavity_owners.get(name, name) for name in containers]
    nudged = [name for owner in owners for name in grasping.contents(start, owner)]
    for trial in search.passing(start, elsewhere, write, nudged):
        if _comes_to_rest(trial):
            return [trial]
        search.failures[f"{body} would not lie still there"] += 1
    search.failures[f"arm {arm} has no way to {label}"] += 1
    return []


def grasps_for(start: ChunkStart, body: str, spots: Spots, near: Array | None = None) -> Iterator[Grasp]:
    """Those from which an arm can also bring the body to one of the spots."""
    landings = _Landings(start, body, spots)
    return (
        grasping.grasps(start, body, near=near, sequel=landings.cost) if any(landings.groups()) else iter(())
    )


def carry(
    search: Search,
    start: ChunkStart,
    body: str,
    spots: Spots,
    expect: list[Predicate],
    label: str,
    near: Array | None = None,
) -> list[GateTrial]:
    """Grasp the body unless an arm holds it already, choosing a grasp from which it can also be set down.

    Those `near` a point come first, by default its centre of mass.
    """
    if arm := held_by(start, body):
        if placed := _set_down(search, start, arm, body, spots, expect, label):
            return placed
        raise search.no_plan(label)
    causes = search.failures.total()
    for arm, lifted in grasping.lifts(search, start, body, options=grasps_for(start, body, spots, near)):
        if placed := _set_down(search, lifted.end, arm, body, spots, expect, label):
            return [lifted, *placed]
    if search.failures.total() == causes:
        search.failures[_cause(start, body, spots)] += 1
    raise search.no_plan(label)


def _cause(start: ChunkStart, body: str, spots: Spots) -> str:
    if not any(_Landings(start, body, spots).groups()):
        return f"there is no room there for {body}"
    if not any(grasping.grasps(start, body)):
        return grasping.no_grasp(body)
    return f"no arm gets there with any of its grasps of {body}"
