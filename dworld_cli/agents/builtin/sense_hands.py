"""What Sense knows of the robot's hands without looking."""

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin import distance
from dworld_cli.twin.world import World


def gripping_tools(situation: Situation) -> Array:
    """(N, 3) where the fingers are that something keeps from closing."""
    return situation.machine.tools(situation.joints[None])[0][0][situation.gripping]


def touched(situation: Situation, twin: Twin) -> list[str]:
    """The free bodies that an arm touches in the twin's state, with the joints as last measured."""
    world = World(twin, situation.machine)
    data = world.posed(world.qpos(joints=situation.joints))
    arms = np.concatenate([world.geoms_of(arm) for arm in situation.machine.arms])
    gaps = {name: distance.gap(world.model, data, world.geoms_of(name), arms, 0.01) for name in world.free}
    return [name for name, gap in gaps.items() if gap < predicates.TOUCHING_M]
