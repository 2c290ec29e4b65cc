"""A twin's bodies as solids, so that they can be compared with views as fitted ones are."""

from dataclasses import replace

import mujoco
import numpy as np

from dworld_cli.formats.records.twin import Thing, Twin
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.robot.rays import geom_colours
from dworld_cli.toolkit.perception.geometry.solids import Part, Solid
from dworld_cli.toolkit.perception.geometry.upright import directions, outermost
from dworld_cli.toolkit.perception.mapping.table import levelling
from dworld_cli.toolkit.perception.scene.categories import is_rough
from dworld_cli.twin.world import World

COVER = 0.004
"""The least roughness [m] of a shape that is only a cover over its points."""
_TYPE = mujoco.mjtGeom
_SHAPES = {
    _TYPE.mjGEOM_BOX: ("box", 3),
    _TYPE.mjGEOM_CYLINDER: ("cylinder", 2),
    _TYPE.mjGEOM_SPHERE: ("sphere", 1),
}


def _part(model: mujoco.MjModel, geom: int) -> Part:
    kind, size = _TYPE(model.geom_type[geom]), model.geom_size[geom]
    if kind in _SHAPES:
        shape, count = _SHAPES[kind]
        return Part(shape, size[:count])  # type: ignore[arg-type]
    if kind == _TYPE.mjGEOM_MESH:
        mesh = model.geom_dataid[geom]
        vertices = outermost(
            model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
        )
    elif kind == _TYPE.mjGEOM_CAPSULE:
        vertices = size[0] * directions(60) + np.sign(directions(60)) * [0, 0, size[1]]
    else:
        vertices = model.geom_aabb[geom, 3:] * directions(60)
    return Part("hull", vertices=vertices)


def solids_in(world: World, data: mujoco.MjData) -> dict[str, Solid]:
    """Every body that has geoms, each without its children. Planes are left out."""
    model, solids = world.model, {}
    colours = geom_colours(model)
    for name, body in world.bodies.items():
        geoms = world.geoms[model.geom_bodyid[world.geoms] == body]
        parts = tuple(
            replace(
                _part(model, geom), pos=model.geom_pos[geom], quat=model.geom_quat[geom], rgb=colours[geom]
            )
            for geom in geoms[model.geom_type[geoms] != _TYPE.mjGEOM_PLANE]
        )
        if parts:
            rgb = max(parts, key=Part.volume).rgb
            assert rgb is not None
            pos, quat = data.xpos[body].copy(), data.xquat[body].copy()
            thing = world.twin.things.get(name, Thing(category=""))
            looks = {
                "palette": tuple(thing.palette),
                "roughness": max(thing.roughness, COVER * is_rough(thing)),
            }
            solids[name] = Solid("object", parts, pos, quat, rgb, name in world.free, name=name).replace(
                **looks
            )
    return solids


def levelled(solid: Solid, within: float) -> Solid:
    """Turned about its middle until an axis is vertical, if that moves no corner more than `within` [m]."""
    turn, corners = rotation(solid.quat), solid.corners()
    axis = turn[:, np.abs(turn[2]).argmax()]
    righting, middle = levelling(axis * np.sign(axis[2])).T, corners.mean(0)
    if np.linalg.norm((corners - middle) @ (righting.T - np.eye(3)), axis=1).max() > within:
        return solid
    return solid.replace(pos=middle + righting @ (solid.pos - middle), quat=quaternion(righting @ turn))


def table_height(twin: Twin) -> float:
    return twin.values.get("table.height", 0.0)
