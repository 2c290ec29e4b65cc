"""A twin's appearance, from the views that it was made of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import mujoco
import numpy as np

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.appearance import NO_GEOM, Appearance, Skin
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry, rays
from dworld_cli.twin.scene import scene_model
from dworld_cli.twin.world import World
from dworld_cli.workflows.appearance import atlas, projection, surfaces
from dworld_cli.workflows.appearance.attribution import BACKDROP, FARTHEST_M, NOBODY, Attributed, attribute
from dworld_cli.workflows.appearance.projection import Photo
from dworld_cli.workflows.appearance.reliefs import relief

MOST_VIEWS = 12
FINEST_M = 0.0005
TEXELS_A_BODY = 1_500_000
ROOM_TEXELS = 384
"""Along a wall."""
TABLE_HEIGHT_M = 0.75
"""Where no camera has measured the floor."""
CELLS_ACROSS = 100
"""Of the backdrop's mesh, over a whole view. A body's are half as wide."""
FILL_LEVELS = 6
FEWEST_PIXELS = 60


def recorded_appearance(situation: Situation) -> Appearance:
    """For the current twin, and any other of its structure."""
    if situation.file("observation") is None:
        return Appearance()
    still = undisturbed(situation)
    return appearance(still.current, still.still_views)


def undisturbed(situation: Situation) -> Situation:
    """As things stood after the last reconstruction and the looks that followed it."""
    entries = situation.entries
    first = len(entries) - len(situation.since("sense"))
    ends = [index + 1 for index in range(first, len(entries)) if "execution" in entries[index].files]
    looks = takewhile(
        lambda ran: not (ran.chunk.declared or ran.motion.alerts or ran.motion.stopped), situation.chunks
    )
    return Situation(situation.record, [first, *ends][len(list(looks))])


def appearance(twin: Twin, views: Sequence[View]) -> Appearance:
    """The `views` show the scene in the twin's own state."""
    views = [view for view in views if view.image]
    if not views:
        return Appearance()
    views = [views[i] for i in np.unique(np.linspace(0, len(views) - 1, MOST_VIEWS).round().astype(int))]
    world = World(twin)
    data = world.posed()
    seen = attribute(world, data, views)
    photos = [each.photo for each in seen]
    plain = _plain_bodies(scene_model(twin))
    covers = (_cover(world, data, body, photos) for body in plain)
    extras = (skin for each in seen for skin in _reliefs(data, each, plain))
    return Appearance((*filter(None, covers), *extras, _room(world, data, seen)))


def _plain_bodies(model: mujoco.MjModel) -> list[int]:
    """Those that are only colliders in flat colours. Any other has been given a look already."""
    textured = np.r_[(model.mat_texid >= 0).any(1), False][model.geom_matid]
    styled = textured | ((model.geom_contype | model.geom_conaffinity) == 0)
    styled |= model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD
    return np.setdiff1d(model.geom_bodyid, model.geom_bodyid[styled]).tolist()


def _cover(world: World, data: mujoco.MjData, body: int, photos: Sequence[Photo]) -> Skin | None:
    """The body's own geoms, textured; None if no photo shows it."""
    model, geoms = world.model, np.flatnonzero(world.model.geom_bodyid == body)
    shown = [
        (photo, pixels) for photo in photos if (pixels := (photo.body == body) & (photo.trust > 0)).any()
    ]
    if not shown:
        return None
    parts = [surfaces.geom_surface(model, geom) for geom in geoms.tolist()]
    poses = [geometry.matrix(data.geom_xpos[geom], data.geom_xmat[geom]) for geom in geoms]
    area = sum(
        float(np.linalg.norm(np.cross(b - a, c - a), axis=1).sum()) / 2
        for a, b, c in (v[f.T] for v, f in parts)
    )
    footprint = min(float(np.percentile(p.depth[pixels], 10)) / p.view.camera.fx for p, pixels in shown)
    fixed = not model.body_weldid[body]
    texel_m = max(FINEST_M, 0.7 * footprint, (area / (1 + fixed) / TEXELS_A_BODY) ** 0.5)
    eyes = np.array([photo.view.origin for photo, _ in shown])

    def spacing(corners: Array, outward: Array) -> float:
        # The underside of a table is as large as its top, and stays out of sight.
        behind = fixed and (eyes @ outward).max() < (corners @ outward).min()
        return 30 * texel_m if behind else texel_m

    sheet = atlas.unwrap(parts, poses, spacing)
    texture = _painted(sheet, poses, [photo for photo, _ in shown], body, rays.geom_colours(model)[geoms[0]])
    vertices, part, faces, uv = sheet.mesh()
    middle, half = surfaces.bounds(model, geoms[part])
    return Skin(body, (vertices - middle) / half, geoms[part], faces, uv, projection.png(texture))


