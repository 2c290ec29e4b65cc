"""A convex shape while it is being fitted: bounds along three axes, which rays can be cast against."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception.geometry import shapes
from dworld_cli.toolkit.perception.geometry.solids import Part, Solid, box_corners, yawed
from dworld_cli.toolkit.perception.geometry.upright import THINNEST, directions, footprint, outermost, ring

_CUBE = np.concatenate([-np.eye(3), np.eye(3)])
_FACES = {
    "box": _CUBE,
    "cylinder": np.concatenate([ring(24), _CUBE[2::3]]),
    "ball": directions(120),
}
FACES = [(side, axis) for side in (0, 1) for axis in range(3)]
"""Indices into `Convex.bounds`."""


@dataclass(frozen=True, eq=False)
class Convex:
    kind: Literal["box", "cylinder", "ball", "hull"]
    axes: Array
    """(3, 3) its own axes as columns. A cylinder's is the third."""
    bounds: Array
    """(2, 3) least and greatest world coordinate along each axis [m]."""
    vertices: Array | None = None
    """(N, 3) of a hull, in the world."""

    @property
    def size(self) -> Array:
        return self.bounds[1] - self.bounds[0]

    @property
    def centre(self) -> Array:
        return self.axes @ self.bounds.mean(0)

    @property
    def underside(self) -> tuple[int, int]:
        rises = np.abs(self.axes[2])
        if self.kind in ("box", "hull") and rises.max() < 0.85:
            # What leans this far lies on a long side, and does not stand on its end.
            rises[self.size.argmax()] = 0
        axis = int(rises.argmax())
        return int(self.axes[2, axis] < 0), axis

    @cached_property
    def planes(self) -> Array:
        """(P, 4) with the inside on the negative side. Round shapes are close polyhedra here."""
        if self.vertices is not None:
            from scipy.spatial import ConvexHull

            equations = ConvexHull(self.vertices, qhull_options="QJ").equations
            return equations[np.unique(equations.round(3), axis=0, return_index=True)[1]]
        faces = _FACES[self.kind]
        normals = faces @ self.axes.T
        return np.c_[normals, -normals @ self.centre - np.linalg.norm(faces * self.size / 2, axis=1)]

    def distance(self, points: Array) -> Array:
        """Negative inside, and a lower bound outside, for (N, 3) points."""
        return (self.planes[:, :3] @ points.T + self.planes[:, 3:]).max(0)

    def cast(self, origins: Array, rays: Array) -> tuple[Array, Array]:
        """Where (N, 3) rays enter and leave, in multiples of the ray; infinite for a miss."""
        planes = self.planes.astype(np.float32)
        closing = planes[:, :3] @ rays.T.astype(np.float32) + np.float32(1e-9)
        at = (planes[:, :3] @ origins.T.astype(np.float32) + planes[:, 3:]) / -closing
        # Several times as fast as `where`, whose branches cannot be predicted here.
        facing = np.copysign(np.float32(np.inf), -closing)
        enter, leave = np.minimum(at, facing).max(0), np.maximum(at, facing).min(0)
        return np.where(enter < leave, enter, np.inf), np.where(enter < leave, leave, np.inf)

    def columns(self, flat: Array) -> tuple[Array, Array]:
        """The heights of its underside and its top over (N, 2) places; infinite beside it."""
        return self.cast(np.c_[flat, np.zeros(len(flat))], np.array([[0.0, 0.0, 1.0]]))

    @cached_property
    def corners(self) -> Array:
        if self.kind == "box":
            return box_corners(*self.bounds) @ self.axes.T
        return self.solid().corners() if self.vertices is None else self.vertices

    @cached_property
    def skin(self) -> Array:
        """(N, 3) points all over the surface, closest along the edges."""
        steps = np.linspace(-0.5, 0.5, 17)
        grid = np.stack(np.meshgrid(steps, steps, steps), -1).reshape(-1, 3)
        rays = (grid[np.abs(grid).max(1) == 0.5] * self.size) @ self.axes.T
        middle = self.corners.mean(0)
        return np.concatenate([middle + self.cast(middle[None], rays)[1][:, None] * rays, self.corners])

    def pushed(self, face: tuple[int, int], amount: float) -> Self:
        """With one face moved outward [m], or inward for a negative amount. Round shapes stay round."""
        side, axis = face
        amount, outward = max(amount, min(THINNEST - self.size[axis], 0)), 2 * side - 1
        if self.vertices is not None:
            normal = outward * self.axes[:, axis]
            if amount < 0:
                return self.cut(np.append(normal, -outward * self.bounds[face] - amount))
            return self.around(np.concatenate([self.vertices, self.vertices + amount * normal]))
        bounds = self.bounds.copy()
        bounds[face] += outward * amount
        tied = {"box": [], "cylinder": [0, 1], "ball": [0, 1, 2]}[self.kind]
        for other in tied if axis in tied else []:
            if other != axis:
                bounds[:, other] += [-amount / 2, amount / 2]
        return replace(self, bounds=bounds)

    def cut(self, plane: Array) -> Self:
        """The hull of what lies behind a plane (4,). It stays as it is if nothing or nearly all would go."""
        over = self.corners @ plane[:3] + plane[3]
        if over.max() <= 0 or over.min() > -THINNEST / 2:
            return self
        kept, lost = self.corners[over <= 0], self.corners[over > 0]
        share = over[over <= 0, None] / (over[over <= 0, None] - over[over > 0])
        crossings = kept[:, None] + share[..., None] * (lost - kept[:, None])
        return self.around(np.concatenate([kept, crossings.reshape(-1, 3)]))

    def share_in(self, other: "Convex", depth: float = 0.0) -> float:
        """Of its core, that lies deeper than this [m] in another."""
        return float(np.mean(other.distance(self.centre + 0.8 * (self.skin[::8] - self.centre)) < -depth))

    def around(self, points: Array) -> Self:
        """The hull of (N, 3) world points, with these axes."""
        vertices = outermost(points @ self.axes, 150)
        bounds = np.stack([vertices.min(0), vertices.max(0)])
        return replace(self, kind="hull", bounds=bounds, vertices=vertices @ self.axes.T)

    def lowered(self, drop: float) -> Self:
        """A primitive moved straight down [m]."""
        return replace(self, bounds=self.bounds - drop * self.axes[2])

    def turned(self, turn: Array) -> Self:
        """A primitive turned about its centre by a world rotation (3, 3)."""
        axes = turn @ self.axes
        return replace(self, axes=axes, bounds=self.centre @ axes + np.outer([-0.5, 0.5], self.size))

    def named_axes(self) -> dict[str, int]:
        """The solid's dimensions, each with the axis that it lies along."""
        up = self.underside[1]
        if self.kind == "cylinder":
            return {"radius": 0, "height" if up == 2 else "length": 2}
        if self.kind == "ball":
            return {"radius": 0}
        long, short = sorted({0, 1, 2} - {up}, key=lambda axis: -self.size[axis])
        return {"length": long, "width": short, "height": up}

    def solid(self) -> Solid:
        """With z through the side that is most nearly up, and its origin at the centre of its base."""
        (side, up), named = self.underside, self.named_axes()
        z, x = self.axes[:, up] * (1 - 2 * side), self.axes[:, named.get("length", (up + 1) % 3)]
        if self.kind == "cylinder" and up != 2:
            z = np.array([0, 0, 1]) - x[2] * x
            z /= np.linalg.norm(z)
        x = x if x[0] >= 0 else -x
        frame, base = np.stack([x, np.cross(z, x), z], 1), self.centre - z * self.size[up] / 2
        if self.vertices is not None:
            solid = shapes.hull((self.vertices - base) @ frame)
        elif self.kind == "box":
            solid = shapes.box(*self.size[list(named.values())])
        elif self.kind == "ball":
            solid = shapes.ball(self.size[0] / 2)
        else:
            solid = (shapes.cylinder if up == 2 else shapes.lying_cylinder)(self.size[0] / 2, self.size[2])
        return solid.replace(pos=base, quat=quaternion(frame))

    def part_of(self, solid: Solid, name: str, guessed: bool = False) -> Part:
        if self.kind == "hull":
            return Part("hull", name=name, vertices=solid.local(self.corners), guessed=guessed)
        turn = rotation(solid.quat).T @ self.axes * [1, 1, np.linalg.det(self.axes)]
        part = self.solid().parts[0]
        size = self.size / 2 if self.kind == "box" else part.size
        return Part(part.shape, size, solid.local(self.centre), quaternion(turn), name, guessed=guessed)


