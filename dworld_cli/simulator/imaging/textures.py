"""The colour of a surface before light falls on it: its MJCF texture, or else a procedural one."""

from functools import cached_property

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import rays
from dworld_cli.simulator.imaging.stereo import smooth_noise

_SHAPES = mujoco.mjtGeom
_TILE = 256
_MESH_SAMPLES, _CLOTH_SAMPLES = 60_000, 4000
_TABLE_TOP_M = 0.03
"""The table is whatever is fixed, wide, and has its top this near to z = 0."""


def _sample(image: Array, at: Array, border: int = cv2.BORDER_WRAP) -> Array:
    """Bilinear look-up at (2, N) columns and rows, which are folded: `remap` takes under 2^15 a side."""
    count = at.shape[1]
    places = np.zeros((2, -(-count // 1024), 1024), np.float32)
    places.reshape(2, -1)[:, :count] = at
    found = cv2.remap(image, places[0], places[1], cv2.INTER_LINEAR, borderMode=border)
    return found.reshape(-1, *image.shape[2:])[:count]


class MeshChart:
    """Texture coordinates on a mesh. MuJoCo's rays name no face, so that of the nearest sample is taken."""

    @classmethod
    def of_mesh(cls, model: mujoco.MjModel, mesh: int) -> "MeshChart":
        faces = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
        corners = model.mesh_vert[model.mesh_vertadr[mesh] + model.mesh_face[faces]]
        return cls(
            corners, model.mesh_texcoord[model.mesh_texcoordadr[mesh] + model.mesh_facetexcoord[faces]]
        )

    @classmethod
    def of_cloth(cls, model: mujoco.MjModel, data: mujoco.MjData, flex: int) -> "MeshChart":
        faces = rays.flex_faces(model, flex)
        own = model.flex_elemtexcoord[model.flex_elemdataadr[flex] :][: faces.size].reshape(-1, 3)
        corners = data.flexvert_xpos[model.flex_vertadr[flex] + faces]
        return cls(corners, model.flex_texcoord[model.flex_texcoordadr[flex] + own], _CLOTH_SAMPLES)

    def __init__(self, corners: Array, uv: Array, samples: int = _MESH_SAMPLES) -> None:
        """(T, 3, 3) corners of the faces, and their (T, 3, 2) coordinates."""
        from scipy.spatial import KDTree

        self._uv = uv
        self._first, sides = corners[:, 0], corners[:, 1:] - corners[:, :1]
        self._to_weights = np.linalg.pinv(sides)
        areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
        self._faces = np.repeat(np.arange(len(areas)), 1 + (samples * areas / areas.sum()).astype(int))
        weights = np.random.default_rng(0).dirichlet((1.5, 1.5, 1.5), len(self._faces))
        self._samples = KDTree(np.einsum("nc,nci->ni", weights, corners[self._faces]), balanced_tree=False)

    def __call__(self, points: Array) -> Array:
        """(N, 3) on the mesh -> (N, 2)."""
        faces = self._faces[self._samples.query(points)[1]]
        weights = np.einsum("ni,niw->nw", points - self._first[faces], self._to_weights[faces])
        weights = np.c_[1 - weights.sum(1), weights].clip(0)
        return np.einsum("nc,nci->ni", weights / weights.sum(1, keepdims=True), self._uv[faces])


def _on_cube(directions: Array) -> tuple[Array, Array]:
    """OpenGL's cube map: the face of (N, 3) directions, and (N, 2) coordinates on it."""
    axis = np.abs(directions).argmax(1)
    major = np.take_along_axis(directions, axis[:, None], 1)[:, 0]
    (x, y, z), sign = directions.T / np.maximum(np.abs(major), 1e-9), np.sign(major)
    across, down = np.choose(axis, [-sign * z, x, sign * x]), np.choose(axis, [-y, sign * z, -y])
    return 2 * axis + (major < 0), (np.c_[across, down] + 1) / 2


def _unwrapped(shape: mujoco.mjtGeom, points: Array) -> Array:
    """(N, 2) coordinates of a flat texture, for (N, 3) points on a shape that is scaled to reach to 1."""
    x, y, z = points.T
    around, above = np.arctan2(y, x) / (2 * np.pi) % 1, (np.c_[x, -y] + 1) / 2
    if shape == _SHAPES.mjGEOM_BOX:
        sides = np.c_[np.where(np.abs(x) > np.abs(y), y * np.sign(x), -x * np.sign(y)), -z]
        return np.where(np.abs(points).argmax(1)[:, None] == 2, above, (sides + 1) / 2)
    if shape in (_SHAPES.mjGEOM_CYLINDER, _SHAPES.mjGEOM_CAPSULE):
        return np.where(np.abs(z)[:, None] > 0.999, above, np.c_[around, (1 - z) / 2])
    if shape in (_SHAPES.mjGEOM_SPHERE, _SHAPES.mjGEOM_ELLIPSOID):
        return np.c_[around, np.arccos(z.clip(-1, 1)) / np.pi]
    return above


class Textures:
    def __init__(self, model: mujoco.MjModel, rng: np.random.Generator) -> None:
        self.model = model
        self._colours = rays.geom_rgba(model)[:, :3].astype(np.float32)
        self._charts: dict[int, MeshChart] = {}
        self._mottle = smooth_noise((_TILE, _TILE), 2.0, rng) + smooth_noise((_TILE, _TILE), 9.0, rng)
        self._contrast = rng.uniform(0.005, 0.035, model.ngeom).astype(np.float32)
        # Each geom cuts through the tile at an angle of its own, so that no face is left plain.
        self._cuts = rng.normal(0, 500, (model.ngeom, 3, 2)).astype(np.float32)
        self._grain = self._wood(rng)
        turn = rng.choice([0, np.pi / 2]) + rng.normal(0, 0.04)
        along, across = np.array([[np.cos(turn), np.sin(turn), 0], [-np.sin(turn), np.cos(turn), 1]])
        self._plank = np.c_[along * rng.uniform(25, 60), across * rng.uniform(350, 700)].astype(np.float32)

    @staticmethod
    def _wood(rng: np.random.Generator) -> Array:
        """Factors on a colour, before they are stretched along the grain. Darker streaks are redder."""
        streaks = sum(smooth_noise((_TILE, _TILE), width, rng) for width in (0.8, 2.0, 7.0)) / 3**0.5
        return (1 + rng.uniform(0.04, 0.1) * np.multiply.outer(streaks, (0.85, 1.0, 1.2))).astype(np.float32)

    @cached_property
    def _wooden(self) -> Array:
        model, data = self.model, mujoco.MjData(self.model)
        mujoco.mj_kinematics(model, data)
        upward = data.geom_xmat[:, 6:]
        boxes = model.geom_aabb
        tops = data.geom_xpos[:, 2] + (upward * boxes[:, :3]).sum(1) + (np.abs(upward) * boxes[:, 3:]).sum(1)
        wide = np.sort(boxes[:, 3:])[:, 1] > 0.15
        return (model.body_weldid[model.geom_bodyid] == 0) & wide & (np.abs(tops) < _TABLE_TOP_M)

    def albedo(self, geom: int, points: Array) -> Array:
        """(N, 3) float32 colours at (N, 3) float32 points in the geom's frame."""
        model, colour = self.model, self._colours[geom]
        if (texture := rays.geom_texture(model, geom)) >= 0:
            return self._mapped(geom, texture, points) * (colour / 255)
        if self._wooden[geom]:
            return _sample(self._grain * colour, self._plank.T @ points.T, cv2.BORDER_REFLECT)
        mottle = _sample(self._mottle, self._cuts[geom].T @ points.T, cv2.BORDER_REFLECT)
        return (1 + self._contrast[geom] * mottle)[:, None] @ colour[None]

    def cloth_albedo(self, data: mujoco.MjData, flex: int, points: Array) -> Array:
        """(N, 3) colours at (N, 3) points in the world."""
        model, colour = self.model, rays.flex_colours(self.model)[flex]
        texture = rays.material_texture(model, model.flex_matid[model.flex_elemadr[flex]])
        if texture < 0 or model.flex_texcoordadr[flex] < 0 or model.flex_dim[flex] != 2:
            return np.tile(colour, (len(points), 1))
        image, uv = rays.texture_image(model, texture), MeshChart.of_cloth(model, data, flex)(points)
        return _sample(image, (uv % 1 * image.shape[1::-1] - 0.5).T) * (colour / 255)

    def _mapped(self, geom: int, texture: int, points: Array) -> Array:
        """(N, 3) uint8, by MuJoCo's rules for laying a texture on a geom."""
        model, material, mesh = self.model, self.model.geom_matid[geom], self.model.geom_dataid[geom]
        shape, image = _SHAPES(model.geom_type[geom]), rays.texture_image(model, texture)
        height, width = image.shape[:2]
        size = np.where(model.geom_size[geom] > 0, model.geom_size[geom], model.geom_size[geom, 0] or 1)
        if shape in (_SHAPES.mjGEOM_CYLINDER, _SHAPES.mjGEOM_CAPSULE):
            size = size[[0, 0, 1]]
        if model.tex_type[texture] != mujoco.mjtTexture.mjTEXTURE_2D:
            face, uv = _on_cube(points if model.mat_texuniform[material] else points / size)
            columns, rows = uv.T * (width - 1)
            return _sample(image, np.array([columns, rows + face * width * (height > width)]))
        if shape == _SHAPES.mjGEOM_MESH and model.mesh_texcoordadr[mesh] >= 0:
            if mesh not in self._charts:
                self._charts[mesh] = MeshChart.of_mesh(model, mesh)
            uv = self._charts[mesh](points)
        else:
            repeats = model.mat_texrepeat[material] * (size[:2] if model.mat_texuniform[material] else 1)
            uv = _unwrapped(shape, points / size) * repeats
            if shape in (_SHAPES.mjGEOM_PLANE, _SHAPES.mjGEOM_MESH):
                uv -= (repeats + 1) / 2  # These have the middle of the image at their origin.
        return _sample(image, (uv % 1 * (width, height) - 0.5).T)
