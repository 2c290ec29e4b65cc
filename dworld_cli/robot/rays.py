"""Depth and colour by casting rays, which needs no OpenGL and gives the same image on every machine."""

from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array

VISIBLE = (0, 1, 2)
"""The geom groups that MuJoCo's viewer shows."""
_FARTHEST_M = 50.0


@dataclass(frozen=True)
class Hits:
    """What each ray meets. The arrays have the rays' shape."""

    depth: Array
    """In lengths of the ray, which is depth along z for a camera's rays; infinite for a miss."""
    geom: Array
    """-1 for a miss."""
    normal: Array | None


def cast(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    origin: Array,
    rays: Array,
    normals: bool = False,
    groups: tuple[int, ...] = VISIBLE,
) -> Hits:
    """`rays` (..., 3) in the world frame, after kinematics."""
    shape, count = rays.shape[:-1], rays.size // 3
    geom, depth = np.empty(count, np.int32), np.empty(count)
    normal = np.empty(3 * count) if normals else None
    if count:
        start, flat = np.ascontiguousarray(origin, float), np.ascontiguousarray(rays, float).ravel()
        shown = np.array([group in groups for group in range(6)], np.uint8)
        mujoco.mj_multiRay(model, data, start, flat, shown, True, -1, geom, depth, normal, count, _FARTHEST_M)
    depth[geom < 0] = np.inf
    return Hits(
        depth.reshape(shape), geom.reshape(shape), None if normal is None else normal.reshape(*shape, 3)
    )


def geom_colours(model: mujoco.MjModel) -> Array:
    """(ngeom, 3) in [0, 1]. A texture counts as its mean colour."""
    colours = model.geom_rgba[:, :3].copy()
    for geom in np.flatnonzero(model.geom_matid >= 0):
        material = model.geom_matid[geom]
        if np.all(colours[geom] == 0.5):
            colours[geom] = model.mat_rgba[material, :3]
        if (texture := model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]) >= 0:
            channels, start = model.tex_nchannel[texture], model.tex_adr[texture]
            size = model.tex_width[texture] * model.tex_height[texture] * channels
            colours[geom] *= (
                model.tex_data[start : start + size].reshape(-1, channels)[::17, :3].mean(0) / 255
            )
    return colours


def shade(model: mujoco.MjModel, hits: Hits, forward: Array) -> Array:
    """(..., 3) uint8 colours, lit by the model's lights and a lamp that points along `forward`."""
    assert hits.normal is not None
    directions = model.light_dir0[:4] if model.nlight else np.array([[0.3, 0.2, -0.93]])
    facing = hits.normal.reshape(-1, 3).astype(np.float32) @ -np.vstack([forward, directions]).T.astype(
        np.float32
    )
    weights = np.array([0.25] + [0.4 / len(directions)] * len(directions), np.float32)
    light = 0.42 + np.maximum(facing, 0) @ weights
    palette = 255 * np.vstack([geom_colours(model), [0.4, 0.42, 0.46]]).astype(np.float32)
    colours = palette.take(hits.geom.ravel(), 0) * light[:, None]
    return np.minimum(colours, 255).astype(np.uint8).reshape(*hits.geom.shape, 3)
