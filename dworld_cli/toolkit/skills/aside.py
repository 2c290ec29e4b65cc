"""Put a body or a cloth down on a free part of the table, well away from where it was."""

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.predicates import Apart, Away, On, Predicate
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.toolkit.motion import free_placement, handover, looking, pinching, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

ASIDE_M = 0.18
CARRIED_M = 0.24
"""Farther than the goal asks, as a cloth falls to one side or the other."""


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    beside = [
        Apart(body=step.object, other=name, by=0.01) for name in world.free if step.object in world.cloths
    ]
    return [
        Away(subject=step.object, point=step.origin, by=ASIDE_M),
        On(body=step.object, support=free_placement.table_of(world)),
        *beside,
    ]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    origin, expect, label = np.array(step.origin), goal(start.world, step), f"put {step.object} aside"

    def for_cloth(held: ChunkStart) -> list[Array]:
        return pinching.free_places(held, step.object, origin, CARRIED_M)

    def for_body(held: ChunkStart, box: poses.OrientedBox) -> list[list[Spot]]:
        return handover.spots_at(
            free_placement.free_places(held, step.object, handover.room_for(box), origin, CARRIED_M)[:8], box
        )

    if step.object in start.world.cloths:
        return pinching.carry(search, start, step.object, for_cloth, expect, label)
    return handover.deliver(search, start, step.object, for_body, expect, label)


def viewpoint(start: ChunkStart, step: Step) -> Viewpoint:
    """From high enough to take in all of a cloth."""
    point = predicates.centre(start.world, start.world.posed(start.qpos), step.object)
    side = poses.near_side(start.robot, point)
    return looking.viewpoint_on(point, side, *((0.42, 0.25) if step.object in start.world.cloths else ()))


SKILL = Skill(goal, plan, viewpoint=viewpoint, takes_cloth=True)
