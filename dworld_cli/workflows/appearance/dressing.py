"""Putting an appearance on a twin's model. Nothing that is added has a mass or a contact."""

import mujoco
import numpy as np

from dworld_cli.formats.appearance import NO_GEOM, Appearance, Skin
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.mjcf import mjcf_errors
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Robot
from dworld_cli.twin.world import TIMESTEP, UNSEEN_GROUP, world_spec
from dworld_cli.workflows.appearance import surfaces

SKIN_GROUP = 1
PREFIX = "dworld-skin"


def skin_geoms(model: mujoco.MjModel) -> Array:
    return np.flatnonzero([model.geom(geom).name.startswith(PREFIX) for geom in range(model.ngeom)])


def placed(model: mujoco.MjModel, skin: Skin) -> Array:
    """(V, 3) the skin's vertices in its body's frame, around the geoms as large as `model` has them."""
    vertices, held = skin.vertices.astype(float), skin.anchors != NO_GEOM
    geoms = skin.anchors[held]
    fits = (
        0 <= skin.body < model.nbody and np.isin(geoms, np.flatnonzero(model.geom_bodyid == skin.body)).all()
    )
    if not fits:
        raise BadInput("the appearance is that of another twin")
    middle, half = surfaces.bounds(model, geoms)
    turns = geometry.rotation(model.geom_quat[geoms])
    vertices[held] = model.geom_pos[geoms] + np.einsum("vij,vj->vi", turns, middle + half * vertices[held])
    return vertices


def dressed(spec: mujoco.MjSpec, appearance: Appearance) -> mujoco.MjSpec:
    """A twin's `world_spec` with the skins. The colliders that they cover go to a group that is not drawn."""
    if not appearance.skins:
        return spec
    with mjcf_errors("field mjcf"):
        model = spec.compile()
    covered = {geom for skin in appearance.skins for geom in np.unique(skin.anchors).tolist()}
    for geom in spec.geoms:
        if geom.id in covered:
            geom.group = UNSEEN_GROUP
    bodies, assets = {body.id: body for body in spec.bodies}, dict(spec.assets)
    for index, skin in enumerate(appearance.skins):
        name = f"{PREFIX}{index}"
        assets |= {f"{name}.obj": _obj(placed(model, skin), skin), f"{name}.png": skin.texture}
        shell = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL
        spec.add_mesh(name=name, file=f"{name}.obj", inertia=shell, scale=(1, 1, 1))
        spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D, file=f"{name}.png")
        # The photos have the room's light in them already.
        material = spec.add_material(name=name, emission=1, specular=0, rgba=(1, 1, 1, 1))
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
        bodies[skin.body].add_geom(
            spec.default,
            name=name,
            type=mujoco.mjtGeom.mjGEOM_MESH,
            meshname=name,
            material=name,
            rgba=(1, 1, 1, 1),
            pos=(0, 0, 0),
            group=SKIN_GROUP,
            contype=0,
            conaffinity=0,
            mass=0,
        )
    spec.assets = assets
    # The backdrop would otherwise set the viewer's scale, and with it the nearest that a camera sees.
    spec.stat.extent, spec.stat.center = min(model.stat.extent, 2.0), model.stat.center
    spec.visual.map.znear = 0.01 / spec.stat.extent
    spec.visual.map.zfar = 30 / spec.stat.extent
    for light in spec.lights:
        light.castshadow = False
    return spec


def dressed_model(twin: Twin, robot: Robot | None, appearance: Appearance) -> mujoco.MjModel:
    """For drawing, with the robot in its own skin. It takes the `qpos` of `World(twin, robot)`."""
    spec = world_spec(twin, None)
    with mjcf_errors("field mjcf"):
        return dressed(robot.attach(spec, TIMESTEP, whole=True) if robot else spec, appearance).compile()


def _obj(vertices: Array, skin: Skin) -> bytes:
    lines = "v %.6f %.6f %.6f\n" * len(vertices) % tuple(vertices.ravel().tolist())
    lines += "vt %.6f %.6f\n" * len(vertices) % tuple((skin.uv * (1, -1) + (0, 1)).ravel().tolist())
    return (
        lines + "f %d/%d %d/%d %d/%d\n" * len(skin.faces) % tuple((skin.faces + 1).repeat(2).tolist())
    ).encode()
