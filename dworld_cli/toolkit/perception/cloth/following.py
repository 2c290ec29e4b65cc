"""Whether the views still show a cloth as the twin has it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.robot import rays
from dworld_cli.toolkit.perception.cloth.patches import COLOUR_STEP, HANGING_M, ClothPatch, patch_of
from dworld_cli.toolkit.perception.cloth.sheets import Sheet
from dworld_cli.toolkit.perception.cloth.writing import sheet_in
from dworld_cli.toolkit.perception.geometry.solids import Vector
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, range_images
from dworld_cli.toolkit.perception.scene.reading import table_height
from dworld_cli.twin.cloth import beneath
from dworld_cli.twin.world import World

APART_M = 0.025
"""About one triangle of the sheet, which cannot follow a smaller fold."""
MOST_APART = 0.1
"""The share of either that may lie that far from the other."""


@dataclass(frozen=True, eq=False)
class Comparison:
    sheet: Sheet
    """The twin's."""
    tones: Sequence[Vector]
    patch: ClothPatch | None
    """What the views show of it, if anything."""
    stray: float
    """The share of the patch that is far from the sheet."""
    absent: float
    """The share of the sheet that is far from the patch, where a camera sees air or bare table."""

    @property
    def matches(self) -> bool:
        return max(self.stray, self.absent) < MOST_APART

    @property
    def evidence(self) -> str:
        return (
            f"{self.stray:.0%} of the cloth in view is not in the twin, "
            f"and {self.absent:.0%} of the twin's is seen not to be there"
        )


def _seen_empty(points: Array, images: Sequence[RangeImage], top: float) -> Array:
    empty = np.zeros(len(points), bool)
    for image in images:
        pixel, depths = image.cells(points)
        bare = np.linalg.norm(image.rgb[pixel] / 255 - image.table_rgb, axis=1) < COLOUR_STEP
        bare &= np.abs(image.points[pixel][:, 2] - top) < 0.01
        empty |= (bare & np.isfinite(depths)) | (image.nearest[pixel] > depths + APART_M)
    return empty


def compare(world: World, name: str, views: Sequence[View]) -> Comparison:
    sheet, top = sheet_in(world, name), table_height(world.twin)
    tones = [tuple(rays.flex_colours(world.model)[world.cloths[name]].tolist())]
    tones += world.twin.things[name].palette if name in world.twin.things else []
    clear = sheet.vertices[:, 2] - beneath(world, world.posed(), sheet.vertices)[0]
    samples, patch = sheet.samples, patch_of(views, top, tones, sheet.vertices, clear.min() > HANGING_M)
    absent, stray = _seen_empty(samples, range_images(views, top), top), 0.0
    if patch:
        apart = np.linalg.norm(patch.cloud.points[:: 1 + len(patch.cloud) // 800, None] - samples, axis=-1)
        absent, stray = absent & (apart.min(0) > APART_M), float(np.mean(apart.min(1) > APART_M))
    return Comparison(sheet, tones, patch, stray, float(absent.mean()))
