"""A cloth's material geometry: its corners and its hem, wherever they are now, and how well it is folded."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import unknown
from dworld_cli.robot import rays
from dworld_cli.twin.world import SCENE_GROUP, World

CREASE_M = 0.035
"""How high a crease or a ruck may stand above two layers."""


@dataclass(frozen=True, eq=False)
class Material:
    """A cloth's unstrained shape. Its coordinates are along the sides of the least rectangle around that."""

    rest: Array
    """(N, 3) vertices."""
    faces: Array
    """(T, 3)"""
    thickness: float

    @classmethod
    def of(cls, world: World, name: str) -> Self:
        if name not in world.cloths:
            raise unknown("cloth", name, world.cloths)
        model, flex = world.model, world.cloths[name]
        return cls(world.cloth_rest(name), rays.flex_faces(model, flex), 2 * float(model.flex_radius[flex]))

    @property
    def planar(self) -> bool:
        """False for a sheet that stands for the top of a heap, whose real edges nobody has seen."""
        return bool(np.ptp(self.rest[:, 2]) < self.thickness / 2)

    @cached_property
    def coordinates(self) -> Array:
        """(N, 2) from its middle [m], the first along its longer side."""
        return _in_rectangle(self.rest)

    @property
    def sides(self) -> Array:
        """Its length and its width [m]."""
        return np.ptp(self.coordinates, axis=0)

    @cached_property
    def corners(self) -> Array:
        """(4,) vertices, in order around it, beginning with the two of a short side."""
        ideal = self.sides / 2 * [(-1, -1), (-1, 1), (1, 1), (1, -1)]
        return np.linalg.norm(ideal[:, None] - self.coordinates, axis=-1).argmin(1)

    @cached_property
    def hem(self) -> Array:
        """(E, 2) the vertices of the edges that have one triangle."""
        sides = np.sort(self.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2))
        edges, counts = np.unique(sides, axis=0, return_counts=True)
        return edges[counts == 1]

    def along_hem(self, coordinates: Array, vertices: Array) -> Array:
        """(M, 3) where the points of the hem are that are nearest to (M, 2) material coordinates."""
        first, last = self.coordinates[self.hem].swapaxes(0, 1)
        offsets, along = coordinates[:, None] - first, last - first
        shares = np.clip(np.vecdot(offsets, along) / np.maximum(np.vecdot(along, along), 1e-12), 0, 1)
        edge = np.linalg.norm(offsets - shares[..., None] * along, axis=-1).argmin(1)
        share, ends = shares[np.arange(len(edge)), edge, None], vertices[self.hem[edge]]
        return (1 - share) * ends[:, 0] + share * ends[:, 1]

    def fold_error(self, vertices: Array, axis: int) -> float:
        """Seen from above, the farthest that the hem is from its mirror image, with one side halved [m]."""
        own = np.unique(self.hem)
        partners = self.along_hem(self.coordinates[own] * np.where(np.arange(2) == axis, -1, 1), vertices)
        return float(np.linalg.norm((vertices[own] - partners)[:, :2], axis=1).max())

    def fold_margin(self, vertices: Array, within: float) -> float:
        """By which it lies folded once, in either direction [m].

        The edges also meet in a cloth that hangs doubled, is rolled up or is folded again: so it has to be low,
        and as large as its half.
        """
        if not self.planar:
            return -within
        low = 2 * self.thickness + CREASE_M - np.ptp(vertices[:, 2])
        footprint, margins = np.sort(np.ptp(_in_rectangle(vertices), axis=0)), []
        for axis in range(2):
            half = np.sort(self.sides / np.where(np.arange(2) == axis, 2, 1))
            margins.append(min(within - self.fold_error(vertices, axis), np.min(footprint - 0.7 * half)))
        return float(min(low, max(margins)))


def rectangle_of(points: Array) -> tuple[Array, Array, Array]:
    """Minimum-area rectangle around points seen from above: its centre, (2, 2) axes and sides, the longer first."""
    centre, (width, height), degrees = cv2.minAreaRect(points[:, :2].astype(np.float32))
    angle = np.radians(degrees + 90 * (height > width))
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.array(centre), axes, np.array([max(width, height), min(width, height)])


def _in_rectangle(points: Array) -> Array:
    centre, axes, _ = rectangle_of(points)
    return (points[:, :2] - centre) @ axes.T


def is_spread(world: World, name: str, vertices: Array) -> bool:
    """Whether it lies in one layer, about as large as it is."""
    material = Material.of(world, name)
    whole = np.abs(rectangle_of(vertices)[2] - material.sides).max() < CREASE_M / 2
    return bool(material.planar and whole and np.ptp(vertices[:, 2]) < material.thickness + CREASE_M / 2)


def beneath(world: World, data: mujoco.MjData, points: Array) -> tuple[Array, Array]:
    """The height of the scene's rigid surface under each of (N, 3) points, and its geom: -inf and -1 for none."""
    groups, geoms = (np.arange(6) == SCENE_GROUP).astype(np.uint8), np.zeros((len(points), 1), np.int32)
    drops = np.array(
        [
            mujoco.mj_ray(world.model, data, point, np.array([0, 0, -1.0]), groups, True, -1, geom)
            for point, geom in zip(np.asarray(points, float), geoms, strict=True)
        ]
    )
    return np.where(drops < 0, -np.inf, points[:, 2] - drops), geoms[:, 0]
