"""Take a drawer, door, lid, knob or button to the `value` of its joint, by its handle or by pushing."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Apart, Joint, Predicate
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import grasping, poses
from dworld_cli.toolkit.motion.collision import CollisionChecker
from dworld_cli.toolkit.motion.grasping import HOVER_M, Grasp
from dworld_cli.toolkit.motion.path import ACTION_S, CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.search import Search, held_by, holds
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.polytopes import Polytopes
from dworld_cli.twin.world import World

WITHIN_M, WITHIN_RAD = 0.008, 0.06
"""Of the value, and no more than an eighth of the joint's range."""
STEP_M, STEP_RAD = CAREFUL_SPEED * ACTION_S, 0.15
MOST_STROKES = 4
LEAST_SHARE = 0.25
"""Of what is left, for a stroke that an arm cannot follow to its end."""
SHORTFALL_COST = 3.0
STAND_OFF_M = 0.012
RIVALS = 4


def _joint(world: World, name: str) -> str:
    """The named joint, or the only one of the named body and its parts."""
    if name in world.joints:
        return name
    own = [joint for joint in world.joints if world.moved_by(joint) in world.family(name)]
    if len(own) != 1:
        choice = f"; name one of {', '.join(own)}" if own else ""
        raise Ungrounded(f"{name} has {len(own)} slide or hinge joints in the twin{choice}")
    return own[0]


def _tolerance(world: World, name: str) -> float:
    joint = world.model.joint(name)
    within = WITHIN_M if joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE else WITHIN_RAD
    return float(min(within, np.ptp(joint.range) / 8) if joint.limited[0] else within)


def goal(world: World, step: Step) -> list[Predicate]:
    joint = world.model.joint(_joint(world, step.target or step.object))
    if step.value is None or not np.isfinite(step.value):
        raise Ungrounded(f"the joint {joint.name} needs a value to go to")
    within = _tolerance(world, joint.name)
    if joint.limited[0] and not joint.range[0] - within / 2 <= step.value <= joint.range[1] + within / 2:
        raise Ungrounded(
            f"{step.value:g} is outside the range {joint.range.tolist()} of the joint {joint.name}"
        )
    return [Joint(joint=joint.name, min=round(step.value - within, 5), max=round(step.value + within, 5))]


@dataclass(frozen=True, eq=False)
class _Travel:
    """What is left of a joint's way."""

    start: ChunkStart
    joint: str
    part: str
    anchor: Array
    axis: Array
    slides: bool
    amount: float

    @classmethod
    def to(cls, start: ChunkStart, name: str, value: float) -> "_Travel":
        world = start.world
        joint, slides = (
            world.posed(start.qpos).joint(name),
            world.model.joint(name).type[0] == mujoco.mjtJoint.mjJNT_SLIDE,
        )
        amount = value - joint.qpos[0]
        return cls(
            start, name, world.moved_by(name), joint.xanchor.copy(), joint.xaxis.copy(), slides, amount
        )

    def motion(self, amount: float) -> Array:
        """(4, 4) of the part, in the world."""
        turn = np.eye(3) if self.slides else geometry.turn_about(self.axis * amount)
        return geometry.matrix(self.axis * amount if self.slides else self.anchor - turn @ self.anchor, turn)

    def velocity(self, point: Array) -> Array:
        return np.sign(self.amount) * (self.axis if self.slides else np.cross(self.axis, point - self.anchor))

    def tools(self, pose: Array, amount: float) -> list[Array]:
        """One for each action of a hand that goes with the part."""
        steps = max(np.linalg.norm(self.velocity(pose[:3, 3])) / STEP_M, (not self.slides) / STEP_RAD)
        return [self.motion(a) @ pose for a in np.linspace(0, amount, int(abs(amount) * steps) + 2)[1:]]

    def share(self, checker: CollisionChecker, hold: Grasp) -> float:
        """How much of the way an arm can follow."""
        joints, tools = self.start.targets, self.tools(hold.pose, self.amount)
        for done, pose in enumerate([hold.pose, *tools]):
            if (reached := poses.reach(self.start.robot, hold.arm, pose, joints)) is None:
                return max(done - 2, 0) / len(tools)
            self.start.robot.set_closure(reached, hold.arm, hold.closure)
            if (done and np.abs(reached - joints).max() > 4 * STEP_RAD) or checker.arm_room(reached) <= 0:
                return max(done - 2, 0) / len(tools)
            joints = reached
        return 1.0

    def handle(self) -> Array:
        """The part's control; else its middle, or towards its free edge if it swings."""
        world, data = self.start.world, self.start.world.posed(self.start.qpos)
        for site in (site for thing in world.twin.things.values() for site in thing.controls):
            if world.model.site(site).bodyid[0] == world.body(self.part):
                return data.site(site).xpos.copy()
        middle = predicates.centre(world, data, self.part)
        return middle + 0.7 * (not self.slides) * np.cross(
            np.cross(self.axis, middle - self.anchor), self.axis
        )


