"""Points on the faces and edges of a shape, which follow its parts as their sizes change."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.convex import Convex
from dworld_cli.toolkit.perception.solids import Part, Solid
from dworld_cli.toolkit.perception.upright import directions
from dworld_cli.twin.distance import shape_distance

FACE, CREASE, CONTOUR = 0, 1, 2
"""A contour mark lies on a round face, and is an edge only for a camera that sees it side on."""
_KINDS = {name: getattr(mujoco.mjtGeom, f"mjGEOM_{name.upper()}") for name in ("box", "cylinder", "sphere")}
_Patch = tuple[int, Array, Array, Array]
"""Kind, (N, 3) places in half sizes, and the normals of the two faces that meet there."""


@dataclass(frozen=True, eq=False)
class Marks:
    kind: Array
    part: Array
    unit: Array
    """(N, 3) in its part's frame, in half sizes."""
    normals: Array
    """(N, 2, 3) in the body's frame; the two differ only on a crease."""
    spacing: float

    def __getitem__(self, chosen: Array) -> "Marks":
        return Marks(
            self.kind[chosen], self.part[chosen], self.unit[chosen], self.normals[chosen], self.spacing
        )

    def on(self, parts: Sequence[Part]) -> Array:
        """(N, 3) in the body's frame, for these parts or the same ones at other sizes."""
        axes = np.array([rotation(part.quat) * _half(part) for part in parts])
        return (
            np.einsum("nij,nj->ni", axes[self.part], self.unit) + np.array([p.pos for p in parts])[self.part]
        )


def _half(part: Part) -> Array:
    if part.vertices is not None:
        return np.ones(3)
    return np.asarray(part.size)[{"box": [0, 1, 2], "cylinder": [0, 0, 1], "sphere": [0, 0, 0]}[part.shape]]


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


def all_parts(solid: Solid) -> list[Part]:
    """With those of its children, which stand at their joints' zero."""
    return [*solid.parts, *(part for child in solid.children for part in child.parts)]


def distance(solid: Solid, points: Array, farthest: float = 0.03) -> Array:
    """Signed, of (N, 3) world points from a solid; `farthest` for any that are well away."""
    parts, local = all_parts(solid), solid.local(points)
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


def _ring(count: int) -> Array:
    angles = 2 * np.pi * np.arange(count) / count
    return np.stack([np.cos(angles), np.sin(angles), np.zeros(count)], 1)


def _cylinder(half: Array, spacing: float) -> list[_Patch]:
    up, ring = np.array([0.0, 0, 1]), _ring(max(12, round(2 * np.pi * half[0] / spacing)))
    heights, across = _steps(2 * half[2], spacing, 1), _steps(2 * half[0], spacing, 2)
    disc = np.array([(x, y, 0) for x, y in product(across, across) if np.hypot(x, y) < 0.9])
    patches: list[_Patch] = [(FACE, ring + z * up, ring, ring) for z in heights]
    patches += [(CONTOUR, _ring(48) + z * up, _ring(48), _ring(48)) for z in heights[::2]]
    for end in (up, -up):
        patches += [(FACE, disc + end, end, end), (CREASE, ring + end, ring, end)]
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
    return (_box if part.shape == "box" else _cylinder)(_half(part), spacing)


def marks_of(parts: Sequence[Part], count: int = 700) -> Marks:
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
    marks = Marks(kind, owner, unit, normals, spacing)
    if len(parts) == 1:
        return marks
    # Just off each of its faces, and a little back from the other.
    probes = marks.on(parts)[:, None] + 0.0015 * normals - 0.0005 * normals[:, ::-1]
    covered = np.zeros(len(kind), bool)
    for i, part in enumerate(parts):
        covered |= (part_distance(part, probes.reshape(-1, 3)).reshape(-1, 2).min(1) < 0.0003) & (owner != i)
    return marks[~covered]