def _painted(
    sheet: atlas.Atlas, poses: Sequence[Array], photos: Sequence[Photo], body: int, rgb: Array
) -> Array:
    """A hidden side takes after the opposite one, or else after the rest of its part, or of the body, or `rgb`."""
    points, normals = np.zeros((2, *sheet.shape, 3), np.float32)
    parts = np.full(sheet.shape, -1)
    for index, chart in enumerate(sheet.charts):
        pose, window = poses[chart.part].astype(np.float32), sheet.window(index)
        points[window] = chart.points @ pose[:3, :3].T + pose[:3, 3]
        normals[window], parts[window] = chart.normals @ pose[:3, :3].T, chart.part
    colours, known = projection.blend(photos, body, points, normals)

    def typical(samples: Array, otherwise: Array) -> Array:
        if len(samples) < FEWEST_PIXELS:
            return otherwise
        return np.median(samples[:: 1 + len(samples) // 5000], axis=0)[None, None]

    overall = typical(colours[known], 255 * rgb.astype(np.float32)[None, None])
    own = {part: typical(colours[known & (parts == part)], overall) for part in range(len(poses))}
    texture = np.broadcast_to(overall, colours.shape).copy()
    filled: dict[tuple[int, int], Array] = {}
    shares = [known[sheet.window(index)].mean() for index in range(len(sheet.charts))]
    for index in np.argsort(shares)[::-1].tolist():
        chart, window = sheet.charts[index], sheet.window(index)
        prior = filled.get((chart.part, chart.side ^ 1), own[chart.part])
        texture[window] = projection.inpaint(colours[window], known[window], prior, FILL_LEVELS)
        if shares[index] > 0.3:
            # Turned half way round, so that a label reads the right way.
            filled[chart.part, chart.side] = texture[window][:, ::-1].copy()
    return texture


def _reliefs(data: mujoco.MjData, seen: Attributed, plain: Sequence[int]) -> Iterator[Skin]:
    view = seen.photo.view
    for body in np.unique(seen.extra).tolist():
        mask = seen.extra == body
        if body in (BACKDROP, *plain) and np.isfinite(view.depth[mask]).sum() >= FEWEST_PIXELS:
            cell = max(2, view.camera.width // CELLS_ACROSS // (1 if body == BACKDROP else 2))
            vertices, faces, uv, texture = relief(view, seen.photo.rgb, mask, cell)
            if np.linalg.svd(vertices - vertices.mean(0), compute_uv=False)[-1] < 1e-4:
                # A flat mesh has no hull, and tools that take every mesh's fail on it.
                continue
            local = (vertices - data.xpos[body]) @ data.xmat[body].reshape(3, 3)
            yield Skin(body, local, np.full(len(local), NO_GEOM), faces, uv, projection.png(texture))


def _room(world: World, data: mujoco.MjData, seen: Sequence[Attributed]) -> Skin:
    """A box around everything, seen from inside, for what is too far to measure and what no camera faced."""
    heights = np.concatenate(
        [each.photo.view.points(4)[(each.extra == BACKDROP)[::4, ::4], 2] for each in seen]
    )
    below = heights[heights < -0.05]
    floor = np.percentile(below, 2) - 0.03 if len(below) > FEWEST_PIXELS else -TABLE_HEIGHT_M
    floor = min(floor, data.geom_xpos[world.geoms, 2].min(initial=0) - 0.03)
    reach = FARTHEST_M + max(float(np.abs(each.photo.view.origin).max()) for each in seen)
    half = np.array([reach, reach, (reach - floor) / 2])
    corners, outward = surfaces.box(half)
    pose = geometry.matrix((0, 0, floor + half[2]), np.eye(3))
    sheet = atlas.unwrap([(corners, outward[:, ::-1])], [pose], lambda *_: 2 * reach / ROOM_TEXELS)
    beyond = [replace(each.photo, depth=np.full_like(each.photo.depth, 1e3)) for each in seen]
    vertices, _, faces, uv = sheet.mesh()
    texture = projection.png(_painted(sheet, [pose], beyond, NOBODY, np.array([0.8, 0.82, 0.85])))
    return Skin(BACKDROP, vertices + pose[:3, 3], np.full(len(vertices), NO_GEOM), faces, uv, texture)
