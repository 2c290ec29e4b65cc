"""What Sense knows of the robot's hands without looking."""

from itertools import compress, product

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.grips import gripped, grips
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.perception.scene.merge_twins import with_shim
from dworld_cli.twin import distance
from dworld_cli.twin.polytopes import Polytopes
from dworld_cli.twin.world import World

SHIM_M = 0.006
"""Half the side of the patch whose width the pads feel."""


def touched(situation: Situation, twin: Twin) -> list[str]:
    """The free bodies that an arm touches in the twin's state, with the joints as last measured."""
    world = World(twin, situation.machine)
    data = world.posed(world.qpos(joints=situation.joints))
    arms = np.concatenate([world.geoms_of(arm) for arm in situation.machine.arms])
    gaps = {name: distance.gap(world.model, data, world.geoms_of(name), arms, 0.01) for name in world.free}
    loads = gripped(situation, world).values()
    return [name for name, gap in gaps.items() if gap < predicates.TOUCHING_M or name in loads]


def with_felt_widths(situation: Situation, twin: Twin) -> Twin:
    """Fingers measure a width better than cameras do. A body that is drawn too thin there gets a shim."""
    if not situation.gripping.any():
        return twin
    robot, world = situation.machine, World(twin, situation.machine)
    data = world.posed(world.qpos(joints=situation.joints))
    tools = dict(zip(compress(robot.arms, situation.gripping), grips(situation), strict=True))
    for arm, name in gripped(situation, world).items():
        gripper, tool = robot.profile.arms[arm].gripper, tools[arm]
        width = (1 - robot.closures(situation.joints)[robot.arms.index(arm)]) * gripper.opening_m
        lines = tool[:3, 3] + np.array([*product((-SHIM_M, 0, SHIM_M), repeat=2)]) @ tool[:3, ::2].T
        pieces = Polytopes(world.model, data, world.geoms_of(name))
        enter, leave = pieces.spans(lines, np.tile(tool[:3, 1], (len(lines), 1)))
        between = (enter < width / 2) & (leave > -width / 2)
        if between.any() and leave[between].max() - enter[between].min() < width - predicates.TOUCHING_M:
            local = np.linalg.inv(poses.free_pose(world, data.qpos, name)) @ tool
            twin = with_shim(twin, name, geometry.as_pose(local), (SHIM_M, width / 2, SHIM_M))
    return twin
