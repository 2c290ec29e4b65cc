"""Blinn-Phong shading, with shadows from a shadow map that is cast as rays."""

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import Box
from dworld_cli.robot import geometry, rays
from dworld_cli.simulator.imaging.visibility import Layer

_MAP_PIXELS = 288
_LAMP_M = 4.0
"""The distance of the lamp that casts the shadows."""
_SHADOW_STRIDE = 2


class Lighting:
    """The scene's first light is the key light. The rest of a room's light comes from all sides."""

    def __init__(self, model: mujoco.MjModel, workspace: Box, rng: np.random.Generator) -> None:
        self.model = model
        # Most scenes are lit from straight above, where shadows would hide under what casts them.
        given = model.light_dir0[0] if model.nlight else np.array([0, 0, -1.0])
        direction = np.r_[given[:2] + rng.uniform(-0.3, 0.3, 2), -max(abs(given[2]), 0.5)]
        self._axes = geometry.upright_camera(direction)
        self._lamp = np.r_[np.add(workspace.low, workspace.high)[:2] / 2, 0] - _LAMP_M * self._axes[:, 2]
        radius = np.max(np.subtract(workspace.high, workspace.low)[:2]) / 2 + 0.25
        self._focal = _MAP_PIXELS / 2 * _LAMP_M / radius
        u, v = np.meshgrid(*[(np.arange(_MAP_PIXELS) - _MAP_PIXELS / 2) / self._focal] * 2)
        self._rays = np.stack([u, v, np.ones_like(u)], -1) @ self._axes.T
        self._key, self._softness = rng.uniform(0.3, 0.55), rng.uniform(0.8, 2.0)
        # One entry for each geom, then each flex, then the void.
        gloss, sharpness = rng.uniform((0.02, 15), (0.3, 120), (model.ngeom + model.nflex + 1, 2)).T
        dressed = np.flatnonzero(model.geom_matid >= 0)
        gloss[dressed] = 0.6 * model.mat_specular[model.geom_matid[dressed]].clip(0, 1)
        sharpness[dressed] = 128 * model.mat_shininess[model.geom_matid[dressed]].clip(0.05, 1)
        gloss[model.ngeom :] = 0
        self._gloss, self._sharpness = gloss.astype(np.float32), sharpness.astype(np.float32)

    def shadow_map(self, data: mujoco.MjData) -> Array:
        """The depth from the lamp to what it lights. It holds until anything moves."""
        depth = rays.cast(self.model, data, self._lamp, self._rays, groups=(Layer.OPAQUE,)).depth
        return np.minimum(depth, 1e3).astype(np.float32)

    def _lit(self, shadow_map: Array, points: Array, normals: Array) -> Array:
        """(H, W) from 0 in shadow to 1."""
        coarse = np.s_[::_SHADOW_STRIDE, ::_SHADOW_STRIDE]
        # A surface would shade itself within a pixel of the map, so it is lifted by more than that.
        lifted = points[coarse] + np.float32(1.5 * _LAMP_M / self._focal) * normals[coarse]
        x, y, z = cv2.split(cv2.transform(lifted, np.c_[self._axes.T, -self._lamp @ self._axes]))
        scale = np.float32(self._focal) / np.maximum(z, np.float32(0.1))
        columns, rows = x * scale + _MAP_PIXELS / 2, y * scale + _MAP_PIXELS / 2
        lit = np.zeros_like(z)
        for across, down in ((-0.3, -0.4), (0.4, -0.3), (0.3, 0.4), (-0.4, 0.3)):
            first = cv2.remap(shadow_map, columns + across, rows + down, cv2.INTER_NEAREST, borderValue=1e3)
            lit += z < first
        return cv2.resize(cv2.GaussianBlur(lit / 4, (0, 0), self._softness), points.shape[1::-1])

    def shade(
        self, shadow_map: Array, geoms: Array, points: Array, normals: Array, sight: Array
    ) -> tuple[Array, Array]:
        """(H, W) the light that each pixel's surface scatters, and that which it mirrors.

        `points`, `normals` and the unit lines of `sight` are (H, W, 3) float32 in the world frame.
        """
        to_lamp, lit = -self._axes[:, 2].astype(np.float32), self._lit(shadow_map, points, normals)
        to_light, to_eye = normals @ to_lamp, -np.einsum("ijk,ijk->ij", normals, sight)
        ambient = 0.72 + 0.13 * normals[..., 2] + 0.15 * to_eye
        diffuse = (1 - self._key) * ambient + 1.15 * self._key * np.maximum(to_light, 0) * lit
        halfway = (to_light + to_eye) / np.sqrt(np.maximum(2 - 2 * (sight @ to_lamp), 1e-6))
        falloff = np.clip(self._sharpness.take(geoms) * (halfway - 1), -20, 0)
        return diffuse, self._gloss.take(geoms) * np.exp(falloff) * lit
