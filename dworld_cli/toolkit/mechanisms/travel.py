"""A part's way along its joint, and the poses of a hand that goes with it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.checks.space import pacing
from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.toolkit.mechanisms import parts
from dworld_cli.toolkit.motion import grasping, poses
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.grasping import Grasp
from dworld_cli.toolkit.motion.path import ACTION_S, CAREFUL_SPEED
from dworld_cli.toolkit.perception.mechanisms import boxes

STEP_M, STEP_RAD = CAREFUL_SPEED * ACTION_S, 0.12
CHECKS = 6
"""Places along the way at which an arm's reach and room are tried."""
SHORT_M = 0.04
"""Two will do for a shorter way."""
LEAP_RAD = 1.0
"""A joint that turns farther between two of them has changed its branch."""
LET_GO_M = 0.005


@dataclass(frozen=True, eq=False)
class Hold:
    grasp: Grasp
    """With a width of 0, closed finger tips that push."""
    follow: float = 1.0
    """The share of a hinge's turn that the hand makes. For the rest, the handle pivots between the pads."""
    share: float = 1.0
    """Of the way, that the arm can go."""


@dataclass(frozen=True, eq=False)
class Travel:
    start: ChunkStart
    part: str
    joint: str | None
    """None for a lid that is lifted off."""
    anchor: Array
    axis: Array
    slides: bool
    amount: float

    @classmethod
    def to(cls, start: ChunkStart, name: str, value: float) -> "Travel":
        world = start.world
        joint, slides = world.posed(start.qpos).joint(name), parts.slides(world, name)
        place, axis = joint.xanchor.copy(), joint.xaxis.copy()
        return cls(start, world.moved_by(name), name, place, axis, slides, float(value - joint.qpos[0]))

    @classmethod
    def upwards(cls, start: ChunkStart, lid: str, metres: float) -> "Travel":
        return cls(start, lid, None, np.zeros(3), poses.UP, True, metres)

    def motion(self, amount: float) -> Array:
        """(4, 4) of the part, in the world."""
        turn = np.eye(3) if self.slides else geometry.turn_about(self.axis * amount)
        return geometry.matrix(self.axis * amount if self.slides else self.anchor - turn @ self.anchor, turn)

    def velocity(self, point: Array) -> Array:
        return np.sign(self.amount) * (self.axis if self.slides else np.cross(self.axis, point - self.anchor))

    def lever(self, point: Array) -> float:
        """How far a point moves for a unit of the joint."""
        return float(np.linalg.norm(self.velocity(point)))

    def tool(self, hold: Hold, amount: float) -> Array:
        pose = hold.grasp.pose
        turn = self.motion(amount * hold.follow)[:3, :3]
        return geometry.matrix((self.motion(amount) @ pose)[:3, 3], turn @ pose[:3, :3])

    def tools(self, hold: Hold, amount: float) -> list[Array]:
        """One for each action."""
        steps = max(self.lever(hold.grasp.pose[:3, 3]) / self._step(hold), (not self.slides) / STEP_RAD)
        return [self.tool(hold, a) for a in np.linspace(0, amount, int(abs(amount) * steps) + 2)[1:]]

    def _step(self, hold: Hold) -> float:
        """[m] A stop may come anywhere, and a heavy, stiff arm meets it harder."""
        robot, grasp = self.start.robot, hold.grasp
        way = self.velocity(grasp.pose[:3, 3])
        if not way.any() or (joints := poses.reach(robot, grasp.arm, grasp.pose, self.start.targets)) is None:
            return STEP_M
        # The blow adds to the load across the way, which a joint that is drawn a little off has built up.
        cap = self.start.settings.contact_force / np.sqrt(2)
        return min(STEP_M, pacing.guarded_speed(robot, grasp.arm, joints, poses.unit(way), cap) * ACTION_S)

    @cached_property
    def handle(self) -> Array:
        """The part's control; else its middle, or towards its free edge if it swings."""
        world, data = self.start.world, self.start.world.posed(self.start.qpos)
        if site := parts.handle_of(world, self.part):
            return data.site(site).xpos.copy()
        middle = predicates.centre(world, data, self.part)
        return middle + 0.7 * (not self.slides) * np.cross(
            np.cross(self.axis, middle - self.anchor), self.axis
        )

    @cached_property
    def riders(self) -> list[str]:
        """The loose bodies that touch the part."""
        world, data = self.start.world, self.start.world.posed(self.start.qpos)
        others = (name for name in world.free if name != world.top_level(self.part))
        return [
            name
            for name in others
            if predicates.gap(world, data, name, self.part, 0.01) < predicates.TOUCHING_M
        ]

    @cached_property
    def _checkers(self) -> dict[tuple[str, int], CollisionChecker]:
        return {}

    @cached_property
    def _checks(self) -> int:
        way = abs(self.amount) * max(self.lever(self.handle), 0 if self.slides else SHORT_M)
        return CHECKS * int(np.ceil(abs(self.amount) / 2)) if way > SHORT_M else 2

    def checker(self, arm: str, check: int = 0) -> CollisionChecker:
        """With the part at one of the places along its way."""
        if (arm, check) not in self._checkers:
            world, amount = self.start.world, self.amount * check / self._checks
            qpos = poses.with_moved(world, self.start.qpos, [self.part, *self.riders], self.motion(amount))
            if self.joint:
                qpos[world.joints[self.joint]] += amount
            self._checkers[arm, check] = CollisionChecker(replace(self.start, qpos=qpos), arm, alone=True)
        return self._checkers[arm, check]

    def loosened(self, hold: Hold) -> float:
        """The closure at which the pads are just off a handle that has pivoted between them."""
        if not (grasp := hold.grasp).width:
            return 1.0
        width = grasp.width * (1.4 if hold.follow < 1 else 1)
        return grasping.closure_for(self.start, grasp.arm, width + 2 * LET_GO_M)

    def share(self, hold: Hold) -> float:
        """How much of the way an arm can follow, with room for the hand and then for the arm."""
        robot, arm, joints, closure = (
            self.start.robot,
            hold.grasp.arm,
            self.start.targets,
            self.loosened(hold),
        )
        least, tools = 0.0 if hold.grasp.width else -0.002, list[Array]()
        workspace = boxes.grown((robot.profile.workspace.low, robot.profile.workspace.high), -LET_GO_M)
        for check in range(self._checks + 1):
            tool = self.tool(hold, self.amount * check / self._checks)
            if not boxes.inside(
                workspace, np.array([tool[:3, 3], tool[:3, 3] - tool[:3, 2] * hold.grasp.run_in])
            ).all():
                break
            if check and self.checker(arm, check).hand_room(tool, closure) <= least:
                break
            tools.append(tool)
        for check, tool in enumerate(tools):
            if (reached := poses.reach(robot, arm, tool, joints)) is None:
                return max(check - 1, 0) / self._checks
            robot.set_closure(reached, arm, closure if check else hold.grasp.closure)
            leaps = check and np.abs(reached - joints).max() > LEAP_RAD
            if leaps or self.checker(arm, check).arm_room(reached) <= least:
                return max(check - 1, 0) / self._checks
            joints = reached
        return max(len(tools) - 1, 0) / self._checks
