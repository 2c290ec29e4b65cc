"""A towel spread on a low box, and an empty basket."""

import mujoco
import numpy as np

from . import judging, linen, parts
from .parts import numbers

WORDS = {"towel", "cloth", "napkin", "rag", "basket", "container"}


def _rests_on(name: str, model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """It touches that body and no other but the table, and nine tenths of it are within the body's outline."""
    bodies = {
        model.body(model.geom(geom).bodyid[0]).name for geom in judging.touching_cloth(model, data) if geom
    }
    floor = data.geom(name)
    local = (data.flexvert_xpos - floor.xpos) @ floor.xmat.reshape(3, 3)
    over = (np.abs(local[:, :2]) < model.geom(name).size[:2] + 0.01).all(1)
    let_go = "" not in judging.touching_cloth(model, data)
    return let_go and bodies - {"world"} == {name} and over.mean() > 0.9


def _in_basket(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    return _rests_on("basket", model, data) and "basket" in judging.touching_cloth(model, data)


def _on_table(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    return judging.touching_cloth(model, data) == {"table"}


TASKS = {
    "put the towel in the container": _in_basket,
    "take the towel off the blue box and put it on the table": _on_table,
}


def _basket(layout: parts.Layout) -> str:
    x, y, z = layout.rng.uniform((0.09, 0.08, 0.045), (0.11, 0.095, 0.07))
    look = f'rgba="{parts.rgba(parts.COLOURS["green"], layout.rng)}" {layout.material(900, 0.6)}'
    boxes = [((-x, -y, 0), (x, y, 0.005))]
    for side in (-1, 1):
        boxes += [
            ((side * x, -y, 0), (side * (x - 0.005), y, z)),
            ((-x, side * y, 0), (x, side * (y - 0.005), z)),
        ]
    geoms = "".join(parts.box(*box, f'name="basket{i or ""}" {look}') for i, box in enumerate(boxes))
    return f'<body name="basket" {layout.place(np.hypot(x, y), 0.16)}><freejoint/>{geoms}</body>'


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    size, thickness = rng.uniform((0.14, 0.12), (0.17, 0.14)), rng.uniform(0.005, 0.008)
    half = np.r_[size / 2 + rng.uniform(0.02, 0.035, 2), rng.uniform(0.015, 0.03)]
    place = layout.place(np.hypot(*half[:2]), 0.16)
    box = f"""<body name="box" {place}><freejoint/>
      <geom name="box" type="box" size="{numbers(*half)}" pos="0 0 {half[2]:.5g}" {layout.material(400, 0.4)}
            rgba="{parts.rgba(parts.COLOURS["blue"], rng)}"/></body>"""
    towel, asset = linen.towel(layout, size, thickness, place, ("red", "yellow", "purple", "white"))
    raised = f'<frame pos="0 0 {2 * half[2]:.5g}">{towel}</frame>'
    return linen.with_asset(parts.room(rng, box, raised, _basket(layout)), asset)
