"""A sheet of triangles in the shape that a patch shows."""

from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.cloth.patches import CELL, ClothPatch
from dworld_cli.twin.cloth import beneath
from dworld_cli.twin.world import World

SPACING = 0.024
"""Between vertices [m]. A gripper's opening has to span a few, and each one slows a rollout."""
FEWEST_A_SIDE, MOST_A_SIDE = 7, 13
RECTANGULAR = 0.88
"""The share of the rectangle around it that a spread cloth fills. A disc fills 0.79."""
GROUNDED_M = 0.025
"""A heap that is seen to come down this far rests on what is under it."""
PINCHED_M = 0.035
"""Vertices this near to the tool are between or beside the fingers, where no camera sees them."""


@dataclass(frozen=True, eq=False)
class Sheet:
    vertices: Array
    """(N, 3) in the world, in the middle of its thickness."""
    faces: Array
    """(T, 3)"""
    thickness: float
    heaped: bool = False
    """It stands for the top of a heap, which has more cloth under it."""

    @property
    def edges(self) -> Array:
        return np.unique(np.sort(self.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)

    @property
    def area(self) -> float:
        a, b, c = self.vertices[self.faces].swapaxes(0, 1)
        return float(np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2)

    @property
    def samples(self) -> Array:
        """Points all over it: its vertices, and the middles of its edges."""
        return np.vstack([self.vertices, self.vertices[self.edges].mean(1)])


def grid_faces(rows: int, columns: int) -> Array:
    index = np.arange(rows * columns).reshape(rows, columns)
    a, b, c, d = (part.ravel() for part in (index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]))
    return np.vstack([np.c_[a, b, c], np.c_[a, c, d]])


def lying(patch: ClothPatch, thickness: float, heaped: bool = False, scene: World | None = None) -> Sheet:
    """A rectangle if the patch is one; otherwise drawn in to its outline and raised over its folds.

    It rests on the rigid things of `scene`.
    """
    centre, size, degrees = cv2.minAreaRect(patch.outline)
    cos, sin, half = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.array(size) / 2
    # The rectangle goes by the outline's outermost noise.
    half -= CELL / 2
    axes = np.array([[cos, sin], [-sin, cos]])
    # Odd, since a sheet creases only along its edges, and is to fold in half.
    counts = np.clip(2 * np.rint(half / SPACING).astype(int) + 1, FEWEST_A_SIDE, MOST_A_SIDE)
    grid = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in counts), indexing="ij"), -1).reshape(-1, 2)
    rim = np.abs(grid).max(1) == 1
    if patch.area < RECTANGULAR * 4 * half.prod():
        edge = (patch.outline - centre) @ axes.T / half
        bearings, reaches = np.arctan2(edge[:, 1], edge[:, 0]), np.abs(edge).max(1)
        turns = (np.arctan2(grid[:, 1], grid[:, 0])[:, None] - bearings + np.pi) % (2 * np.pi) - np.pi
        weights = np.exp(-((turns / 0.2) ** 2)) + 1e-9
        # Smoothly and not too far, or the triangles there would be slivers.
        grid *= np.clip(weights @ reaches / weights.sum(1), 0.6, 1)[:, None]
    places = centre + (grid * half) @ axes
    apart = np.linalg.norm(places[:, None] - patch.cloud.points[:, :2], axis=-1)
    seen = np.median(patch.cloud.z[np.argsort(apart, axis=1)[:, :25]], axis=1)
    under = np.full(len(places), patch.top)
    if scene:
        ground = beneath(scene, scene.posed(), np.c_[places, seen + GROUNDED_M / 2])[0]
        under = np.where(np.isfinite(ground) & (heaped | (np.abs(ground - under) < 0.005)), ground, under)
    heights = under + thickness
    if heaped:
        # Cameras see the top of a heap, and the sheet has to stand on something: its rim goes down.
        grounded = np.percentile(patch.cloud.z - under[apart.argmin(0)], 3) < GROUNDED_M
        heights = np.where(rim & grounded, heights, np.maximum(heights, seen))
    return Sheet(np.c_[places, heights - thickness / 2], grid_faces(*counts), thickness, heaped)


def hanging(patch: ClothPatch, believed: Sheet, tool: Array) -> Sheet:
    """`believed`, drawn to the measured points without stretching much and without leaving the fingers."""
    points = patch.cloud.points[:: 1 + len(patch.cloud) // 500]
    vertices, (first, second) = believed.vertices.copy(), believed.edges.T
    lengths = np.linalg.norm(vertices[first] - vertices[second], axis=1)
    loose = np.clip(np.linalg.norm(vertices - tool, axis=1) / PINCHED_M - 1, 0, 1)[:, None]
    degrees = np.bincount(believed.edges.ravel())[:, None]
    for _ in range(25):
        nearest = np.linalg.norm(points[:, None] - vertices, axis=-1).argmin(1)
        pull = np.zeros_like(vertices)
        np.add.at(pull, nearest, points - vertices[nearest])
        vertices += 0.7 * loose * pull / (np.bincount(nearest, minlength=len(vertices))[:, None] + 1)
        for _ in range(4):
            along = vertices[second] - vertices[first]
            along *= (1 - lengths / np.maximum(np.linalg.norm(along, axis=1), 1e-6))[:, None]
            slack = np.zeros_like(vertices)
            np.add.at(slack, np.r_[first, second], np.r_[along, -along])
            vertices += loose * slack / degrees
        vertices[:, 2] = np.maximum(vertices[:, 2], patch.top + believed.thickness / 2)
    # Whether it is clear of the table is not left to the fit: it reaches down as far as it is seen to.
    short = max(0.0, vertices[:, 2].min() - np.percentile(patch.cloud.z, 1))
    vertices[:, 2] -= short * loose[:, 0] * np.maximum(tool[2] - vertices[:, 2], 0) / np.ptp(vertices[:, 2])
    return Sheet(vertices, believed.faces, believed.thickness)
