"""What Sense knows of the robot's hands without looking."""

from itertools import compress, product

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.perception.scene.merge_twins import with_shim
from dworld_cli.twin import distance
from dworld_cli.twin.attachment import IN_GRIP_M
from dworld_cli.twin.polytopes import Polytopes
from dworld_cli.twin.world import World

SHIM_M = 0.006
"""Half the side of the patch whose width the pads feel."""


def gripping_tools(situation: Situation) -> Array:
    """(N, 3) where the fingers are that something keeps from closing."""
    return situation.machine.tools(situation.joints[None])[0][0][situation.gripping]


def touched(situation: Situation, twin: Twin) -> list[str]:
    """The free bodies that an arm touches in the twin's state, with the joints as last measured."""
    world = World(twin, situation.machine)
    data = world.posed(world.qpos(joints=situation.joints))
    arms = np.concatenate([world.geoms_of(arm) for arm in situation.machine.arms])
    gaps = {name: distance.gap(world.model, data, world.geoms_of(name), arms, 0.01) for name in world.free}
    loads = _gripped(situation, world, data).values()
    return [name for name, gap in gaps.items() if gap < predicates.TOUCHING_M or name in loads]


def gripped(situation: Situation, twin: Twin) -> dict[str, str]:
    """By arm, what keeps its fingers from closing. The twin may draw it too thin to touch them."""
    if not situation.gripping.any():
        return {}
    world = World(twin, situation.machine)
    return _gripped(situation, world, world.posed(world.qpos(joints=situation.joints)))


def _gripped(situation: Situation, world: World, data: mujoco.MjData) -> dict[str, str]:
    found = {}
    for arm, tool in zip(
        compress(situation.machine.arms, situation.gripping), gripping_tools(situation), strict=True
    ):
        apart = {
            name: distance.point_distances(world.model, data, world.geoms_of(name), tool[None]).min()
            for name in world.free
            if distance.gap(world.model, data, world.geoms_of(name), world.geoms_of(arm), IN_GRIP_M)
            < IN_GRIP_M
        }
        if apart and apart[name := min(apart, key=apart.__getitem__)] < IN_GRIP_M:
            found[arm] = name
    return found


def with_felt_widths(situation: Situation, twin: Twin) -> Twin:
    """Fingers measure a width better than cameras do. A body that is drawn too thin there gets a shim."""
    if not situation.gripping.any():
        return twin
    robot, world = situation.machine, World(twin, situation.machine)
    data = world.posed(world.qpos(joints=situation.joints))
    for arm, name in _gripped(situation, world, data).items():
        gripper, tool = robot.profile.arms[arm].gripper, poses.tool_of(robot, arm, situation.joints)
        width = (1 - robot.closures(situation.joints)[robot.arms.index(arm)]) * gripper.opening_m
        tool = poses.shifted(tool, tool[:3, 1] * width / 2 * gripper.fixed_jaw)
        lines = tool[:3, 3] + np.array([*product((-SHIM_M, 0, SHIM_M), repeat=2)]) @ tool[:3, ::2].T
        pieces = Polytopes(world.model, data, world.geoms_of(name))
        enter, leave = pieces.spans(lines, np.tile(tool[:3, 1], (len(lines), 1)))
        between = (enter < width / 2) & (leave > -width / 2)
        if between.any() and leave[between].max() - enter[between].min() < width - predicates.TOUCHING_M:
            local = np.linalg.inv(poses.free_pose(world, data.qpos, name)) @ tool
            twin = with_shim(twin, name, geometry.as_pose(local), (SHIM_M, width / 2, SHIM_M))
    return twin
