"""Changing the hold on a body: from one arm to the other in the air, or by setting it down on the table."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Apart, Closure, Held, On, Predicate
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import carrying, free_placement, grasping, poses
from dworld_cli.toolkit.motion.antipodal import SPARE_M
from dworld_cli.toolkit.motion.carrying import Spot, Spots
from dworld_cli.toolkit.motion.grasping import Grasp
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, NoPlan, Path
from dworld_cli.toolkit.motion.poses import UP, OrientedBox
from dworld_cli.toolkit.motion.search import Search, held_by, holders, ranked
from dworld_cli.twin import distance, polytopes

OFF_CENTRE_M = 0.04
"""How far from the body's middle each hand holds it, where it is long enough."""
END_M = 0.014
"""Of the body beyond a hand."""
HANDS_APART_M = 0.058
MEETING_M = 0.12
"""The least height of the meeting."""
HELD_OUT = 0.8
"""The share of its height at home at which a hand holds a body out. An arm reaches farthest near there."""
ARMS_APART_M = 0.03
MOST_OFFERS = 3
HEAD_RATIO = 1.5
"""Of a tool's width to that of its handle."""
LIFT_M, DROP_M = 0.08, 0.002


def _box(start: ChunkStart, body: str) -> OrientedBox:
    return poses.body_box(start.world, start.world.posed(start.qpos), body)


def _between_bases(start: ChunkStart, first: str, second: str) -> Array:
    return (poses.base_of(start.robot, first) + poses.base_of(start.robot, second)) * (0.5, 0.5, 0)


def _nearest(start: ChunkStart, point: Array) -> str:
    return min(start.robot.arms, key=lambda arm: np.linalg.norm(poses.base_of(start.robot, arm) - point))


def _covers(start: ChunkStart, arm: str, point: Array) -> bool:
    """Whether an arm gets to a point from above."""
    across = np.cross(UP, poses.base_of(start.robot, arm) - point)
    closings = (poses.tool_pose(point + UP * 0.02, side * across) for side in (-1, 1))
    return any(
        poses.leaning(start.robot, arm, pose, start.robot.home, grasping.MOST_LEAN) for pose in closings
    )


def _off_centre(box: OrientedBox) -> float:
    return min(OFF_CENTRE_M, float(box.half[1]) - END_M)


def _spans(start: ChunkStart, arm: str, box: OrientedBox) -> bool:
    return bool(2 * box.half[0] < start.robot.profile.arms[arm].gripper.opening_m)


def _end_grasps(start: ChunkStart, body: str, arm: str) -> list[Grasp]:
    """The arm's grasps across the body, moved towards either end."""
    box = _box(start, body)
    if 2 * _off_centre(box) < HANDS_APART_M or not _spans(start, arm, box):
        return []
    ends = (box.centre + end * poses.level(box.axes[:, 1]) * _off_centre(box) for end in (1, -1))
    found = (itertools.islice(grasping.grasps(start, body, [arm], near=end), 2) for end in ends)
    return [grasp for grasp in itertools.chain(*found) if abs(grasp.pose[:3, 1] @ box.narrow) > 0.9]


