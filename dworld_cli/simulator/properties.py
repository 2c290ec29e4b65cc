"""The true values of what a twin only estimates, for scoring."""

from typing import Any

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array


def _one(model: mujoco.MjModel, data: mujoco.MjData, root: int) -> dict[str, Any]:
    geoms = np.flatnonzero(model.geom_bodyid == root)
    axes, origin = data.xmat[root].reshape(3, 3), data.xpos[root]
    turns = axes.T @ data.geom_xmat[geoms].reshape(-1, 3, 3)
    bounds = model.geom_aabb[geoms]
    middles = (data.geom_xpos[geoms] - origin) @ axes + np.einsum("gij,gj->gi", turns, bounds[:, :3])
    reaches = np.einsum("gij,gj->gi", np.abs(turns), bounds[:, 3:])
    low, high = (middles - reaches).min(0), (middles + reaches).max(0)
    joints = np.flatnonzero((model.body_rootid[model.jnt_bodyid] == root) & model.jnt_limited.astype(bool))
    return {
        "centre": (origin + axes @ (low + high) / 2).tolist(),
        "size": (high - low).tolist(),
        "centre_of_mass": data.xipos[root].tolist(),
        "mass": float(model.body_mass[root]),
        "friction": float(np.median(model.geom_friction[geoms, 0])),
        "travels": {model.joint(j).name: float(np.ptp(model.jnt_range[j])) for j in joints},
    }


def axes(model: mujoco.MjModel, data: mujoco.MjData, robot: Array) -> dict[str, dict[str, Any]]:
    """Each named slide and hinge in the world, with the centre of mass of the body that it moves."""
    return {
        joint.name: {
            "slides": bool(joint.type[0] == mujoco.mjtJoint.mjJNT_SLIDE),
            "anchor": data.xanchor[joint.id].tolist(),
            "axis": data.xaxis[joint.id].tolist(),
            "centre": data.xipos[joint.bodyid[0]].tolist(),
        }
        for joint in map(model.joint, range(model.njnt))
        if joint.name and joint.qpos0.size == 1 and not robot[joint.bodyid[0]]
    }


def properties(model: mujoco.MjModel, data: mujoco.MjData, robot: Array) -> dict[str, dict[str, Any]]:
    """For each named top-level body: its box along its own axes, with the centres in the world.

    `robot` flags the robot's bodies.
    """
    roots = np.flatnonzero((model.body_parentid == 0) & (model.body_geomnum > 0) & ~robot)
    return {model.body(i).name: _one(model, data, int(i)) for i in roots if i and model.body(i).name}
