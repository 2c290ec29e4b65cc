"""Scenes as plain MJCF that are built unlike the bundled ones: other toasters, racks, bowls and tables."""

from itertools import pairwise

import numpy as np

from dworld_cli.simulator.scenes import parts
from dworld_cli.simulator.scenes.parts import box, numbers


def _paint(rng, *names):
    return f'rgba="{parts.rgba(parts.COLOURS[rng.choice(names or list(parts.COLOURS))], rng)}"'


def _room(rng, *bodies):
    colour = [
        (0.62, 0.55, 0.47),
        (0.45, 0.47, 0.48),
        (0.85, 0.85, 0.82),
        (0.2, 0.2, 0.22),
        (0.55, 0.38, 0.22),
    ]
    top = ['type="box" size="0.6 0.38 0.02" pos="0 0 -0.02"', 'type="plane" size="2 2 0.1"'][rng.integers(2)]
    return f"""<mujoco><worldbody>
      <light directional="true" pos="0 0 2" dir="{numbers(*rng.uniform(-0.7, 0.7, 2), -1)}"/>
      <geom {top} rgba="{parts.rgba(colour[rng.integers(5)], rng)}"/>{"".join(bodies)}
    </worldbody></mujoco>"""


def _clutter(layout, count):
    rng, bodies = layout.rng, []
    for _ in range(count):
        r = rng.uniform(0.018, 0.03)
        paint = _paint(rng, "purple", "white", "grey", "yellow", "black")
        shapes = [
            f'<geom type="sphere" size="{r}" pos="0 0 {r}" {paint}/>',
            f'<geom type="cylinder" size="{r} 0.05" pos="0 0 0.05" {paint}/>',
            f'<geom type="box" size="{1.5 * r} {r} 0.012" pos="0 0 0.012" {paint}/>',
            f"""<geom type="cylinder" size="{r} 0.04" pos="0 0 0.04" {paint}/>
                <geom type="cylinder" size="0.01 0.02" pos="0 0 0.1" {paint}/>""",
            f'<geom type="capsule" size="0.014" fromto="{-r} 0 0.014 {r} 0 0.014" {paint}/>',
        ]
        place = layout.place(r + 0.008, 0.22)
        bodies.append(f"<body {place}><freejoint/>{shapes[rng.integers(5)]}</body>")
    return "".join(bodies)


def _toaster(layout, bread):
    rng = layout.rng
    length, width = bread[0] / 2 + rng.uniform(0.008, 0.025), bread[1] / 2 + rng.uniform(0.004, 0.01)
    slots = [0.0] if rng.random() < 0.5 else np.array([-1, 1]) * (width + rng.uniform(0.005, 0.014))
    x, y = length + rng.uniform(0.01, 0.03), slots[-1] + width + rng.uniform(0.012, 0.04)
    top = rng.uniform(0.11, 0.19)
    support, shell = top - bread[2] * rng.uniform(0.5, 0.7), _paint(rng)
    ys = [-y, *(edge for middle in slots for edge in (middle - width, middle + width)), y]
    geoms = [
        box((-length, a, 0.012), (length, b, top), shell) for a, b in zip(ys[::2], ys[1::2], strict=True)
    ]
    geoms += [box((side * length, -y, 0.012), (side * x, y, top), shell) for side in (-1, 1)]
    plinth = rng.choice([0, 0.004])
    geoms.append(
        box((-x - plinth, -y - plinth, 0), (x + plinth, y + plinth, 0.012), _paint(rng, "black", "grey"))
    )

    axis, side, out = rng.choice(2, p=[0.65, 0.35]), rng.choice([-1, 1]), rng.uniform(0.018, 0.035)
    normal, along = side * np.eye(3)[axis], np.eye(3)[1 - axis]
    root = normal * ((x, y)[axis] + 0.001) + along * rng.uniform(-0.4, 0.4) * (y, x)[axis]
    root[2] = top - rng.uniform(0.025, 0.045)
    grip = (shell if rng.random() < 0.4 else _paint(rng, "black", "red", "white")) + ' mass="0.02"'
    half = along * rng.uniform(0.01, 0.022) + [0, 0, rng.uniform(0.003, 0.008)]
    handle = [
        box(root - half, root + half + out * normal, grip),
        box(root - half, root + half + out * normal, grip),
        f"""<geom type="sphere" size="0.012" pos="{numbers(*root + out * normal)}" {grip}/>
            <geom type="cylinder" size="0.003" fromto="{numbers(*root, *root + out * normal)}" {grip}/>""",
        f'<geom type="cylinder" size="0.011" fromto="{numbers(*root, *root + out * normal)}" {grip}/>',
    ][rng.integers(4)]
    if rng.random() < 0.4:
        dial = np.array([-x if axis == 0 and side > 0 else x, 0, 0.04])
        ends = numbers(*dial, *dial + np.sign(dial) * [0.012, 0, 0])
        geoms.append(f'<geom type="cylinder" size="0.012" fromto="{ends}" {_paint(rng, "black")}/>')
    half = np.array([length - 0.001, width - 0.001, 0.0025])
    middles = [np.array([0, middle, support - 0.0025]) for middle in slots]
    plates = [box(middle - half, middle + half, 'mass="0.02"') for middle in middles]
    place = layout.place(np.hypot(x, y) + 0.025, 0.14)
    return f"""<body name="toaster" {place}>{"<freejoint/>" * rng.integers(2)}
      <site name="slot" group="4" type="box" size="{numbers(length, width, top / 2)}"
            pos="{numbers(0, slots[0], top / 2)}"/>
      {"".join(geoms)}
      <body name="carriage">
        <joint name="lever" type="slide" axis="0 0 -1"
               range="0 {min(rng.uniform(0.02, 0.05), support - 0.02)}"
               damping="8" armature="0.1" frictionloss="3" solimpfriction="0.999 0.9999 0.001"/>
        {plates[0]}{handle}{"".join(plates[1:])}
      </body></body>"""


