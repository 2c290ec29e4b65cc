"""Making a robot's meshes small: hulls to collide with, and coarse surfaces to look at."""

import itertools

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array

HULL_CORNERS = 40
CELLS_ACROSS = 22
FINEST_CELL_M = 0.003
_CUBE = np.array(list(itertools.product((-1, 1), repeat=3)))
_CUBE_FACES = np.array(
    [face for face in itertools.combinations(range(8), 3) if not np.ptp(_CUBE[list(face)], 0).all()]
)


def surface(model: mujoco.MjModel, geom: int) -> tuple[Array, Array]:
    """A mesh geom's (V, 3) vertices in its own frame, and its (F, 3) faces."""
    mesh = model.geom_dataid[geom]
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    return vertices.astype(float), model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]


def triangles(model: mujoco.MjModel, data: mujoco.MjData, geoms: Array) -> Array:
    """(F, 3, 3) in the world. A geom that is no mesh counts as the box around it."""
    found = [np.zeros((0, 3, 3))]
    for geom in geoms:
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
            vertices, faces = surface(model, geom)
        else:
            vertices, faces = model.geom_aabb[geom, :3] + _CUBE * model.geom_aabb[geom, 3:], _CUBE_FACES
        found.append((vertices @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])[faces])
    return np.vstack(found)


def hull(points: Array, corners: int = HULL_CORNERS) -> Array | None:
    """(N, 3) the corners that matter most of the points' convex hull; None if they span no volume."""
    from scipy.spatial import ConvexHull, QhullError

    try:
        # Qhull adds the farthest point first, and stops after so many.
        found = ConvexHull(points, qhull_options=f"Qt Q9 TA{corners - 4}")
    except (QhullError, ValueError):
        return None
    return points[found.vertices] if found.volume > 1e-9 else None


def between(triangles: Array, heights: Array, low: float, high: float) -> Array:
    """(N, 3) the corners of what lies between two heights, of (F, 3, 3) triangles with (F, 3) heights."""
    start, end = triangles.reshape(-1, 3), np.roll(triangles, 1, 1).reshape(-1, 3)
    first, second = heights.ravel(), np.roll(heights, 1, 1).ravel()
    parts = [start[(first >= low) & (first <= high)]]
    for level in (low, high):
        crossing = (first < level) != (second < level)
        share = (level - first[crossing]) / (second - first)[crossing]
        parts.append(start[crossing] + share[:, None] * (end - start)[crossing])
    return np.vstack(parts)


def coarsened(vertices: Array, faces: Array) -> tuple[Array, Array]:
    """One vertex for each cell of a grid, placed nearest to the planes of the faces that meet there.

    Flat faces and their edges stay where they are, which is what a calibration needs of them.
    """
    cell = max(FINEST_CELL_M, float(np.linalg.norm(np.ptp(vertices, axis=0))) / CELLS_ACROSS)
    cells = np.floor((vertices - vertices.min(0)) / cell).astype(int) @ (1, 1 << 10, 1 << 20)
    _, group, counts = np.unique(cells, return_inverse=True, return_counts=True)
    middles = np.zeros((len(counts), 3))
    np.add.at(middles, group, vertices / counts[group, None])

    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    planes = normals[:, :, None] * normals[:, None] / (np.linalg.norm(normals, axis=1)[:, None, None] + 1e-18)
    stiffness, pull = np.zeros((len(counts), 3, 3)), np.zeros((len(counts), 3, 1))
    for column in faces.T:
        np.add.at(stiffness, group[column], planes)
        np.add.at(pull, group[column], planes @ (vertices[column] - middles[group[column]])[..., None])
    stiffness += np.eye(3) * (0.003 * np.trace(stiffness, axis1=1, axis2=2)[:, None, None] + 1e-18)
    placed = middles + np.linalg.solve(stiffness, pull)[..., 0].clip(-cell / 2, cell / 2)

    joined = group[faces]
    joined = joined[(joined != np.roll(joined, 1, 1)).all(1)]
    return compacted(placed, joined[np.unique(np.sort(joined, 1), axis=0, return_index=True)[1]])


def compacted(vertices: Array, faces: Array) -> tuple[Array, Array]:
    """Without the vertices that no face uses."""
    used, renumbered = np.unique(faces, return_inverse=True)
    return vertices[used], renumbered.reshape(-1, 3)
