"""The blocks, with one thing in the way that the first views miss or show only in part."""

from collections.abc import Callable

import mujoco
import numpy as np

from . import blocks, judging, parts
from .parts import numbers

WORDS: set[str] = set()
STACK = next(iter(blocks.TASKS))
FROM_BLOCKS_M = 0.1
"""Whatever stands on the table leaves the hand this much room at the blocks, so that the task can be done."""
ACROSS_M = 0.28
"""The blocks are this far apart if the robot's reach allows, so that there is a way to be in."""


def _solved(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    return blocks.TASKS[STACK](model, data) and judging.upright(data, "obstacle")


TASKS = {STACK: _solved}


def _dull(rng: np.random.Generator) -> str:
    return f'rgba="{parts.rgba(parts.COLOURS[rng.choice(["black", "grey", "white"])], rng)}"'


def _between(layout: parts.Layout, radius: float) -> np.ndarray:
    """A free place, as near to the way from the red block to the green one as there is room."""
    (red, _), (green, _), *_ = layout.discs
    layout.discs[:2] = [(red, FROM_BLOCKS_M), (green, FROM_BLOCKS_M)]
    return layout.near((red + green) / 2, radius)


def _overhead(layout: parts.Layout) -> np.ndarray:
    """A point that the forearm passes on its way to the block that is farthest out, clear of where it starts."""
    rng, (x, y) = (
        layout.rng,
        max((centre for centre, _ in layout.discs[:2]), key=lambda centre: abs(centre[1])),
    )
    side = np.sign(layout.discs[0][0][0])
    return np.array(
        [x + side * rng.uniform(0.05, 0.15), np.sign(y) * max(0.1, abs(y) * rng.uniform(0.6, 0.9))]
    )


def shelf(layout: parts.Layout) -> str:
    """On the wall behind the table, above the cameras' view."""
    rng, (x, y) = layout.rng, _overhead(layout)
    half, height = rng.uniform(0.08, 0.16), rng.uniform(0.28, 0.42)
    return parts.box((x - half, y, height), (x + half, np.sign(y) * 0.42, height + 0.02), _dull(rng))


def lamp(layout: parts.Layout) -> str:
    """A shade that hangs from the ceiling."""
    rng, (x, y) = layout.rng, _overhead(layout)
    radius, height = rng.uniform(0.04, 0.07), rng.uniform(0.28, 0.38)
    y += np.sign(y) * (radius - 0.02)
    shade = f'<geom type="cylinder" size="{radius:.4g} 0.035" pos="{numbers(x, y, height + 0.035)}" {_dull(rng)}/>'
    cord = numbers(x, y, height + 0.07, x, y, 1.2)
    return f'{shade}<geom type="capsule" size="0.003" fromto="{cord}" {_dull(rng)}/>'


def rod(layout: parts.Layout) -> str:
    """2 to 8 mm thick, clamped to the table."""
    rng, (x, y) = layout.rng, _between(layout, 0.005)
    ends = numbers(x, y, 0, x, y, rng.uniform(0.15, 0.32))
    return f'<geom type="cylinder" size="{rng.uniform(0.001, 0.004):.4g}" fromto="{ends}" {_dull(rng)}/>'


def cable(layout: parts.Layout) -> str:
    """Taut, along one side of the table."""
    rng, (_, y) = layout.rng, _overhead(layout)
    ends = numbers(-0.6, y, rng.uniform(0.24, 0.36), 0.6, y * rng.uniform(1, 1.2), rng.uniform(0.24, 0.36))
    return f'<geom type="capsule" size="{rng.uniform(0.0015, 0.003):.4g}" fromto="{ends}" {_dull(rng)}/>'


def bottle(layout: parts.Layout) -> str:
    """Full, and too tall for the first views to show its top."""
    rng = layout.rng
    radius, half = rng.uniform(0.03, 0.04), rng.uniform(0.13, 0.17)
    place = numbers(*_between(layout, radius), half)
    return f'<freejoint/><geom type="cylinder" size="{numbers(radius, half)}" pos="{place}" density="900" {_dull(rng)}/>'


def glass(layout: parts.Layout) -> str:
    """A fixed pane, through which a stereo camera measures what is behind it."""
    rng = layout.rng
    width, half = rng.uniform(0.03, 0.06), rng.uniform(0.06, 0.11)
    place = f'pos="{numbers(*_between(layout, width), half)}" euler="0 0 {rng.uniform(-90, 90):.0f}"'
    return f'<geom type="box" size="{numbers(width, 0.003, half)}" {place} rgba="0.9 0.95 1 0.05"/>'


def hand(layout: parts.Layout) -> str:
    """On a forearm, from beyond the table's edge to over the way between the blocks."""
    rng, ((red, _), (green, _), *_) = layout.rng, layout.discs
    (x, y), side, height = (red + green) / 2, rng.choice([-1, 1]), rng.uniform(0.1, 0.16)
    tip, skin = y + side * 0.8, 'rgba="0.85 0.62 0.5 1"'
    forearm = numbers(x, tip + side * 0.15, height + 0.01, x, tip + side * 0.6, height + 0.1)
    return f"""<joint name="hand" type="slide" axis="0 {-side} 0" range="0 0.8" armature="1000" damping="10000"/>
      <geom type="box" size="0.04 0.08 0.012" pos="{numbers(x, tip + side * 0.05, height)}" {skin}/>
      <geom type="capsule" size="0.032" fromto="{forearm}" {skin}/>"""


KINDS: list[Callable[[parts.Layout], str]] = [shelf, lamp, rod, cable, bottle, glass, hand]


def build(layout: parts.Layout) -> str:
    rng = layout.rng
    kind = KINDS[rng.integers(len(KINDS))]
    for _ in range(100):
        layout.discs.clear()
        things = [parts.block(f"{colour}_block", colour, layout) for colour in ("red", "green")]
        (red, _), (green, _) = layout.discs
        if abs(red[1] - green[1]) > ACROSS_M:
            break
    scene = parts.room(rng, *things, f'<body name="obstacle">{kind(layout)}</body>')
    if kind is hand:
        reach = numbers(rng.uniform(0.2, 4.5), rng.uniform(0.6, 1.0), rng.uniform(2.5, 4))
        return scene.replace(
            "</mujoco>", f'<custom><numeric name="reach:hand" data="{reach}"/></custom></mujoco>'
        )
    return scene
