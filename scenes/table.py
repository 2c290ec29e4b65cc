"""A bare table, on which a robot is calibrated."""

from . import parts

WORDS: set[str] = set()
TASKS: dict = {}


def build(layout: parts.Layout) -> str:
    return parts.room(layout.rng)
