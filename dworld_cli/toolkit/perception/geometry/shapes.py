"""Solids of the common shapes, standing at the origin, with their dimensions bound. Sizes are full, in m."""

from itertools import pairwise

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation, turn_about
from dworld_cli.toolkit.perception.geometry.solids import Dimension, Part, Site, Solid, yawed

STAVES = 16
WAIST = 0.4
SLAB = 0.3
"""A box is a slab when its least size is under this share of the next."""
NOISY = "depth is noisy at the outline"
EDGE_ERROR = 0.004
"""How far a depth camera misplaces an outline [m]."""


def measured(name: str, value: float, bindings: dict[str, float]) -> Dimension:
    """A length that the views show."""
    span = max(value - EDGE_ERROR, value / 2), value + EDGE_ERROR
    return Dimension(name, float(value), span, NOISY, bindings)


def box(length: float, width: float, height: float) -> Solid:
    part = Part("box", (length / 2, width / 2, height / 2), (0, 0, height / 2))
    dimensions = (
        measured("length", length, {"geom.{}.size[0]": 0.5}),
        measured("width", width, {"geom.{}.size[1]": 0.5}),
        measured("height", height, {"geom.{}.size[2]": 0.5, "geom.{}.pos[2]": 0.5}),
    )
    return Solid("box", (part,), dimensions=dimensions)


def cylinder(radius: float, height: float) -> Solid:
    part = Part("cylinder", (radius, height / 2), (0, 0, height / 2))
    dimensions = (
        measured("radius", radius, {"geom.{}.size[0]": 1}),
        measured("height", height, {"geom.{}.size[1]": 0.5, "geom.{}.pos[2]": 0.5}),
    )
    return Solid("cylinder", (part,), dimensions=dimensions)


def lying_cylinder(radius: float, length: float) -> Solid:
    """With its axis along x."""
    part = Part("cylinder", (radius, length / 2), (0, 0, radius), (0.5**0.5, 0, 0.5**0.5, 0))
    dimensions = (
        measured("radius", radius, {"geom.{}.size[0]": 1, "geom.{}.pos[2]": 1}),
        measured("length", length, {"geom.{}.size[1]": 0.5}),
    )
    return Solid("cylinder", (part,), dimensions=dimensions)


def ball(radius: float) -> Solid:
    dimension = measured("radius", radius, {"geom.{}.size[0]": 1, "geom.{}.pos[2]": 1})
    return Solid("ball", (Part("sphere", (radius,), (0, 0, radius)),), dimensions=(dimension,))


def hull(vertices: Array) -> Solid:
    """The convex hull of (N, 3) vertices that stand on z = 0 around the origin."""
    extents = zip(("length", "width", "height"), np.ptp(vertices, axis=0), strict=True)
    dimensions = tuple(
        measured(name, extent, {f"mesh.{{}}.scale[{axis}]": 1 / extent})
        for axis, (name, extent) in enumerate(extents)
    )
    return Solid("object", (Part("hull", vertices=vertices),), dimensions=dimensions)


