"""A depth view made ready to be compared with shapes: levelled on the table, with its noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike_any
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.perception.colours import typical
from dworld_cli.toolkit.perception.solids import Vector
from dworld_cli.toolkit.perception.surface import Surface, surface_of

MOUNT_ERROR = 0.0012
"""Standard deviation of a camera's position along each axis [m]."""
LEAST_NOISE = 0.0004


@dataclass(frozen=True, eq=False)
class Sight:
    surface: Surface
    kappa: float
    """Depth's standard deviation per z^2 [1/m]."""
    shift: Array
    """(3,) added to what the view measures, so that the table comes out at its height."""
    table_rgb: Vector

    @property
    def view(self) -> View:
        return self.surface.view

    @property
    def origin(self) -> Array:
        return self.view.origin + self.shift

    def noise(self, depth: Array) -> Array:
        return np.maximum(self.kappa * np.square(depth), LEAST_NOISE)

    def noise_at(self, point: Array) -> float:
        return float(self.noise(np.asarray(np.linalg.norm(point - self.origin))))

    def locate(self, points: Array) -> tuple[tuple[Array, Array], Array]:
        """The cells of (..., 3) world points in the surface's grids, and their depth: infinite unseen."""
        rows, columns, depths = self.surface.locate(points - self.shift)
        return (rows, columns), depths

    def measures(self, points: Array) -> Array:
        """Whether there is a depth reading in the direction of each of (N, 3) world points."""
        pixel, depths = self.locate(points)
        return np.isfinite(depths) & np.isfinite(self.surface.depth[pixel])

    def colours(self, points: Array) -> Array:
        """(A, B, 3) from 0 to 1 at (A, B, 3) world points, between pixels."""
        pixels = self.view.project(points - self.shift)[..., :2].astype(np.float32)
        sampled = cv2.remap(self.view.rgb, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return sampled / np.float32(255)

    @cached_property
    def front(self) -> Array:
        """The least depth within two cells of each; zero beside the robot and infinite inside a hole."""
        depth = np.nan_to_num(self.surface.depth, nan=1e3)
        return cv2.erode(np.where(self.masked, 0, depth).astype(np.float32), np.ones((5, 5), np.uint8))

    @cached_property
    def masked(self) -> Array:
        """Where the robot fills the surface's grid."""
        robot, stride = self.view.robot, self.surface.stride
        return np.zeros(self.surface.depth.shape, bool) if robot is None else robot[::stride, ::stride]

    def may_show(self, pixel: tuple[Array, Array], tones: Array) -> Array:
        """Whether each pixel may show one of (..., K, 3) colours. A view without an image cannot object."""
        return alike_any(self.surface.rgb[pixel] / np.float32(255), tones) | (not self.view.image)


@lru_cache(maxsize=16)
def _sight(view: View, top: float) -> Sight:
    surface = surface_of(view)
    heights, depths = surface.points[::3, ::3, 2] - top, surface.depth[::3, ::3]
    level = (np.abs(heights) < 0.008) & (surface.normals[::3, ::3, 2] > 0.7)
    kappa, shift = 0.8 * view.noise or 0.004, np.zeros(3)
    if level.sum() > 300:
        heights, squares = heights[level], depths[level] ** 2
        nearer = squares <= np.median(squares)
        shift[2] = -np.clip(np.median(heights[nearer]), -0.003, 0.003)
        kappa = max(0.8 * view.noise, 1.48 * float(np.median(np.abs(heights + shift[2]) / squares)))
    return Sight(surface, kappa, shift, typical(surface.rgb[::3, ::3][level]))


def sights_of(views: Sequence[View], top: float = 0.0) -> list[Sight]:
    """Of the views that have depth. `top` is the table's height [m]."""
    return [_sight(view, top) for view in views if view.counts is not None]


def best_sights(sights: Sequence[Sight], points: Array, count: int = 4) -> list[Sight]:
    """Those that show most of the (N, 3) points with least noise, best first."""
    merits = []
    for sight in sights:
        pixel, depths = sight.locate(points)
        shown = np.mean(depths < sight.front[pixel] + 0.02)
        merits.append(shown / sight.noise_at(points.mean(0)))
    return [sights[i] for i in np.argsort(merits)[::-1][:count] if merits[i] > 0]
