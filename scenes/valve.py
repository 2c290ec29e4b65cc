"""A valve with a lever, a bar or a cross on an upright stem. It turns one way only, and nothing shows which."""

import mujoco
import numpy as np

from . import furniture, judging, parts
from .parts import box, numbers

WORDS = {"valve", "tap", "faucet", "knob"}


def _turned(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """To within 10 degrees."""
    turned = abs(data.joint("valve").qpos[0] - np.pi / 2) < np.radians(10)
    return bool(turned) and judging.released(model, data, "valve")


TASKS = {"turn the valve a quarter turn": _turned}


def _valve(layout: parts.Layout) -> str:
    rng, look = layout.rng, furniture.paint(layout, furniture.METALS[1:] + furniture.PAINTS[3:])
    base, stem, radius = rng.uniform(0.015, 0.05), rng.uniform(0.015, 0.04), rng.uniform(0.02, 0.04)
    body = [
        box((-radius, -radius, 0), (radius, radius, base), look),
        f'<geom type="cylinder" size="{numbers(radius, base / 2)}" pos="0 0 {base / 2:.4g}" {look}/>',
        f'<geom type="cylinder" size="{base / 2:.4g}" fromto="{numbers(-0.08, 0, base / 2, 0.08, 0, base / 2)}" {look}/>',
    ][rng.integers(3)]
    body += f'<geom type="cylinder" size="{rng.uniform(0.006, 0.011):.4g}" fromto="0 0 0 0 0 {base + stem - 0.001:.4g}" {look}/>'
    colour = furniture.paint(layout, [parts.COLOURS[name] for name in ("red", "blue", "yellow", "black")])
    kind, half, y = rng.choice(["lever", "bar", "cross"]), rng.uniform(0.035, 0.055), rng.uniform(0.006, 0.01)
    low, high = base + stem, base + stem + rng.uniform(0.01, 0.02)
    ends = (-0.012, 1.8 * half) if kind == "lever" else (-half, half)
    handle = box((ends[0], -y, low), (ends[1], y, high), colour)
    handle += box((-y, -half, low), (y, half, high), colour) * (kind == "cross")
    limits = 0, rng.choice([90, rng.uniform(100, 180)])
    joint = furniture.joint(layout, "valve", "hinge", f"0 0 {rng.choice([-1, 1])}", limits, 0.08)
    return f"""<body name="valve" {layout.place(0.14, 0.14)}>{body}
      <body name="handle" euler="0 0 {rng.uniform(-180, 180):.1f}">{joint}{handle}</body></body>"""


def build(layout: parts.Layout) -> str:
    rng, valve = layout.rng, _valve(layout)
    return parts.room(
        rng,
        valve,
        parts.block("green_block", "green", layout),
        parts.clutter(layout, int(rng.integers(0, 3))),
    )
