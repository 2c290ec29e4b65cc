"""Free places on the table, and free ways over it."""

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
DETOUR_M, PASSING_M, SAMPLES = 0.3, 0.012, 16
"""Of a sliding body: how far from the middle of its way it may turn, its room, and the places tried in a stroke."""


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

    costs = ways - 3 * np.minimum(room - radius, AMPLE_M)
    return spread(grid[usable][np.argsort(costs[usable], kind="stable")], APART_M)


def room_at(start: ChunkStart, body: str, points: Array, geoms: Array | None = None) -> Array:
    """How far the geoms are from a body's axis if it stands at (N, 3) points; by default, all but its own and
    the table's."""
    world, data = start.world, start.world.posed(start.qpos)
    if geoms is None:
        own = world.geoms_of(body) if body in world.bodies else np.zeros(0, int)
        geoms = np.setdiff1d(world.geoms, np.r_[world.geoms_of(table_of(world)), own])
    heights = np.linspace(0.005, float(np.ptp(points_of(world, data, body)[:, 2])), 3)
    each = (distance.point_distances(world.model, data, geoms, points + poses.UP * up) for up in heights)
    return np.asarray(np.min([distances.min(0, initial=1.0) for distances in each], axis=0))


def waypoints(start: ChunkStart, body: str, radius: float, here: Array, there: Array) -> list[Array]:
    """Points through which a round body slides from one place to another in two free strokes; the shortest first."""
    box, line = start.robot.profile.workspace, np.arange(-DETOUR_M, DETOUR_M, GRID_M)
    grid = (here + there) / 2 + np.stack([*np.meshgrid(line, line, [0.0])], -1).reshape(-1, 3)
    world, shares = start.world, np.linspace(0, 1, SAMPLES)[:, None, None]
    table = distance.point_distances(
        world.model, world.posed(start.qpos), world.geoms_of(table_of(world)), grid
    )
    inside = np.all((grid[:, :2] - radius > box.low[:2]) & (grid[:, :2] + radius < box.high[:2]), axis=1)
    grid = grid[inside & (table.min(0) < 0.005) & (room_at(start, body, grid) > radius + PASSING_M)]
    for end in (here, there):
        rooms = room_at(start, body, (end + shares * (grid - end)).reshape(-1, 3)).reshape(SAMPLES, -1)
        # It may stand nearer than that to a neighbour already.
        grid = grid[rooms.min(0) >= np.minimum(rooms[0], radius + PASSING_M)]
    lengths = np.linalg.norm(grid - here, axis=1) + np.linalg.norm(grid - there, axis=1)
    return spread(grid[np.argsort(lengths, kind="stable")], APART_M / 2)


def spread(points: Array, apart: float, most: float = np.inf) -> list[Array]:
    """Of (N, 3) points, in their order, those that are `apart` from every one before."""
    places: list[Array] = []
    for point in points:
        if len(places) < most and all(np.linalg.norm(point - other) > apart for other in places):
            places.append(point)
    return places
