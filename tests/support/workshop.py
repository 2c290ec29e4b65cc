"""Furniture of other makes than the bundled scenes'. Each function gives MJCF, a task, and a judge of the truth."""

from itertools import pairwise

import numpy as np
from staging import Stage
from true_twins import box

from dworld_cli.toolkit.language.mechanism_words import sought
from dworld_cli.toolkit.perception.mechanisms import writing
from dworld_cli.toolkit.perception.mechanisms.survey import Survey
from dworld_cli.toolkit.perception.pipeline import table_of
from dworld_cli.toolkit.perception.scene.writer import write_twin
from dworld_cli.toolkit.perception.updating import rebuild_twin

WOOD, DARK, STEEL, RED = (
    f'rgba="{rgb} 1"' for rgb in ("0.6 0.45 0.3", "0.15 0.15 0.15", "0.7 0.7 0.7", "0.8 0.1 0.1")
)


def scene(*bodies):
    table = '<geom name="table" type="box" size="0.6 0.4 0.02" pos="0 0 -0.02" rgba="0.5 0.52 0.5 1"/>'
    light = '<light pos="0 0 2" dir="0.2 0.1 -1" directional="true"/>'
    return f"<mujoco><worldbody>{light}{table}{''.join(bodies)}</worldbody></mujoco>"


def placed(name, x, y, degrees, *parts, free=False):
    return f'<body name="{name}" pos="{x} {y} 0" euler="0 0 {degrees}">{"<freejoint/>" * free}{"".join(parts)}</body>'


def block(x, y, z=0.0, name="block", look=RED):
    return placed(
        name, x, y, 0, box((-0.016, -0.016, z), (0.016, 0.016, z + 0.032), look), free=True
    ).replace('euler="0 0 0"', "")


def walls(low, high, thick, *missing, look=WOOD):
    """Of a box, without those at (axis, end)."""
    found = []
    for axis, end in (pair for pair in np.ndindex(3, 2) if pair not in missing):
        corners = np.array([low, high], float)
        corners[1 - end, axis] = corners[end, axis] + thick * (1 - 2 * end)
        found.append(box(*corners, look))
    return "".join(found)


def rod(start, end, radius, look=STEEL):
    return f'<geom type="capsule" size="{radius}" fromto="{" ".join(map(str, (*start, *end)))}" {look}/>'


def bow(x, start, end):
    """A D handle on a front at `x`, between two (y, z)."""
    tips = [(x + 0.03, *start), (x + 0.03, *end)]
    return rod(*tips, 0.005) + "".join(rod((x, *tip[1:]), tip, 0.004) for tip in tips)


def part(name, joint, *geoms):
    return f'<body name="{name}"><joint name="{name}" {joint}/>{"".join(geoms)}</body>'


def tray(name, low, drawn=0.0, travel=0.11):
    """A drawer that starts `drawn` out, for a case that is 0.16 deep and wide."""
    geoms = walls((-0.068 + drawn, -0.068, low), (0.08 + drawn, 0.068, low + 0.05), 0.004, (2, 1))
    geoms += box(
        (0.081 + drawn, -0.078, low - 0.003), (0.093 + drawn, 0.078, low + 0.062), 'rgba="0.85 0.85 0.8 1"'
    )
    joint = f'type="slide" axis="1 0 0" range="{-drawn} {travel - drawn}" damping="6" frictionloss="1"'
    return part(name, joint, geoms, bow(0.093 + drawn, (-0.03, low + 0.03), (0.03, low + 0.03)))


def chest(*drawers, free=False):
    case = walls(
        (-0.08, -0.08, 0),
        (0.08, 0.08, 0.02 + 0.07 * len(drawers)),
        0.008,
        (0, 1),
        look=WOOD + ' density="2500"',
    )
    return placed("chest", 0.13, 0.05, 195, case, *drawers, free=free)


def within(truth, body, holder, half):
    offset = np.subtract(truth["properties"][body]["centre"], truth["bodies"][holder]["pos"])
    return bool(np.linalg.norm(offset[:2]) < half)


