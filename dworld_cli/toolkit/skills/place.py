"""Set a body down on another: on its top, on a plate, on a shelf."""

from collections.abc import Iterator

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.predicates import On, Predicate, Upright
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import pinching, placement, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.handover import deliver
from dworld_cli.toolkit.motion.search import Search, holds
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin.world import World

TALL, TOPPLED_RAD = 1.5, 0.6
MAT_M = 0.008
"""What is thinner than this is a mat to put things on, and is not in their way."""


def surface(world: World, step: Step) -> str:
    """The target, or the mat, coaster or hotplate that covers its middle."""
    if step.target not in world.bodies:
        return step.target
    data = world.posed()
    under = poses.body_box(world, data, step.target)
    for name in sorted(
        (world.twin.things.keys() & world.bodies.keys()) - {step.object, *world.family(step.target)}
    ):
        box = poses.body_box(world, data, name)
        covers = np.linalg.norm((box.centre - under.centre)[:2]) < box.half[0] / 2
        if covers and box.top - box.bottom < MAT_M and abs(box.bottom - under.top) < MAT_M / 2:
            return name
    return step.target


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    return [On(body=step.object, support=surface(world, step))]


def _left_standing(start: ChunkStart, body: str) -> list[Predicate]:
    """A vessel or a tall body that has toppled may still be on its support."""
    world, data = start.world, start.world.posed(start.qpos)
    box, thing = poses.body_box(world, data, body), world.twin.things.get(body)
    if not ((thing and thing.cavities) or box.half[2] > TALL * box.half[0]):
        return []
    up = box.axes[:, 2] @ data.xmat[world.body(body)].reshape(3, 3)
    return [Upright(body=body, axis=geometry.vec3(up.round(3)), within=TOPPLED_RAD)]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    support = surface(start.world, step)
    others = [p for p in search.goal if isinstance(p, On) and p.support == support and p.body != step.object]
    sharing = not holds(start, others)

    def spots(held: ChunkStart, box: poses.OrientedBox) -> Iterator[list[Spot]]:
        return placement.on(held, step.object, box, support, sharing)

    label = f"place {step.object} on {step.target}"
    if step.object in start.world.cloths:
        top = poses.body_box(start.world, start.world.posed(start.qpos), step.target)
        return pinching.lay_over(search, start, step.object, [top], goal(start.world, step), label)
    expect = [*goal(start.world, step), *_left_standing(start, step.object)]
    return deliver(search, start, step.object, spots, expect, label)


SKILL = Skill(goal, plan, takes_cloth=True)
