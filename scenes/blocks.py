"""Coloured blocks among clutter."""

from functools import partial

from . import judging, parts

WORDS = {"block", "cube", "stack"}
TASKS = {
    "stack the red block on the green block": partial(judging.stacked, top="red_block", bottom="green_block")
}


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    blocks = [parts.block(f"{colour}_block", colour, layout) for colour in ("red", "green", "blue")]
    return parts.room(rng, *blocks, parts.clutter(layout, int(rng.integers(0, 3))))
