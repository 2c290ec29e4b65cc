"""The blocks, one of which somebody moves after the robot has set out."""

import numpy as np

from . import blocks, parts

WORDS: set[str] = set()
TASKS = blocks.TASKS


def build(layout: parts.Layout) -> str:
    rng, scene = layout.rng, blocks.build(layout)
    which = int(rng.integers(2))
    start, radius = layout.discs.pop(which)
    end = layout.near(start, radius, at_least=rng.uniform(0.04, 0.1))
    # The red block is in the robot's hand after a few seconds.
    seconds = rng.uniform(0.2, (1.2, 4.0)[which])
    move = (seconds, *end - start, 0, rng.uniform(-45, 45))
    return parts.disturbed(scene, ("red_block", "green_block")[which], np.array(move))
