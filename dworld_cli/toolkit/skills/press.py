"""Push a lever or a button to its stop with the closed finger tips."""

import itertools
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.predicates import centre
from dworld_cli.checks.situation import Executed
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.predicates import Joint, Position, Predicate
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.toolkit.mechanisms import strokes
from dworld_cli.toolkit.motion import looking, poses
from dworld_cli.toolkit.motion.path import CAREFUL_SPEED, Path
from dworld_cli.toolkit.motion.search import Search, clearance, ranked
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

DOWN = 0.8
"""The share of its travel from which a lever counts as down."""
FORCE_N = 14.0
"""Pushed against the stop: plainly more than a lever's friction, and too little to tip its appliance."""
STOP_SLACK_M = 0.004
LEAST_OVERSHOOT_M = 0.006
EDGE_M = 0.009
"""From the handle's outer edge to the middle of the finger tips."""


@dataclass(frozen=True, eq=False)
class _Control:
    body: str
    joint: str
    face: Array
    """The point to push on."""
    direction: Array
    outward: Array
    """Horizontal, away from the thing that carries it."""
    travel: float
    """What is left of it [m]."""


def _joint(world: World, thing: str) -> int:
    if thing not in world.twin.things or not world.twin.things[thing].controls:
        raise Ungrounded(f"{thing} has no lever or button in the twin")
    model = world.model
    joint = model.body_jntadr[model.site(world.twin.things[thing].controls[0]).bodyid[0]]
    if joint < 0 or model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_SLIDE or not model.jnt_limited[joint]:
        raise Ungrounded(f"the control of {thing} is not on a slide joint with a range")
    return int(joint)


def _control(start: ChunkStart, thing: str) -> _Control:
    world, model = start.world, start.world.model
    data, joint = world.posed(start.qpos), _joint(world, thing)
    handle, owner = (
        poses.site_box(world, data, world.twin.things[thing].controls[0]),
        poses.body_box(world, data, thing),
    )
    offsets = (handle.centre - owner.centre) @ owner.axes[:, :2]
    side = int(np.argmax(np.abs(offsets) - owner.half[:2]))
    outward, direction = poses.level(owner.axes[:, side] * offsets[side]), data.xaxis[joint].copy()
    sideways = outward - direction * (direction @ outward)
    standing_out, thickness = (np.abs(axis @ handle.axes) @ handle.half for axis in (outward, direction))
    face = handle.centre - direction * thickness + sideways * max(0.0, standing_out - EDGE_M)
    travel = model.jnt_range[joint, 1] - data.qpos[model.jnt_qposadr[joint]]
    return _Control(
        model.body(model.jnt_bodyid[joint]).name, model.joint(joint).name, face, direction, outward, travel
    )


def goal(world: World, step: Step) -> list[Predicate]:
    joint = world.model.joint(_joint(world, step.object))
    return [Joint(joint=joint.name, min=round(joint.range[0] + DOWN * np.ptp(joint.range), 4))]


def _pressed(executed: Executed, thing: str) -> bool:
    purpose = executed.chunk.purpose
    return purpose is not None and (purpose.skill, purpose.body) == ("press", thing)


def unfinished(search: Search, step: Step) -> bool:
    """A lever's travel is a guess until a press has been stopped where the twin said it would be, or sooner."""
    presses = [executed for executed in search.history if _pressed(executed, step.object)]
    if not presses or (report := presses[-1].report) is None:
        return True
    contact = presses[-1].motion.contact
    at_stop = contact is not None and contact.body in presses[-1].chunk.touches
    return (bool(report.stopped) and not at_stop) or any(
        outcome.margin <= 0 for outcome in report.expectations
    )


def viewpoint(start: ChunkStart, step: Step) -> Viewpoint:
    """With both the handle and the top of its appliance in view."""
    control, data = _control(start, step.object), start.world.posed(start.qpos)
    top = poses.body_box(start.world, data, step.object).along_height(1)
    return looking.viewpoint_on((control.face + top) / 2, control.outward, 0.32)


