"""Set a body down on another: on its top, on a plate, on a shelf."""

from collections.abc import Iterator

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import On, Predicate
from dworld_cli.toolkit.motion import placement, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.handover import deliver
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    return [On(body=step.object, support=step.target)]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    def spots(held: ChunkStart, box: poses.OrientedBox) -> Iterator[list[Spot]]:
        return placement.on(held, step.object, box, step.target)

    return deliver(
        search, start, step.object, spots, goal(start.world, step), f"place {step.object} on {step.target}"
    )


SKILL = Skill(goal, plan)
