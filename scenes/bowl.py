"""Coloured blocks and a bowl."""

import mujoco
import numpy as np

from . import judging, parts

WORDS = {"block", "cube", "bowl", "dish"}
STAVES = 16


def _blue_in_bowl(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    x, y, z = judging.local(data, "blue_block", "bowl")
    radius, half_height = model.site("bowl").size[:2]
    upright = data.body("bowl").xmat[8] > 0.95
    inside = np.hypot(x, y) < radius and 0 < z < 2 * half_height
    return bool(inside and upright) and judging.released(model, data, "blue_block")


TASKS = {"put the blue block in the bowl": _blue_in_bowl}


def _bowl(layout: parts.Layout) -> str:
    rng = layout.rng
    rim, height, flare = rng.uniform(0.06, 0.08), rng.uniform(0.04, 0.06), rng.uniform(5, 25)
    foot = rim - height * np.tan(np.radians(flare))
    colour = parts.rgba(parts.COLOURS[rng.choice(["white", "yellow", "purple", "grey"])], rng)
    look = f'rgba="{colour}" {layout.material(1500, 0.6)}'
    size = parts.numbers(0.0025, rim * np.tan(np.pi / STAVES), height / 2 / np.cos(np.radians(flare)) - 0.001)
    staves = "".join(
        f"""<frame euler="0 0 {360 * i / STAVES}"><geom type="box" size="{size}" euler="0 {flare:.2f} 0"
              pos="{parts.numbers((rim + foot) / 2, 0, height / 2 + 0.001)}" {look}/></frame>"""
        for i in range(STAVES)
    )
    return f"""<body name="bowl" {layout.place(rim + 0.015, 0.16)}><freejoint/>
      <site name="bowl" type="cylinder" size="{parts.numbers(rim, height / 2)}" pos="0 0 {height / 2:.5g}" group="4"/>
      <geom type="cylinder" size="{foot:.5g} 0.003" pos="0 0 0.003" {look}/>{staves}</body>"""


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    bowl = _bowl(layout)
    blocks = [
        parts.block(f"{colour}_block", colour, layout, (0.028, 0.04)) for colour in ("blue", "red", "green")
    ]
    return parts.room(rng, bowl, *blocks, parts.clutter(layout, int(rng.integers(0, 2))))
