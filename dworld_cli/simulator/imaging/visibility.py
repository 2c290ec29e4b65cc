"""Which geoms the simulated cameras see. Whatever the robot can hit shows, as itself or as its skin."""

import copy
from enum import IntEnum

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import rays
from dworld_cli.simulator.imaging import room

GLASS_ALPHA = 0.6
"""A geom that is less opaque than this is glass."""
SKIN_GAP_M = 0.015
"""How far a collider may stand out from the boxes around its skin."""
_EXTREMES = np.vstack([np.eye(3), -np.eye(3)])


class Layer(IntEnum):
    """The geom groups of a model that `sorted_into_layers` returns."""

    OPAQUE = 0
    GLASS = 1
    ROOM = 2
    HIDDEN = 3


def _covered(model: mujoco.MjModel, data: mujoco.MjData, geom: int, skins: Array) -> bool:
    """Whether the middle of each face of the geom's box lies at one of the skins."""
    middle, half = model.geom_aabb[geom].reshape(2, 3)
    points = data.geom_xpos[geom] + (middle + _EXTREMES * half) @ data.geom_xmat[geom].reshape(3, 3).T
    offsets = points[None] - data.geom_xpos[skins, None]
    local = offsets @ data.geom_xmat[skins].reshape(-1, 3, 3) - model.geom_aabb[skins, None, :3]
    return bool((np.abs(local) <= model.geom_aabb[skins, None, 3:] + SKIN_GAP_M).all(2).any(0).all())


def sorted_into_layers(model: mujoco.MjModel, robot: Array) -> mujoco.MjModel:
    """A copy for the cameras, in which each geom's group is its `Layer`. `robot` flags the robot's geoms."""
    seen, data = copy.copy(model), mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    alpha = rays.geom_rgba(model)[:, 3]
    backdrop = np.array([model.geom(i).name.startswith(room.PREFIX) for i in range(model.ngeom)])
    drawn = np.isin(model.geom_group, rays.VISIBLE) & (alpha > 0) & ~backdrop
    colliding = (model.geom_contype | model.geom_conaffinity) > 0
    colliding[np.r_[model.pair_geom1, model.pair_geom2]] = True
    layers = np.select([backdrop, ~drawn, alpha < GLASS_ALPHA], [Layer.ROOM, Layer.HIDDEN, Layer.GLASS])
    welds = model.body_weldid[model.geom_bodyid]
    for geom in np.flatnonzero(colliding & ~drawn & ~robot).tolist():
        if not _covered(model, data, geom, np.flatnonzero(drawn & (welds == welds[geom]))):
            layers[geom], seen.geom_rgba[geom, 3], seen.geom_matid[geom] = Layer.OPAQUE, 1, -1
    seen.geom_group[:] = layers
    seen.flex_group[:] = Layer.OPAQUE
    return seen
