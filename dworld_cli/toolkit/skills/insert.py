"""Put a body into a cavity: a slot, a bowl, a bin. The target is the container or its cavity's site."""

from collections.abc import Iterator

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.predicates import cavities
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.predicates import Inside, Predicate
from dworld_cli.toolkit.motion import pinching, placement, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.handover import deliver
from dworld_cli.toolkit.motion.search import Search, holds
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    valid = [
        name for key, thing in world.twin.things.items() if thing.cavities for name in (key, *thing.cavities)
    ]
    if step.target not in valid:
        others = f"; valid: {', '.join(valid)}" if valid else ""
        raise Ungrounded(f"{step.target} has no cavity in the twin to put {step.object} in{others}")
    return [Inside(body=step.object, container=step.target)]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    others = [
        p
        for p in search.goal
        if isinstance(p, Inside) and p.container == step.target and p.body != step.object
    ]
    sharing, twin = not holds(start, others), start.world.twin
    roughness = twin.things[twin.cavity_owners.get(step.target, step.target)].roughness

    def widest_first(now: ChunkStart) -> list[poses.OrientedBox]:
        data = now.world.posed(now.qpos)
        boxes = [poses.site_box(now.world, data, name) for name in cavities(now.world, step.target)]
        return sorted(boxes, key=lambda cavity: -cavity.half[0])

    def spots(held: ChunkStart, box: poses.OrientedBox) -> Iterator[list[Spot]]:
        for cavity in widest_first(held):
            yield from placement.inside(held, step.object, box, cavity, sharing, roughness)

    expect, label = goal(start.world, step), f"insert {step.object} in {step.target}"
    if step.object in start.world.cloths:
        return pinching.lay_over(search, start, step.object, widest_first(start), expect, label)
    return deliver(search, start, step.object, spots, expect, label)


SKILL = Skill(goal, plan, takes_cloth=True)
