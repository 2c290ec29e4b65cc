"""Open a drawer, a door or a lid as far as it goes. A lid that lifts off is put on the table."""

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import Joint, On, Predicate
from dworld_cli.toolkit.mechanisms import clearing, strokes
from dworld_cli.toolkit.mechanisms.parts import Shutter
from dworld_cli.toolkit.motion import free_placement, handover, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World


def goal(world: World, step: Step) -> list[Predicate]:
    part = Shutter(world, step.object)
    lying = [On(body=part.name, support=free_placement.table_of(world))] if part.lifts_off else []
    return [*part.opened(), *lying]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    part, wanted = Shutter(start.world, step.object), goal(start.world, step)
    if isinstance(wanted[0], Joint):
        return strokes.opening(search, start, part.travel, wanted[0])

    def spots(held: ChunkStart, box: poses.OrientedBox) -> list[list[Spot]]:
        return handover.spots_at(clearing.places(held, part.name, box), box)

    return handover.deliver(search, start, part.name, spots, wanted, f"take {part.name} off")


SKILL = Skill(goal, plan, viewpoint=clearing.view_of_handle, in_place=True)
