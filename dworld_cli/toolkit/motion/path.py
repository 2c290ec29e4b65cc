"""Writing a chunk's actions, one motion after another."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.records.decision import Action, Target
from dworld_cli.robot import geometry
from dworld_cli.robot.control import controller
from dworld_cli.robot.model import PERIOD
from dworld_cli.toolkit.motion import planning, poses
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.twin import distance

ACTION_S = controller.ACTION_TICKS * PERIOD
CAREFUL_SPEED = 0.08
"""For the last centimetres before a contact [m/s]."""
HEADROOM_M, SIDESTEP_M = 0.03, 0.05
MOST_LEAN = 1.1
CHECKED_TICKS = 5
MOST_PAUSE = 2
"""Actions of rest at each corner of a planned path, for a robot that would cut them too far."""
STEEP_RAD = 0.2
"""A hand this near to the vertical counts as pointing down."""


class NoPlan(Refused):
    """A skill found no way; the text says what stood in it."""


class Path:
    """Actions from a start. Each method adds some and returns the path, or raises `Refused`."""

    def __init__(self, start: ChunkStart) -> None:
        self.start, self.robot = start, start.robot
        self.actions: list[Action] = []
        self.joints = start.targets
        """The joint targets after the actions so far."""
        self._scene = start
        """With the robot and what it carries as they were when it last took hold or travelled."""

    def pose(self, arm: str) -> Array:
        return poses.tool_of(self.robot, arm, self.joints)

    def closure(self, arm: str) -> float:
        return float(np.clip(self.robot.closures(self.joints)[self.robot.arms.index(arm)], 0, 1))

    def add(self, targets: Mapping[str, tuple[Array, float]], joints: Array | None = None) -> Self:
        """One action: a pose and a closure for each arm that moves, and perhaps the `joints` that give them."""

        def posture(arm: str) -> dict[str, float]:
            # By poses alone, a redundant arm's elbow drifts off the planned way, and may stay twisted for good.
            if joints is None or len(columns := self.robot.columns(arm)) <= poses.POSE_JOINTS:
                return {}
            return {self.robot.joints[column]: round(float(joints[column]), 4) for column in columns}

        arms = {
            arm: Target(**dict(geometry.as_pose(pose)), closure=round(closure, 4) + 0.0, posture=posture(arm))
            for arm, (pose, closure) in targets.items()
        }
        self.actions.append(Action(arms=arms))
        self.joints = controller.waypoints(self.robot, self.joints, self.actions[-1:])[-1]
        return self

    def lines(self, goals: Mapping[str, Array], speed: float = math.inf) -> Self:
        """Straight lines that the arms begin and end together."""
        settings, starts = self.start.settings, {arm: self.pose(arm) for arm in goals}
        metres = max(np.linalg.norm(goals[arm][:3, 3] - starts[arm][:3, 3]) for arm in goals)
        turn = max(
            np.linalg.norm(geometry.turn_between(starts[arm][:3, :3], goals[arm][:3, :3])) for arm in goals
        )
        count = math.ceil(
            max(metres / min(settings.max_step_m, speed * ACTION_S), turn / settings.max_step_rad) - 0.005
        )
        for i in range(1, count + 1):
            steps = {arm: poses.between(starts[arm], goal, i / count) for arm, goal in goals.items()}
            if i < count:
                steps = {
                    arm: poses.attainable(self.robot, arm, pose, self.joints) for arm, pose in steps.items()
                }
            self.add({arm: (pose, self.closure(arm)) for arm, pose in steps.items()})
        return self

    def line(self, arm: str, pose: Array, speed: float = math.inf) -> Self:
        return self.lines({arm: pose}, speed)

    def shift(self, arm: str, offset: Array, speed: float = math.inf) -> Self:
        return self.line(arm, poses.shifted(self.pose(arm), offset), speed)

    def rise(self, arm: str, metres: float, speed: float = math.inf) -> Self:
        """Straight up, with the hand leaning as far as it must for the arm to get there."""
        return self._leaning_shift(arm, poses.UP * metres, speed) if metres > 0 else self

    def withdraw(self, arm: str, metres: float) -> Self:
        """Backwards along the fingers; or up, for a hand that points down or an arm that cannot fold so far."""
        pose = self.pose(arm)
        back = -pose[:3, 2] * metres
        if back[2] < metres * math.cos(STEEP_RAD) and poses.leaning(
            self.robot, arm, poses.shifted(pose, back), self.joints, 0
        ):
            return self._leaning_shift(arm, back)
        return self.rise(arm, metres)

    def _leaning_shift(self, arm: str, offset: Array, speed: float = math.inf) -> Self:
        goal = poses.shifted(self.pose(arm), offset)
        found = poses.leaning(self.robot, arm, goal, self.joints)
        # At the edge of its reach, the straight line to a leaning pose may pass beyond it.
        if found and found[0] is not goal and speed == math.inf:
            return self.swing(found[1])
        return self.line(arm, found[0] if found else goal, speed)

    def way_out(self, arm: str, metres: float, load: Sequence[str] = ()) -> Array:
        """How a slanted hand has to back off before it can rise by `metres`: level as under a shelf, or along
        its fingers as out of a drawer."""
        pose = self.pose(arm)
        if -pose[2, 2] > math.cos(STEEP_RAD):
            return np.zeros(3)
        free = self._room_to_shift(arm, load)
        # Off the floor first, if the roof allows.
        for lift, way in itertools.product((poses.UP * 0.01, 0), (-poses.level(pose[:3, 2]), -pose[:3, 2])):
            for back in np.arange(0, 0.3, 0.015):
                if back and not free(way * back + lift):
                    break
                if all(free(poses.UP * rise + way * back) for rise in np.arange(metres, 0.01, -0.025)):
                    return way * (back + 0.02 * (back > 0 and free(way * (back + 0.02) + lift)))
        return np.zeros(3)

    def sidestep(self, arm: str, metres: float, load: Sequence[str]) -> Array:
        """The least level shift, to any side, after which a load rises by `metres` past what overhangs it."""
        free, rises = self._room_to_shift(arm, load), poses.UP * np.arange(0, metres, 0.02)[::-1, None]
        ways = [poses.turned(np.eye(3)[0], angle) for angle in np.arange(8) * np.pi / 4]
        offsets = [np.zeros(3), *(way * far for far in np.arange(0.005, SIDESTEP_M, 0.005) for way in ways)]
        return next((each for each in offsets if all(map(free, each + rises))), offsets[0])

    def _room_to_shift(self, arm: str, load: Sequence[str]) -> Callable[[Array], bool]:
        pose, checker = self.pose(arm), CollisionChecker(self._scene, arm, load)

        def free(offset: Array) -> bool:
            if checker.load_room(geometry.matrix(offset, np.eye(3))) <= planning.LEAST_ROOM_M:
                return False
            return checker.hand_room(poses.shifted(pose, offset), self.closure(arm)) > planning.LEAST_ROOM_M

        return free

    def settle(self, at_least: int = 0) -> Self:
        """Wait for servos that trail their targets by more than an action makes up for."""
        return self.wait(at_least + int(self.robot.profile.lag_s / (ACTION_S / 2)))

    def grip(self, arm: str, closure: float) -> Self:
        start, pose = self.closure(arm), self.pose(arm)
        count = math.ceil(
            abs(closure - start) / (self.robot.profile.arms[arm].gripper.speed * ACTION_S) - 0.005
        )
        for value in np.linspace(start, closure, count + 1)[1:]:
            self.add({arm: (pose, value)})
        return self._take_stock(arm, ()) if closure > start else self

    def _take_stock(self, arm: str, load: Sequence[str]) -> Self:
        world, qpos = self.start.world, self._scene.qpos
        assert world.rig
        motion = self.pose(arm) @ np.linalg.inv(poses.tool_of(self.robot, arm, qpos[world.rig.qpos]))
        qpos = poses.with_moved(world, qpos, load, motion)
        world.rig.place(qpos, self.joints)
        self._scene = replace(self.start, qpos=qpos, targets=self.joints)
        return self

    def wait(self, actions: int = 1) -> Self:
        self.actions += [Action()] * actions
        return self

    def capture(self, *cameras: str) -> Self:
        last = self.actions.pop() if self.actions else Action()
        self.actions.append(last.replace(capture=list(cameras)))
        return self

    def swing(self, goal: Array) -> Self:
        """To the joints `goal`, along a straight line in joint space, which no joint limit can interrupt."""
        robot, settings, start = self.robot, self.start.settings, self.joints
        shares = np.linspace(0, 1, 25)
        pos, quat = robot.tools(start + shares[:, None] * (goal - start))
        steps = np.linalg.norm(np.diff(pos, axis=0), axis=-1).max(1) / settings.max_step_m
        turns = geometry.angle_between(quat[1:], quat[:-1]).max(1) / settings.max_step_rad
        slowest = np.max(np.abs(goal - start) / robot.speed_limits) / ACTION_S / len(steps)
        elapsed = np.r_[0, np.cumsum(np.maximum(np.maximum(steps, turns), slowest))]
        count = math.ceil(elapsed[-1] * 1.03 - 0.02)
        rows = start + np.interp(np.linspace(0, elapsed[-1], count + 1)[1:], elapsed, shares)[:, None] * (
            goal - start
        )
        moving = [
            np.abs(goal - start)[[*robot.columns(arm), g]].max() > 1e-3
            for arm, g in zip(robot.arms, robot.grippers, strict=True)
        ]
        pos, quat = robot.tools(rows)
        for i, closures in enumerate(np.clip(robot.closures(rows), 0, 1)):
            tools = [geometry.matrix(p, geometry.rotation(q)) for p, q in zip(pos[i], quat[i], strict=True)]
            self.add({arm: (tools[a], closures[a]) for a, arm in enumerate(robot.arms) if moving[a]}, rows[i])
        return self

    def travel(
        self,
        arm: str,
        pose: Array,
        closure: float | None = None,
        load: Sequence[str] = (),
        higher: float = 0.0,
    ) -> Self:
        """To `pose`: up, across and down, or around whatever blocks that. `load` names what the arm carries."""

        def joints_at(goal: Array, most_lean: float) -> Array:
            if (found := poses.leaning(self.robot, arm, goal, self.joints, most_lean)) is None:
                raise NoPlan(f"arm {arm} cannot reach {np.round(goal[:3, 3], 3).tolist()}")
            if closure is not None:
                self.robot.set_closure(found[1], arm, closure)
            return found[1]

        def over() -> None:
            here = self.pose(arm)
            height = self.safe_height(arm, here[:3, 3], pose[:3, 3], load) + higher
            self.rise(arm, height - here[2, 3])
            above = poses.shifted(pose, poses.UP * max(0.0, height - pose[2, 3]))
            self.swing(joints_at(above, MOST_LEAN * (height > pose[2, 3]))).line(arm, pose)

        return (
            self._or_around(arm, over, lambda: joints_at(pose, 0.0), load)
            .line(arm, pose)
            ._take_stock(arm, load)
        )

    def park(self, *arms: str) -> Self:
        """Bring arms home with their grippers open, out of the way and with the table in view."""
        for arm in arms:
            self._park(arm)
        return self

    def _park(self, arm: str) -> None:
        columns = [*self.robot.columns(arm), self.robot.grippers[self.robot.arms.index(arm)]]
        goal = self.joints.copy()
        goal[columns] = self.robot.home[columns]

        def over() -> None:
            here, home = self.pose(arm)[:3, 3], poses.tool_of(self.robot, arm, goal)[:3, 3]
            self.rise(arm, self.safe_height(arm, here, home) - here[2]).swing(goal)

        if np.abs(goal - self.joints).max() > 0.01:
            self._or_around(arm, over, lambda: goal, ())

    def _or_around(
        self, arm: str, plain: Callable[[], None], goal: Callable[[], Array], load: Sequence[str]
    ) -> Self:
        """The plain way if it is free, else a planned one. If there is none, the gate will name what blocks."""
        checker, first = CollisionChecker(self._scene, arm, load, strays=0), self.joints
        before = list(self.actions)
        try:
            plain()
        except Refused:
            self.actions, self.joints = before, first
            if not self._planned(checker, goal(), load):
                raise
            return self
        if not self._is_free(checker, first, len(before)):
            blocked = self.actions, self.joints
            self.actions, self.joints = before, first
            if not self._planned(checker, blocked[1], load):
                self.actions, self.joints = blocked
        return self

    def _is_free(self, checker: CollisionChecker, first: Array, since: int) -> bool:
        """The actions from `since` on, as the controller will run them, with their corners rounded."""
        rows = controller.joint_stream(self.robot, first, self.actions[since:]).targets[::CHECKED_TICKS]
        return planning.FreeSpace(checker, first, self.joints, planning.LEAST_ROOM_M).follows(list(rows))

    def _planned(self, checker: CollisionChecker, goal: Array, load: Sequence[str]) -> bool:
        space = planning.FreeSpace(checker, self.joints, goal, planning.ROOM_M)
        if load:
            space.keep_level()
        if space.end_rooms[1] <= 0 or not (route := planning.plan(space, np.random.default_rng(0))):
            return False
        before = list(self.actions)
        for pause in range(MOST_PAUSE + 1):
            self.actions, self.joints = list(before), route[0]
            for corner in route[1:-1]:
                self.swing(corner).wait(pause)
            if self.swing(route[-1])._is_free(checker, route[0], len(before)):
                break
        return True

    def park_others(self, *working: str) -> Self:
        return self.park(*(arm for arm in self.robot.arms if arm not in working))

    def safe_height(self, arm: str, start: Array, end: Array, load: Sequence[str] = ()) -> float:
        """Of a tool that clears, with its load, everything near the way between two points."""
        world, model = self.start.world, self.start.world.model
        assert world.rig
        data = world.posed(self.start.qpos)
        carried = np.concatenate(
            [np.zeros(0, int), *(world.geoms_of(name) for name in load if name in world.bodies)]
        )
        tool, held = data.site_xpos[world.rig.tools[arm]], distance.corners(model, data, carried)
        below = np.max(tool[2] - held[:, 2], initial=self.robot.profile.arms[arm].gripper.reach_m)
        others = np.setdiff1d(world.geoms[model.geom_rbound[world.geoms] > 0], carried)
        tops = np.r_[
            distance.corners(model, data, others).reshape(-1, 8, 3)[:, :, 2].max(1),
            self.start.unexplained[:, 2],
        ]
        centres = np.vstack([data.geom_xpos[others], self.start.unexplained])[:, :2]
        radii = np.r_[model.geom_rbound[others], np.zeros(len(self.start.unexplained))]
        way = end[:2] - start[:2]
        nearest = start[:2] + np.clip((centres - start[:2]) @ way / max(way @ way, 1e-9), 0, 1)[:, None] * way
        # The hand is wide, and a swing bows out from the straight line.
        near = np.linalg.norm(centres - nearest, axis=1) < radii + 0.07 + 0.15 * np.linalg.norm(way)
        ceiling = self.robot.profile.workspace.high[2]
        return float(np.max(tops[near & (tops < ceiling - 0.1)], initial=0) + below + HEADROOM_M)