def _meetings(start: ChunkStart, body: str, giver: str, taker: str) -> list[tuple[Array, Array]]:
    """Poses of both tools at the two ends of the held body, in which the arms keep clear of each other."""
    robot, world, box = start.robot, start.world, _box(start, body)
    assert world.rig
    tool, middle = poses.tool_of(robot, giver, start.targets), _between_bases(start, giver, taker)
    along = poses.level(box.axes[:, 1]) * -np.sign((tool[:3, 3] - box.centre) @ box.axes[:, 1])
    grip = np.array([*(box.centre + along * _off_centre(box))[:2], tool[2, 3]])
    if np.linalg.norm(grip - tool[:3, 3]) < HANDS_APART_M or not _spans(start, taker, box):
        return []
    middle[2] = max(MEETING_M, Path(start).safe_height(giver, middle, middle, [body]))
    toward, options = poses.level(poses.base_of(robot, taker) - middle), []
    for angle, side in itertools.product((np.pi / 2, -np.pi / 2, 0.0), (1, -1)):
        wanted = poses.turned(toward, angle)
        turn = geometry.turn_about(np.arctan2(np.cross(along, wanted)[2], along @ wanted) * UP)
        apart = turn @ (grip - tool[:3, 3])
        giving = geometry.matrix(middle - apart / 2, turn @ tool[:3, :3])
        taking = poses.tool_pose(middle + apart / 2, side * turn @ box.narrow)
        joints = poses.reach(robot, giver, giving, start.targets)
        if joints is None or (joints := poses.reach(robot, taker, taking, joints)) is None:
            continue
        data = world.posed(world.qpos(joints=joints))
        room = distance.gap(world.model, data, world.geoms_of(giver), world.geoms_of(taker), 0.03)
        options.append(((giving, taking), room - 0.004, joints))
    return ranked(start, options)


def _let_go(search: Search, start: ChunkStart, body: str, giver: str, taker: str) -> GateTrial:
    """A chunk of its own, which runs only once the taker's fingers have been felt to close on the body."""

    def write(rise: float) -> Chunk:
        path = Path(start).grip(
            giver, grasping.closure_for(start, giver, 2 * _box(start, body).half[0] + 0.02)
        )
        path.withdraw(giver, rise)
        path.shift(giver, poses.level(path.pose(giver)[:3, 3] - path.pose(taker)[:3, 3]) * 0.06).park(giver)
        expect: list[Predicate] = [Held(body=body, arm=taker), Apart(body=body, other=giver)]
        return Chunk(label=f"let go of {body}", actions=path.actions, expect=expect, touches=[body])

    return search.first(start, (0.06, 0.1, 0.04), write, f"let go of {body}", [body])


def _felt(start: ChunkStart, body: str, arm: str, width: float) -> list[Predicate]:
    return [
        Held(body=body, arm=arm),
        Closure(arm=arm, max=round(grasping.closure_for(start, arm, width / 3), 3)),
    ]


def _in_the_air(search: Search, start: ChunkStart, body: str, giver: str, taker: str) -> list[GateTrial]:
    width = 2 * _box(start, body).half[0]

    def write(meeting: tuple[Array, Array]) -> Chunk:
        giving, taking = meeting
        path = Path(start).park(taker).travel(giver, giving, load=[body])
        # From beyond the body's end and above it, since the giver's hand is just beside the grip.
        hover = poses.shifted(taking, UP * 0.045)
        outside = poses.shifted(hover, poses.level(taking[:3, 3] - giving[:3, 3]) * 0.06)
        path.travel(taker, outside, grasping.closure_for(start, taker, width + 2 * SPARE_M))
        path.line(taker, hover).line(taker, taking, 2 * CAREFUL_SPEED).grip(taker, 1.0)
        expect = _felt(start, body, taker, width)
        return Chunk(label=f"hand {body} to {taker}", actions=path.actions, expect=expect, moves=[body])

    for taken in search.passing(start, _meetings(start, body, giver, taker), write, riders=[body]):
        return [taken, _let_go(search, taken.end, body, giver, taker)]
    return []


def _slimmer_end(points: Array, tool: Array) -> Array:
    """Of (N, 3) vertices, those on the side of the (4, 4) hand where the body is far slimmer; or else all."""
    along, across = ((points - tool[:3, 3]) @ tool[:3, :2]).T
    ends = [side * along > HANDS_APART_M for side in (1, -1)]
    widths = [np.ptp(across[end]) if end.any() else np.inf for end in ends]
    head = np.ptp(across) > HEAD_RATIO * min(widths)
    return points[ends[np.argmin(widths)]] if head else points


def _far_end(start: ChunkStart, body: str, arm: str) -> Array:
    """A place on a held body that is as far from the hand as another can hold it. A tool goes handle first."""
    world, pose = start.world, poses.tool_of(start.robot, arm, start.targets)
    points = polytopes.vertices(world.model, world.posed(start.qpos), world.own_geoms(body))
    points, tool = _slimmer_end(points, pose), pose[:3, 3]
    apart = np.linalg.norm(points - tool, axis=1)
    end = points[apart > apart.max() - END_M].mean(0)
    return end + poses.unit(tool - end) * END_M