def container(
    radius: float,
    height: float,
    foot: float,
    wall: float = 0.005,
    floor: float = 0.005,
    waist: float | None = None,
) -> Solid:
    """A round bowl or cup: staves that rise from the outer radius `foot` to `radius` at the rim.

    With `waist`, the radius at WAIST of the height, there are two rings of them.
    """
    levels = [(foot, 0.0), *([(waist, WAIST)] if waist else []), (radius, 1.0)]
    parts = [Part("cylinder", (foot, floor / 2), (0, 0, floor / 2), name="floor")]
    wider = {"geom.{}_floor.size[0]": 1.0, "site.{}_cavity.size[0]": 1.0}
    taller = {"site.{}_cavity.size[1]": 0.5, "site.{}_cavity.pos[2]": 0.5}
    for (lower, start), (upper, end) in pairwise(levels):
        rise, level = (end - start) * height, (start + end) / 2
        lean = np.arctan2(upper - lower, rise)
        leaning = rotation((np.cos(lean / 2), 0, np.sin(lean / 2), 0))
        # A leaning stave is shortened so that its corners stay between the base and the rim.
        slant = max(np.hypot(upper - lower, rise) - wall * abs(np.tan(lean)) - 4e-4, rise / 2)
        size = wall / 2, max(upper, lower) * np.tan(np.pi / STAVES), slant / 2
        middle = (lower + upper - wall) / 2
        for angle in np.linspace(0, 2 * np.pi, STAVES, endpoint=False):
            x, y, name = np.cos(angle), np.sin(angle), f"wall{len(parts) - 1}"
            quat, geom = quaternion(rotation(yawed(angle)) @ leaning), f"geom.{{}}_{name}"
            parts.append(Part("box", size, (middle * x, middle * y, level * height), quat, name))
            wider |= {f"{geom}.pos[0]": x, f"{geom}.pos[1]": y, f"{geom}.size[1]": np.tan(np.pi / STAVES)}
            taller |= {f"{geom}.pos[2]": level, f"{geom}.size[2]": (end - start) / 2 / np.cos(lean)}
    cavity = Site(
        "cavity", "cavity", "cylinder", (radius - wall, (height - floor) / 2), (0, 0, (height + floor) / 2)
    )
    dimensions = (
        measured("radius", radius, wider),
        measured("height", height, taller),
        _floor(floor, height, "size[1]"),
    )
    category = "cup" if height > 1.5 * radius else "bowl"
    return Solid(category, tuple(parts), sites=(cavity,), dimensions=dimensions, density=1200)


def tray(
    length: float, width: float, height: float, wall: float = 0.005, floor: float = 0.005, taper: float = 0.0
) -> Solid:
    """An open box. Its sizes are those at half its height, and each wall leans outwards by `taper` [rad]."""
    half = np.array([length, width, height]) / 2
    parts = [Part("box", (*half[:2] - taper * half[2], floor / 2), (0, 0, floor / 2), name="floor")]
    bindings = [{f"geom.{{}}_floor.size[{i}]": 0.5, f"site.{{}}_cavity.size[{i}]": 0.5} for i in (0, 1)]
    bindings.append({"site.{}_cavity.size[2]": 0.5, "site.{}_cavity.pos[2]": 0.5})
    for i, (axis, side) in enumerate([(0, -1), (0, 1), (1, -1), (1, 1)]):
        size, pos, geom = half - [0, 0, taper * wall / 2], np.array([0, 0, height / 2]), f"geom.{{}}_wall{i}"
        size[axis], pos[axis] = wall / 2, side * (half[axis] - wall / 2)
        lean = turn_about(side * taper * np.cross((0, 0, 1), np.eye(3)[axis]))
        parts.append(Part("box", size, pos, quaternion(lean), f"wall{i}"))
        bindings[axis][f"{geom}.pos[{axis}]"] = side / 2
        bindings[1 - axis][f"{geom}.size[{1 - axis}]"] = 0.5
        bindings[2] |= {f"{geom}.size[2]": 0.5, f"{geom}.pos[2]": 0.5}
    cavity = Site("cavity", "cavity", "box", half - [wall, wall, floor / 2], (0, 0, (height + floor) / 2))
    sizes = map(measured, ("length", "width", "height"), 2 * half, bindings)
    dimensions = (*sizes, _floor(floor, height, "size[2]"))
    return Solid("tray", tuple(parts), sites=(cavity,), dimensions=dimensions, density=1200)


def _floor(thickness: float, height: float, size: str) -> Dimension:
    bindings = {f"geom.{{}}_floor.{size}": 0.5, "geom.{}_floor.pos[2]": 0.5}
    bindings |= {f"site.{{}}_cavity.{size}": -0.5, "site.{}_cavity.pos[2]": 0.5}
    span = thickness / 2, max(thickness, min(thickness + 0.01, height / 2))
    return Dimension("floor", float(thickness), span, "little depth comes back from inside", bindings)
