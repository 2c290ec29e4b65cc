"""What a camera would see of a twin."""

from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.robot import rays
from dworld_cli.twin.world import ROBOT_GROUP, SCENE_GROUP, World


@dataclass(frozen=True, eq=False)
class Rendering:
    depth: Array
    """Along z [m]; infinite where no body is."""
    body: Array
    """The id of the body that each ray meets, or `World.seen_as` of a cloth; -1 for none."""


def cast(world: World, data: mujoco.MjData, origin: Array, directions: Array) -> Rendering:
    """The scene without the robot, whose pixels each view has already masked."""
    hits = rays.cast(world.model, data, origin, directions, groups=(SCENE_GROUP,), mounted=False)
    owners = [*world.model.geom_bodyid, *(world.seen_as[name] for name in world.cloths), -1]
    return Rendering(hits.depth, np.array(owners)[hits.geom])


def render(world: World, data: mujoco.MjData, view: View, stride: int = 1) -> Rendering:
    """Pixel for pixel with `view.depth[::stride, ::stride]`."""
    return cast(world, data, view.origin, view.rays(stride))


def colour(world: World, data: mujoco.MjData, view: View, stride: int = 1) -> Array:
    """(H, W, 3) uint8, with the robot."""
    hits = rays.cast(world.model, data, view.origin, view.rays(stride), True, (SCENE_GROUP, ROBOT_GROUP))
    return rays.shade(world.model, hits, view.camera_to_world[:3, 2])
