"""Lift a body and keep holding it."""

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import Apart, Predicate
from dworld_cli.toolkit.motion import grasping, pinching
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

CLEAR_M = 0.04
LIFT_M = 0.12


def goal(world: World, step: Step) -> list[Predicate]:
    """Clear of everything else."""
    step.require_loose(world)
    own = world.family(step.object) if step.object in world.free else []
    others = [name for name in world.bodies if name not in own and len(world.geoms_of(name))]
    return [
        Apart(body=step.object, other=name, by=CLEAR_M if name not in world.free else 0.005)
        for name in others
    ]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    soft = step.object in start.world.cloths
    for _, trial in (
        pinching.lifts(search, start, step.object)
        if soft
        else grasping.lifts(search, start, step.object, LIFT_M)
    ):
        return [trial]
    raise search.no_plan(f"pick up {step.object}")


SKILL = Skill(goal, plan, keeps_hold=True, takes_cloth=True)
