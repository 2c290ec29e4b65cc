"""A bottle that has fallen over."""

import mujoco

from . import housewares, judging, parts

WORDS = {"bottle"}


def _stands(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    return bool(data.geom("bottle").xmat[8] > 0.95) and judging.touching(model, data, "bottle") == {"world"}


TASKS = {"stand the bottle up": _stands}


def build(layout: parts.Layout) -> str:
    things = [housewares.fallen_bottle("bottle", "green", layout)]
    return parts.room(layout.rng, *things, parts.clutter(layout, int(layout.rng.integers(0, 2))))
