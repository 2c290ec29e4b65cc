"""Points on the faces and edges of a shape, which follow its parts as their sizes change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry.convex import Convex
from dworld_cli.toolkit.perception.geometry.solids import Part, Solid
from dworld_cli.toolkit.perception.geometry.upright import directions, ring
from dworld_cli.twin.distance import shape_distance

FACE, CREASE, CONTOUR = 0, 1, 2
"""A contour sample lies on a round face, and is an edge only for a camera that sees it side on."""
_KINDS = {name: getattr(mujoco.mjtGeom, f"mjGEOM_{name.upper()}") for name in ("box", "cylinder", "sphere")}
_Patch = tuple[int, Array, Array, Array]
"""Kind, (N, 3) places in half sizes, and the normals of the two faces that meet there."""


@dataclass(frozen=True, eq=False)
class SurfaceSamples:
    kind: Array
    part: Array
    unit: Array
    """(N, 3) in its part's frame, in half sizes."""
    normals: Array
    """(N, 2, 3) in the body's frame; the two differ only on a crease."""
    spacing: float

    def __getitem__(self, chosen: Array) -> "SurfaceSamples":
        return SurfaceSamples(
            self.kind[chosen], self.part[chosen], self.unit[chosen], self.normals[chosen], self.spacing
        )

    def on(self, parts: Sequence[Part]) -> Array:
        """(N, 3) in the body's frame, for these parts or the same ones at other sizes."""
        axes = np.array([rotation(part.quat) * part.half for part in parts])
        return (
            np.einsum("nij,nj->ni", axes[self.part], self.unit) + np.array([p.pos for p in parts])[self.part]
        )


@lru_cache(maxsize=64)
def _hull(part: Part) -> Convex:
    assert part.vertices is not None
    return Convex("hull", np.eye(3), np.stack([part.vertices.min(0), part.vertices.max(0)]), part.vertices)


def part_distance(part: Part, points: Array) -> Array:
    """Signed, of (N, 3) points in the body's frame."""
    local = (points - part.pos) @ rotation(part.quat)
    if part.vertices is not None:
        return _hull(part).distance(local)
    return shape_distance(_KINDS[part.shape], np.asarray(part.size), local)


def distance(solid: Solid, points: Array, farthest: float = 0.03) -> Array:
    """Signed, of (N, 3) world points from a solid; `farthest` for any that are well away."""
    parts, local = solid.all_parts, solid.local(points)
    corners = np.concatenate([part.corners() for part in parts])
    near = ((local > corners.min(0) - farthest) & (local < corners.max(0) + farthest)).all(1)
    distances = np.full(len(points), farthest)
    distances[near] = np.min([part_distance(part, local[near]) for part in parts], axis=0).clip(max=farthest)
    return distances


def _steps(length: float, spacing: float, fewest: int) -> Array:
    count = max(fewest, round(length / spacing))
    return (2 * np.arange(count) + 1) / count - 1


def _box(half: Array, spacing: float) -> list[_Patch]:
    patches, axes = [], np.eye(3)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        one, other = (_steps(2 * half[axis], spacing, 1)[:, None] * axes[axis] for axis in (j, k))
        grid, line = (one[:, None] + other).reshape(-1, 3), _steps(2 * half[i], spacing, 2)[:, None] * axes[i]
        patches += [(FACE, grid + normal, normal, normal) for normal in (axes[i], -axes[i])]
        patches += [
            (CREASE, line + a + b, a, b) for a, b in product((axes[j], -axes[j]), (axes[k], -axes[k]))
        ]
    return patches


def _cylinder(half: Array, spacing: float) -> list[_Patch]:
    up, rim = np.array([0.0, 0, 1]), ring(max(12, round(2 * np.pi * half[0] / spacing)))
    heights, across = _steps(2 * half[2], spacing, 1), _steps(2 * half[0], spacing, 2)
    disc = np.array([(x, y, 0) for x, y in product(across, across) if np.hypot(x, y) < 0.9])
    patches: list[_Patch] = [(FACE, rim + z * up, rim, rim) for z in heights]
    patches += [(CONTOUR, ring(48) + z * up, ring(48), ring(48)) for z in heights[::2]]
    for end in (up, -up):
        patches += [(FACE, disc + end, end, end), (CREASE, rim + end, rim, end)]
    return patches


