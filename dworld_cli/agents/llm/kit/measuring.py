"""Measuring in the cameras' views, and showing pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dworld_cli.agents.llm.kit.context import COMMAND, now
from dworld_cli.agents.llm.tools import pictures
from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.checks.predicates import points_of
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import encode_image, with_depth
from dworld_cli.twin.cloth import Material
from dworld_cli.twin.world import World


def show(image: Any) -> None:
    """Have the command return an image: an (H, W, 3) uint8 RGB array, or a matplotlib figure."""
    path = Path.home() / f"shown{next(COMMAND.images)}.jpg"
    if hasattr(image, "savefig"):
        image.savefig(path)
    else:
        path.write_bytes(image if isinstance(image, bytes) else encode_image(np.asarray(image, np.uint8)))
    print(f"[image {path.name}]")


def point(view: int, u: float, v: float, z: float | None = None) -> Array:
    """The world point at column u and row v of a view: from its depth, or, given z, on that height."""
    seen, row, column = now().still_views[view], round(v), round(u)
    if not (0 <= column < seen.camera.width and 0 <= row < seen.camera.height):
        raise BadInput(f"({u}, {v}) is outside the {seen.camera.width}x{seen.camera.height} image")
    ray = seen.rays()[row, column]
    if z is not None:
        return seen.origin + ray * (z - seen.origin[2]) / ray[2]
    patch = seen.depth[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    return seen.origin + ray * (np.nanmedian(patch) if np.isfinite(patch).any() else np.nan)


def points(low: Sequence[float], high: Sequence[float]) -> tuple[Array, Array]:
    """Every view's measured points in a world box (x, y, z each), and their RGB: two (N, 3) arrays."""
    found, colours = [np.zeros((0, 3))], [np.zeros((0, 3), np.uint8)]
    for view in with_depth(now().still_views):
        every = view.points()
        inside = np.all((every >= low) & (every <= high), axis=-1)
        found.append(every[inside])
        colours.append(view.rgb[inside] if view.image else np.zeros((inside.sum(), 3), np.uint8))
    return np.vstack(found), np.vstack(colours)


def cloth(name: str, start: ChunkStart | None = None) -> tuple[Array, Array]:
    """A cloth's (4, 3) corners, in order around it from a short side, and (N, 3) vertices; in the twin or at `start`."""
    world = start.world if start else World(now().current)
    corners = Material.of(world, name).corners
    vertices = points_of(world, world.posed(start.qpos if start else None), name).copy()
    return vertices[corners], vertices


def from_above(low: Sequence[float], high: Sequence[float]) -> None:
    """Show measured colour and height over a rectangle (x, y each), with axes in metres."""
    show(pictures.from_above(with_depth(now().still_views), low, high))
