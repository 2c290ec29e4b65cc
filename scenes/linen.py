"""Towels for the bundled scenes, and their judges."""

import mujoco
import numpy as np

from . import judging, parts
from .parts import numbers

SPACING = 0.022
DYES = ("red", "green", "blue", "yellow", "purple", "white")
EDGES_M = 0.02
LOOSE_M = 0.045
"""The height of a folded towel with the loop of its crease."""


def towel(
    layout: parts.Layout, size: np.ndarray, thickness: float, place: str, dyes: tuple[str, ...] = DYES
) -> tuple[str, str]:
    """A spread towel at `place`, and its assets. A third are plain, a third striped and a third checked."""
    rng, count = layout.rng, np.rint(size / SPACING).astype(int) + 1
    first, weave = rng.choice(dyes), rng.spawn(1)[0]
    second = weave.choice([dye for dye in dyes if dye != first])
    colours = [parts.rgba(parts.COLOURS[dye], each)[:-2] for dye, each in ((first, rng), (second, weave))]
    repeats = size / weave.uniform(0.02, 0.09) * weave.permutation(np.arange(2) < weave.integers(3))
    weft = np.stack(np.meshgrid(*(np.linspace(0, 1, n) for n in count), indexing="ij"), -1) * repeats + 0.25
    asset = f"""<texture name="towel" type="2d" builtin="checker" width="64" height="64"
                         rgb1="{colours[0]}" rgb2="{colours[1]}"/><material name="towel" texture="towel"/>"""
    flex = f"""<frame pos="0 0 {thickness / 2:.5g}">
      <flexcomp name="towel" type="grid" dim="2" count="{count[0]} {count[1]} 1" {place} material="towel"
                spacing="{numbers(*size / (count - 1), SPACING)}" radius="{thickness / 2:.5g}"
                mass="{size.prod() * rng.uniform(0.4, 0.8):.4f}" texcoord="{numbers(*weft.ravel())}">
        <elasticity young="{rng.uniform(1e4, 4e4):.0f}" poisson="{layout.constant(0.05, 0.25)}" elastic2d="both"
                    thickness="{layout.constant(0.0008, 0.0012)}" damping="{layout.constant(0.006, 0.016)}"/>
        <contact friction="{rng.uniform(0.25, 0.5):.2f}" solref="{layout.constant(0.008, 0.012)} 1"/>
      </flexcomp></frame>"""
    return flex, asset


def with_asset(scene: str, asset: str) -> str:
    return scene.replace("</mujoco>", f"<asset>{asset}</asset></mujoco>")


def _grid(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """(rows, columns, 3) of the towel's vertices."""
    steps = np.linalg.norm(np.diff(model.body_pos[model.flex_vertbodyid], axis=0), axis=1)
    return data.flexvert_xpos.reshape(-1, int(np.argmax(steps > 2 * SPACING)) + 1, 3)


def edges_apart(model: mujoco.MjModel, data: mujoco.MjData) -> float:
    """Seen from above, the farthest that a vertex of the hem is from its partner in the other half [m]."""
    grid = _grid(model, data)[..., :2]
    hem = np.pad(np.zeros(np.subtract(grid.shape[:2], 2), bool), 1, constant_values=True)
    return float(min(np.linalg.norm(grid - np.flip(grid, axis), axis=-1)[hem].max() for axis in range(2)))


def folded(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """Once, lying flat on the table, and let go."""
    flat = data.flexvert_xpos[:, 2].max() < LOOSE_M and judging.touching_cloth(model, data) <= {"table"}
    rest = model.body_pos[model.flex_vertbodyid]
    spread = np.linalg.det(np.cov(data.flexvert_xpos[:, :2].T)) / np.linalg.det(np.cov(rest[:, :2].T))
    # Each fold in half leaves a quarter of that determinant.
    return bool(flat and spread > 1 / 8 and edges_apart(model, data) < EDGES_M)