def _taken(search: Search, start: ChunkStart, body: str, giver: str, taker: str) -> list[GateTrial]:
    """From where the giver holds it now, by any grasp that leaves room between the arms."""
    robot, world, label = start.robot, start.world, f"reach for {body}"
    middle = world.posed(start.qpos).subtree_com[world.body(body)].copy()

    def crowding(grasp: Grasp) -> float:
        if (joints := poses.reach(robot, taker, grasp.pose, start.targets)) is None:
            return np.inf
        robot.set_closure(joints, taker, grasp.closure)
        data = world.posed(world.qpos(joints=joints), world.scratch)
        room = distance.gap(world.model, data, world.geoms_of(giver), world.geoms_of(taker), ARMS_APART_M)
        # The pads resist least a twist about the line on which they close.
        twist = abs(float(np.cross(middle - grasp.pose[:3, 3], UP) @ grasp.pose[:3, 1]))
        return 1 - room / ARMS_APART_M + twist / HANDS_APART_M if room > ARMS_APART_M / 3 else np.inf

    def reach(grasp: Grasp) -> Chunk:
        path = Path(start).travel(taker, grasp.hover, 0.0).settle()
        return Chunk(label=label, actions=path.actions, expect=[Held(body=body, arm=giver)], touches=[body])

    def take(there: ChunkStart, grasp: Grasp) -> Chunk:
        path = Path(there).travel(taker, grasp.hover, 0.0)
        path.line(taker, grasp.pose, 2 * CAREFUL_SPEED).settle().grip(taker, 1.0)
        expect = _felt(start, body, taker, grasp.width)
        return Chunk(label=f"hand {body} to {taker}", actions=path.actions, expect=expect, touches=[body])

    def ways(grasps: Iterable[Grasp]) -> Iterator[list[GateTrial]]:
        """A load creeps in the fingers while the other hand is on its way, so that comes wide open, and a
        chunk ends before it goes in."""
        own = poses.tool_of(robot, taker, start.targets)
        reaches = sum(ran.chunk.label == label for ran in search.history)
        for grasp in itertools.islice(grasps, start.settings.rollouts):
            there = (
                np.linalg.norm(grasp.hover[:3, 3] - own[:3, 3]) < OFF_CENTRE_M
                and grasp.pose[:3, 1] @ own[:3, 1] > 0.9
            )
            if there or reaches >= MOST_OFFERS:
                yield from ([taken] for taken in search.passing(start, [grasp], partial(take, start), [body]))
                continue
            for near in search.passing(start, [grasp], reach, [body]):
                for taken in search.passing(near.end, [grasp], partial(take, near.end), [body]):
                    yield [near, taken]

    # No farther from the giver than it takes, or the body would swing down.
    tool = poses.tool_of(robot, giver, start.targets)[:3, 3]
    way = _far_end(start, body, giver) - tool
    near = tool + poses.unit(way) * min(float(np.linalg.norm(way)), 1.5 * HANDS_APART_M)
    for trials in ways(grasping.grasps(start, body, [taker], near, crowding)):
        with suppress(NoPlan):
            return [*trials, _let_go(search, trials[-1].end, body, giver, taker)]
    return []


