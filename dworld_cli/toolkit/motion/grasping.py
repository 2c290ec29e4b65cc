"""Choosing a grasp: cheap tests first, then rollouts of the chunk that takes it and lifts."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dworld_cli.checks import outlook, predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Attempt, Chunk, Manoeuvre
from dworld_cli.formats.records.predicates import Closure, Held, Inside, Position, Predicate
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.antipodal import FLOORS_M, SPARE_M, AntipodalGrasps, AntipodalSampler
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.search import Search, deferring
from dworld_cli.twin.rollout import Rollout

PITCHES = ((0.0,), (0.55, -0.55), (1.05, -1.05), (1.57, -1.57, 2.36, -2.36, 3.14))
"""[rad] from the steepest approach. Each group is sampled only when those before it have nothing better."""
SKEW_RAD, SKEW_COST = 0.27, 1.5
"""Last of all, the pads meet the faces askew, and turn the body square as they close: a wall may leave no other way."""
LEVELLING_RAD = 0.38
"""Or they close more nearly level than a flared wall leans, so that the hand stays over the body."""
SLANT_COST, TURN_COST, LEAN_COST = 0.5, 0.06, 0.5
"""In units of a grasp's risk: for a radian off the vertical, a radian of the arm's joints, and a lean."""
DOUBT_COST, DEAD_END_COST = 0.3, 5.0
FIXED_JAW_SPARE_M = 0.008
MOST_LEAN = 0.3
HOVER_M, DEEPEST_M = 0.035, 0.06
LIFT_M = 0.06
MOST_CHECKED, MOST_SOLVED = 1200, 20
"""For each arm and group of pitches: hands put in place, and poses given to inverse kinematics."""
ALIKE_M, ALIKE_RAD = 0.012, 0.35
SAFE_RISK = 0.25
"""A grasp with less has margin enough for the belief's spread, and is tried in one twin only."""
FIRM_RAD, FIRM_M = 0.15, 0.006
"""How far a body may turn and slide in the fingers as it is lifted."""
RIVALS = 3
WIDE_OPEN = 0.1


@dataclass(frozen=True, eq=False)
class Grasp:
    arm: str
    pose: Array
    width: float
    """Of the body between the pads [m]."""
    closure: float
    """On the way in."""
    run_in: float = HOVER_M
    """The straight last part of the way [m]."""
    risk: float = 0.0
    tips: float = 0.0
    """About how far the pads will turn the body as they square it [rad]."""

    @property
    def hover(self) -> Array:
        return poses.shifted(self.pose, -self.pose[:3, 2] * self.run_in)


Sequel = Callable[[Grasp], float]
"""What a grasp adds to the cost of what is to follow; inf if that cannot be done from it."""


def closure_for(start: ChunkStart, arm: str, width: float) -> float:
    """At which the pads are `width` apart."""
    return float(np.clip(1 - width / start.robot.profile.arms[arm].gripper.opening_m, 0, 1))


def _angles(group: int) -> tuple[Sequence[float], Sequence[float], float]:
    """The pitches, skews and levelling of a group."""
    if group < len(PITCHES):
        return PITCHES[group], (0.0,), 0.0
    if group == len(PITCHES):
        return [*itertools.chain(*PITCHES[:2])], (0.0,), LEVELLING_RAD
    return [*itertools.chain(*PITCHES[:3])], (SKEW_RAD, -SKEW_RAD), 0.0


