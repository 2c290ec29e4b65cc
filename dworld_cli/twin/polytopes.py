"""Geoms as convex polytopes: their vertices, and where many lines at once pass through them."""

import itertools
from collections.abc import Iterator

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.twin import distance

_TYPE = mujoco.mjtGeom
_PLANE_HALF_M = 5.0
_SIGNS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_FACES = np.vstack([np.eye(3), -np.eye(3)])


def _ring(count: int, latitude: float = 0.0) -> Array:
    angles = np.arange(count) * 2 * np.pi / count
    return np.c_[np.cos(latitude) * np.c_[np.cos(angles), np.sin(angles)], np.full(count, np.sin(latitude))]


_RING = _ring(48)
_GLOBE = np.vstack([*(_ring(24, step * np.pi / 12) for step in range(-5, 6)), _FACES[[2, 5]]])


def _polytope(model: mujoco.MjModel, geom: int) -> tuple[Array, Array]:
    """Vertices and face normals in the geom's frame. A round one touches the true surface at each."""
    size = model.geom_size[geom]
    match _TYPE(model.geom_type[geom]):
        case _TYPE.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            return points, distance.hull_planes(model, mesh)[0]
        case _TYPE.mjGEOM_CYLINDER:
            rims = [_RING * size[0] + (0, 0, end * size[1]) for end in (-1, 1)]
            return np.vstack(rims), np.vstack([_RING, _FACES[[2, 5]]])
        case _TYPE.mjGEOM_SPHERE:
            return _GLOBE * size[0], _GLOBE
        case _TYPE.mjGEOM_CAPSULE:
            caps = [_GLOBE[end * _GLOBE[:, 2] >= 0] * size[0] + (0, 0, end * size[1]) for end in (-1, 1)]
            return np.vstack(caps), _GLOBE
        case _TYPE.mjGEOM_ELLIPSOID:
            return _GLOBE * size**2 / np.linalg.norm(_GLOBE * size, axis=1, keepdims=True), _GLOBE
        case _TYPE.mjGEOM_PLANE:
            return (_SIGNS - (0, 0, 1)) * (_PLANE_HALF_M, _PLANE_HALF_M, 0.05), _FACES
    return model.geom_aabb[geom, :3] + _SIGNS * model.geom_aabb[geom, 3:], _FACES


def vertices(model: mujoco.MjModel, data: mujoco.MjData, geoms: Array) -> Array:
    """(N, 3) in the world. Unlike the corners of bounding boxes, they lie on the geoms."""
    own = (_polytope(model, g)[0] @ data.geom_xmat[g].reshape(3, 3).T + data.geom_xpos[g] for g in geoms)
    return np.vstack([np.zeros((0, 3)), *own])


class Polytopes:
    """Geoms where `data` has them now. Lines are (N, 3) origins and unit directions in the world."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, geoms: Array) -> None:
        self._pieces = []
        for geom in geoms:
            points, normals = _polytope(model, geom)
            centre, axes = data.geom_xpos[geom].copy(), data.geom_xmat[geom].reshape(3, 3)
            radius, offsets = np.linalg.norm(points, axis=1).max(), (points @ normals.T).max(0)
            self._pieces.append((centre, radius, normals @ axes.T, offsets))

    def _crossings(
        self, origins: Array, directions: Array, farthest: Array | float
    ) -> Iterator[tuple[int, Array, Array, Array, Array]]:
        """Cyrus-Beck clipping. For each piece: the lines that cross it, where they enter and leave, and the
        normals where they enter."""
        for index, (centre, radius, normals, offsets) in enumerate(self._pieces):
            local = origins - centre
            along, squared = np.vecdot(local, directions), np.vecdot(local, local)
            rows = np.flatnonzero((squared - along**2 < radius**2) & (squared < (farthest + radius) ** 2))
            if not len(rows):
                continue
            rates = normals @ directions[rows].T
            rates[rates == 0] = 1e-12
            times = (offsets[:, None] - normals @ local[rows].T) / rates
            entries, leave = np.where(rates < 0, times, -np.inf), np.where(rates > 0, times, np.inf).min(0)
            enter = entries.max(0)
            crossed = enter < leave
            yield index, rows[crossed], enter[crossed], leave[crossed], normals[entries[:, crossed].argmax(0)]

    def spans(self, origins: Array, directions: Array) -> tuple[Array, Array]:
        """(pieces, N) how far along each line it enters and leaves; inf and -inf where it misses."""
        enters = np.full((len(self._pieces), len(origins)), np.inf)
        leaves = -enters
        for index, rows, enter, leave, _ in self._crossings(origins, directions, np.inf):
            enters[index, rows], leaves[index, rows] = enter, leave
        return enters, leaves

    def cast(self, origins: Array, directions: Array, farthest: Array) -> tuple[Array, Array]:
        """How far each ray gets and the normal there; negative from inside, and inf beyond `farthest`."""
        lengths, met = np.full(len(origins), np.inf), np.zeros((len(origins), 3))
        for _, rows, enter, leave, normals in self._crossings(origins, directions, farthest):
            first = (leave > 0) & (enter < np.minimum(lengths[rows], farthest[rows]))
            lengths[rows[first]], met[rows[first]] = enter[first], normals[first]
        return lengths, met
