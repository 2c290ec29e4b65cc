"""Bringing a wrist camera to viewpoints."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.records.decision import Chunk, Next
from dworld_cli.formats.records.predicates import Apart
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.robot import geometry
from dworld_cli.robot.control import ik
from dworld_cli.robot.model import PREFIX, Robot
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.path import Path
from dworld_cli.toolkit.motion.search import COMFORTABLE_M, Search, gripping, holders, holds
from dworld_cli.twin.cloth import beneath

ROOM_M = 0.02
"""Sense asks for views because it is unsure, so the hand keeps well away."""
WOUND_RAD, FROM_LIMIT_RAD, LEAST_DEXTERITY = 1.9, 0.1, 0.025
ALOFT_M = 0.1
INSET_M = 0.1
"""About as far as a tool is from its wrist camera."""
Option = tuple[str, str, Array]
"""Camera, arm and tool pose."""


def wrist_cameras(robot: Robot) -> dict[str, str]:
    """The arm that carries each depth camera."""
    carriers = {}
    for name, camera in robot.profile.cameras.items():
        body = robot.model.body(PREFIX + camera.mount.body).id if camera.mount.body else 0
        while body and body not in robot.rig.shoulders.values():
            body = robot.model.body_parentid[body]
        for arm, shoulder in robot.rig.shoulders.items():
            if shoulder == body and camera.depth:
                carriers[name] = arm
    return carriers


def _contorts(robot: Robot, arm: str, joints: Array) -> bool:
    """Whether a redundant arm is so wound up or stretched that it could hardly go on along a straight line."""
    if len(columns := robot.columns(arm)) <= poses.POSE_JOINTS:
        return False
    wound = np.abs(joints - robot.home)[columns[:-1]].max() > WOUND_RAD
    wound |= np.abs(robot.rig.range[columns].T - joints[columns]).min() < FROM_LIMIT_RAD
    return bool(wound or ik.dexterity(robot, arm, joints) < LEAST_DEXTERITY)


def view_poses(
    start: ChunkStart, viewpoint: Viewpoint, joints: Array, arms: Sequence[str], exactly: bool = False
) -> Iterator[Option]:
    """Ways to look from a viewpoint, then from a little farther back, higher up or well inside the workspace.

    Of each, the least motion comes first.
    """
    robot, target = start.robot, np.array(viewpoint.look_at)
    offset = np.subtract(viewpoint.pos, target)
    steeper = poses.unit(poses.unit(offset) + poses.UP) * np.linalg.norm(offset)
    checker = cache(lambda arm: CollisionChecker(start, arm, ample=ROOM_M + COMFORTABLE_M, alone=True))
    box, inside = robot.profile.workspace, target + offset
    inside[:2] = np.clip(inside, np.add(box.low, INSET_M), np.subtract(box.high, INSET_M))[:2]
    eyes = [offset, offset * 1.25, steeper * 1.1]
    if not np.allclose(inside, viewpoint.pos):
        eyes.append(inside - target)
    for eye in eyes[:1] if exactly else eyes:
        options: list[tuple[float, Option]] = []
        for camera, arm in (pair for pair in wrist_cameras(robot).items() if pair[1] in arms):
            now = poses.tool_of(robot, arm, joints)
            to_tool = np.linalg.inv(robot.rig.frame(robot.glimpsed(joints), robot.mount(camera))) @ now
            inward = poses.level(poses.base_of(robot, arm) - target)
            rolls = (poses.turned(inward, angle) for angle in np.array([0, 1, -1, 2, -2, 4]) * np.pi / 4)
            tools = np.array([poses.tool_pose(target + eye, roll, -eye) @ to_tool for roll in rolls])
            tools = tools[((tools[:, :3, 3] > box.low) & (tools[:, :3, 3] < box.high)).all(1)]
            costs = poses.efforts(robot, arm, now, tools[:, :3, 3], tools[:, :3, :3])
            options += [(cost, (camera, arm, tool)) for cost, tool in zip(costs, tools, strict=True)]
        tight = []
        for _, (camera, arm, pose) in sorted(options, key=lambda option: option[0]):
            if (reached := poses.reach(robot, arm, pose, joints)) is None or _contorts(robot, arm, reached):
                continue
            if (room := checker(arm).arm_room(reached)) >= checker(arm).ample:
                yield camera, arm, pose
            elif room > ROOM_M:
                tight.append((camera, arm, pose))
        yield from tight


def attainable(start: ChunkStart, viewpoint: Viewpoint) -> bool:
    """Whether a camera can look along its very line."""
    return any(view_poses(start, viewpoint, start.targets, start.robot.arms, exactly=True))


def _aloft(start: ChunkStart, arm: str) -> bool:
    """Whether a thing would fall far from its fingers. The gate cannot tell, if the twin has lost that thing."""
    tool = poses.tool_of(start.robot, arm, start.targets)[:3, 3]
    return bool(tool[2] - beneath(start.world, start.world.posed(start.qpos), tool[None])[0][0] > ALOFT_M)


def look(search: Search, start: ChunkStart, viewpoints: Sequence[Viewpoint], then: Next) -> GateTrial:
    """One chunk that visits as many viewpoints as it can. An arm that holds something stays as it is."""
    # A body that is drawn a little off may have slipped from the twin's fingers, and not from the real ones.
    clear = partial(Apart, by=start.settings.carried_off_m)
    grips = [
        (a, b)
        for a in gripping(start)
        for b in start.world.free
        if not holds(start, [clear(body=b, other=a)])
    ]
    busy, in_hand = [arm for arm, _ in grips], sorted({body for _, body in grips})
    busy += [arm for cloth in start.world.cloths for arm in holders(start, cloth)]
    busy += [arm for arm in gripping(start) if _aloft(start, arm)]
    free = [arm for arm in start.robot.arms if arm not in busy]

    def write(choice: tuple[Sequence[Viewpoint], int, float]) -> Chunk:
        wanted, rank, higher = choice
        path, last = Path(start), ""
        for viewpoint in wanted:
            options = list(islice(view_poses(start, viewpoint, path.joints, free), rank + 1))
            if not options:
                continue
            camera, arm, pose = options[rank % len(options)]
            # The chunk ends with an observation, so the last view needs no capture of its own.
            if last:
                path.capture(last)
            path.park(*(other for other in free if other != arm)).travel(arm, pose, 0.0, higher=higher)
            last = camera
        if wanted and not last:
            raise Refused("no wrist camera can get to the viewpoints")
        actions = (path if wanted else path.park(*free)).actions
        return Chunk(label="look", actions=actions, touches=in_hand, next=then)

    everything = [(viewpoints, rank, higher) for rank, higher in ((0, 0.0), (0, 0.05), (1, 0.02), (2, 0.02))]
    singly = [([viewpoint], 0, 0.02) for viewpoint in viewpoints]
    # From home the cameras see the whole table, which is the view of last resort.
    options = [*(everything + singly if viewpoints else []), ([], 0, 0.0)]
    # A cloth may still be settling, and a held body sagging.
    return search.first(start, options, write, "look", riders=[*start.world.cloths, *in_hand])


def viewpoint_on(point: Array, side: Array, distance: float = 0.28, slant: float = 0.6) -> Viewpoint:
    """From the horizontal direction `side`, at `slant` [rad] off the vertical."""
    eye = point + distance * (np.sin(slant) * poses.level(side) + np.cos(slant) * poses.UP)
    return Viewpoint(pos=geometry.vec3(eye), look_at=geometry.vec3(point))


def side_of_nearest_hand(start: ChunkStart, point: Array) -> Array:
    """From a point to the base of the arm whose tool is nearest to it, and so has the least way to go."""
    robot = start.robot
    tools = robot.tools(start.targets[None])[0][0]
    return poses.base_of(robot, robot.arms[np.linalg.norm(tools - point, axis=1).argmin()]) - point
