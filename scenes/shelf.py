"""A carton and a shelf."""

from functools import partial

from . import housewares, parts

WORDS = {"shelf"}
TASKS = {"put the red box on the shelf": partial(housewares.stands_on, body="carton", support="shelf")}


def build(layout: parts.Layout) -> str:
    things = [housewares.shelf("shelf", "blue", layout), housewares.carton("carton", "red", layout)]
    return parts.room(layout.rng, *things, parts.clutter(layout, int(layout.rng.integers(0, 2))))