def _pushes(travel: _Travel) -> Iterator[Grasp]:
    """Closed finger tips against faces that trail, at the handle and around it."""
    start, robot, world = travel.start, travel.start.robot, travel.start.world
    data, handle = world.posed(start.qpos), travel.handle()
    box, shape = (
        poses.body_box(world, data, travel.part),
        Polytopes(world.model, data, world.own_geoms(travel.part)),
    )
    around = [box.centre + box.axes[:, i] * box.half[i] * share for i in range(3) for share in (0.7, -0.7)]
    points = np.array([p for p in (handle, *around) if np.linalg.norm(travel.velocity(p)) > STAND_OFF_M])
    if not len(points):
        return
    ways, far = (
        np.array([poses.unit(travel.velocity(p)) for p in points]),
        2 * np.linalg.norm(box.half) + 0.01,
    )
    lengths, normals = shape.cast(points - ways * far, ways, np.full(len(points), 2 * far))
    square = np.vecdot(normals, ways) < -0.7
    faces = (points + ways * np.where(square, lengths - far, 0)[:, None])[square]
    checkers = {arm: CollisionChecker(start, arm, alone=True) for arm in robot.arms}
    for (face, way), slant, arm in itertools.product(
        zip(faces, ways[square], strict=True), (0.8, 0.0, 1.4), robot.arms
    ):
        across = np.cross(poses.UP, way if abs(way[2]) < 0.95 else face - poses.base_of(robot, arm))
        approach = geometry.turn_about(poses.unit(across) * slant * np.sqrt(1 - min(way[2] ** 2, 1))) @ way
        for closing in (across, -across):
            tips = approach * robot.profile.arms[arm].gripper.reach_m
            pose = poses.tool_pose(face - tips - way * STAND_OFF_M, closing, approach)
            if (room := checkers[arm].hand_room(pose, 1.0)) > 0.001:
                yield Grasp(arm, poses.shifted(pose, way * min(room, STAND_OFF_M)), 0.0, 1.0)


def _stroke(search: Search, travel: _Travel, wanted: Joint) -> GateTrial:
    start, part, world = travel.start, travel.part, travel.start.world
    checkers = {arm: CollisionChecker(start, arm, ignoring=[part], alone=True) for arm in start.robot.arms}
    shares: dict[Grasp, float] = {}

    def shortfall(hold: Grasp) -> float:
        shares[hold] = travel.share(checkers[hold.arm], hold)
        return SHORTFALL_COST * (1 - shares[hold]) if shares[hold] >= LEAST_SHARE else np.inf

    def holds_in_order() -> Iterator[Grasp]:
        grasps = list(
            itertools.islice(grasping.grasps(start, part, near=travel.handle(), sequel=shortfall), RIVALS)
        )
        yield from (grasp for grasp in grasps[:2] if shares[grasp] == 1)
        yield from itertools.islice((push for push in _pushes(travel) if shortfall(push) == 0), 2)
        yield from (grasp for i, grasp in enumerate(grasps) if i >= 2 or shares[grasp] < 1)

    def write(option: tuple[Grasp, float]) -> Chunk:
        hold, beyond = option
        arm, path, amount = hold.arm, Path(start), travel.amount * shares[hold]
        if holder := held_by(start, part):
            path.grip(holder, 0.0).withdraw(holder, HOVER_M)
        back = np.zeros(3) if hold.width else -poses.unit(travel.velocity(hold.pose[:3, 3])) * STAND_OFF_M
        grasping.close_on(path, replace(hold, pose=poses.shifted(hold.pose, back)))
        path.line(arm, hold.pose, CAREFUL_SPEED)
        for pose in travel.tools(hold.pose, amount + np.sign(amount) * beyond):
            path.add({arm: (poses.attainable(start.robot, arm, pose, path.joints), 1.0)})
        path.settle(1).grip(arm, hold.closure).shift(arm, travel.motion(amount)[:3, :3] @ back)
        early = travel.amount - amount
        felt = wanted.replace(min=round(wanted.min - early, 5), max=round(wanted.max - early, 5))
        expect: list[Predicate] = [felt, Apart(body=part, other=arm)]
        return Chunk(
            label=label, actions=path.withdraw(arm, hold.run_in).actions, expect=expect, touches=[part]
        )

    label, data = f"move the joint {travel.joint}", world.posed(start.qpos)
    riders = [
        name for name in world.free if predicates.gap(world, data, name, part, 0.01) < predicates.TOUCHING_M
    ]
    riders = [*world.family(part), *(name for name in riders if name != world.top_level(part))]
    # The arm gives way to the joint's friction, so it may have to aim past the value.
    options = (
        (hold, share * (wanted.max - wanted.min))
        for hold in search.in_turn(label, holds_in_order())
        for share in (0, 0.5)
    )
    return search.first(start, options, write, label, riders)


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    """In several strokes, if no hold lasts all the way."""
    (wanted,), trials = goal(start.world, step), list[GateTrial]()
    assert isinstance(wanted, Joint) and step.value is not None
    while not holds(start, [wanted]):
        if len(trials) == MOST_STROKES:
            raise search.no_plan(f"move the joint {wanted.joint} in {MOST_STROKES} strokes")
        trials.append(_stroke(search, _Travel.to(start, wanted.joint, step.value), wanted))
        start = trials[-1].end
    return trials


SKILL = Skill(goal, plan)
