"""A banana, and a basket that holds a block already."""

from functools import partial

from . import housewares, parts

WORDS = {"basket", "banana", "container"}
TASKS = {
    "put the yellow thing in the container": partial(housewares.lies_in, body="banana", container="basket")
}


def build(layout: parts.Layout) -> str:
    things = [housewares.basket("basket", "green", layout, "red"), housewares.banana("banana", layout)]
    return parts.room(layout.rng, *things, parts.clutter(layout, int(layout.rng.integers(0, 2))))
