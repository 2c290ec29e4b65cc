"""Put a body into one named compartment of a bin."""

from collections.abc import Iterator

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import Inside, Predicate
from dworld_cli.toolkit.motion import placement, poses
from dworld_cli.toolkit.motion.carrying import Spot, carry
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step, insert
from dworld_cli.twin.world import World


def goal(world: World, step: Step) -> list[Predicate]:
    return [Inside(body=step.object, container=step.cavity) for _ in insert.goal(world, step)]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    def spots(held: ChunkStart, box: poses.OrientedBox) -> Iterator[list[Spot]]:
        cavity = poses.site_box(held.world, held.world.posed(held.qpos), step.cavity)
        return placement.inside(held, step.object, box, cavity)

    return carry(
        search, start, step.object, spots, goal(start.world, step), f"put {step.object} in {step.cavity}"
    )


SKILL = Skill(goal, plan)