class _BestFirst:
    """Lazy best-first search. Each test only adds to a candidate's cost, so the dear ones run for few."""

    def __init__(self, start: ChunkStart, body: str, near: Array | None, sequel: Sequel | None) -> None:
        self.start, self.body, self.near, self.sequel = start, body, near, sequel
        self.data = start.world.posed(start.qpos)
        self._queue: list[tuple[float, int, Grasp | Callable[[float], None]]] = []
        self._order, self._spent = itertools.count(), Counter[tuple[str, str, int]]()
        self._samplers: dict[tuple[float, float], AntipodalSampler] = {}
        self._sampled: dict[tuple[float, float, int], AntipodalGrasps] = {}
        self._checkers: dict[str, CollisionChecker] = {}
        self._tried: dict[str, list[Array]] = {arm: [] for arm in start.robot.arms}
        self._dead_ends = Counter[tuple[str, bytes]]()

    def run(self, arms: Sequence[str]) -> Iterator[Grasp]:
        for arm, (group, pitches) in itertools.product(arms, enumerate(PITCHES)):
            self._push(SLANT_COST * pitches[0], partial(self._sample, arm, group))
        for arm in arms:
            for group in (len(PITCHES), len(PITCHES) + 1):
                self._push(SKEW_COST, partial(self._sample, arm, group))
        given, compared = list[Grasp](), dict[Grasp, int]()
        while self._queue:
            cost, _, item = heapq.heappop(self._queue)
            if not isinstance(item, Grasp):
                item(cost)
            # Another is asked for only if those before it have failed, as the ones like them are likely to.
            elif doubt := sum(_likeness(item, other) for other in given[compared.get(item, 0) :]):
                compared[item] = len(given)
                self._push(cost + DOUBT_COST * doubt, item)
            else:
                given.append(item)
                yield item

    def _push(self, cost: float, item: Grasp | Callable[[float], None]) -> None:
        if cost < np.inf:
            heapq.heappush(self._queue, (cost, next(self._order), item))

    def _sampler(self, arm: str) -> AntipodalSampler:
        world, gripper = self.start.world, self.start.robot.profile.arms[arm].gripper
        if (key := (gripper.opening_m, gripper.reach_m)) not in self._samplers:
            body = world.body(self.body)
            pivot = self.data.subtree_com[body].copy() if self.near is None else self.near
            weight = 9.81 * world.model.body_subtreemass[body] * (self.near is None)
            x, y, _ = poses.near_side(self.start.robot, pivot)
            self._samplers[key] = AntipodalSampler(
                world.model,
                self.data,
                world.own_geoms(self.body),
                gripper,
                pivot,
                weight,
                np.arctan2(y, x),
                self.start.robot.profile.workspace.low[2],
            )
        return self._samplers[key]

    def _sample(self, arm: str, group: int, _: float) -> None:
        robot, gripper = self.start.robot, self.start.robot.profile.arms[arm].gripper
        if (key := (gripper.opening_m, gripper.reach_m, group)) not in self._sampled:
            self._sampled[key] = self._sampler(arm).at(*_angles(group))
        found = self._sampled[key]
        centres, approaches = np.tile(found.centres, (2, 1)), np.tile(found.approaches, (2, 1))
        closings = np.vstack([found.closings, -found.closings])
        frames = np.stack([np.cross(closings, approaches), closings, approaches], -1)
        costs = np.tile(found.risks, 2) + SLANT_COST * np.arccos(np.clip(-approaches[:, 2], -1, 1))
        tool = poses.tool_of(robot, arm, self.start.targets)
        costs += TURN_COST * poses.efforts(robot, arm, tool, centres, frames)
        allowed = centres[:, 2] > robot.profile.workspace.low[2]
        rows = np.flatnonzero(allowed & poses.within_span(robot, arm, centres, frames, MOST_LEAN))
        for row in rows[np.argsort(costs[rows], kind="stable")]:
            own = row % len(found.risks)
            pose = geometry.matrix(centres[row], frames[row])
            grasp = Grasp(
                arm, pose, float(found.widths[own]), 0.0, risk=float(found.risks[own]), tips=_angles(group)[2]
            )
            self._push(costs[row], partial(self._consider, grasp, group))

    def _sort(self, grasp: Grasp) -> tuple[str, bytes]:
        """The same for grasps that differ only by a turn about the body's plumb line, as those along a rim do."""
        offset = grasp.pose[:3, 3] - self.data.subtree_com[self.start.world.body(self.body)]
        lengths = np.array([np.hypot(*offset[:2]), offset[2], grasp.width]) / (2 * ALIKE_M)
        return grasp.arm, np.round(np.r_[lengths, grasp.pose[2, 2] / ALIKE_RAD]).astype(int).tobytes()

    def _consider(self, grasp: Grasp, group: int, cost: float) -> None:
        """Those of a sort that leads nowhere wait, or they would use up the tests before a handle has had one."""
        if self._dead_ends[self._sort(grasp)] >= RIVALS:
            self._push(cost + DEAD_END_COST, partial(self._fit_hand, grasp, group))
        else:
            self._fit_hand(grasp, group, cost)

    def _affords(self, test: str, grasp: Grasp, group: int, most: int) -> bool:
        """Whether a test is left for it, and nothing like it has been given to inverse kinematics."""
        if (
            self._spent[test, grasp.arm, group] >= most
            or self._spent["solved", grasp.arm, group] >= MOST_SOLVED
        ):
            return False
        tried = np.reshape(self._tried[grasp.arm], (-1, 4, 4))
        close = np.linalg.norm(tried[:, :3, 3] - grasp.pose[:3, 3], axis=1) < ALIKE_M
        if (np.sum(tried[close, :3, :3] * grasp.pose[:3, :3], (1, 2)) > 1 + 2 * np.cos(ALIKE_RAD)).any():
            return False
        self._spent[test, grasp.arm, group] += 1
        return True

    def _checker(self, arm: str) -> CollisionChecker:
        if arm not in self._checkers:
            self._checkers[arm] = CollisionChecker(self.start, arm, ample=FLOORS_M[0], alone=True)
        return self._checkers[arm]

    def _fit_hand(self, grasp: Grasp, group: int, cost: float) -> None:
        """The open hand has to fit there and on its way in, opened less widely if it must."""
        if not self._affords("checked", grasp, group, MOST_CHECKED):
            return
        arm, centre, approach = grasp.arm, grasp.pose[:3, 3], grasp.pose[:3, 2]
        checker, gripper = self._checker(arm), self.start.robot.profile.arms[arm].gripper
        run_in = min(float(np.max((centre - self._sampler(arm).vertices) @ approach)), DEEPEST_M) + HOVER_M
        best, fitted = np.inf, grasp
        for narrowed, spare in enumerate((SPARE_M, SPARE_M / 2)):
            closure = closure_for(self.start, arm, grasp.width + 2 * spare)
            # A fixed jaw goes in close beside the body, which the other then pushes against it.
            half = min(grasp.width / 2 + min(spare, FIXED_JAW_SPARE_M), (grasp.width + gripper.opening_m) / 2)
            pose = poses.shifted(grasp.pose, -grasp.pose[:3, 1] * half * gripper.fixed_jaw)
            way = (poses.shifted(pose, -approach * back) for back in np.linspace(0, run_in, 4))
            rooms = list(
                itertools.takewhile(lambda room: room > 0, (checker.hand_room(p, closure) for p in way))
            )
            if len(rooms) == 4 and (added := _tightness(min(rooms)) + 0.2 * narrowed) < best:
                best, fitted = added, replace(grasp, pose=pose, closure=closure, run_in=run_in)
            if best < 0.2:
                break
        self._push(cost + best, partial(self._fit_arm, fitted, group, grasp.pose))

    def _fit_arm(self, grasp: Grasp, group: int, centred: Array, cost: float) -> None:
        start, arm = self.start, grasp.arm
        if not self._affords("solved", replace(grasp, pose=centred), group, MOST_SOLVED):
            return
        self._tried[arm].append(centred)
        lean = MOST_LEAN * (group == 0)
        if (
            found := poses.leaning(start.robot, arm, grasp.pose, start.targets, lean, centred[:3, 3])
        ) is None:
            return
        pose, joints = found
        start.robot.set_closure(joints, arm, grasp.closure)
        hover = replace(grasp, pose=pose).hover
        if self._checker(arm).arm_room(joints) <= 0 or not poses.leaning(start.robot, arm, hover, joints):
            return
        leaned = np.linalg.norm(geometry.turn_between(pose[:3, :3], grasp.pose[:3, :3])) / MOST_LEAN
        grasp = replace(grasp, pose=pose, risk=grasp.risk + LEAN_COST * float(leaned))
        self._push(cost + LEAN_COST * float(leaned), partial(self._look_ahead, grasp))

    def _look_ahead(self, grasp: Grasp, cost: float) -> None:
        added = self.sequel(grasp) if self.sequel else 0.0
        self._dead_ends[self._sort(grasp)] += added == np.inf
        self._push(cost + added, grasp)


