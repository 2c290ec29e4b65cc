"""What the views show on the table and a twin lacks, so that nothing real passes for bare table."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from dworld_cli.checks.gate.static_scene import STRIDE
from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.robot import Box
from dworld_cli.robot.geometry import vec3
from dworld_cli.toolkit.perception.active import changes
from dworld_cli.toolkit.perception.active.blind_spots import unknown_patches
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import distance
from dworld_cli.toolkit.perception.mapping.point_cloud import clumps
from dworld_cli.toolkit.perception.mapping.table import Table
from dworld_cli.toolkit.perception.pipeline import table_of
from dworld_cli.toolkit.perception.scene.reading import solids_in, table_height
from dworld_cli.twin.world import World

MOST = 5


def unmodelled(twin: Twin, views: Sequence[View], by_colour: bool) -> list[str]:
    """One line for each thing, largest first. `by_colour` adds what only the first colour image shows."""
    world, table = World(twin), table_of(views, twin)
    solids = [solid for name, solid in solids_in(world, world.posed()).items() if name != "table"]
    rest = changes.apart_from(changes.raised(views, table_height(twin)), solids)
    rest = rest[table.inset(rest.points) > 0.02]
    places = [rest.points[members].mean(0) for members in clumps(rest, changes.FEWEST, 0.008)]
    lines = [f"something at ({x:.2f}, {y:.2f}), {z:.2f} m up, which no shape fits" for x, y, z in places]
    if by_colour and views[0].image:
        for x, y, _ in _only_in_colour(world, views[0], table, solids):
            lines.append(f"a patch of colour at ({x:.2f}, {y:.2f}), too flat or too clear for the depth")
    return lines[:MOST]


def _only_in_colour(world: World, view: View, table: Table, solids: Sequence[Solid]) -> Iterator[Array]:
    reach = np.linalg.norm(table.size) * np.array([1, 1, 0])
    room = Box(low=vec3(table.pos - reach), high=vec3(table.pos + reach))
    rgb = np.ascontiguousarray(view.rgb[::STRIDE, ::STRIDE])
    # A table's colour drifts across a picture, so a patch has to stand out from what is around it.
    stands_out = ~alike(rgb / 255, cv2.medianBlur(rgb, 2 * (len(rgb) // 10) + 1) / 255)
    for patch in unknown_patches(world, view, room):
        columns, rows = np.rint(view.project(patch)[:, :2] / STRIDE).astype(int).T
        own, measured = view.depth_at(patch)
        past_edge = np.mean(measured > own + 0.1) > 0.1
        on_rim = any(distance(solid, patch, 0.05).min() < 0.025 for solid in solids)
        if stands_out[rows, columns].mean() > 0.5 and not (past_edge or on_rim):
            yield patch.mean(0)
