"""Next-best-view selection: turn the wrist cameras to the unknown space on a trajectory's way, if that saves time."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, gate
from dworld_cli.checks.situation import Situation
from dworld_cli.checks.space import free_range, pacing
from dworld_cli.checks.space.voxel_map import Space
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.decision import ACTION_PERIODS, Aim, Chunk, Purpose
from dworld_cli.robot.control.controller import waypoints
from dworld_cli.robot.model import PERIOD
from dworld_cli.toolkit.language.grounding import mentioned
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.looking import wrist_cameras
from dworld_cli.toolkit.motion.path import ACTION_S, Path
from dworld_cli.toolkit.motion.planning import LEAST_ROOM_M

TURNS = np.linspace(-1.2, 1.2, 9)
"""[rad] tried for each of the wrist's joints."""
WRIST_JOINTS = 3
NEAREST_M, MARGIN_BLOCKS = 0.12, 3
MOST_VIEWS = 2
"""For each camera."""
SHORTLIST = 20
MOST_THINGS, HOVER_M, REACH_ACTIONS = 4, 0.08, 9
_PARTS = 2
"""Of an action, in which the delay is estimated."""
PAUSE_S = 0.3
"""What a capture, or the end of a chunk, adds to the motion."""


def _likely_reaches(start: ChunkStart) -> Iterator[Array]:
    """Joints that a plan may yet go through: each arm over each thing that the task names, and back."""
    world, robot = start.world, start.robot
    data, named = world.posed(start.qpos), mentioned(start.task, world)[0] or list(world.free)
    centres = [predicates.centre(world, data, name) for name in named[:MOST_THINGS]]
    for arm in robot.arms:
        for centre in centres:
            side = np.cross(centre - poses.base_of(robot, arm), poses.UP)
            if found := poses.leaning(
                robot, arm, poses.tool_pose(centre + HOVER_M * poses.UP, side), robot.home, 0.3
            ):
                yield from np.linspace(robot.home, found[1], REACH_ACTIONS)
                yield from np.linspace(found[1], robot.home, REACH_ACTIONS)


class _Delay:
    """The time that a trajectory loses to unknown space. One that does not finish the task is taken to go on."""

    def __init__(self, start: ChunkStart, chunks: Sequence[Chunk]) -> None:
        actions = [action for chunk in chunks for action in chunk.actions]
        assert start.space
        corners = waypoints(start.robot, start.targets, actions)
        if chunks[-1].next != "done":
            back = np.linspace(corners[-1], start.robot.home, REACH_ACTIONS)
            corners = np.vstack([corners, back, *_likely_reaches(start)])
        path = np.vstack([corners[:1], *np.linspace(corners[:-1], corners[1:], _PARTS + 1, axis=1)[:, 1:]])
        self._planned = np.full(len(path) - 1, ACTION_PERIODS / _PARTS)
        self._most, cap = start.settings.unseen_slowdown, start.settings.contact_force
        found = pacing.entries(start.robot, start.space.voxels, start.space.shells, path, cap)
        unknown = start.space.voxels.at(found.places) == Space.UNKNOWN.value
        self.entries = found[unknown & (found.periods > self._planned[found.steps])]

    def seconds(self, unknown: Array) -> float:
        """With only the flagged entries still unknown."""
        return PERIOD * float(
            np.sum(self.entries[unknown].stretched(self._planned, self._most) - self._planned)
        )

    def shares(self, unknown: Array) -> Array:
        """[s] for each entry: its part of its step's delay."""
        steps = self.entries.steps
        excess = unknown * (
            np.minimum(self.entries.periods, self._most * self._planned[steps]) - self._planned[steps]
        )
        return PERIOD * excess / np.bincount(steps, unknown, len(self._planned)).clip(1)[steps]


@dataclass(frozen=True, eq=False)
class _Glance:
    camera: str
    arm: str
    turns: Array
    """Of all the robot's joints, from where the survey starts."""
    seen: Array
    """Flags the entries in its view."""


def _clear(view: View) -> Array:
    """The blocks of pixels that are well away from the hand, from its stereo shadow and from the image's border."""
    from scipy.ndimage import binary_closing, binary_erosion

    return binary_erosion(binary_closing(free_range.of(view) > 0), iterations=MARGIN_BLOCKS)


def _in_view(view: View, clear: Array, places: Array) -> Array:
    """Whatever else may hide them, which only the look can tell."""
    u, v, z = view.project(places).T
    rows, columns = (
        (pixels / free_range.block_size(view)).clip(0, size - 1).astype(int)
        for pixels, size in zip((v, u), clear.shape, strict=True)
    )
    return np.asarray((z > NEAREST_M) & clear[rows, columns])


def _glances(start: ChunkStart, last: View, arm: str, places: Array) -> Iterator[_Glance]:
    """`last` is the camera's latest view, in which the fingers hide what they will hide in the next."""
    robot, clear = start.robot, _clear(last)
    wrist = robot.columns(arm)[-WRIST_JOINTS:]
    low, high = robot.rig.range[wrist].T
    for turns in itertools.product(*[TURNS] * (len(wrist) - 1), TURNS[::4] / 2):
        joints = start.targets.copy()
        joints[wrist] += turns
        if np.all((low < joints[wrist]) & (joints[wrist] < high)):
            pose = robot.rig.frame(robot.glimpsed(joints), robot.mount(last.name))
            if (seen := _in_view(replace(last, camera_to_world=pose), clear, places)).any():
                yield _Glance(last.name, arm, joints - start.targets, seen)


