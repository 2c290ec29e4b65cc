"""A pen that goes into a cup only on end."""

from functools import partial

from . import housewares, parts

WORDS = {"pen", "cup"}
TASKS = {"put the pen in the cup": partial(housewares.lies_in, body="pen", container="cup")}


def build(layout: parts.Layout) -> str:
    things = [housewares.cup("cup", "green", layout), housewares.pen("pen", "red", layout)]
    return parts.room(layout.rng, *things, parts.clutter(layout, int(layout.rng.integers(0, 2))))