def _likeness(one: Grasp, other: Grasp) -> float:
    """1 for the same contacts and approach, falling to 0."""
    apart = np.linalg.norm(one.pose[:3, 3] - other.pose[:3, 3]) / (5 * ALIKE_M)
    _, closing, approach = np.sum(one.pose[:3, :3] * other.pose[:3, :3], 0)
    return float(max(0.0, 1 - apart) * closing**2 * max(0.0, approach) ** 2)


def _tightness(room: float) -> float:
    return max(0.0, 1 - room / (0.9 * FLOORS_M[0])) * 0.8


def grasps(
    start: ChunkStart,
    body: str,
    arms: Sequence[str] = (),
    near: Array | None = None,
    sequel: Sequel | None = None,
) -> Iterator[Grasp]:
    """Those that one of `arms`, or any, reaches without touching anything; best first, and no two alike.

    They balance the body, or else lie `near` a point.
    """
    return _BestFirst(start, body, near, sequel).run(arms or start.robot.arms)


def contents(start: ChunkStart, body: str) -> list[str]:
    """The loose bodies in its cavities, which go where it goes."""
    world, thing = start.world, start.world.twin.things.get(body)
    if not (thing and thing.cavities):
        return []
    data = world.posed(start.qpos)
    return [
        name
        for name in world.free
        if name != body
        and predicates.margin(world, data, Inside(body=name, container=body), start.settings) > 0
    ]