def loose_chest():
    """It stands free, and its drawer stops early."""
    task = "open the drawer, put the red block in it and close it"
    mjcf = scene(chest(tray("drawer", 0.012, travel=0.09), free=True), block(-0.05, -0.17))
    return (
        mjcf,
        task,
        lambda truth: truth["joints"]["drawer"] < 0.01 and within(truth, "block", "chest", 0.08),
    )


def open_chest():
    task = "put the red block in the bottom drawer of the cabinet and close it"
    mjcf = scene(chest(tray("upper", 0.082), tray("lower", 0.012, 0.11)), block(-0.05, -0.17))
    return mjcf, task, lambda truth: truth["joints"]["lower"] < -0.1 and within(truth, "block", "chest", 0.08)


def full_chest():
    """The block is in the second drawer that is searched."""
    mjcf = scene(chest(tray("upper", 0.082), tray("lower", 0.012)), block(0.1, 0.042, 0.017))
    return (
        mjcf,
        "take the red block out of the cabinet",
        lambda t: t["properties"]["block"]["centre"][2] < 0.018,
    )


def blocked_chest():
    mjcf = scene(chest(tray("drawer", 0.012)), block(-0.035, 0.0))
    return mjcf, "open the drawer", lambda truth: truth["joints"]["drawer"] > 0.09


def _cupboard(degrees=0):
    case = walls((-0.08, -0.1, 0), (0.08, 0.1, 0.22), 0.01, (0, 1), look='rgba="0.85 0.85 0.8 1"')
    joint = f'<joint name="door" axis="0 0 1" range="{-degrees} {110 - degrees}" damping="0.05" frictionloss="0.02"/>'
    leaf = box((-0.005, -0.2, 0.006), (0.005, 0, 0.22), WOOD) + bow(0.005, (-0.17, 0.09), (-0.17, 0.15))
    door = f'<body name="door" pos="0.087 0.1 0" euler="0 0 {degrees}">{joint}{leaf}</body>'
    return placed("cupboard", -0.14, -0.02, 10, case, door)


def open_cupboard():
    task = "put the red block in the cupboard and close the door"
    mjcf = scene(_cupboard(80), block(0.12, -0.18))
    return (
        mjcf,
        task,
        lambda truth: truth["joints"]["door"] < -1.3 and within(truth, "block", "cupboard", 0.08),
    )


def open_oven():
    """Its thick door stands wide open, hinged at the back corner, and a panel is beside it."""
    case = walls((-0.08, -0.1, 0), (0.08, 0.1, 0.18), 0.012, (0, 1), look='rgba="0.85 0.85 0.8 1"')
    case += box((-0.08, -0.16, 0), (0.105, -0.1, 0.18), 'rgba="0.85 0.85 0.8 1"')
    joint = '<joint name="door" axis="0 0 1" range="-100 10" damping="0.05" frictionloss="0.02"/>'
    leaf = box((0, -0.198, 0.006), (0.024, 0, 0.18), WOOD) + bow(0.024, (-0.17, 0.07), (-0.17, 0.14))
    door = f'<body name="door" pos="0.081 0.1 0" euler="0 0 100">{joint}{leaf}</body>'
    return (
        scene(placed("oven", -0.14, -0.02, 10, case, door)),
        "close the door",
        lambda t: t["joints"]["door"] < -1.68,
    )


def casket():
    """Its hinged lid has a tab at the front, and no friction to speak of."""
    lid = box((-0.06, -0.08, 0.071), (0.06, 0.08, 0.079), WOOD) + box(
        (0.06, -0.02, 0.069), (0.09, 0.02, 0.079), DARK
    )
    hinge = 'axis="0 -1 0" pos="-0.06 0 0.075" range="0 115" damping="0.01"'
    case = placed(
        "casket",
        0.0,
        0.08,
        -70,
        walls((-0.06, -0.08, 0), (0.06, 0.08, 0.07), 0.006, (2, 1)),
        part("lid", hinge, lid),
    )
    task = "put the red block in the box and close the lid"
    return (
        scene(case, block(-0.18, -0.12)),
        task,
        lambda t: t["joints"]["lid"] < 0.1 and within(t, "block", "casket", 0.07),
    )


