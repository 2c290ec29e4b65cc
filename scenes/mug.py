"""A mug and a plate."""

from functools import partial

from . import housewares, parts

WORDS = {"mug", "plate"}
TASKS = {"put the mug on the plate": partial(housewares.stands_on, body="mug", support="plate")}


def build(layout: parts.Layout) -> str:
    things = [housewares.plate("plate", "white", layout), housewares.cup("mug", "blue", layout, handle=True)]
    return parts.room(layout.rng, *things, parts.clutter(layout, int(layout.rng.integers(0, 2))))