def close_on(path: Path, grasp: Grasp, closure: float = 1.0) -> Path:
    """Add the way to a grasp, and the fingers' closing."""
    arm, pose = grasp.arm, grasp.pose
    hover = (poses.leaning(path.robot, arm, grasp.hover, path.joints) or [grasp.hover])[0]
    path.park_others(arm).travel(arm, hover, grasp.closure).settle()
    # Commanded past the body's width, so that the fingers squeeze.
    return path.line(arm, pose, 2 * CAREFUL_SPEED).settle().grip(arm, closure)


def attempt_on(body: str) -> Attempt:
    return Attempt(manoeuvre=Manoeuvre.GRASP, body=body)


def grasp_chunk(start: ChunkStart, body: str, grasp: Grasp, lift: float = LIFT_M) -> Chunk:
    arm, world, load = grasp.arm, start.world, [body, *contents(start, body)]
    path = close_on(Path(start), grasp)
    # Under a shelf's board, the body comes out first.
    if (outwards := path.way_out(arm, lift, load)).any():
        path.rise(arm, FLOORS_M[0] * 2, CAREFUL_SPEED).shift(arm, outwards)
    *middle, height = predicates.centre(world, world.posed(start.qpos), body)
    droop = 2 * grasp.tips * float(np.linalg.norm(grasp.pose[:2, 3] - middle))
    path.rise(arm, lift / 2, 2 * CAREFUL_SPEED).rise(arm, lift / 2 + droop)
    expect: list[Predicate] = [
        Held(body=body, arm=arm),
        Closure(arm=arm, max=round(closure_for(start, arm, grasp.width / 3), 3)),
        Position(subject=body, axis="z", min=round(height + 0.7 * lift, 4)),
    ]
    return Chunk(
        label=f"grasp {body}", actions=path.actions, expect=expect, moves=load, attempt=attempt_on(body)
    )


def _slip(run: Rollout, body: str, grasp: Grasp) -> float:
    """How far the body ends from where the fingers were to hold it; up to 1 is firm."""
    world = run.world
    assert world.robot
    first, last = (poses.free_pose(world, qpos, body) for qpos in run.qpos[[0, -1]])
    tool = poses.tool_of(world.robot, grasp.arm, run.joints[-1])
    shift = np.linalg.inv(tool) @ last @ np.linalg.inv(first) @ grasp.pose
    turn = np.linalg.norm(geometry.turn_between(np.eye(3), shift[:3, :3]))
    # Along y, the closing fingers only centre it.
    return float(max(turn / FIRM_RAD, np.hypot(shift[0, 3], shift[2, 3]) / FIRM_M))


def _score(search: Search, trial: GateTrial, body: str, grasp: Grasp) -> tuple[int, float]:
    """In how many sampled twins the lift fails, and the worst slip in the others."""
    assert trial.rollout
    twins = search.twins(trial) if grasp.risk > SAFE_RISK else []
    held = (
        [own[0].rollout for own in outlook.forecasts([trial], twins) if own and own[0].met] if twins else []
    )
    return len(twins) - len(held), max(_slip(run, body, grasp) for run in (trial.rollout, *held))


def _wider_than_drawn(search: Search, start: ChunkStart, body: str) -> bool:
    """Whether a hand that was wide open has met it on the way in."""
    robot = start.robot
    motions = (ran.motion for ran in search.history if ran.chunk.attempt == attempt_on(body))
    return any(
        robot.closures(each.sent[each.last_forward])[robot.arms.index(each.contact.arm)] < WIDE_OPEN
        for each in motions
        if each.contact and each.contact.body
    )


def lifts(
    search: Search, start: ChunkStart, body: str, lift: float = LIFT_M, options: Iterable[Grasp] | None = None
) -> Iterator[tuple[str, GateTrial]]:
    """Grasps that pass the gate, each with its arm. Every retry begins with another.

    One that holds firmly in every sampled twin comes at once; else the best of each `RIVALS`.
    """
    written: list[Grasp] = []

    def write(grasp: Grasp) -> Chunk:
        written.append(grasp)
        return grasp_chunk(start, body, grasp, lift)

    waiting: list[tuple[tuple[int, float], int, str, GateTrial]] = []
    in_turn = search.in_turn(attempt_on(body), grasps(start, body) if options is None else options)
    if _wider_than_drawn(search, start, body):
        in_turn = deferring(in_turn, lambda grasp: grasp.closure < WIDE_OPEN)
    for trial in search.passing(start, in_turn, write):
        heapq.heappush(
            waiting, (_score(search, trial, body, written[-1]), len(written), written[-1].arm, trial)
        )
        if waiting[0][0] <= (0, 1.0) or len(waiting) >= RIVALS:
            yield heapq.heappop(waiting)[2:]
    yield from (item[2:] for item in sorted(waiting))
    if not written and options is None:
        search.failures[no_grasp(body)] += 1


def no_grasp(body: str) -> str:
    return f"no grasp fits {body}, is within reach and is clear of its neighbours"
