"""Free places on the table."""

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.checks.predicates import points_of
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.toolkit.motion import poses
from dworld_cli.twin import distance
from dworld_cli.twin.world import World

GRID_M = 0.02
APART_M = 0.07
"""Between the places that are offered, so that what spoils one does not spoil the next."""
EDGE_M = 0.05
"""Of the workspace."""
AMPLE_M = 0.04
"""More room than this is worth no detour."""


def table_of(world: World) -> str:
    """The body that is called a table, or else the fixed one with the widest geom."""
    for name, thing in world.twin.things.items():
        if thing.category == "table":
            return name
    model = world.model
    fixed = world.geoms[model.body_weldid[model.geom_bodyid[world.geoms]] == 0]
    if not len(fixed):
        raise Ungrounded("the twin has no table")
    return str(model.body(model.geom_bodyid[fixed[model.geom_rbound[fixed].argmax()]]).name)


def table_top(world: World) -> float:
    data, geoms = world.posed(), world.geoms_of(table_of(world))
    widest = geoms[[world.model.geom_rbound[geoms].argmax()]]
    if not world.model.geom_rbound[widest[0]]:
        return float(data.geom_xpos[widest[0], 2])
    return float(distance.corners(world.model, data, widest)[:, 2].max())


def free_places(start: ChunkStart, body: str, radius: float, near: Array, away: float = 0.0) -> list[Array]:
    """Points of the table with `radius` of room for `body`; the nearest to `near` first, from `away` on."""
    world, model, box = start.world, start.world.model, start.robot.profile.workspace
    data, table, top = world.posed(start.qpos), world.geoms_of(table_of(world)), table_top(world)
    lines = (np.arange(box.low[i] + EDGE_M, box.high[i] - EDGE_M, GRID_M) for i in (0, 1))
    grid = np.stack([*np.meshgrid(*lines)], -1).reshape(-1, 2)
    grid = np.c_[grid, np.full(len(grid), top)]
    ways = np.linalg.norm((grid - near)[:, :2], axis=1)
    usable = ways >= away
    for angle in np.arange(8) * np.pi / 4:
        rim = grid + poses.turned(np.array([radius + 0.01, 0, 0]), angle)
        usable &= distance.point_distances(model, data, table, rim).min(0) < 0.005

    own = world.geoms_of(body) if body in world.bodies else np.zeros(0, int)
    standing = [g for g in world.geoms if g not in table and g not in own and data.geom_xpos[g, 2] > top]
    assert world.rig
    standing += [*np.flatnonzero(world.rig.geoms & (model.body_weldid[model.geom_bodyid] == 0))]
    cloths = [points_of(world, data, name) for name in world.cloths if name != body]
    loose = np.vstack([*cloths, start.unexplained[start.unexplained[:, 2] > top]])[:, :2]
    room = distance.point_distances(model, data, np.array(standing, int), grid).min(0, initial=1.0)
    for some in np.array_split(loose, len(loose) // 500 + 1):
        room = np.minimum(room, np.linalg.norm(grid[:, None, :2] - some, axis=-1).min(1, initial=1.0))
    usable &= room > radius

    places: list[Array] = []
    costs = ways - 3 * np.minimum(room - radius, AMPLE_M)
    for point in grid[usable][np.argsort(costs[usable], kind="stable")]:
        if all(np.linalg.norm(point - other) > APART_M for other in places):
            places.append(point)
    return places
