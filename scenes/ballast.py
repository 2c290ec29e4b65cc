"""A bar with ballast inside, where no camera can see it, and a block to balance it on."""

import mujoco
import numpy as np

from . import judging, parts
from .parts import numbers

WORDS = {"balance", "across", "bar", "beam", "block"}


def _balanced(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    level = abs(data.body("red_bar").xmat[6]) < 0.05
    return bool(level) and judging.touching(model, data, "red_bar") == {"green_block"}


TASKS = {"balance the red bar on the green block": _balanced}


def loaded_box(
    name: str, size: np.ndarray, off: tuple[float, float], place: str, rng: np.random.Generator
) -> str:
    """A red box whose centre of mass is off its middle by up to the shares `off` of its length and width."""
    mass, weight = rng.uniform(0.08, 0.25), rng.uniform(-1, 1, 2) * off * size[:2]
    inertia = 0.7 * mass * (np.sum(size**2) - size**2) / 12
    return f"""<body name="{name}" {place}><freejoint/>
      <inertial pos="{numbers(*weight, size[2] / 2)}" mass="{mass:.3f}" diaginertia="{numbers(*inertia)}"/>
      <geom name="{name}" type="box" size="{numbers(*size / 2)}" pos="0 0 {size[2] / 2:.5g}"
            rgba="{parts.rgba(parts.COLOURS["red"], rng)}" friction="{rng.uniform(0.25, 0.9):.2f}"/></body>"""


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    size = rng.uniform((0.15, 0.032, 0.028), (0.18, 0.04, 0.035))
    bar = loaded_box("red_bar", size, (0.33, 0.0), layout.place(0.11, 0.12), rng)
    return parts.room(rng, bar, parts.block("green_block", "green", layout, (0.036, 0.044)))