def _rack(layout, bread):
    rng, place = layout.rng, layout.place(0.075, 0.18)
    x, gap, high = bread[0] / 2, bread[1] / 2 + rng.uniform(0.001, 0.004), rng.uniform(0.025, 0.055)
    floor, paint = rng.uniform(0.004, 0.015), _paint(rng, "grey", "white", "black", "blue")
    geoms = [box((-x - 0.005, -0.035, 0), (x + 0.005, 0.035, floor), paint)]
    kind, lean = rng.integers(4), 0.0
    for side in (-1, 1):
        if kind == 0:
            geoms.append(box((-x - 0.005, side * gap, floor), (x + 0.005, side * 0.035, high), paint))
        elif kind == 1:
            geoms.append(box((-0.6 * x, side * gap, floor), (0.6 * x, side * (gap + 0.004), high), paint))
        else:
            y = side * (gap + 0.003)
            rods = [(end, y, floor, end, y, high) for end in (-0.7 * x, 0.7 * x)]
            rods += [(-0.7 * x, y, high, 0.7 * x, y, high)] * int(kind == 3)
            geoms += [f'<geom type="capsule" size="0.003" fromto="{numbers(*rod)}" {paint}/>' for rod in rods]
    if rng.random() < 0.3:
        lean = min(np.degrees((gap - bread[1] / 2) / high), 12)
    crust = [(0.85, 0.62, 0.33), (0.93, 0.83, 0.6), (0.6, 0.4, 0.2)][rng.integers(3)]
    return f"""<body name="rack" {place}>{"<freejoint/>" * rng.integers(2)}{"".join(geoms)}</body>
      <body name="bread" {place}><freejoint/><frame pos="0 0 {floor + 0.001}" euler="{lean} 0 0">
        <geom name="bread" type="box" size="{numbers(*bread / 2)}" pos="0 0 {bread[2] / 2}" mass="0.03"
              rgba="{parts.rgba(crust, rng)}"/></frame></body>"""


def toaster(rng):
    layout, bread = parts.Layout(rng), rng.uniform((0.075, 0.01, 0.08), (0.115, 0.025, 0.12))
    return _room(rng, _toaster(layout, bread), _rack(layout, bread), _clutter(layout, rng.integers(1, 4)))


def _bowl(layout):
    rng, kind = layout.rng, layout.rng.integers(4)
    rim, height, wall = rng.uniform(0.05, 0.085), rng.uniform(0.03, 0.065), rng.uniform(0.0015, 0.005)
    paint, count = _paint(rng, "white", "yellow", "grey", "black", "blue"), (4, 8, 24, 20)[kind]
    # A square dish, an octagon, a straight pot, and a round-bottomed bowl.
    angles = np.linspace(0.5, np.pi / 2, 4)
    profile = [(rim * np.sin(a), height * (1 - np.cos(a) / np.cos(0.5)) + 0.003) for a in angles]
    profile = profile if kind == 3 else [(rim, 0), (rim, height)]
    geoms = [f'<geom type="cylinder" size="{profile[0][0] * 1.02} 0.003" pos="0 0 0.003" {paint}/>']
    geoms = [box((-rim, -rim, 0), (rim, rim, 0.005), paint)] if kind == 0 else geoms
    for i in range(count):
        for (r0, z0), (r1, z1) in pairwise(profile):
            size = numbers(wall, (r1 + wall) * np.tan(np.pi / count), np.hypot(r1 - r0, z1 - z0) / 2)
            geoms.append(f"""<frame euler="0 0 {360 * i / count}"><geom type="box" size="{size}" {paint}
              pos="{numbers((r0 + r1) / 2, 0, (z0 + z1) / 2)}"
              euler="0 {np.degrees(np.arctan2(r1 - r0, z1 - z0))} 0"/>
              </frame>""")
    return f"""<body name="bowl" {layout.place(rim * (1.45 if kind == 0 else 1.1), 0.15)}>{"".join(geoms)}
      <site name="bowl" type="cylinder" size="{numbers(rim, height / 2)}"
            pos="0 0 {height / 2}" group="4"/></body>"""


def _blocks(layout):
    rng, bodies = layout.rng, []
    for colour in ("red", "green", "blue"):
        half = rng.uniform(0.011, 0.025) * rng.uniform(0.85, 1.15, 3)
        place = layout.place(np.hypot(*half[:2]) + 0.001, 0.12)
        bodies.append(f"""<body name="{colour}_block" {place}><freejoint/>
          <geom name="{colour}_block" type="box" size="{numbers(*half)}" pos="0 0 {half[2]}"
                {_paint(rng, colour)}/>
        </body>""")
    return "".join(bodies)


def bowl(rng):
    layout = parts.Layout(rng)
    return _room(rng, _bowl(layout), _blocks(layout), _clutter(layout, rng.integers(0, 3)))
