"""Depth and colour by casting rays, which needs no OpenGL and gives the same image on every machine."""

from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import triangles

VISIBLE = (0, 1, 2)
"""The geom groups that MuJoCo's viewer shows."""
_FARTHEST_M = 50.0
_GRAZING = 0.3
_HOUSING_M = 0.02


@dataclass(frozen=True)
class Hits:
    """What each ray meets. The arrays have the rays' shape."""

    depth: Array
    """In lengths of the ray, which is depth along z for a camera's rays; infinite for a miss."""
    geom: Array
    """-1 for a miss, and `ngeom` plus its own id for a flex."""
    normal: Array | None


def cast(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    origin: Array,
    rays: Array,
    normals: bool = False,
    groups: tuple[int, ...] = VISIBLE,
    mounted: bool = True,
) -> Hits:
    """One camera's `rays` (..., 3) in the world frame, after kinematics. It may be `mounted` on a shown body."""
    shape, count = rays.shape[:-1], rays.size // 3
    geom, depth = np.empty(count, np.int32), np.empty(count)
    normal = np.empty(3 * count) if normals else None
    if count:
        start, flat = np.ascontiguousarray(origin, float), np.ascontiguousarray(rays, float).ravel()
        shown = np.array([group in groups for group in range(6)], np.uint8)
        skip = _housing(model, data, start, flat[:3], shown) if mounted else -1
        mujoco.mj_multiRay(
            model, data, start, flat, shown, True, skip, geom, depth, normal, count, _FARTHEST_M
        )
    depth[geom < 0] = np.inf
    for flex in range(model.nflex if count else 0):
        if model.flex_group[flex] in groups and model.flex_dim[flex] > 1:
            met, along, facing = _flex_hits(model, data, flex, origin, rays.reshape(-1, 3))
            nearer = along < depth[met]
            depth[met[nearer]], geom[met[nearer]] = along[nearer], model.ngeom + flex
            if normal is not None:
                normal.reshape(-1, 3)[met[nearer]] = facing[nearer]
    return Hits(
        depth.reshape(shape), geom.reshape(shape), None if normal is None else normal.reshape(*shape, 3)
    )


def _housing(model: mujoco.MjModel, data: mujoco.MjData, origin: Array, ray: Array, shown: Array) -> int:
    """The body that a camera is just inside of, or -1. A mount that is a little off can put it there."""
    geom, normal = np.empty(1, np.int32), np.empty(3)
    along = mujoco.mj_ray(model, data, origin, ray, shown, True, -1, geom, normal)
    inside = 0 <= along * np.linalg.norm(ray) < _HOUSING_M and normal @ ray > 0
    return int(model.geom_bodyid[geom[0]]) or -1 if inside else -1


def flex_faces(model: mujoco.MjModel, flex: int) -> Array:
    """(T, 3) of the flex's own vertices: a sheet's triangles, or the skin of a solid."""
    if model.flex_dim[flex] == 2:
        return model.flex_elem[model.flex_elemdataadr[flex] :][: 3 * model.flex_elemnum[flex]].reshape(-1, 3)
    return model.flex_shell[model.flex_shelldataadr[flex] :][: 3 * model.flex_shellnum[flex]].reshape(-1, 3)


def _flex_hits(
    model: mujoco.MjModel, data: mujoco.MjData, flex: int, origin: Array, rays: Array
) -> tuple[Array, Array, Array]:
    """Which of the (N, 3) rays meet it, their depths, and the normals there."""
    corners = data.flexvert_xpos[model.flex_vertadr[flex] + flex_faces(model, flex)] - origin
    met, along, face = triangles.first_hits(corners, rays)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)
    normals *= -np.sign(np.einsum("ij,ij->i", normals, corners[:, 0]))[:, None]
    # The surface lies one radius in front of the triangles; a grazing ray would make too much of that.
    closing = np.maximum(-np.einsum("ij,ij->i", normals[face], rays[met]), _GRAZING)
    return met, along - model.flex_radius[flex] / closing, normals[face]


def geom_rgba(model: mujoco.MjModel) -> Array:
    """(ngeom, 4): the material's, unless the geom has its own."""
    rgba = model.geom_rgba.copy()
    dressed = (rgba == (0.5, 0.5, 0.5, 1)).all(1) & (model.geom_matid >= 0)
    rgba[dressed] = model.mat_rgba[model.geom_matid[dressed]]
    return rgba


def geom_texture(model: mujoco.MjModel, geom: int) -> int:
    """The id of its colour texture, or -1."""
    return material_texture(model, model.geom_matid[geom])


def material_texture(model: mujoco.MjModel, material: int) -> int:
    if material < 0:
        return -1
    roles = mujoco.mjtTextureRole
    return int(max(model.mat_texid[material, role] for role in (roles.mjTEXROLE_RGB, roles.mjTEXROLE_RGBA)))


def texture_image(model: mujoco.MjModel, texture: int) -> Array:
    """(H, W, 3) uint8. The faces of a cube lie one below the other."""
    shape = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
    image = model.tex_data[model.tex_adr[texture] :][: np.prod(shape)].reshape(shape)
    return image[..., :3] if shape[2] >= 3 else image[..., :1].repeat(3, 2)


def geom_colours(model: mujoco.MjModel) -> Array:
    """(ngeom, 3) in [0, 1]. A texture counts as its mean colour."""
    colours = geom_rgba(model)[:, :3]
    for geom in np.flatnonzero(model.geom_matid >= 0).tolist():
        if (texture := geom_texture(model, geom)) >= 0:
            colours[geom] *= texture_image(model, texture).reshape(-1, 3)[::17].mean(0) / 255
    return colours


def flex_colours(model: mujoco.MjModel) -> Array:
    """(nflex, 3) in [0, 1]. The material of its first element counts for all of a flex."""
    colours, materials = model.flex_rgba[:, :3].copy(), model.flex_matid[model.flex_elemadr]
    dressed = (colours == 0.5).all(1) & (materials >= 0)
    colours[dressed] = model.mat_rgba[materials[dressed], :3]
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
    palette = 255 * np.vstack([geom_colours(model), flex_colours(model), [0.4, 0.42, 0.46]]).astype(
        np.float32
    )
    colours = palette.take(hits.geom.ravel(), 0) * light[:, None]
    return np.minimum(colours, 255).astype(np.uint8).reshape(*hits.geom.shape, 3)
