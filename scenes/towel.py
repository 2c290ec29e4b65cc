"""A towel lying flat among clutter."""

import mujoco
import numpy as np

from . import judging, parts
from .parts import numbers

WORDS = {"towel", "cloth", "napkin", "rag"}
SPACING = 0.022
ASIDE_M = 0.15


def _put_aside(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    start = model.body_pos[model.flex_vertbodyid].mean(0)
    away = np.linalg.norm((data.flexvert_xpos.mean(0) - start)[:2]) > ASIDE_M
    return bool(away) and judging.touching_cloth(model, data) == {"table"}


TASKS = {"pick up the towel and put it aside": _put_aside}


def _towel(layout: parts.Layout) -> str:
    rng = layout.rng
    size, thickness = rng.uniform((0.16, 0.13), (0.23, 0.19)), rng.uniform(0.005, 0.008)
    count = np.rint(size / SPACING).astype(int) + 1
    place = layout.place(np.hypot(*size) / 2, 0.1)
    colour = parts.rgba(parts.COLOURS[rng.choice(["red", "green", "blue", "yellow", "purple", "white"])], rng)
    return f"""<frame pos="0 0 {thickness / 2:.5g}">
      <flexcomp name="towel" type="grid" dim="2" count="{count[0]} {count[1]} 1" {place} rgba="{colour}"
                spacing="{numbers(*size / (count - 1), SPACING)}" radius="{thickness / 2:.5g}"
                mass="{size.prod() * rng.uniform(0.4, 0.8):.4f}">
        <elasticity young="{rng.uniform(1e4, 4e4):.0f}" poisson="{layout.constant(0.05, 0.25)}" elastic2d="both"
                    thickness="{layout.constant(0.0008, 0.0012)}" damping="{layout.constant(0.006, 0.016)}"/>
        <contact friction="{rng.uniform(0.25, 0.5):.2f}" solref="{layout.constant(0.008, 0.012)} 1"/>
      </flexcomp></frame>"""


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    return parts.room(rng, _towel(layout), parts.clutter(layout, int(rng.integers(1, 3))))
