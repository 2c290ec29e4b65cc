"""Which bodies of a twin the real fingers hold, by the joints as last measured."""

from itertools import compress

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.twin import distance
from dworld_cli.twin.attachment import IN_GRIP_M
from dworld_cli.twin.world import World


def grips(situation: Situation) -> list[Array]:
    """The (4, 4) tools whose fingers something keeps from closing."""
    pos, quat = (own[0][situation.gripping] for own in situation.machine.tools(situation.joints[None]))
    return [geometry.matrix(place, geometry.rotation(turn)) for place, turn in zip(pos, quat, strict=True)]


def gripped(situation: Situation, world: World) -> dict[str, str]:
    """By arm, the free body that keeps its fingers from closing. The twin may draw it too thin to touch them."""
    if not (world.robot and situation.gripping.any()):
        return {}
    data, found = world.posed(world.qpos(joints=situation.joints)), {}
    for arm, tool in zip(compress(world.robot.arms, situation.gripping), grips(situation), strict=True):
        apart = {
            name: distance.point_distances(world.model, data, world.geoms_of(name), tool[None, :3, 3]).min(
                initial=IN_GRIP_M
            )
            for name in world.free
        }
        if apart and apart[name := min(apart, key=apart.__getitem__)] < IN_GRIP_M:
            found[arm] = name
    return found
