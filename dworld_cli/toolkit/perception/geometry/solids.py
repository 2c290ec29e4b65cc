"""A fitted rigid body before it is written as MJCF: its parts, sites, joints and uncertain numbers.

An element called `wall` in the solid `bowl` is written as `bowl_wall`, and one without a name as `bowl`.
A binding writes `{}` for the solid's name, which is settled last: `geom.{}_wall.size[2]`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation

Vector = tuple[float, ...] | Array
ORIGIN, UPRIGHT = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0, 0.0)


def box_corners(low: Vector, high: Vector) -> Array:
    """(8, 3) of the box between two opposite corners."""
    return np.where(np.indices((2, 2, 2)).reshape(3, -1).T, high, low)


def yawed(angle: float) -> tuple[float, ...]:
    """The quaternion of a turn about z [rad]."""
    return float(np.cos(angle / 2)), 0.0, 0.0, float(np.sin(angle / 2))


@dataclass(frozen=True, eq=False)
class Part:
    """One convex geom, in its body's frame."""

    shape: Literal["box", "cylinder", "sphere", "hull"]
    size: Vector = ()
    """As MuJoCo has it [m]: three half sizes; radius and half height; radius. A hull has none."""
    pos: Vector = ORIGIN
    quat: Vector = UPRIGHT
    name: str = ""
    vertices: Array | None = None
    """(N, 3) of a hull. Its mesh has the geom's name."""
    rgb: Vector | None = None
    """From 0 to 1, where it differs from the solid's."""
    guessed: bool = False
    """Whether it may be left out where it is in another body's way."""

    @property
    def half(self) -> Array:
        """(3,) its half sizes along its own axes; ones for a hull, whose vertices are to scale."""
        if self.vertices is not None:
            return np.ones(3)
        return np.asarray(self.size)[
            {"box": [0, 1, 2], "cylinder": [0, 0, 1], "sphere": [0, 0, 0]}[self.shape]
        ]

    def corners(self) -> Array:
        """(N, 3) points in the body's frame whose hull is the part, or nearly so for a round one."""
        return self._corners.copy()

    @cached_property
    def _corners(self) -> Array:
        size, angles = np.asarray(self.size), np.linspace(0, 2 * np.pi, 24, endpoint=False)
        ring = np.stack([np.cos(angles), np.sin(angles), np.zeros(24)], 1)
        if self.vertices is not None:
            local = self.vertices
        elif self.shape == "box":
            local = box_corners(-size, size)
        elif self.shape == "cylinder":
            local = np.concatenate([size[0] * ring + [0, 0, side * size[1]] for side in (-1, 1)])
        else:
            latitudes = np.linspace(-np.pi / 2, np.pi / 2, 7)
            local = size[0] * np.concatenate([np.cos(a) * ring + [0, 0, np.sin(a)] for a in latitudes])
        return local @ rotation(self.quat).T + self.pos

    def volume(self) -> float:
        """[m^3]; a hull counts as two thirds of its bounding box, which is enough for a prior on mass."""
        if self.vertices is not None:
            return float(np.ptp(self.vertices, axis=0).prod() * 2 / 3)
        if self.shape == "box":
            return float(8 * np.prod(self.size))
        if self.shape == "cylinder":
            return float(2 * np.pi * self.size[0] ** 2 * self.size[1])
        return float(4 / 3 * np.pi * self.size[0] ** 3)


def between(corners: ArrayLike, name: str = "") -> Part:
    """The box with these (2, 3) least and greatest corners."""
    low, high = np.asarray(corners)
    return Part("box", np.maximum((high - low) / 2, 0.0005), (low + high) / 2, name=name)


@dataclass(frozen=True, eq=False)
class Site:
    """Empty space from floor to mouth along +z (`cavity`), or the space around a handle (`control`)."""

    name: str
    role: Literal["cavity", "control"]
    shape: Literal["box", "cylinder"]
    size: Vector
    pos: Vector = ORIGIN
    quat: Vector = UPRIGHT


@dataclass(frozen=True, eq=False)
class Child:
    """A body on one joint, such as a lever. The joint has the body's name."""

    name: str
    joint: Literal["slide", "hinge"]
    axis: Vector
    range: tuple[float, float]
    parts: tuple[Part, ...]
    pos: Vector = ORIGIN
    sites: tuple[Site, ...] = ()
    mass: float = 0.02
    position: float = 0.0
    """Where the joint stands now."""
    attributes: dict[str, float | Vector] = field(default_factory=dict)
    """More of the joint's MJCF attributes: `damping`, `frictionloss`, `stiffness`, ..."""


@dataclass(frozen=True, eq=False)
class Dimension:
    """Becomes the twin's parameter `SOLID.name`."""

    name: str
    value: float
    range: tuple[float, float]
    reason: str
    bindings: dict[str, float]
    """Field -> how far it moves for each unit of the value."""
    unit: str = "m"
    provenance: Literal["estimated", "prior"] = "estimated"


@dataclass(frozen=True, eq=False)
class Solid:
    category: str
    parts: tuple[Part, ...]
    pos: Vector = ORIGIN
    """The centre of its base, in the world [m]."""
    quat: Vector = UPRIGHT
    rgb: Vector = (0.6, 0.6, 0.6)
    free: bool = True
    sites: tuple[Site, ...] = ()
    children: tuple[Child, ...] = ()
    dimensions: tuple[Dimension, ...] = ()
    """The writer adds priors for `mass` and `friction` unless they are among these."""
    density: float = 400.0
    """Of the parts [kg/m^3], for the prior on mass. Household things lie between cereal and water."""
    name: str = ""
    """Empty for one made of the colour and the category."""
    note: str = ""
    balance: Vector | None = None
    """Its centre of mass in its own frame, where that is not the centre of its parts."""
    palette: tuple[Vector, ...] = ()
    """The other colours of a label or a pattern, which may be anywhere on it."""
    colour: str = ""
    """What a person would call its colour, where that is not the word for `rgb`."""
    roughness: float = 0.0
    """How far the real surface strays from the parts [m]."""

    def replace(self, **fields: object) -> Self:
        return replace(self, **fields)  # type: ignore[arg-type]

    def corners(self) -> Array:
        """(N, 3) world points whose hull holds the solid's own parts."""
        return np.concatenate([part.corners() for part in self.parts]) @ rotation(self.quat).T + self.pos

    @property
    def all_parts(self) -> list[Part]:
        """With those of its children, which stand at their joints' zero."""
        return [*self.parts, *(part for child in self.children for part in child.parts)]

    @cached_property
    def reach(self) -> float:
        """No point of it or of its children is farther than this from `pos` [m]."""
        # A round part bulges between its corners.
        return 1.1 * max(float(np.linalg.norm(part.corners(), axis=1).max()) for part in self.all_parts)

    @property
    def leans(self) -> bool:
        """Whether each of its axes is well off the vertical."""
        return bool(np.abs(rotation(self.quat)[2]).max() < 0.97)

    def tones(self) -> Array:
        """(K, 3) every colour that it has."""
        own = {tuple(self.rgb if part.rgb is None else part.rgb) for part in self.parts}
        return np.array([*own, *self.palette])

    def local(self, points: Array) -> Array:
        """(..., 3) world points in the solid's frame."""
        return (points - self.pos) @ rotation(self.quat)

    def doubting(self, name: str, low: float, high: float, reason: str) -> Self:
        """With another range and reason for one dimension. The range is widened to hold the value."""
        dimensions = tuple(
            replace(d, range=(min(low, d.value), max(high, d.value)), reason=reason) if d.name == name else d
            for d in self.dimensions
        )
        return self.replace(dimensions=dimensions)