def _patches(part: Part, spacing: float) -> list[_Patch]:
    if part.vertices is not None:
        hull = _hull(part)
        skin = hull.skin[np.unique(np.floor(hull.skin / spacing), axis=0, return_index=True)[1]]
        normals = hull.planes[(skin @ hull.planes[:, :3].T + hull.planes[:, 3]).argmax(1), :3]
        return [(FACE, skin, normals, normals)]
    if part.shape == "sphere":
        face, outline = directions(max(20, round(4 * np.pi * (part.size[0] / spacing) ** 2))), directions(400)
        return [(FACE, face, face, face), (CONTOUR, outline, outline, outline)]
    return (_box if part.shape == "box" else _cylinder)(part.half, spacing)


def sample_surface(parts: Sequence[Part], count: int = 700) -> SurfaceSamples:
    """About `count` on the faces, and more along the edges, without those that another part covers."""
    extents = np.ptp(np.concatenate([part.corners() for part in parts]), axis=0)
    spacing = max(0.002, float(np.sqrt(2 * extents @ np.roll(extents, 1) / count)))
    columns = []
    for i, part in enumerate(parts):
        patches = _patches(part, spacing)
        lengths = [len(patch[1]) for patch in patches]
        normals, ends = np.empty((sum(lengths), 2, 3)), np.cumsum(lengths)
        for (_, _, first, second), length, end in zip(patches, lengths, ends, strict=True):
            normals[end - length : end, 0], normals[end - length : end, 1] = first, second
        kinds, units = np.repeat([p[0] for p in patches], lengths), np.concatenate([p[1] for p in patches])
        columns.append((kinds, np.full(len(kinds), i), units, normals @ rotation(part.quat).T))
    kind, owner, unit, normals = (np.concatenate(column) for column in zip(*columns, strict=True))
    samples = SurfaceSamples(kind, owner, unit, normals, spacing)
    if len(parts) == 1:
        return samples
    # Just off each of its faces, and a little back from the other.
    probes = samples.on(parts)[:, None] + 0.0015 * normals - 0.0005 * normals[:, ::-1]
    covered = np.zeros(len(kind), bool)
    for i, part in enumerate(parts):
        covered |= (part_distance(part, probes.reshape(-1, 3)).reshape(-1, 2).min(1) < 0.0003) & (owner != i)
    return samples[~covered]


def gap_between(one: Solid, other: Solid) -> float:
    """Roughly, and negative for an overlap [m]."""
    a, b = one.corners(), other.corners()
    if (apart := max((a.min(0) - b.max(0)).max(), (b.min(0) - a.max(0)).max())) > 0.01:
        return float(apart)
    return float(
        min(distance(second, skin_of(first, 200)).min() for first, second in ((one, other), (other, one)))
    )


def skin_of(solid: Solid, count: int) -> Array:
    """(N, 3) about `count` world points on a solid's faces, and more along its edges."""
    return sample_surface(solid.parts, count).on(solid.parts) @ rotation(solid.quat).T + solid.pos


def top_under(solid: Solid, others: Sequence[Solid], table: float) -> float:
    """The height of the highest surface under the middle part of a solid's base."""
    corners = solid.corners()
    foot = corners.mean(0) + 0.6 * np.r_[corners - corners.mean(0), [[0, 0, 0]]][:: 1 + len(corners) // 12]
    heights = np.arange(min(corners[:, 2].min() + 0.01, corners[:, 2].mean()), table, -0.001)
    probes = np.c_[np.tile(foot[:, :2], (len(heights), 1)), heights.repeat(len(foot))]
    best = table
    for other in others:
        if math.dist(solid.pos[:2], other.pos[:2]) > solid.reach + other.reach:
            continue
        distances = distance(other, probes)
        if (distances < 0).any():
            first = (distances < 0).argmax()
            best = max(best, float(probes[first, 2] - distances[first]))
    return best
