"""A chest with one drawer or two, all shut, and blocks."""

import mujoco
import numpy as np

from . import furniture, judging, parts
from .parts import box

WORDS = {"drawer", "chest", "block", "cube"}


def _stowed(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    shut = data.joint("drawer0").qpos[0] < 0.01
    return bool(shut and furniture.within(model, data, "red_block", "drawer0")) and judging.released(
        model, data, "red_block"
    )


TASKS = {"put the red block in the top drawer and close it": _stowed}


def _chest(layout: parts.Layout) -> str:
    rng = layout.rng
    x, y, wall = rng.uniform(0.07, 0.095), rng.uniform(0.075, 0.11), rng.uniform(0.005, 0.01)
    count, pitch, plinth = int(rng.integers(1, 3)), rng.uniform(0.065, 0.085), rng.uniform(0.005, 0.03)
    top, thick, inset = plinth + count * pitch + 2 * wall, rng.uniform(0.006, 0.014), rng.random() < 0.5
    look = furniture.paint(layout)
    front_look = look if rng.random() < 0.5 else furniture.paint(layout)
    travel, drawers = 2 * x * rng.uniform(0.65, 0.85), []
    for i in range(count):
        upper = top - wall - i * pitch - 0.002
        lower, face = upper - pitch + 0.004, x if inset else x + thick + 0.001
        low = np.array([-x + wall + 0.003, -y + wall + 0.002, lower])
        high = np.array([face - thick, -low[1], upper - rng.uniform(0.002, 0.015)])
        lap = 0 if inset else wall
        foot = np.array([face, 0, lower + pitch * rng.uniform(0.45, 0.6)])
        drawers.append(f"""<body name="drawer{i}">{furniture.joint(layout, f"drawer{i}", "slide", "1 0 0", (0, travel), 2.5)}
          {furniture.space(f"drawer{i}", low, np.r_[high[:2], upper])}{furniture.shell(low, high, 0.004, 2, front_look)}
          {box((face - thick, low[1] - lap, lower), (face, high[1] + lap, upper + lap * (i == 0)), front_look)}
          {furniture.handle(layout, foot, 0, 1, y)}</body>""")
    return f"""<body name="chest" {furniture.facing_an_arm(layout, np.hypot(x, y), travel + 0.04)[0]}>
      {box((-x, -y, 0), (x, y, plinth), look)}
      {furniture.shell(np.array([-x, -y, plinth]), np.array([x, y, top]), wall, 0, look)}{"".join(drawers)}</body>"""


def build(layout: parts.Layout) -> str:
    chest = _chest(layout)
    blocks = [parts.block(f"{colour}_block", colour, layout, (0.028, 0.038)) for colour in ("red", "blue")]
    return parts.room(layout.rng, chest, *blocks, parts.clutter(layout, int(layout.rng.integers(0, 2))))
