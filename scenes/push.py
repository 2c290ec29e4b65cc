"""A carton too wide to grasp, with its weight and friction hidden, and a block to push it up to."""

import mujoco
import numpy as np

from . import judging, parts
from .ballast import loaded_box

WORDS = {"push", "shove", "box", "carton", "block"}


def _arrived(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """Within 25 mm of the block, which has not been shoved away."""
    gap = mujoco.mj_geomDistance(model, data, model.geom("red_box").id, model.geom("green_block").id, 1, None)
    shoved = np.linalg.norm(data.body("green_block").xpos - model.body("green_block").pos)
    flat = data.body("red_box").xmat[8] > 0.99
    return bool(gap < 0.025 and shoved < 0.015 and flat) and judging.released(model, data, "red_box")


TASKS = {"push the red box up to the green block": _arrived}


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    size = rng.uniform((0.12, 0.09, 0.03), (0.16, 0.11, 0.045))
    carton = loaded_box("red_box", size, (0.33, 0.33), layout.place(0.125, 0.08), rng)
    return parts.room(rng, carton, parts.block("green_block", "green", layout))
