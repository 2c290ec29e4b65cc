"""Take a drawer, door, lid, knob or button to the `value` of its joint, by its handle or by pushing."""

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.predicates import Joint, Predicate
from dworld_cli.toolkit.mechanisms import parts, strokes
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World


def goal(world: World, step: Step) -> list[Predicate]:
    joint = world.model.joint(parts.joint_of(world, step.target or step.object))
    if step.value is None or not np.isfinite(step.value):
        raise Ungrounded(f"the joint {joint.name} needs a value to go to")
    within = parts.tolerance(world, joint.name)
    if joint.limited[0] and not joint.range[0] - within / 2 <= step.value <= joint.range[1] + within / 2:
        raise Ungrounded(
            f"{step.value:g} is outside the range {joint.range.tolist()} of the joint {joint.name}"
        )
    return [parts.between(joint.name, step.value - within, step.value + within)]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    (wanted,) = goal(start.world, step)
    assert isinstance(wanted, Joint) and step.value is not None
    return strokes.strokes(search, start, step.value, wanted)


SKILL = Skill(goal, plan, in_place=True)
