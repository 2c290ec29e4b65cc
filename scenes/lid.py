"""A box whose lid swings on a hinge at any of its edges, or lifts off; and blocks."""

import mujoco
import numpy as np

from . import furniture, judging, parts
from .parts import box, numbers

WORDS = {"lid", "cover", "block", "cube"}


def _boxed(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    return furniture.within(model, data, "red_block", "box") and judging.released(model, data, "red_block")


TASKS = {"put the red block in the box": _boxed}


def _box(layout: parts.Layout) -> str:
    rng = layout.rng
    high, wall = rng.uniform((0.055, 0.055, 0.05), (0.08, 0.085, 0.09)), rng.uniform(0.004, 0.008)
    (x, y, rim), low, thick = high, high * (-1, -1, 0), rng.uniform(0.005, 0.01)
    look, place = furniture.paint(layout), layout.place(np.hypot(x, y) + 0.04, 0.1)
    lid_look = look if rng.random() < 0.5 else furniture.paint(layout)
    case = furniture.space("box", low, high) + furniture.shell(low, high, wall, 2, look)
    hinged, along = rng.random() < 0.6, int(rng.integers(2))
    foot = np.array([hinged * rng.choice([0, 0.5]) * x, 0, rim + thick])
    lid = box((-x, -y, rim + 0.001 * hinged), (x, y, rim + thick), lid_look)
    lid += furniture.handle(layout, foot, 2, 1 if hinged else along, y)
    if not hinged:
        inner = high[:2] - wall - 0.004
        plug = box((*-inner, rim - 0.003), (*inner, rim), lid_look) * (rng.random() < 0.5)
        return (
            f'<body name="box" {place}>{case}</body><body name="lid" {place}><freejoint/>{lid}{plug}</body>'
        )
    limits, pivot = (0, rng.uniform(100, 125)), numbers(-x, 0, rim + 0.001)
    hinge = furniture.joint(layout, "lid", "hinge", "0 -1 0", limits, 0.04, pivot)
    return f'<body name="box" {place}>{case}<body name="lid">{hinge}{lid}</body></body>'


def build(layout: parts.Layout) -> str:
    lidded = _box(layout)
    blocks = [parts.block(f"{colour}_block", colour, layout, (0.028, 0.038)) for colour in ("red", "blue")]
    return parts.room(layout.rng, lidded, *blocks, parts.clutter(layout, int(layout.rng.integers(0, 2))))
