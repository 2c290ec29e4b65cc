"""Turn a knob or a valve by an angle from where it first stood, or on or off. The target is the part that turns."""

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.predicates import Joint, Predicate
from dworld_cli.toolkit.language.syntax import Turn
from dworld_cli.toolkit.mechanisms import clearing, parts, strokes
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

WITHIN_RAD = 0.1
BLOCKED_RAD = 0.25
"""A knob with a stop nearer than this does not turn that way."""


def aim(world: World, step: Step) -> tuple[str, float]:
    """The joint and its value. Where the words leave the direction open, a stop in one means the other."""
    name, turn = parts.joint_of(world, step.target or step.object), step.turn or Turn(step.value or np.pi / 2)
    if parts.slides(world, name):
        raise Ungrounded(f"{name} slides, and cannot be turned")
    joint = world.model.joint(name)
    low, high = joint.range if joint.limited[0] else (-np.inf, np.inf)
    blocked = abs(np.clip(turn.angle, low, high)) < min(BLOCKED_RAD, abs(turn.angle) / 2)
    angle = -turn.angle if blocked and turn.either_way else turn.angle
    value = float(np.clip(angle, low, high))
    if abs(value - angle) > WITHIN_RAD and not (turn.or_to_its_stop and abs(value) > BLOCKED_RAD):
        raise Ungrounded(f"{name} has a stop after {abs(np.degrees(value)):.0f} degrees that way")
    return name, value


def goal(world: World, step: Step) -> list[Predicate]:
    name, value = aim(world, step)
    within = np.sign(value) * min(WITHIN_RAD, abs(value) / 3)
    return [
        parts.between(
            name, value - within, value + (value if step.turn and step.turn.or_to_its_stop else within)
        )
    ]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    (wanted,) = goal(start.world, step)
    assert isinstance(wanted, Joint)
    return strokes.strokes(search, start, aim(start.world, step)[1], wanted)


SKILL = Skill(goal, plan, viewpoint=clearing.view_of_handle, in_place=True)
