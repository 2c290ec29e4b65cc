"""Which bodies of a twin the real fingers hold, by the joints as last measured."""

from itertools import compress

import numpy as np

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.twin import distance
from dworld_cli.twin.attachment import IN_GRIP_M
from dworld_cli.twin.world import World


def grips(situation: Situation) -> list[Array]:
    """The (4, 4) tools whose fingers something keeps from closing, each moved to midway between its pads."""
    robot, found = situation.machine, []
    (pos,), (quat,) = robot.tools(situation.joints[None])
    for a in np.flatnonzero(situation.gripping):
        gripper, turn = robot.profile.arms[robot.arms[a]].gripper, geometry.rotation(quat[a])
        width = (1 - robot.closures(situation.joints)[a]) * gripper.opening_m
        found.append(geometry.matrix(pos[a] + turn[:, 1] * width / 2 * gripper.fixed_jaw, turn))
    return found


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