def _compliance(start: ChunkStart, arm: str, joints: Array, direction: Array) -> float:
    """How far the tool gives way along a direction for each newton [m/N]."""
    robot, columns = start.robot, start.robot.columns(arm)
    data, jacobian = robot.posed(joints), np.zeros((3, robot.model.nv))
    mujoco.mj_comPos(robot.model, data)
    mujoco.mj_jacSite(robot.model, data, jacobian, None, robot.rig.tools[arm])
    levers = direction @ jacobian[:, robot.rig.dofs[columns]]
    return float(np.sum(levers**2 / -robot.model.actuator_biasprm[robot.rig.ctrl[columns], 1]))


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    if step.object in start.world.twin.mechanisms:
        (wanted,) = goal(start.world, step)
        assert isinstance(wanted, Joint)
        return strokes.strokes(
            search, start, start.world.model.joint(wanted.joint).range[1], wanted, seat=True
        )
    robot, control = start.robot, _control(start, step.object)
    push, along = control.direction, np.cross(poses.UP, control.outward)
    options = []
    for arm, tilt, closing in itertools.product(
        robot.arms, (0.0, 0.3, 0.6), (along, -along, control.outward, -control.outward)
    ):
        approach = poses.unit(push - np.tan(tilt) * control.outward)
        pose = poses.tool_pose(
            control.face - approach * robot.profile.arms[arm].gripper.reach_m, closing, approach
        )
        if (
            joints := poses.reach(
                robot, arm, poses.shifted(pose, push * (control.travel + 0.01)), start.targets
            )
        ) is not None:
            robot.set_closure(joints, arm, 1.0)
            overshoot = max(LEAST_OVERSHOOT_M, FORCE_N * _compliance(start, arm, joints, push))
            options.append(((arm, pose, overshoot), clearance(start, arm, joints, [control.body]), joints))

    def write(option: tuple[str, Array, float]) -> Chunk:
        arm, pose, overshoot = option
        hover = poses.shifted(pose, -push * 0.02)
        path = Path(start).park_others(arm).travel(arm, hover, 1.0)
        path.line(arm, poses.shifted(pose, push * (control.travel + overshoot)), CAREFUL_SPEED / 1.5).wait()
        path.line(arm, hover, 2 * CAREFUL_SPEED)
        axis = int(np.abs(push).argmax())
        stop = round(pose[axis, 3] + push[axis] * (control.travel + min(STOP_SLACK_M, overshoot / 2)), 4)
        bound = {"min" if push[axis] < 0 else "max": stop}
        felt = Position.model_validate({"subject": arm, "axis": "xyz"[axis], "when": "always", **bound})
        expect = [*goal(start.world, step), felt]
        return Chunk(
            label=f"press {step.object}", actions=path.actions, expect=expect, touches=[control.body]
        )

    data = start.world.posed(start.qpos)
    owner = poses.body_box(start.world, data, step.object)
    inside = [
        name
        for name in start.world.free
        if np.all(
            np.abs((centre(start.world, data, name) - owner.centre) @ owner.axes[:, :2]) < owner.half[:2]
        )
    ]
    riders = [control.body, *(name for name in inside if name != step.object)]
    # Finger tips that stick to the handle make the arm stiffer than it is when free, and so the force higher.
    grips = ranked(start, options)
    # Two presses find most stops. If they have not, the tips may be slipping off the handle.
    skip = max(0, sum(_pressed(executed, step.object) for executed in search.history) - 1)
    tries = [(arm, pose, share * far) for arm, pose, far in grips[skip:] + grips[:skip] for share in (1, 0.6)]
    return [search.first(start, tries, write, f"press the control of {step.object}", riders)]


SKILL = Skill(goal, plan, viewpoint=viewpoint, unfinished=unfinished, in_place=True)
