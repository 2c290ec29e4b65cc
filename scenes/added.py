"""The blocks, between which somebody stands a tall can after the robot has set out."""

import numpy as np

from . import blocks, judging, parts
from .parts import numbers

WORDS: set[str] = set()
TASKS = {
    task: lambda model, data, stacked=stacked: stacked(model, data) and judging.upright(data, "can")
    for task, stacked in blocks.TASKS.items()
}


def build(layout: parts.Layout) -> str:
    rng, scene = layout.rng, blocks.build(layout)
    radius, half = rng.uniform(0.02, 0.03), rng.uniform(0.05, 0.08)
    centre = layout.near((layout.discs[0][0] + layout.discs[1][0]) / 2, radius + 0.03)
    colour = parts.rgba(parts.COLOURS[rng.choice(["purple", "white", "yellow", "black"])], rng)
    # Until then it waits on the floor under the table, where no camera sees it.
    can = f"""<body name="can" pos="{numbers(*centre, -parts.TABLE_HEIGHT)}"><freejoint/>
      <geom type="cylinder" size="{numbers(radius, half)}" pos="0 0 {half:.5g}" rgba="{colour}"
            {layout.material(500, 0.6)}/></body>"""
    scene = scene.replace("</worldbody>", f"{can}</worldbody>")
    return parts.disturbed(scene, "can", np.array([rng.uniform(0.5, 4), 0, 0, parts.TABLE_HEIGHT + 0.001, 0]))