def tin():
    """It stands free, its lid lifts off, and a block lies on that."""
    case = placed(
        "tin", 0.05, 0.05, 20, walls((-0.07, -0.07, 0), (0.07, 0.07, 0.06), 0.005, (2, 1)), free=True
    )
    knob = f'<geom type="cylinder" size="0.011 0.014" pos="0 0 0.08" {DARK}/>'
    lid = placed(
        "lid",
        0.05,
        0.05,
        20,
        box((-0.073, -0.073, 0.06), (0.073, 0.073, 0.066), STEEL + ' density="400"'),
        knob,
        free=True,
    )
    lying = block(0.075, 0.105, 0.066, "other", 'rgba="0.1 0.2 0.8 1"')

    def judge(truth):
        return within(truth, "block", "tin", 0.065) and within(truth, "lid", "tin", 0.012)

    return scene(case, lid, lying, block(-0.15, -0.12)), "put the red block in the box and close it", judge


def _spinning(axis, pos, *geoms):
    return part(
        "valve", f'axis="{axis}" pos="{pos}" range="-180 180" damping="0.05" frictionloss="0.05"', *geoms
    )


def wheel():
    rim = [(0.04 * np.cos(a), 0.04 * np.sin(a), 0.08) for a in np.linspace(0, 2 * np.pi, 13)]
    geoms = [rod(a, b, 0.005, RED) for a, b in pairwise(rim)]
    geoms += [rod((0, 0, 0.08), end, 0.004, RED) for end in rim[:12:4]]
    post = f'<geom type="cylinder" size="0.012 0.036" pos="0 0 0.036" {STEEL}/>' + box(
        (-0.04, -0.04, 0), (0.04, 0.04, 0.012), STEEL
    )
    mjcf = scene(placed("tap", -0.08, 0.05, 25, post, _spinning("0 0 1", "0 0 0", *geoms)), block(0.1, -0.1))
    return (
        mjcf,
        "turn the valve a quarter turn clockwise",
        lambda t: abs(t["joints"]["valve"] + np.pi / 2) < 0.17,
    )


def wall_valve():
    lever = rod((0.02, 0, 0.12), (0.05, 0, 0.12), 0.007) + box(
        (0.045, -0.012, 0.112), (0.06, 0.07, 0.128), RED
    )
    post = box((-0.02, -0.09, 0), (0.012, 0.09, 0.21), WOOD)
    mjcf = scene(placed("panel", 0.08, 0, 170, post, _spinning("1 0 0", "0 0 0.12", lever)))
    return (
        mjcf,
        "turn the handle 90 degrees counterclockwise",
        lambda t: abs(t["joints"]["valve"] - np.pi / 2) < 0.17,
    )


def bell():
    """Its button stays down."""
    cap = f'<geom type="cylinder" size="0.015 0.008" pos="0.01 0 0.048" {RED}/>'
    button = part(
        "button",
        'type="slide" axis="0 0 -1" range="0 0.008" frictionloss="2" damping="5" solimpfriction="0.999 0.9999 0.001"',
        cap,
    )
    case = placed("bell", 0.1, 0.05, 30, box((-0.05, -0.04, 0), (0.05, 0.04, 0.04), STEEL), button)
    mjcf = scene(case).replace(
        "</mujoco>", '<contact><exclude body1="bell" body2="button"/></contact></mujoco>'
    )
    return mjcf, "press the button", lambda truth: truth["joints"]["button"] > 0.007


def staged(make, folder):
    """A stage with one of the scenes above, and its task."""
    mjcf, task, _ = make()
    return Stage.of(lambda rng: mjcf, 1, folder), task


def surveyed(stage, task):
    """Sense's survey for a task, after the looks that it asks for."""
    views, room = stage.observe().views, stage.robot.profile.workspace
    for _ in range(2):
        survey = Survey(views, 0.0, room, sought(task))
        views = views + [view for viewpoint in survey.viewpoints() if (view := stage.look(viewpoint))]
        if survey.mechanisms:
            break
    return Survey(views, 0.0, room, sought(task))


def twin_of(survey):
    """With the mechanisms and all that stands around them."""
    bare, found = write_twin(table_of(survey.views), []), survey.mechanisms
    rest = rebuild_twin(survey.views, writing.with_stand_ins(bare, found, {}))
    return writing.with_mechanisms(writing.without_bodies(rest, writing.bodies_of(found)), found, {})
