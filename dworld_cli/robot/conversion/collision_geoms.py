"""The geoms of a prepared robot: few and convex to collide with, and a skin for cameras to see."""

import itertools

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import Arm, Profile
from dworld_cli.robot import geometry, rays
from dworld_cli.robot.conversion import meshes

SKIN_GROUP, COLLIDER_GROUP = 2, 3
SLICE_M = 0.03
LENS_M = 0.025
"""A camera's housing is opened this far around its lens."""
_UNIT_M = 1e-4
"""Vertices are written as whole numbers of this, which halves the file."""
_MESH, _BOX = mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_BOX
_FIRM = {"solref": (0.01, 1), "mass": 0}
_PAD = {"condim": 4, "friction": (1, 0.01, 1e-4), "solimp": (0.98, 0.995, 0.001, 0.5, 2)}


def looks_and_colliders(model: mujoco.MjModel, body: int) -> tuple[Array, Array]:
    """A body's geoms that show its shape, and those that collide. Either stands in for the other."""
    own = np.flatnonzero((model.geom_bodyid == body) & (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE))
    solid = (model.geom_contype | model.geom_conaffinity)[own] > 0
    shown = np.isin(model.geom_group[own], rays.VISIBLE) & (model.geom_rgba[own, 3] > 0)
    # Some models leave their colliders visible beside the meshes that show the real shape.
    if (shown & ~solid & (model.geom_type[own] == _MESH)).any():
        shown &= ~solid
    return own[shown if shown.any() else solid], own[solid if solid.any() else shown]


class Shapes:
    """Copies geoms from `model`, which `data` holds at home with its grippers closed, to the bodies of `spec`."""

    def __init__(
        self, spec: mujoco.MjSpec, model: mujoco.MjModel, data: mujoco.MjData, profile: Profile
    ) -> None:
        self.spec, self.model, self.data, self.profile = spec, model, data, profile
        self.colours = np.c_[rays.geom_colours(model), np.ones(model.ngeom)]
        self._named: dict[bytes, str] = {}

    def dress(self, body: mujoco.MjsBody, source: int) -> None:
        model = self.model
        looks, colliders = looks_and_colliders(model, source)
        for geom in looks:
            self._skin(body, geom)
        for arm in self.profile.arms.values():
            if any(pad.body == body.name for pad in arm.gripper.pads):
                self._finger(body, source, arm, looks[model.geom_type[looks] == _MESH])
                colliders = colliders[:0] if (model.geom_type[looks] == _MESH).any() else colliders
        for geom in colliders:
            self._collider(body, geom)
        for camera in self.profile.cameras.values():
            if camera.mount.body == body.name and camera.housing_m:
                behind = geometry.pose_matrix(camera.mount) @ (0, 0, -camera.housing_m[2] / 2 - 0.004, 1)
                place = {"pos": behind[:3], "quat": camera.mount.quat, "size": np.divide(camera.housing_m, 2)}
                body.add_geom(type=_BOX, group=SKIN_GROUP, rgba=(0.2, 0.2, 0.2, 1), **place, **_FIRM)

    def _mesh(self, vertices: Array, faces: Array | None = None) -> str:
        """Equal meshes, such as those of two arms, are stored once."""
        points = np.rint(vertices / _UNIT_M).ravel()
        corners = [] if faces is None else faces.ravel().tolist()
        key = np.r_[points, corners].tobytes()
        if key not in self._named:
            self._named[key] = name = f"{'hull' if faces is None else 'skin'}{len(self._named)}"
            shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
            self.spec.add_mesh(
                name=name, uservert=points, userface=corners, scale=[_UNIT_M] * 3, inertia=shell
            )
        return self._named[key]

    def _like(self, geom: int) -> dict:
        model = self.model
        place = {"pos": model.geom_pos[geom], "quat": model.geom_quat[geom], "rgba": self.colours[geom]}
        kind = mujoco.mjtGeom(model.geom_type[geom])
        return place | {"type": kind} | ({} if kind == _MESH else {"size": model.geom_size[geom]})

    def _skin(self, body: mujoco.MjsBody, geom: int) -> None:
        model, data, fields = self.model, self.data, self._like(geom)
        if fields["type"] == _MESH:
            vertices, faces = meshes.coarsened(*meshes.surface(model, geom))
            for mount in (camera.mount for camera in self.profile.cameras.values() if camera.mount.body):
                carrier = data.body(mount.body)
                if model.body_weldid[carrier.id] == model.body_weldid[model.geom_bodyid[geom]]:
                    lens = carrier.xpos + carrier.xmat.reshape(3, 3) @ mount.pos
                    local = (lens - data.geom_xpos[geom]) @ data.geom_xmat[geom].reshape(3, 3)
                    clear = np.linalg.norm(vertices[faces].mean(1) - local, axis=1) > LENS_M
                    vertices, faces = meshes.compacted(vertices, faces[clear])
            if meshes.hull(vertices) is None:
                return
            fields["meshname"] = self._mesh(vertices, faces)
        body.add_geom(group=SKIN_GROUP, contype=0, conaffinity=0, mass=0, **fields)

    def _collider(self, body: mujoco.MjsBody, geom: int) -> None:
        model, fields = self.model, self._like(geom)
        if fields["type"] == _MESH:
            if (corners := meshes.hull(meshes.surface(model, geom)[0])) is None:
                return
            fields["meshname"] = self._mesh(corners)
        contact = {"condim": min(4, model.geom_condim[geom]), "friction": model.geom_friction[geom]}
        body.add_geom(group=COLLIDER_GROUP, **contact, **fields, **_FIRM)

    def _finger(self, body: mujoco.MjsBody, source: int, arm: Arm, geoms: Array) -> None:
        """Pads at the tip and slices of the visible shape behind them, since one hull would fill the jaws."""
        model, data = self.model, self.data
        approach = data.body(arm.tool.body).xmat.reshape(3, 3) @ geometry.rotation(arm.tool.quat)[:, 2]
        along = approach @ data.xmat[source].reshape(3, 3)
        pads = [pad for pad in arm.gripper.pads if pad.body == body.name]
        for pad in pads:
            place = {"pos": pad.pos, "quat": pad.quat, "size": np.divide(pad.size_m, 2)}
            body.add_geom(type=_BOX, group=COLLIDER_GROUP, **place, **_PAD, **_FIRM)
        if not len(geoms):
            return
        triangles = (meshes.triangles(model, data, geoms) - data.xpos[source]) @ data.xmat[source].reshape(
            3, 3
        )
        heights = triangles @ along
        tip = min(
            along @ pad.pos - np.abs(along @ geometry.rotation(pad.quat)) @ pad.size_m / 2 for pad in pads
        )
        levels = np.linspace(heights.min(), tip, max(1, round((tip - heights.min()) / SLICE_M)) + 1)
        for low, high in itertools.pairwise(levels):
            if (corners := meshes.hull(meshes.between(triangles, heights, low, high), 24)) is not None:
                fields = {"meshname": self._mesh(corners), "rgba": self.colours[geoms[0]]}
                body.add_geom(type=_MESH, group=COLLIDER_GROUP, **fields, **_FIRM)