def _turning_s(start: ChunkStart, stops: Sequence[Sequence[_Glance]]) -> float:
    """Out to each stop and back, with the arms turning together."""
    robot, none = start.robot, np.zeros(len(start.targets))
    steps = np.diff([none, *(sum((glance.turns for glance in stop), none) for stop in stops), none], axis=0)
    turns = np.max([np.linalg.norm(steps[:, robot.columns(arm)], axis=1) for arm in robot.arms], axis=0)
    return ACTION_S * float(turns.sum()) / start.settings.max_step_rad + PAUSE_S * (len(stops) + bool(stops))


def _best_stops(
    start: ChunkStart, delay: _Delay, options: Sequence[Sequence[_Glance]], hopeless: Array
) -> list[list[_Glance]]:
    """Coordinate descent on the time that survey and trajectory take together. `options` has a list for each arm."""

    def unknown(stops: Sequence[Sequence[_Glance]]) -> Array:
        return hopeless | ~np.any([hopeless, *(glance.seen for stop in stops for glance in stop)], axis=0)

    def seconds(stops: Sequence[Sequence[_Glance]]) -> float:
        return _turning_s(start, stops) + delay.seconds(unknown(stops))

    checker = cache(lambda arm: CollisionChecker(start, arm, strays=0))

    @cache
    def has_room(glance: _Glance) -> bool:
        rooms = [
            checker(glance.arm).arm_room(start.targets + share * glance.turns)
            for share in np.linspace(0, 1, 7)
        ]
        return min(rooms[1:]) >= min(rooms[0], LEAST_ROOM_M)

    plans: list[list[list[_Glance]]] = [[]]
    for _ in range(MOST_VIEWS):
        earlier, stop = plans[-1], dict[int, _Glance]()
        if delay.seconds(unknown(earlier)) - delay.seconds(hopeless) < 3 * PAUSE_S:
            break
        for arm, glances in [*enumerate(options)] * 2:
            others = [glance for other, glance in stop.items() if other != arm]
            shares = delay.shares(unknown([*earlier, others]) & ~hopeless)
            ranked = sorted(glances, key=lambda glance: -shares @ glance.seen)
            if likely := list(itertools.islice(filter(has_room, ranked), SHORTLIST)):
                # Of two that take as long, the one that shows more leaves less to chance.
                stop[arm] = min(
                    likely, key=lambda g: seconds([*earlier, [*others, g]]) - float(shares @ g.seen) / 4
                )
        plans.append([*earlier, list(stop.values())])
    return min(plans, key=seconds)


def worthwhile(situation: Situation, trials: Sequence[GateTrial]) -> list[Chunk]:
    """The survey to run before these chunks, if there is one that saves more time than it takes.

    It ends where it began, so that they can follow it as they are.
    """
    start = replace(trials[0].start, settings=situation.settings)
    robot, views = start.robot, {view.name: view for view in situation.observation.views}
    free = [arm for arm, gripping in zip(robot.arms, situation.gripping, strict=True) if not gripping]
    cameras = {arm: name for name, arm in wrist_cameras(robot).items() if arm in free and name in views}
    # Near a contact no view makes space known, and the turn itself may meet the thing again.
    if start.settings.unseen_slowdown == 1 or not start.space or len(start.space.contacts):
        return []
    if not (cameras and any(trial.chunk.actions for trial in trials)):
        return []
    delay = _Delay(start, [trial.chunk for trial in trials])
    places = delay.entries.places
    # What a survey has faced and not shown, another will not show.
    hopeless = np.zeros(len(places), bool)
    for executed in (each for each in situation.history if each.chunk.surveys):
        for view in executed.motion.captures:
            hopeless |= _in_view(view, _clear(views[view.name]), places)
    if delay.seconds(np.ones(len(places), bool)) - delay.seconds(hopeless) < 4 * PAUSE_S:
        return []
    options = [list(_glances(start, views[camera], arm, places)) for arm, camera in cameras.items()]
    stops = _best_stops(start, delay, options, hopeless)
    # The way from one stop to the next may be blocked where that to each is not.
    tried = (_chunk(start, stops[:count]) for count in range(len(stops), 0, -1))
    return list(itertools.islice(filter(None, tried), 1))


def _chunk(start: ChunkStart, stops: Sequence[Sequence[_Glance]]) -> Chunk | None:
    """If it passes the gate."""
    path = Path(start)
    try:
        for stop in stops:
            path.swing(start.targets + sum(glance.turns for glance in stop))
            path.capture(*(glance.camera for glance in stop))
        path.swing(start.targets)
    except Refused:
        return None
    chunk = Chunk(
        label="look at the way ahead", actions=path.actions, confidence=1, purpose=Purpose(aim=Aim.SURVEY)
    )
    return chunk if gate(start, chunk).verdict.passed else None
