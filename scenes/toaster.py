"""A slice of bread standing in a rack, and a toaster whose lever lowers the carriage in its slot."""

import mujoco
import numpy as np

from . import judging, parts
from .parts import box, numbers

WORDS = {"toast", "toaster", "bread", "slice", "slot", "lever"}


def _toasting(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    slot = model.site("slot")
    inside = np.all(np.abs(judging.local(data, "bread", "toaster") - slot.pos) < slot.size)
    down = data.joint("lever").qpos[0] > 0.8 * model.joint("lever").range[1]
    return bool(inside and down) and judging.released(model, data, "bread")


TASKS = {"toast bread": _toasting}


def _toaster(layout: parts.Layout, bread: np.ndarray) -> str:
    """The slot runs along x, and the lever stands out of the +x end."""
    rng = layout.rng
    slot_x, slot_y = bread[0] / 2 + rng.uniform(0.012, 0.022), rng.uniform(0.013, 0.018)
    x, y, top = slot_x + rng.uniform(0.015, 0.028), rng.uniform(0.042, 0.06), rng.uniform(0.125, 0.16)
    shift = rng.uniform(-0.01, 0.01)
    carriage, travel = top - bread[2] * rng.uniform(0.55, 0.72), rng.uniform(0.025, 0.035)
    lever_y, lever_z = rng.uniform(-0.5, 0.5) * y, top - rng.uniform(0.02, 0.045)
    lever_x, lever_width = rng.uniform(0.024, 0.032), rng.uniform(0.013, 0.018)
    colour = parts.rgba(parts.COLOURS[rng.choice(["grey", "white", "red", "blue", "green"])], rng)
    shell = f'rgba="{colour}" density="{layout.constant(650, 1150)}" friction="{rng.uniform(0.5, 0.8):.2f}"'
    dark = f'rgba="{parts.rgba(parts.COLOURS["black"], rng)}" mass="{layout.constant(0.02, 0.04)}"'
    dark += f' friction="{layout.constant(0.35, 0.65)}"'
    creep = (
        f"{layout.constant(0.998, 0.9995)} {layout.constant(0.9996, 0.9999)} {layout.constant(0.0005, 0.002)}"
    )
    return f"""<body name="toaster" {layout.place(x + 0.055, 0.15)}><freejoint/>
      <site name="slot" type="box" size="{numbers(slot_x, slot_y, top / 2)}" pos="{numbers(0, shift, top / 2)}" group="4"/>
      {box((-x, shift + slot_y, 0), (x, y, top), shell)}
      {box((-x, -y, 0), (x, shift - slot_y, top), shell)}
      {box((slot_x, shift - slot_y, 0), (x, shift + slot_y, top), shell)}
      {box((-x, shift - slot_y, 0), (-slot_x, shift + slot_y, top), shell)}
      <body name="carriage">
        <!-- Dry friction holds the carriage and the bread wherever the lever leaves them. -->
        <joint name="lever" type="slide" axis="0 0 -1" range="0 {travel:.4f}" frictionloss="{rng.uniform(2, 4):.2f}"
               damping="{layout.constant(4, 14)}" armature="{layout.constant(0.05, 0.2)}"
               solimpfriction="{creep}" solreflimit="{layout.constant(0.006, 0.015)} 1"/>
        {box((-slot_x, shift - slot_y, carriage - 0.008), (slot_x, shift + slot_y, carriage), dark)}
        {box((x, lever_y - lever_width, lever_z - 0.012), (x + lever_x, lever_y + lever_width, lever_z), dark)}
      </body>
    </body>"""


def _rack_with_bread(layout: parts.Layout, bread: np.ndarray) -> str:
    rng = layout.rng
    place = layout.place(0.085, 0.18)
    x, gap = bread[0] / 2 + rng.uniform(0.002, 0.012), bread[1] / 2 + rng.uniform(0.001, 0.0025)
    floor, rail = rng.uniform(0.005, 0.009), rng.uniform(0.03, 0.045)
    wall, foot = rng.uniform(0.005, 0.009), rng.uniform(0.03, 0.04)
    colour = parts.rgba(parts.COLOURS[rng.choice(["grey", "white", "black"])], rng)
    metal = f'rgba="{colour}" {layout.material(3000, 0.4)}'
    crust = parts.rgba((0.85, 0.62, 0.33), rng)
    return f"""<body name="rack" {place}><freejoint/>
      {box((-x, -foot, 0), (x, foot, floor), metal)}
      {box((-x, gap, floor), (x, gap + wall, rail), metal)}
      {box((-x, -gap - wall, floor), (x, -gap, rail), metal)}
    </body>
    <body name="bread" {place}><freejoint/>
      <geom name="bread" type="box" size="{numbers(*bread / 2)}" pos="0 0 {floor + bread[2] / 2:.5g}" rgba="{crust}"
            mass="{rng.uniform(0.025, 0.04):.3f}" friction="{rng.uniform(0.4, 0.8):.2f}"/>
    </body>"""


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    bread = rng.uniform((0.085, 0.011, 0.095), (0.105, 0.017, 0.115))
    toaster, rack = _toaster(layout, bread), _rack_with_bread(layout, bread)
    return parts.room(rng, toaster, rack, parts.clutter(layout, int(rng.integers(1, 4))))
