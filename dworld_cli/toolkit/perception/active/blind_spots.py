"""Where no depth view reaches, and what a camera without depth shows there."""

from collections.abc import Sequence

import cv2
import numpy as np

from dworld_cli.checks.gate.static_scene import COLOUR_STEP, STRIDE
from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.robot import Box
from dworld_cli.toolkit.perception import colours
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.scene.reading import table_height
from dworld_cli.twin.render import render
from dworld_cli.twin.world import World

UNKNOWN_AREA = 4e-4
"""A smaller patch of colour [m^2] that the twin lacks is not worth a look."""
ROLLED = 0.15
"""How far outside the workspace something that was knocked over is looked for [m]."""


def unknown_patches(world: World, view: View, room: Box, changed: Array | None = None) -> list[Array]:
    """The patches of an image that are over the table and are neither table nor twin, largest first.

    Each is (N, 3) places, as if it lay low. With `changed`, which flags some of every STRIDE-th pixel, only
    those count, and they count past the twin's table too: it ends where the depth views did.
    """
    rays, top = view.rays(STRIDE), table_height(world.twin)
    with np.errstate(divide="ignore"):
        depths = (top + 0.02 - view.origin[2]) / rays[..., 2]
    places, shown = view.origin + depths[..., None] * rays, render(world, world.posed(), view, STRIDE)

    def inner(mask: Array, beyond: float) -> Array:
        mask = mask & (True if view.robot is None else ~view.robot[::STRIDE, ::STRIDE])
        low, high = np.subtract(room.low[:2], beyond), np.add(room.high[:2], beyond)
        inside = ((places[..., :2] > low) & (places[..., :2] < high)).all(-1)
        return inside & (cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0)

    level = np.abs(view.origin[2] + np.minimum(shown.depth, 9) * rays[..., 2] - top) < 0.002
    bare, rgb = inner(level, 0), view.rgb[::STRIDE, ::STRIDE]
    odd = np.linalg.norm(rgb / 255 - colours.typical(rgb[bare]), axis=-1) > COLOUR_STEP
    # A shadow, which moves with the robot, is the table under less light.
    odd &= ~alike(rgb / 255, colours.typical(rgb[bare]))
    odd &= bare if changed is None else changed & inner(level | np.isinf(shown.depth), ROLLED)
    count, labels = cv2.connectedComponents(
        cv2.morphologyEx(odd.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2)))
    )
    areas = {i: np.square(depths[labels == i] * STRIDE / view.camera.fx).sum() for i in range(1, count)}
    return [places[labels == i] for i in sorted(areas, key=lambda i: -areas[i]) if areas[i] > UNKNOWN_AREA]


def unseen(points: Array, images: Sequence[RangeImage]) -> Array:
    """Which of (N, 3) points no depth view shows or sees past."""
    hidden = np.ones(len(points), bool)
    for image in images:
        pixel, depths = image.cells(points)
        hidden &= ~(image.depth[pixel] > depths - 0.01)
    return hidden
