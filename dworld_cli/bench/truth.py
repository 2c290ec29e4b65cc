"""Holding a twin against the simulator's true state. The two share no names, so bodies pair up by place."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from dworld_cli.checks import belief, predicates
from dworld_cli.checks.situation import Executed
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.twin import Pose, State, Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Robot
from dworld_cli.twin import fields
from dworld_cli.twin.world import World

Truth = Mapping[str, Any]
"""What `--truth-out` holds."""
NEAR_M = 0.025


def paired(world: World, truth: Truth) -> dict[str, str]:
    """The true body behind each free body of the twin that is about where one is, and about as large."""
    data, pairs = world.posed(), {}
    for name in world.free:
        centre = predicates.centre(world, data, name)
        size = np.sort(predicates.size(world, data, name))
        misfits = {
            true: np.linalg.norm(centre - body["centre"]) + np.abs(size - np.sort(body["size"])).max() / 2
            for true, body in truth["properties"].items()
        }
        if min(misfits.values(), default=np.inf) < NEAR_M:
            pairs[name] = min(misfits, key=misfits.__getitem__)
    return pairs


def axis_error(world: World, joint: str, truth: Truth) -> tuple[float, float] | None:
    """The angle [degrees] to the axis of the nearest true part's joint, and how far apart two hinges pass that
    part [m]. A slide in place of a hinge, or the reverse, is off by 90 degrees. Both must show the same moment."""
    data = world.posed()
    centre, own = predicates.centre(world, data, world.moved_by(joint)), data.joint(joint)
    true = min(truth["axes"].values(), key=lambda each: math.dist(each["centre"], centre), default=None)
    if true is None:
        return None
    if true["slides"] != (world.model.joint(joint).type[0] == mujoco.mjtJoint.mjJNT_SLIDE):
        return 90.0, 0.0
    axis = np.array(true["axis"])
    foot = true["anchor"] + axis * (np.subtract(true["centre"], true["anchor"]) @ axis)
    apart = 0.0 if true["slides"] else float(np.linalg.norm(np.cross(foot - own.xanchor, own.xaxis)))
    return math.degrees(math.acos(min(abs(axis @ own.xaxis), 1))), apart


def _pose(truth: Truth, body: str) -> Array:
    return geometry.pose_matrix(Pose.model_validate(truth["bodies"][body]))


def _only_joint(world: World, name: str, body: Mapping[str, Any]) -> tuple[str, str] | None:
    """The twin's joint and the true one, if each body has just one."""
    own = [joint for joint in world.joints if world.top_level(world.moved_by(joint)) == name]
    return (own[0], next(iter(body["travels"]))) if len(own) == len(body["travels"]) == 1 else None


def _really(world: World, before: Truth, after: Truth) -> State:
    """The twin's state, with everything moved as its true counterpart moved."""
    state = world.state(world.qpos())
    bodies, joints, cloths = dict(state.bodies), dict(state.joints), dict(state.cloths)
    for name, true in paired(world, before).items():
        motion = _pose(after, true) @ np.linalg.inv(_pose(before, true))
        bodies[name] = geometry.as_pose(motion @ geometry.pose_matrix(bodies[name]))
        if (pair := _only_joint(world, name, before["properties"][true])) and pair[1] in after["joints"]:
            joints[pair[0]] = after["joints"][pair[1]]
    if cloths and before["cloths"]:
        was, now = (np.vstack(list(truth["cloths"].values())) for truth in (before, after))
        for name, vertices in state.cloths.items():
            nearest = np.linalg.norm(np.array(vertices)[:, None] - was, axis=2).argmin(1)
            cloths[name] = [geometry.vec3(vertex) for vertex in vertices + (now - was)[nearest]]
    return State(bodies=bodies, joints=joints, cloths=cloths)


def failed_for_real(
    executed: Executed, robot: Robot, settings: Settings, before: Truth, after: Truth
) -> bool:
    """Whether a chunk was stopped, or missed an expectation in the true state by more than the tolerance."""
    assert executed.report
    if executed.report.stopped or any(outcome.margin <= 0 for outcome in executed.report.expectations):
        return True
    world = World(executed.twin, robot)
    data = world.posed(world.qpos(_really(world, before, after), executed.motion.joints[-1]))
    due = (predicate for predicate in executed.chunk.expect if predicate.when == "end")
    return any(
        predicates.margin(world, data, predicate, settings) < -settings.position_m for predicate in due
    )


@dataclass(frozen=True, eq=False)
class _Pair:
    world: World
    name: str
    body: Mapping[str, Any]
    true_axes: Array

    def field(self, path: str) -> tuple[float, float] | None:
        """What the twin has for one field, and the true value; None if the truth has nothing like it."""
        model, data = self.world.model, self.world.posed()
        kind, element = fields.element_of(path)
        attribute, _, rest = path.rpartition(".")[2].partition("[")
        index, own = int(rest[:-1] or 0), model.body(self.name)
        match kind, attribute:
            case "body", "mass" if element == self.name:
                return own.mass[0], self.body["mass"]
            case "geom", "friction" if index == 0:
                return model.geom(element).friction[0], self.body["friction"]
            case "body", "ipos" if element == self.name:
                # From the middle of the box, so that a misplaced body is not also charged here.
                axis, middle = data.xmat[own.id][index::3], predicates.centre(self.world, data, self.name)
                true = np.subtract(self.body["centre_of_mass"], self.body["centre"])
                return axis @ (data.xipos[own.id] - middle), axis @ true
            case "geom", "size" if own.geomnum[0] == 1 and model.geom(element).size.all():
                nearest = np.abs(data.geom(element).xmat[index::3] @ self.true_axes).argmax()
                return model.geom(element).size[index], self.body["size"][nearest] / 2
            case "joint", "range" if index == 1 and (pair := _only_joint(self.world, self.name, self.body)):
                return np.ptp(model.joint(element).range), self.body["travels"][pair[1]]
        return None


def true_values(twin: Twin, truth: Truth) -> dict[str, float]:
    """For masses, frictions, centres of mass, sides of boxes and travels. Both must show the same moment."""
    world, values = World(twin), {}
    for name, true in paired(world, truth).items():
        pair = _Pair(world, name, truth["properties"][true], _pose(truth, true)[:3, :3])
        for key in belief.parameters_of(world, [name]):
            parameter = twin.parameters[key]
            for binding in parameter.bindings:
                if found := pair.field(binding.field):
                    values[key] = float(parameter.value + (found[1] - found[0]) / binding.scale)
                    break
    return values
