"""A towel, plain or patterned, lying flat among clutter."""

import mujoco
import numpy as np

from . import judging, linen, parts

WORDS = {"towel", "cloth", "napkin", "rag"}
ASIDE_M = 0.15


def _put_aside(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    start = model.body_pos[model.flex_vertbodyid].mean(0)
    away = np.linalg.norm((data.flexvert_xpos.mean(0) - start)[:2]) > ASIDE_M
    return bool(away) and judging.touching_cloth(model, data) == {"table"}


TASKS = {"pick up the towel and put it aside": _put_aside, "fold the towel in half": linen.folded}


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    size, thickness = rng.uniform((0.16, 0.13), (0.23, 0.19)), rng.uniform(0.005, 0.008)
    towel, asset = linen.towel(layout, size, thickness, layout.place(np.hypot(*size) / 2, 0.1))
    return linen.with_asset(parts.room(rng, towel, parts.clutter(layout, int(rng.integers(1, 3)))), asset)
