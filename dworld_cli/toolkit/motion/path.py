"""Writing a chunk's actions, one motion after another."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.records.decision import Action, Target
from dworld_cli.robot import geometry
from dworld_cli.robot.control import controller
from dworld_cli.robot.model import PERIOD
from dworld_cli.toolkit.motion import poses
from dworld_cli.twin import distance

ACTION_S = controller.ACTION_TICKS * PERIOD
CAREFUL_SPEED = 0.08
"""For the last centimetres before a contact [m/s]."""
HEADROOM_M = 0.03
MOST_LEAN = 1.1


class NoPlan(Refused):
    """A skill found no way; the text says what stood in it."""


class Path:
    """Actions from a start. Each method adds some and returns the path, or raises `Refused`."""

    def __init__(self, start: ChunkStart) -> None:
        self.start, self.robot = start, start.robot
        self.actions: list[Action] = []
        self.joints = start.targets
        """The joint targets after the actions so far."""

    def pose(self, arm: str) -> Array:
        return poses.tool_of(self.robot, arm, self.joints)

    def closure(self, arm: str) -> float:
        return float(np.clip(self.robot.closures(self.joints)[self.robot.arms.index(arm)], 0, 1))

    def add(self, targets: Mapping[str, tuple[Array, float]]) -> Self:
        """One action: a pose and a closure for each arm that moves."""
        arms = {
            arm: Target(**dict(geometry.as_pose(pose)), closure=round(closure, 4) + 0.0)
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
            self.add(
                {
                    arm: (poses.between(starts[arm], goal, i / count), self.closure(arm))
                    for arm, goal in goals.items()
                }
            )
        return self

    def line(self, arm: str, pose: Array, speed: float = math.inf) -> Self:
        return self.lines({arm: pose}, speed)

    def shift(self, arm: str, offset: Array, speed: float = math.inf) -> Self:
        return self.line(arm, poses.shifted(self.pose(arm), offset), speed)

    def rise(self, arm: str, metres: float, speed: float = math.inf) -> Self:
        """Straight up, with the hand leaning as far as it must for the arm to get there."""
        if metres <= 0:
            return self
        above = poses.shifted(self.pose(arm), poses.UP * metres)
        found = poses.leaning(self.robot, arm, above, self.joints)
        return self.line(arm, found[0] if found else above, speed)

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
            self.add({arm: (tools[a], closures[a]) for a, arm in enumerate(robot.arms) if moving[a]})
        return self

    def travel(
        self,
        arm: str,
        pose: Array,
        closure: float | None = None,
        load: Sequence[str] = (),
        higher: float = 0.0,
    ) -> Self:
        """Up, over whatever stands on the way, and down to `pose`. `load` names what the arm carries."""
        here = self.pose(arm)
        height = self.safe_height(arm, here[:3, 3], pose[:3, 3], load) + higher
        self.rise(arm, height - here[2, 3])
        above = poses.shifted(pose, poses.UP * max(0.0, height - pose[2, 3]))
        if (
            found := poses.leaning(self.robot, arm, above, self.joints, MOST_LEAN * (height > pose[2, 3]))
        ) is None:
            raise NoPlan(f"arm {arm} cannot reach {np.round(above[:3, 3], 3).tolist()}")
        goal = found[1]
        if closure is not None:
            self.robot.set_closure(goal, arm, closure)
        return self.swing(goal).line(arm, pose)

    def park(self, *arms: str) -> Self:
        """Bring arms home with their grippers open, out of the way and with the table in view."""
        for arm in arms:
            columns = [*self.robot.columns(arm), self.robot.grippers[self.robot.arms.index(arm)]]
            goal = self.joints.copy()
            goal[columns] = self.robot.home[columns]
            if np.abs(goal - self.joints).max() > 0.01:
                here, home = self.pose(arm)[:3, 3], poses.tool_of(self.robot, arm, goal)[:3, 3]
                self.rise(arm, self.safe_height(arm, here, home) - here[2])
                self.swing(goal)
        return self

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
