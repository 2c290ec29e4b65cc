"""What has left a scene and what has come into it between two sets of views. It goes by points, not fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.checks.gate import static_scene
from dworld_cli.checks.residuals.colour_similarity import alike_any
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.robot import Box
from dworld_cli.toolkit.perception.active.blind_spots import unknown_patches, unseen
from dworld_cli.toolkit.perception.geometry import upright
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import distance
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps, fuse
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, range_images
from dworld_cli.toolkit.perception.scene.reading import table_height
from dworld_cli.twin.world import World

FEWEST = 40
"""Points that make a thing."""
CHANGED = 0.3
"""The share of a thing's points that must be in what was, or has become, empty space."""
FRINGE, OWN_FRINGE = 0.008, 0.025
"""How far a point may be from a body and still be its own [m]: in any colour, and in one of the body's."""
LYING = 0.7
"""A thing lies if its height is under this share of its length."""


@dataclass(frozen=True, eq=False)
class Newcomer:
    cloud: PointCloud
    length: float
    width: float
    height: float
    whole: bool
    """Whether its top is in view. Without it, the foot of a standing thing looks like a lying one."""

    @property
    def lies(self) -> bool:
        return self.height < LYING * self.length

    @property
    def rolls(self) -> bool:
        return LYING * self.height < self.width < self.height / LYING


def raised(views: Sequence[View], top: float) -> PointCloud:
    """The points that are clearly above a table of that height."""
    cloud = fuse(range_images(views, top))
    return cloud[cloud.z > top + FRINGE + cloud.slack]


def apart_from(cloud: PointCloud, solids: Sequence[Solid]) -> PointCloud:
    for solid in solids:
        gaps = distance(solid, cloud.points, 2 * OWN_FRINGE) - cloud.slack
        own = gaps < OWN_FRINGE
        own[own] = (gaps[own] < FRINGE) | alike_any(cloud.rgb[own], solid.tones())
        cloud = cloud[~own]
    return cloud


def _seen_through(cloud: PointCloud, images: Sequence[RangeImage]) -> Array:
    through = np.zeros(len(cloud), bool)
    for image in images:
        pixel, depths = image.cells(cloud.points)
        measured = np.isfinite(image.depth[pixel])
        slack = cloud.slack + 0.003 + 3 * image.noise(np.minimum(depths, 9))
        through |= measured & (image.front[pixel] > depths + slack)
    return through


def has_left(solid: Solid, then: PointCloud, now: Sequence[RangeImage]) -> bool | None:
    """Whether later views see through the points that were once measured on a solid; None if too few were."""
    own = then[distance(solid, then.points) < then.slack]
    return bool(_seen_through(own, now).mean() > CHANGED) if len(own) >= FEWEST else None


def _differences(then: Sequence[View], now: Sequence[View]) -> Iterator[tuple[View, Array, Array]]:
    """For each unmoved camera without depth: its last view, the samples that changed, and those it can judge."""
    for new in {view.name: view for view in now if view.counts is None}.values():
        if old := next((view for view in then if static_scene.same_place(view, new)), None):
            steps = cv2.absdiff(old.rgb, new.rgb)[:: static_scene.STRIDE, :: static_scene.STRIDE].max(-1)
            clear = static_scene.off_robot(old, new)
            yield new, clear & (steps > 255 * static_scene.COLOUR_STEP), clear


def _samples(view: View, points: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The rows and columns of (N, 3) points in a grid of that shape; its border, for those out of view."""
    columns, rows = np.rint(view.project(points)[:, :2] / static_scene.STRIDE).astype(int).T
    return rows.clip(0, shape[0] - 1), columns.clip(0, shape[1] - 1)


def newcomers(cloud: PointCloud, then: Sequence[View], now: Sequence[View], top: float) -> list[Newcomer]:
    """The clumps of a cloud, measured `now`, in whose place the views `then` show that they were not."""
    found, differences = [], list(_differences(then, now))
    for members in clumps(cloud, FEWEST, 0.008):
        piece = cloud[members]
        new = bool(_seen_through(piece, range_images(then, top)).mean() > CHANGED)
        for view, changed, clear in differences:
            samples = _samples(view, piece.points, changed.shape)
            new |= changed[samples].sum() > max(clear[samples].sum() / 2, FEWEST / 2)
        if new:
            highest, (length, width) = upright.top_of(piece.points), upright.footprint(piece.points)[1]
            level = piece.up[piece.z > highest - piece.slack] > 0.8
            found.append(Newcomer(piece, length, width, highest - top, bool(level.mean() > 0.3)))
    return found


def unmeasured(
    world: World, cloud: PointCloud, then: Sequence[View], now: Sequence[View], room: Box
) -> list[Array]:
    """Where a camera without depth shows something new that neither the twin nor the `cloud` accounts for."""
    top, places = table_height(world.twin), []
    # A thing that is seen from above goes on down to the table.
    columns = np.concatenate(
        [cloud.points - np.outer(share * (cloud.z - top), [0, 0, 1]) for share in np.linspace(0, 1, 9)]
    )
    for view, changed, _ in _differences(then, now):
        covered = np.zeros(changed.shape, np.uint8)
        covered[_samples(view, columns, changed.shape)] = 1
        for patch in unknown_patches(
            world, view, room, changed & (cv2.dilate(covered, np.ones((5, 5))) == 0)
        ):
            if unseen(patch, range_images(now, top)).mean() > 0.5:
                places.append(patch.mean(0))
    return places
