"""Applying named field assignments to a twin."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.twin import Pose, State, Twin
from dworld_cli.robot import geometry
from dworld_cli.twin.scene import declare
from dworld_cli.twin.world import World

BODY, JOINT, CLOTH = "state.bodies.", "state.joints.", "state.cloths."


def is_state(change: Change) -> bool:
    return change.field.startswith("state.")


def corrected_body(world: World, correction: Change) -> str:
    """The body or cloth that a state correction moves."""
    name = correction.field.split(".", 2)[2]
    return world.moved_by(name) if correction.field.startswith(JOINT) else name


def current_value(world: World, change: Change) -> float | Pose:
    """What the field holds now. Raises if the change names no supported field or has the wrong type."""
    state = world.state(world.qpos())
    if is_state(change):
        fields: dict[str, float | Pose] = {BODY + name: pose for name, pose in state.bodies.items()}
        fields |= {JOINT + name: value for name, value in state.joints.items()}
        fields |= {CLOTH + name: Pose(pos=geometry.vec3(np.mean(v, 0))) for name, v in state.cloths.items()}
        if change.field not in fields:
            raise unknown("state field", change.field, fields)
        value = fields[change.field]
    else:
        value = declare(world.twin, change.field).parameters[change.field].value
    if isinstance(value, Pose) != isinstance(change.value, Pose):
        raise BadInput(
            f"{change.field} takes {'a pose with pos and quat' if isinstance(value, Pose) else 'a number'}"
        )
    return value


def with_parameters(twin: Twin, changes: Sequence[Change]) -> Twin:
    """The parameter revisions among `changes`, marked as fitted unless they bring their own range."""
    for change in changes:
        if not is_state(change) and not isinstance(change.value, Pose):
            twin = declare(twin, change.field)
            revised = twin.parameters[change.field].at(change.value)
            if change.range:
                revised = revised.replace(range=change.range, reason=change.reason, evidence=change.evidence)
            else:
                evidence = f"{change.reason} ({change.evidence})"
                revised = revised.replace(provenance="fitted", evidence=evidence)
            twin = twin.replace(parameters=twin.parameters | {change.field: revised})
    return twin


def with_corrections(state: State, changes: Sequence[Change]) -> State:
    """The state corrections among `changes`."""
    bodies = {c.field.removeprefix(BODY): c.value for c in changes if c.field.startswith(BODY)}
    joints = {c.field.removeprefix(JOINT): c.value for c in changes if c.field.startswith(JOINT)}
    cloths = dict(state.cloths)
    for change in changes:
        if (name := change.field.removeprefix(CLOTH)) in cloths and isinstance(change.value, Pose):
            about_middle = (cloths[name] - np.mean(cloths[name], 0)) @ geometry.rotation(change.value.quat).T
            cloths[name] = [geometry.vec3(vertex) for vertex in about_middle + change.value.pos]
    return state.replace(bodies=state.bodies | bodies, joints=state.joints | joints, cloths=cloths)
