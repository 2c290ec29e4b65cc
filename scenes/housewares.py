"""Household things for the bundled scenes, each with its sizes drawn from the seed."""

from itertools import pairwise

import mujoco
import numpy as np

from . import judging, parts
from .parts import numbers

STAVES = 24


def _look(colour: str, rng: np.random.Generator, density: float) -> str:
    return f'rgba="{parts.rgba(parts.COLOURS[colour], rng)}" density="{density}" friction="{rng.uniform(0.5, 0.9):.2f}"'


def _vessel(foot: float, rim: float, height: float, wall: float, look: str) -> str:
    """A floor, and a ring of staves that flares from the radius `foot` to `rim`."""
    flare, floor = np.arctan2(rim - foot, height), 0.003
    size = numbers(wall / 2, rim * np.tan(np.pi / STAVES), np.hypot(rim - foot, height) / 2)
    return f"""<geom type="cylinder" size="{numbers(foot, floor)}" pos="0 0 {floor}" {look}/>
      <replicate count="{STAVES}" euler="0 0 {360 / STAVES}"><geom type="box" size="{size}" {look}
        pos="{numbers((foot + rim) / 2, 0, height / 2 + floor)}" euler="0 {np.degrees(flare):.2f} 0"/></replicate>"""


def _chain(points: np.ndarray, radius: float, look: str) -> str:
    ends = pairwise(points)
    return "".join(
        f'<geom type="capsule" size="{radius:.5g}" fromto="{numbers(*a, *b)}" {look}/>' for a, b in ends
    )


def _body(name: str, place: str, *elements: str) -> str:
    return f'<body name="{name}" {place}><freejoint/>{"".join(elements)}</body>'


def _cavity(name: str, kind: str, floor: float, mouth: float, *half: float) -> str:
    size = numbers(*half, (mouth - floor) / 2)
    return f'<site name="{name}" type="{kind}" size="{size}" pos="0 0 {(floor + mouth) / 2:.5g}" group="4"/>'


def cup(name: str, colour: str, layout: parts.Layout, handle: bool = False) -> str:
    rng = layout.rng
    rim, height, look = rng.uniform(0.034, 0.044), rng.uniform(0.07, 0.095), _look(colour, rng, 1400)
    foot, out = rim * rng.uniform(0.82, 1), rim + rng.uniform(0.024, 0.03)
    loop = np.array(
        [(rim, 0, 0.8 * height), (out, 0, 0.73 * height), (out, 0, 0.35 * height), (foot, 0, 0.25 * height)]
    )
    return _body(
        name,
        layout.place((out if handle else rim) + 0.015, 0.17),
        _cavity(name, "cylinder", 0.006, height + 0.003, rim - 0.002),
        _vessel(foot, rim, height, 0.004, look),
        _chain(loop, 0.005, look) if handle else "",
    )


def plate(name: str, colour: str, layout: parts.Layout) -> str:
    rng = layout.rng
    rim, height = rng.uniform(0.08, 0.1), rng.uniform(0.012, 0.018)
    dish = _vessel(rim - rng.uniform(0.02, 0.028), rim, height, 0.004, _look(colour, rng, 1800))
    return _body(name, layout.place(rim + 0.01, 0.15), dish)


def basket(name: str, colour: str, layout: parts.Layout, holding: str) -> str:
    """With a block of the colour `holding` somewhere in it."""
    rng = layout.rng
    x, y, z = rng.uniform((0.08, 0.06, 0.045), (0.11, 0.08, 0.075))
    look, place = _look(colour, rng, 900), layout.place(np.hypot(x, y), 0.12)
    walls = [parts.box((-x, -y, 0), (x, y, 0.005), look)]
    for side in (-1, 1):
        walls.append(parts.box((side * x, -y, 0), (side * (x - 0.005), y, z), look))
        walls.append(parts.box((-x, side * y, 0), (x, side * (y - 0.005), z), look))
    site = _cavity(name, "box", 0.005, z, x - 0.005, y - 0.005)
    spot = f'pos="{numbers(*rng.uniform(-1, 1, 2) * (x - 0.035, y - 0.035), 0.005)}" euler="0 0 {rng.uniform(0, 90):.1f}"'
    block = _body(
        f"{holding}_block",
        spot,
        parts.box((-0.017, -0.017, 0), (0.017, 0.017, 0.03), _look(holding, rng, 600)),
    )
    return f"{_body(name, place, site, *walls)}<frame {place}>{block}</frame>"