def hull_of(points: Array) -> Convex:
    """The hull of (N, 3) world points, with upright axes."""
    return Convex("hull", rotation(yawed(footprint(points)[2])), np.zeros((2, 3))).around(points)


def pieces_of(solid: Solid) -> list[Convex]:
    """The parts of a solid and of its children, in the world."""
    pieces, frame = [], rotation(solid.quat)
    for part in solid.all_parts:
        if part.vertices is not None:
            pieces.append(hull_of(part.corners() @ frame.T + solid.pos))
            continue
        axes = frame @ rotation(part.quat)
        bounds = (frame @ part.pos + solid.pos) @ axes + np.outer([-1, 1], part.half)
        pieces.append(Convex("ball" if part.shape == "sphere" else part.shape, axes, bounds))
    return pieces


def support(flat: Array, below: Array | float, others: Sequence[Convex], base: float) -> Array:
    """(N,) the height of the highest top over (N, 2) places, among shapes that start lower than `below`."""
    heights = np.full(len(flat), base)
    for other in others:
        low, high = other.corners.min(0), other.corners.max(0)
        if (flat.max(0) > low[:2]).all() and (flat.min(0) < high[:2]).all():
            bottom, top = other.columns(flat)
            with np.errstate(invalid="ignore"):
                heights = np.where(((bottom + top) / 2 < below) & (top > heights), top, heights)
    return heights
