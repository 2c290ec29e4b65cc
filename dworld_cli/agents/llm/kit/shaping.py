"""Fitting a box or a cylinder to measured points."""

from dataclasses import dataclass

import numpy as np

from dworld_cli.agents.llm.prompts import describe
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry import shapes, upright
from dworld_cli.toolkit.perception.geometry.solids import Solid, yawed

FEWEST_POINTS = 10


@dataclass(frozen=True, eq=False)
class Shape:
    solid: Solid

    def __repr__(self) -> str:
        sizes = ", ".join(f"{size.name} {size.value:.4f}" for size in self.solid.dimensions)
        place = f"base at {describe.vector(self.solid.pos, 4)}, quat {describe.vector(self.solid.quat)}"
        return f"{self.solid.category}: {sizes}, {place}"

    def xml(self, name: str, more: str = "", inside: str = "") -> str:
        def numbers(item: object, *fields: str) -> str:
            return " ".join(f'{key}="{" ".join(f"{x:.5f}" for x in getattr(item, key))}"' for key in fields)

        part = self.solid.parts[0]
        geom = f'<geom name="{name}" type="{part.shape}" {numbers(part, "size", "pos", "quat")} {more}/>'
        return f'<body name="{name}" {numbers(self.solid, "pos", "quat")}><freejoint/>{geom}{inside}</body>'


def _enough(points: Array) -> Array:
    points = np.asarray(points, float)
    if points.shape[1:] != (3,) or len(points) < FEWEST_POINTS or not np.isfinite(points).all():
        raise BadInput(f"a fit needs at least {FEWEST_POINTS} finite points as (N, 3); got {points.shape}")
    return points


def fit_box(points: Array, base: float = 0.0) -> Shape:
    """Around one object's points, standing at the height `base`. Print a Shape for its sizes;
    `.xml(name, more, inside)` is a free body, with `more` added to its geom and `inside` to the body."""
    return Shape(upright.fit_box(_enough(points), base))


def fit_cylinder(points: Array, base: float = 0.0, lying: bool = False) -> Shape:
    """A lying one must be longer than wide; its axis is the body's x."""
    from scipy.optimize import least_squares

    points = _enough(points)
    if not lying:
        return Shape(upright.fit_cylinder(points, base))
    centre, (_, width), yaw = upright.footprint(points)

    def local(yaw: float) -> Array:
        return (points - (*centre, base)) @ rotation(yawed(yaw))

    def errors(guess: Array) -> Array:
        yaw, aside, radius = guess
        return np.linalg.norm(local(yaw)[:, 1:] - (aside, radius), axis=1) - radius

    # Points on the flat ends lie off the round side.
    yaw, aside, radius = least_squares(errors, (yaw, 0, width / 2), loss="cauchy", f_scale=0.002).x
    low, high = upright.span(local(yaw)[:, 0])
    pos = (*centre, base) + rotation(yawed(yaw)) @ ((low + high) / 2, aside, 0)
    return Shape(shapes.lying_cylinder(radius, high - low).replace(pos=pos, quat=yawed(yaw)))