def banana(name: str, layout: parts.Layout) -> str:
    rng = layout.rng
    radius, bend, length = rng.uniform(0.014, 0.018), rng.uniform(0.09, 0.14), rng.uniform(0.09, 0.12)
    angles = np.linspace(-1, 1, 5) * length / bend / 2
    spine = np.c_[bend * np.sin(angles), bend * (1 - np.cos(angles)), np.full(5, radius)]
    return _body(name, layout.place(length / 2 + 0.025), _chain(spine, radius, _look("yellow", rng, 600)))


def _lying(name: str, layout: parts.Layout, look: str, *sections: tuple[float, float]) -> str:
    """Cylinders end to end along x, each a radius and a length. The first has the body's name."""
    ends = np.cumsum([0, *(length for _, length in sections)])
    ends, names = ends - ends[-1] / 2, [name, *(f"{name}{i}" for i in range(1, len(sections)))]
    geoms = [
        f"""<geom name="{own}" type="cylinder" size="{numbers(radius, length / 2)}" euler="0 90 0" condim="6" {look}
              pos="{numbers(start + length / 2, 0, sections[0][0])}"/>"""
        for own, start, (radius, length) in zip(names, ends, sections, strict=False)
    ]
    return _body(name, layout.place(ends[-1] + 0.015, 0.17), *geoms)


def pen(name: str, colour: str, layout: parts.Layout) -> str:
    rng = layout.rng
    return _lying(name, layout, _look(colour, rng, 600), (rng.uniform(0.007, 0.01), rng.uniform(0.12, 0.145)))


def fallen_bottle(name: str, colour: str, layout: parts.Layout) -> str:
    rng = layout.rng
    radius, length = rng.uniform(0.022, 0.029), rng.uniform(0.09, 0.12)
    sections = (radius, length), (0.75 * radius, 0.012), (0.45 * radius, rng.uniform(0.03, 0.04))
    return _lying(name, layout, _look(colour, rng, 450), *sections)


def shelf(name: str, colour: str, layout: parts.Layout) -> str:
    """A board on two sides, fixed to the table."""
    rng = layout.rng
    x, y, z = rng.uniform((0.09, 0.05, 0.07), (0.12, 0.065, 0.12))
    look = _look(colour, rng, 600)
    sides = (parts.box((side * x, -y, 0), (side * (x - 0.012), y, z - 0.012), look) for side in (-1, 1))
    board = parts.box((-x, -y, z - 0.012), (x, y, z), look)
    return f'<body name="{name}" {layout.place(np.hypot(x, y), 0.14)}>{board}{"".join(sides)}</body>'


def carton(name: str, colour: str, layout: parts.Layout) -> str:
    half = layout.rng.uniform((0.03, 0.016, 0.04), (0.042, 0.024, 0.06))
    geom = parts.box(-half * (1, 1, 0), half * (1, 1, 2), _look(colour, layout.rng, 300))
    return _body(name, layout.place(0.065), geom)


def stands_on(model: mujoco.MjModel, data: mujoco.MjData, body: str, support: str) -> bool:
    return judging.upright(data, body) and judging.touching(model, data, body) == {support}


def lies_in(model: mujoco.MjModel, data: mujoco.MjData, body: str, container: str) -> bool:
    """Let go, off the table, with its weight over the cavity and no farther above it than a pen's in a cup."""
    site, frame = model.site(container), data.site(container)
    x, y, z = (data.body(body).xipos - frame.xpos) @ frame.xmat.reshape(3, 3)
    box = site.type[0] == mujoco.mjtGeom.mjGEOM_BOX
    over = abs(x) < site.size[0] and abs(y) < site.size[1] if box else np.hypot(x, y) < site.size[0]
    alone = not judging.touching(model, data, body) & {judging.ROOT, "world"}
    return (
        bool(over and z < site.size[2 if box else 1] + 0.005) and alone and judging.upright(data, container)
    )
