"""Stand a long body that has fallen over on its broader end."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.predicates import On, Predicate, Upright
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import free_placement, handover, poses
from dworld_cli.toolkit.motion.carrying import Spot
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Skill, Step
from dworld_cli.twin import polytopes
from dworld_cli.twin.world import World

END_SHARE = 0.1
"""Of its length, at each end, whose breadth counts."""
PLACES = 5


def _top(world: World, body: str) -> Array:
    """In the body's frame: towards the mouth of a vessel, and else towards the slimmer end."""
    data, thing = world.posed(), world.twin.things.get(body)
    frame = data.xmat[world.body(body)].reshape(3, 3)
    if thing and thing.cavities:
        return data.site(thing.cavities[0]).xmat.reshape(3, 3)[:, 2] @ frame
    box = poses.body_box(world, data, body)
    long = int(box.half.argmax())
    local = (polytopes.vertices(world.model, data, world.own_geoms(body)) - box.centre) @ box.axes
    shares, across = local[:, long] / box.half[long], np.delete(local, long, 1)
    ahead, behind = (np.ptp(across[end * shares > 1 - 2 * END_SHARE], axis=0).prod() for end in (1, -1))
    axis = box.axes[:, long] @ frame
    if min(ahead, behind) < 0.9 * max(ahead, behind):
        return axis * np.sign(behind - ahead)
    # Ends that are alike: the one that is higher, or else the one that the body's own axis points to.
    return axis if box.axes[2, long] > 0.5 else axis * np.sign(axis[np.abs(axis).argmax()])


def goal(world: World, step: Step) -> list[Predicate]:
    step.require_loose(world)
    return [
        Upright(body=step.object, axis=geometry.vec3(np.round(_top(world, step.object), 3))),
        On(body=step.object, support=free_placement.table_of(world)),
    ]


def plan(search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
    top = _top(start.world, step.object)

    def spots(held: ChunkStart, box: poses.OrientedBox) -> Iterator[list[Spot]]:
        up = poses.free_pose(held.world, held.qpos, step.object)[:3, :3] @ top
        room = handover.room_for(box.stance(up))
        for place in free_placement.free_places(held, step.object, room, np.array(step.origin))[:PLACES]:
            spot = Spot(place + poses.UP * 0.002, poses.level(poses.near_side(held.robot, place)), up=up)
            yield [replace(spot, narrow=poses.turned(spot.narrow, i * np.pi / 4)) for i in range(8)]

    return handover.deliver(
        search, start, step.object, spots, goal(start.world, step), f"stand {step.object} up"
    )


SKILL = Skill(goal, plan)
