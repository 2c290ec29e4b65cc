"""Distances and extents of geoms as they collide: meshes count as their hulls."""

import functools
import itertools

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array

_TYPE = mujoco.mjtGeom
_SIGNS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


def hull_planes(model: mujoco.MjModel, mesh: int) -> tuple[Array, Array]:
    """Normals (F, 3) and offsets (F,) of a colliding mesh's hull, in its geom's frame."""
    faces = slice(model.mesh_polyadr[mesh], model.mesh_polyadr[mesh] + model.mesh_polynum[mesh])
    normals = model.mesh_polynormal[faces]
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] + model.mesh_polyvert[model.mesh_polyvertadr[faces]]]
    return normals, np.sum(normals * vertices, 1)


def _outside(excess: Array) -> Array:
    # Column by column: NumPy is slow to reduce along a short last axis.
    columns = [excess[..., i] for i in range(excess.shape[-1])]
    beyond = sum(np.maximum(column, 0) ** 2 for column in columns)
    return np.sqrt(beyond) + np.minimum(functools.reduce(np.maximum, columns), 0)


def shape_distance(kind: int, size: Array, local: Array) -> Array:
    """Signed distance of (..., 3) points, in a primitive's own frame, from its surface."""
    x, y, z = local[..., 0], local[..., 1], local[..., 2]
    if kind == _TYPE.mjGEOM_PLANE:
        return z
    if kind == _TYPE.mjGEOM_SPHERE:
        return np.linalg.norm(local, axis=-1) - size[0]
    if kind == _TYPE.mjGEOM_CAPSULE:
        return np.hypot(np.hypot(x, y), np.maximum(np.abs(z) - size[1], 0)) - size[0]
    if kind == _TYPE.mjGEOM_CYLINDER:
        return _outside(np.stack([np.hypot(x, y) - size[0], np.abs(z) - size[1]], -1))
    if kind == _TYPE.mjGEOM_ELLIPSOID:
        return (np.linalg.norm(local / size, axis=-1) - 1) * size.min()
    return _outside(np.abs(local) - size)


def local_distances(model: mujoco.MjModel, geom: int, local: Array) -> Array:
    """Signed distances of (..., 3) points in a geom's frame; for hulls and ellipsoids, never too large."""
    if model.geom_type[geom] != _TYPE.mjGEOM_MESH:
        return shape_distance(model.geom_type[geom], model.geom_size[geom], local)
    normals, offsets = hull_planes(model, model.geom_dataid[geom])
    return (local @ normals.T - offsets).max(-1)


def point_distances(model: mujoco.MjModel, data: mujoco.MjData, geoms: Array, points: Array) -> Array:
    """(geoms, points) signed distances of points in the world."""
    distances = np.empty((len(geoms), len(points)))
    for row, geom in enumerate(geoms):
        local = (points - data.geom_xpos[geom]) @ data.geom_xmat[geom].reshape(3, 3)
        distances[row] = local_distances(model, geom, local)
    return distances


def _sphere_gaps(model: mujoco.MjModel, data: mujoco.MjData, first: Array, second: Array) -> Array:
    """(first, second) distances between bounding spheres, which the geoms' own are never below."""
    offsets = data.geom_xpos[first, None] - data.geom_xpos[second]
    # Against a plain integer: an array compares with the enum element by element, in Python.
    radii = np.where(model.geom_type == _TYPE.mjGEOM_PLANE.value, np.inf, model.geom_rbound)
    return np.sqrt(np.vecdot(offsets, offsets)) - radii[first, None] - radii[second]


def bodies_near(
    model: mujoco.MjModel, data: mujoco.MjData, first: Array, second: Array, within: float
) -> Array:
    """The ids of those bodies of the `second` geoms that may be this close to one of the `first`."""
    return np.unique(model.geom_bodyid[second[(_sphere_gaps(model, data, first, second) <= within).any(0)]])


def gap(
    model: mujoco.MjModel, data: mujoco.MjData, first: Array, second: Array, farthest: float = 0.1
) -> float:
    """The least signed distance between two sets of geoms, or `farthest` if it is more than that."""
    bounds, least = _sphere_gaps(model, data, first, second), farthest
    for flat in np.argsort(bounds, axis=None):
        i, j = divmod(flat, len(second))
        if bounds[i, j] > least:
            break
        least = min(least, mujoco.mj_geomDistance(model, data, first[i], second[j], farthest, None))
    return least


def corners(model: mujoco.MjModel, data: mujoco.MjData, geoms: Array) -> Array:
    """(8 * geoms, 3) in the world: the corners of each geom's own bounding box."""
    local = model.geom_aabb[geoms, None, :3] + _SIGNS * model.geom_aabb[geoms, None, 3:]
    turned = local @ data.geom_xmat[geoms].reshape(-1, 3, 3).swapaxes(1, 2)
    return (turned + data.geom_xpos[geoms, None]).reshape(-1, 3)
