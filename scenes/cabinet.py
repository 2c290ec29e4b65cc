"""A cabinet with a block in it, behind a door that swings to either side or slides."""

import mujoco
import numpy as np

from . import furniture, judging, parts
from .parts import box, numbers

WORDS = {"cabinet", "cupboard", "door", "block", "cube"}


def _fetched(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    out = not furniture.within(model, data, "red_block", "cabinet")
    return out and judging.touching(model, data, "red_block") == {"world"}


TASKS = {"take the red block out of the cabinet": _fetched}


def _cabinet(layout: parts.Layout) -> str:
    rng = layout.rng
    high, wall = rng.uniform((0.06, 0.085, 0.18), (0.085, 0.11, 0.24)), rng.uniform(0.006, 0.012)
    (x, y, top), low, thick = high, high * (-1, -1, 0), rng.uniform(0.006, 0.014)
    low[2], side, look = rng.uniform(0.002, 0.03), rng.choice([-1, 1]), furniture.paint(layout)
    door_look = look if rng.random() < 0.5 else furniture.paint(layout)
    place, _ = furniture.facing_an_arm(layout, np.hypot(x, y), 2 * y + 0.03)
    if rng.random() < 0.75:
        limits, pivot = (0, rng.uniform(90, 125)), numbers(x + thick / 2, side * y, 0)
        joint = furniture.joint(layout, "door", "hinge", f"0 0 {side}", limits, 0.15, pivot)
    else:
        joint = furniture.joint(
            layout, "door", "slide", f"0 {side} 0", (0, 2 * y * rng.uniform(0.85, 0.95)), 2
        )
    foot = np.array([x + thick, -side * (y - rng.uniform(0.02, 0.035)), top * rng.uniform(0.45, 0.7)])
    half = rng.uniform(0.015, 0.02)
    block = numbers(x * rng.uniform(0.1, 0.5), y * rng.uniform(-0.25, -0.05) * side, low[2] + wall + half)
    return f"""<body name="cabinet" {place}>{furniture.space("cabinet", low, high)}
        {box((-x, -y, 0), (x, y, low[2]), look)}{furniture.shell(low, high, wall, 0, look)}
        <body name="door">{joint}{box((x + 0.001, -y, 0.004), (x + thick, y, top), door_look)}
          {furniture.handle(layout, foot, 0, 2, top / 2)}</body></body>
      <body name="red_block" {place}><freejoint/>
        <geom name="red_block" type="box" size="{numbers(half, half, half)}" pos="{block}" {layout.material(600, 0.6)}
              euler="0 0 {rng.uniform(-25, 25):.1f}" rgba="{parts.rgba(parts.COLOURS["red"], rng)}"/></body>"""


def build(layout: parts.Layout) -> str:
    cabinet = _cabinet(layout)
    scene = parts.room(layout.rng, cabinet, parts.block("blue_block", "blue", layout))
    # A door's heel turns within the case's edge.
    return scene.replace("</mujoco>", '<contact><exclude body1="cabinet" body2="door"/></contact></mujoco>')
