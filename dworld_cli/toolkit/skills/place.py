"""Set a body down on another: on its top, on a plate, on a shelf."""

from collections.abc import Iterator

import mujoco
import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.records.mechanism import PartRole
from dworld_cli.formats.records.predicates import On, Predicate, Side, Upright
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import free_placement, pinching, placement, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.handover import deliver
from dworld_cli.toolkit.motion.search import Search, holds
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin import distance
from dworld_cli.twin.world import World

TALL, TOPPLED_RAD = 1.5, 0.6
ADJOINS_M = 0.025
MAT_M = 0.008
"""What is thinner than this is a mat to put things on, and is not in their way."""


def _appliance(world: World, data: mujoco.MjData, step: Step) -> str:
    """The target; or, if that is only a knob on its own foot, the widest thing that it adjoins."""
    mechanism = world.twin.mechanisms.get(step.target)
    if not mechanism or any(part.joint.role is not PartRole.KNOB for part in mechanism.parts):
        return step.target
    others = world.twin.things.keys() & world.bodies.keys() - {step.object, free_placement.table_of(world)}
    widths = {
        name: poses.body_box(world, data, name).half[0]
        for name in sorted(others)
        if not world.twin.things[name].cavities
        if distance.gap(world.model, data, world.geoms_of(name), world.geoms_of(step.target), ADJOINS_M)
        < ADJOINS_M
    }
    bare = widths.get(step.target, np.inf) < 1.5 * max(
        np.ptp(np.vstack(part.handle), axis=0)[:2].max() / 2 for part in mechanism.parts
    )
    return max(widths, key=widths.__getitem__) if bare else step.target


def surface(world: World, step: Step) -> str:
    """The target, or the mat, coaster or hotplate that covers its middle."""
    if step.target not in world.bodies:
        return step.target
    data = world.posed()
    target = _appliance(world, data, step)
    under = poses.body_box(world, data, target)
    for name in sorted(
        (world.twin.things.keys() & world.bodies.keys()) - {step.object, *world.family(target)}
    ):
        box = poses.body_box(world, data, name)
        covers = np.linalg.norm((box.centre - under.centre)[:2]) < box.half[0] / 2
        if covers and box.top - box.bottom < MAT_M and abs(box.bottom - under.top) < MAT_M / 2:
            return name
    return target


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

    sides = [p.direction for p in search.goal if isinstance(p, Side) and p.other == support]

    def spots(held: ChunkStart, box: poses.OrientedBox) -> Iterator[list[Spot]]:
        for group in placement.on(held, step.object, box, support, sharing):
            # Something is to go on that side, so a handle keeps out of it.
            yield from (placement.leaving_room(group, box, np.array(side)) for side in sides[:1] if group)
            yield group

    label = f"place {step.object} on {step.target}"
    if step.object in start.world.cloths:
        top = poses.body_box(start.world, start.world.posed(start.qpos), step.target)
        return pinching.lay_over(search, start, step.object, [top], goal(start.world, step), label)
    expect = [*goal(start.world, step), *_left_standing(start, step.object)]
    return deliver(search, start, step.object, spots, expect, label)


SKILL = Skill(goal, plan, takes_cloth=True)