def _held_out(search: Search, start: ChunkStart, body: str, giver: str, taker: str) -> list[GateTrial]:
    """For a body of any shape and arms that barely meet: the giver points its free end at the taker."""
    robot, end = start.robot, _far_end(start, body, giver)
    tool, middle = poses.tool_of(robot, giver, start.targets), _between_bases(start, giver, taker)
    middle[2] = max(MEETING_M, HELD_OUT * poses.tool_of(robot, giver, robot.home)[2, 3])
    if np.linalg.norm(end - tool[:3, 3]) < HANDS_APART_M:
        return []
    if np.linalg.norm((tool[:3, 3] + end) / 2 - middle) < HANDS_APART_M * 2:
        return _taken(search, start, body, giver, taker)
    along, toward = poses.level(end - tool[:3, 3]), poses.level(poses.base_of(robot, taker) - middle)

    def write(angle: float) -> Chunk:
        wanted = poses.turned(toward, angle)
        turn = geometry.turn_about(np.arctan2(np.cross(along, wanted)[2], along @ wanted) * UP)
        giving = geometry.matrix(middle - turn @ (end - tool[:3, 3]) / 2, turn @ tool[:3, :3])
        if (found := poses.leaning(robot, giver, giving, start.targets)) is None:
            raise NoPlan(f"arm {giver} cannot hold {body} out to {taker}")
        path = Path(start).park(taker).travel(giver, found[0], load=[body]).settle(1)
        expect: list[Predicate] = [Held(body=body, arm=giver)]
        return Chunk(label=f"hold {body} out", actions=path.actions, expect=expect, moves=[body])

    for offered in search.passing(start, (0.0, 0.8, -0.8, 1.57, -1.57), write):
        if taken := _taken(search, offered.end, body, giver, taker):
            return [offered, *taken]
    return []


def _lifts(search: Search, start: ChunkStart, body: str, grasps: Iterable[Grasp]) -> Iterator[GateTrial]:
    grasps = search.in_turn(grasping.attempt_on(body), grasps)
    return search.passing(start, grasps, lambda grasp: grasping.grasp_chunk(start, body, grasp, LIFT_M))


def spots_at(places: list[Array], box: OrientedBox) -> list[list[Spot]]:
    """At each place, as the body is turned now or by quarter turns."""
    turns = [poses.turned(box.narrow, quarter * np.pi / 2) for quarter in range(4)]
    return [[Spot(place + UP * DROP_M, narrow) for narrow in turns] for place in places]


def room_for(box: OrientedBox) -> float:
    """The radius that a body needs on the table, with the fingers beside it [m]."""
    return float(np.hypot(*box.half[:2])) + 0.03


def finished(search: Search, start: ChunkStart, body: str) -> list[GateTrial]:
    """The rest of a hand-over that stopped with both hands on the body."""
    if len(both := holders(start, body)) < 2:
        return []
    expected = [each for executed in search.history[-1:] for each in executed.chunk.expect]
    giver, taker = both[::-1] if Held(body=body, arm=both[0]) in expected else both
    return [_let_go(search, start, body, giver, taker)]


def hand(search: Search, start: ChunkStart, body: str, taker: str) -> list[GateTrial]:
    """Chunks after which `taker` alone holds the body."""
    if trials := finished(search, start, body):
        start = trials[-1].end
    if (holder := held_by(start, body)) == taker:
        return trials
    for way in (_in_the_air, _held_out):
        if holder and (handed := way(search, start, body, holder, taker)):
            return trials + handed
    others = [arm for arm in start.robot.arms if arm != taker]
    for giver in [] if holder else others:
        for lifted in _lifts(search, start, body, _end_grasps(start, body, giver)):
            if handed := _in_the_air(search, lifted.end, body, giver, taker):
                return [lifted, *handed]
    if not holder and (not others or _covers(start, taker, _box(start, body).centre)):
        for lifted in _lifts(search, start, body, grasping.grasps(start, body, [taker])):
            return [*trials, lifted]
    for giver in [] if holder else others:
        grasps = itertools.islice(grasping.grasps(start, body, [giver]), MOST_OFFERS)
        for lifted in _lifts(search, start, body, grasps):
            if handed := _held_out(search, lifted.end, body, giver, taker):
                return [lifted, *handed]
    middle = _between_bases(start, holder or others[0], taker) if others else np.zeros(3)

    def halfway(held: ChunkStart, box: OrientedBox) -> list[list[Spot]]:
        return spots_at(free_placement.free_places(held, body, room_for(box), middle)[:4], box)

    on_table = On(body=body, support=free_placement.table_of(start.world))
    trials += carrying.carry(search, start, body, halfway, [on_table], f"set {body} down for {taker}")
    start = trials[-1].end
    for lifted in _lifts(search, start, body, grasping.grasps(start, body, [taker])):
        return [*trials, lifted]
    raise search.no_plan(f"get {body} to arm {taker}")


