"""A dressed model drawn without OpenGL: rays against its geoms, and against its skins' triangles."""

import copy

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.robot import rays, triangles
from dworld_cli.twin.world import UNSEEN_GROUP
from dworld_cli.workflows.appearance.dressing import skin_geoms

SKY = 214, 219, 226


class SoftwareRenderer:
    """For one model, from any thread."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._skins = copy.copy(model), skin_geoms(model)
        self._model.geom_group[self._skins] = UNSEEN_GROUP
        corners, texels, self._textures = [np.zeros((0, 3, 3))], [np.zeros((0, 3, 2))], []
        for geom in self._skins:
            mesh, material = model.geom_dataid[geom], model.geom_matid[geom]
            texture = model.tex(model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]).data
            faces = np.s_[model.mesh_faceadr[mesh] : model.mesh_faceadr[mesh] + model.mesh_facenum[mesh]]
            corners.append(model.mesh_vert[model.mesh_vertadr[mesh] + model.mesh_face[faces]])
            uv = model.mesh_texcoord[model.mesh_texcoordadr[mesh] + model.mesh_facetexcoord[faces]]
            texels.append(uv * texture.shape[1::-1] - 0.5)
            self._textures.append(texture)
        self._corners, self._texels = np.vstack(corners), np.vstack(texels)
        self._owners = np.repeat(np.arange(len(self._skins)), [len(part) for part in corners[1:]])

    def image(self, qpos: Array, view: View) -> Array:
        model, data, directions = self._model, mujoco.MjData(self._model), view.rays()
        data.qpos[:] = qpos
        mujoco.mj_fwdKinematics(model, data)
        hits = rays.cast(model, data, view.origin, directions, normals=True)
        image = rays.shade(model, hits, view.camera_to_world[:3, 2])
        image[hits.geom < 0] = SKY
        if len(self._skins):
            self._draw_skins(image, hits.depth.ravel(), data, view.origin, directions.reshape(-1, 3))
        return image

    def _draw_skins(
        self, image: Array, depth: Array, data: mujoco.MjData, origin: Array, directions: Array
    ) -> None:
        geoms = self._skins[self._owners]
        corners = (
            self._corners @ data.geom_xmat[geoms].reshape(-1, 3, 3).mT
            + (data.geom_xpos[geoms] - origin)[:, None]
        )
        front = np.flatnonzero(np.linalg.det(corners) < -1e-15)
        met, along, face = triangles.first_hits(corners[front], directions)
        nearer = along < depth[met]
        met, face = met[nearer], face[nearer]
        # A point is the sum of its triangle's corners with the weights that give its texel too.
        maps = np.linalg.solve(corners[front], self._texels[front])
        texels = np.zeros((len(depth), 2), np.float32)
        texels[met] = np.einsum("ni,nij->nj", directions[met] * along[nearer, None], maps[face])
        owners = self._owners[front[face]]
        for skin in np.flatnonzero(np.bincount(owners)):
            drawn = cv2.remap(
                self._textures[skin],
                texels.reshape(*image.shape[:2], 2),
                None,
                cv2.INTER_LINEAR,
                borderMode=cv2.BORDER_REPLICATE,
            )
            pixels = met[owners == skin]
            image.reshape(-1, 3)[pixels] = drawn.reshape(-1, 3)[pixels]
