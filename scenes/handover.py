"""A bar that only the right arm reaches, and a box that only the left one does."""

from functools import partial

import mujoco
import numpy as np

from . import judging, parts
from .parts import numbers

WORDS = {"bar", "rod", "box", "hand", "pass", "arm"}


def _in_left_hand(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """Held up by the robot alone, and only by links whose arm stands on the side of negative x."""
    if judging.touching(model, data, "red_bar") != {judging.ROOT}:
        return False
    pairs = model.geom_bodyid[data.contact.geom]
    links = pairs[(pairs == model.body("red_bar").id).any(1)].ravel()
    for link in links[links != model.body("red_bar").id]:
        while model.body_weldid[link]:
            link = model.body_parentid[link]
        if data.xpos[link, 0] > 0:
            return False
    return True


TASKS = {
    "hand the red bar to the left arm": _in_left_hand,
    "put the red bar on the blue box": partial(judging.stacked, top="red_bar", bottom="blue_box"),
}


def _far_box(name: str, side: int, half: np.ndarray, layout: parts.Layout) -> str:
    rng = layout.rng
    centre = np.array([side * rng.uniform(0.32, 0.34), rng.choice([-1, 1]) * rng.uniform(0.21, 0.25)])
    layout.discs.append((centre, 0.11))
    colour = parts.rgba(parts.COLOURS[name.partition("_")[0]], rng)
    place = f'pos="{numbers(*centre, 0)}" euler="0 0 {rng.uniform(-180, 180):.1f}"'
    return f"""<body name="{name}" {place}><freejoint/>
      <geom name="{name}" type="box" size="{numbers(*half)}" pos="0 0 {half[2]:.5g}" rgba="{colour}"
            density="{rng.uniform(400, 800):.0f}" friction="{rng.uniform(0.4, 0.9):.2f}"/></body>"""


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    bar = _far_box("red_bar", 1, rng.uniform((0.055, 0.012, 0.013), (0.075, 0.017, 0.017)), layout)
    box = _far_box("blue_box", -1, rng.uniform((0.04, 0.033, 0.018), (0.05, 0.04, 0.025)), layout)
    return parts.room(rng, bar, box, parts.clutter(layout, int(rng.integers(0, 3))))