def _staged(start: ChunkStart, body: str, wanted: Spots) -> Array | None:
    """A pose on the table, turned or on another side, from which the body can be carried to a wanted spot."""
    world, box, load = start.world, _box(start, body), [body, *grasping.contents(start, body)]
    assert world.rig
    spot = next(itertools.chain.from_iterable(wanted(start, box)), None)
    places = free_placement.free_places(start, body, room_for(box), box.centre)
    if spot is None or not places:
        return None
    place, held = places[0] + UP * DROP_M, bool(held_by(start, body))
    outwards = poses.level(-poses.near_side(start.robot, place))
    stages = [Spot(place, box.narrow)] * held
    if spot.up is not None:
        # A hand turns a body over about the line on which it closes, most easily one across the arm.
        stages += [Spot(place, side * np.cross(UP, outwards)) for side in (1, -1)]
    if spot.up is not None and spot.up[2] < -0.5:
        stages += [Spot(place, poses.turned(outwards, i * np.pi / 2), up=box.axes[:, 0]) for i in range(4)]
    elif spot.up is None and not held:
        stages += [Spot(place, poses.turned(box.narrow, turn)) for turn in (np.pi / 2, np.pi)]
    for stage in stages:
        qpos = poses.with_moved(world, start.qpos, load, stage.motion(box))
        world.rig.place(qpos, start.robot.home)
        if any(carrying.grasps_for(replace(start, qpos=qpos, targets=start.robot.home), body, wanted)):
            return poses.free_pose(world, qpos, body)
    return None


def _regrasp(search: Search, start: ChunkStart, body: str, wanted: Spots) -> list[GateTrial]:
    """Set the body down so that another grasp can take it to a wanted spot."""
    if (pose := _staged(start, body, wanted)) is None:
        raise search.no_plan(f"turn {body} on the table")

    def there(held: ChunkStart, box: OrientedBox) -> list[list[Spot]]:
        motion = pose @ np.linalg.inv(poses.free_pose(held.world, held.qpos, body))
        lying = box.moved(motion).stance(UP)
        return [[Spot(lying.along_height(-1), lying.narrow, up=UP @ motion[:3, :3])]]

    on_table = On(body=body, support=free_placement.table_of(start.world))
    return carrying.carry(search, start, body, there, [on_table], f"set {body} down to grasp it anew")


def deliver(
    search: Search, start: ChunkStart, body: str, wanted: Spots, expect: list[Predicate], label: str
) -> list[GateTrial]:
    """Carry a body to a spot. If no one grasp will do, with a regrasp on the table, or through both hands."""
    if trials := finished(search, start, body):
        start = trials[-1].end
    holder, box = held_by(start, body), _box(start, body)
    spot = next(itertools.chain.from_iterable(wanted(start, box)), None)

    def then_carry(first: list[GateTrial]) -> list[GateTrial]:
        return first + carrying.carry(search, first[-1].end if first else start, body, wanted, expect, label)

    if spot is None:
        return trials + then_carry([])
    giver, taker = holder or _nearest(start, box.centre), _nearest(start, spot.bottom)
    ways: list[Callable[[], list[GateTrial]]] = [list, lambda: _regrasp(search, start, body, wanted)]
    if giver != taker:
        # A slanted hand might reach across, but a stretched arm is the least exact.
        apart = not _covers(start, giver, spot.bottom) and (holder or not _covers(start, taker, box.centre))
        ways.insert(0 if apart else len(ways), lambda: hand(search, start, body, taker))
    for way in ways:
        with suppress(NoPlan):
            return trials + then_carry(way())
        if not (holder or any(grasping.grasps(start, body))):
            break
    raise search.no_plan(label)
