"""MuJoCo's geoms and cloths as triangles."""

import itertools

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.robot.conversion import meshes

AROUND = 64
"""Facets around a round shape: a 5 cm radius is then met to 0.06 mm."""
Surface = tuple[Array, Array]
"""(V, 3) vertices and (F, 3) faces, counter-clockwise from outside."""


def geom_surface(model: mujoco.MjModel, geom: int) -> Surface:
    """In the geom's own frame."""
    kinds, size = mujoco.mjtGeom, model.geom_size[geom]
    angles = np.linspace(-np.pi / 2, np.pi / 2, AROUND // 2 + 1)
    arc, half = np.c_[np.cos(angles), np.sin(angles)], AROUND // 4
    match kind := kinds(int(model.geom_type[geom])):
        case kinds.mjGEOM_BOX:
            return box(size)
        case kinds.mjGEOM_PLANE:
            x, y = np.where(size[:2] > 0, size[:2], 5.0)
            corners = np.array([(-x, -y, 0), (x, -y, 0), (x, y, 0), (-x, y, 0)])
            return corners, np.array([(0, 1, 2), (0, 2, 3)])
        case kinds.mjGEOM_SPHERE | kinds.mjGEOM_ELLIPSOID:
            vertices, faces = _revolved(arc)
            return vertices * (size if kind == kinds.mjGEOM_ELLIPSOID else size[0]), faces
        case kinds.mjGEOM_CAPSULE:
            ends = arc[: half + 1] * size[0] - (0, size[1]), arc[half:] * size[0] + (0, size[1])
            return _revolved(np.vstack(ends))
        case kinds.mjGEOM_CYLINDER:
            # Each rim is there twice, so that it stays sharp.
            return _revolved(np.array([(0, -1), (1, -1), (1, -1), (1, 1), (1, 1), (0, 1)]) * size[:2])
        case kinds.mjGEOM_MESH | kinds.mjGEOM_SDF:
            return meshes.surface(model, geom)
    raise BadInput(f"geom {model.geom(geom).name or geom}: a height field cannot be exported as glTF")


def bounds(model: mujoco.MjModel, geoms: Array) -> tuple[Array, Array]:
    """(N, 3) the middles and the half sides of the geoms' bounding boxes, in their own frames. A plane has none."""
    boxes = np.where(
        model.geom_type[geoms, None] == mujoco.mjtGeom.mjGEOM_PLANE,
        [0, 0, 0, 1, 1, 1],
        model.geom_aabb[geoms],
    )
    return boxes[:, :3], np.maximum(boxes[:, 3:], 1e-9)


def vertex_normals(vertices: Array, faces: Array) -> Array:
    a, b, c = vertices[faces.T]
    normals = np.tile([0, 0, 1e-20], (len(vertices), 1))
    np.add.at(normals, faces, np.cross(b - a, c - a)[:, None])
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def box(size: Array) -> Surface:
    sides = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
    corners = np.array(list(itertools.product((-1, 1), repeat=3))) * size
    return corners, np.array([face for a, b, c, d in sides for face in ((a, b, c), (a, c, d))])


def _revolved(profile: Array) -> Surface:
    """(N, 2) radii and heights, from bottom to top, turned about z."""
    angles = np.linspace(0, 2 * np.pi, AROUND, endpoint=False)
    radii, heights = profile[:, :1], profile[:, 1:]
    vertices = np.stack([radii * np.cos(angles), radii * np.sin(angles), heights + 0 * angles], -1).reshape(
        -1, 3
    )
    low = np.arange(len(vertices) - AROUND).reshape(-1, AROUND)
    beside = np.roll(low, -1, axis=1)
    faces = np.stack([low, beside, beside + AROUND, low, beside + AROUND, low + AROUND], -1).reshape(-1, 3)
    a, b, c = vertices[faces.T]
    return vertices, faces[np.linalg.norm(np.cross(b - a, c - a), axis=1) > 1e-14]
