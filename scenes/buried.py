"""Blocks, of which the red one lies under the blue."""

from . import blocks, parts
from .parts import numbers

WORDS: set[str] = set()
TASKS = blocks.TASKS


def build(layout: parts.Layout) -> str:
    rng, place, height, pile = layout.rng, layout.place(0.06), 0.0, []
    for colour in ("red", "blue"):
        half = rng.uniform(0.03, 0.046) * rng.uniform(0.92, 1.08, 3) / 2
        middle, height = (*rng.uniform(-0.003, 0.003, 2), height + half[2]), height + 2 * half[2]
        pile.append(f"""<body name="{colour}_block" {place}><freejoint/>
          <geom name="{colour}_block" type="box" size="{numbers(*half)}" pos="{numbers(*middle)}" {layout.material(650, 0.65)}
                euler="0 0 {rng.uniform(-45, 45):.1f}" rgba="{parts.rgba(parts.COLOURS[colour], rng)}"/></body>""")
    green = parts.block("green_block", "green", layout)
    return parts.room(rng, *pile, green, parts.clutter(layout, int(rng.integers(0, 3))))
