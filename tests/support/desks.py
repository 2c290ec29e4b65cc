"""Rendered rooms with a table and things on it, and the score of a twin against a labelled frame."""

import runpy
from types import SimpleNamespace

import mujoco
import numpy as np
from running import ROOT
from scipy.optimize import linear_sum_assignment

from dworld_cli.formats.observation import Intrinsics
from dworld_cli.twin.render import render
from dworld_cli.twin.world import World

SAMPLE = ROOT / "examples" / "desk"
studio = SimpleNamespace(**runpy.run_path(str(SAMPLE / "make.py")))
SMALL = Intrinsics(width=320, height=240, fx=280, fy=280, cx=161, cy=118)
TABLE = "<geom type='box' size='0.5 0.35 0.02' pos='0 0 -0.02' rgba='0.7 0.6 0.5 1'/>"
FLOOR = "<geom type='plane' size='5 5 0.1' pos='0 0 -0.72' rgba='0.4 0.4 0.4 1'/>"


def text(*values):
    return " ".join(f"{value:.5f}" for value in values)


def thing(shape, size, pos, rgb=(0.8, 0.2, 0.2), euler=(0, 0, 0)):
    """A free body. A `bowl` has radius, height and foot, a `tray` three half sizes; both stand on `pos`."""
    colour = f"rgba='{text(*rgb)} 1'"
    if shape == "bowl":
        radius, height, foot = size
        slant, lean = np.hypot(radius - foot, height) / 2, np.degrees(np.arctan2(radius - foot, height))
        geoms = f"""<geom type='cylinder' size='{foot} 0.002' pos='0 0 0.002' {colour}/>
            <replicate count='30' euler='0 0 12'>
              <geom type='box' size='0.002 {0.105 * radius} {slant - 0.001}' euler='0 {lean} 0' {colour}
                pos='{(radius + foot) / 2 - 0.002} 0 {height / 2 + 0.001}'/>
            </replicate>"""
    elif shape == "tray":
        x, y, z = size
        boxes = [(x, y, 0.002, 0, 0, 0.002)]
        boxes += [wall for s in (-1, 1) for wall in ((0.003, y, z, s * x, 0, z), (x, 0.003, z, 0, s * y, z))]
        geoms = "".join(
            f"<geom type='box' size='{text(*b[:3])}' pos='{text(*b[3:])}' {colour}/>" for b in boxes
        )
    else:
        geoms = f"<geom type='{shape}' size='{text(*size)}' {colour}/>"
    return f"<body pos='{text(*pos)}' euler='{text(*euler)}'><freejoint/>{geoms}</body>"


def room(*parts):
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{''.join(parts)}</worldbody></mujoco>")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return model, data


def random_things(rng, count):
    """Boxes, cans, balls and containers, some stacked, none overlapping."""
    things, taken = [], []
    while len(taken) < count:
        shape = rng.choice(
            ["box", "box", "stack", "cylinder", "lying", "sphere", "bowl", "tray", "ellipsoid"]
        )
        x, y, z = rng.uniform(0.02, [0.07, 0.05, 0.07])
        reach = {"bowl": x + 0.025, "tray": np.hypot(x + 0.03, y + 0.03)}.get(shape, np.hypot(x, y))
        spot, yaw, rgb = rng.uniform(-1, 1, 2) * [0.3, 0.22], rng.uniform(0, 180), rng.uniform(0.1, 0.9, 3)
        if any(np.linalg.norm(spot - other) < reach + radius for other, radius in taken):
            count -= rng.random() < 0.02
            continue
        taken.append((spot, reach))
        kind, size, height, euler = {
            "box": ("box", (x, y, z), z, (0, 0, yaw)),
            "stack": ("box", (x + 0.01, y + 0.01, z / 2), z / 2, (0, 0, yaw)),
            "cylinder": ("cylinder", (y, z), z, (0, 0, 0)),
            "lying": ("cylinder", (0.8 * y, x), 0.8 * y, (90, yaw, 0)),
            "sphere": ("sphere", (y,), y, (0, 0, 0)),
            "ellipsoid": ("ellipsoid", (x, y, 0.018), 0.018, (0, 0, yaw)),
            "bowl": ("bowl", (reach, z + 0.02, reach * rng.uniform(0.55, 1)), 0, (0, 0, 0)),
            "tray": ("tray", (x + 0.03, y + 0.03, 0.01 + z / 3), 0, (0, 0, yaw)),
        }[shape]
        things.append(thing(kind, size, (*spot, height), rgb, euler))
        if shape == "stack":
            things.append(
                thing("box", (0.7 * x, 0.7 * y, 0.02), (*spot, z + 0.02), 1 - rgb, (0, 0, yaw + 30))
            )
    return things


def random_background(rng):
    """A floor, table legs, walls that may touch the table, and furniture."""
    back, side = 0.4 + rng.choice([0, 0.05, 0.6, 1.2]), 0.55 + rng.choice([0, 0.4, 1.5])
    boxes = [(3, 0.05, 1.5, 0, back, 0.7), (0.05, 3, 1.5, side, 0, 0.7)]
    boxes += [(0.025, 0.025, 0.34, x, y, -0.38) for x in (-0.45, 0.45) for y in (-0.3, 0.3)]
    for x, y in ((-0.3, back - 0.25), (0.3, back - 0.3)) * int(back > 0.9) + ((-0.9, 0.1),):
        half = rng.choice([0.2, 0.36, 0.45, 0.8])
        boxes += [(0.25, 0.2, half, x, y, half - 0.72), (0.06, 0.05, 0.06, x, y, 2 * half - 0.66)]
    return FLOOR + "".join(f"<geom type='box' size='{text(*b[:3])}' pos='{text(*b[3:])}'/>" for b in boxes)


def random_frame(seed, camera=SMALL, noise=0.15, count=5):
    """A view at its true pose, and the labels of the things on the table."""
    rng = np.random.default_rng(seed)
    scene = room(TABLE, random_background(rng), *random_things(rng, count))
    bearing, rise, distance = (
        rng.uniform(-0.45, 0.45),
        np.radians(rng.uniform(22, 80)),
        rng.uniform(0.65, 1.15),
    )
    eye = distance * np.array([np.sin(bearing) * np.cos(rise), -np.cos(bearing) * np.cos(rise), np.sin(rise)])
    pose = studio.looking(eye, (0, rng.uniform(0, 0.15), 0.03), rng.normal(0, 0.08))
    return studio.photograph(*scene, camera, pose, noise, seed)


def score(twin, view, labels=None):
    """Objects, drift in a second and median depth error; with labels, overlap F and the share found."""
    world = World(twin)
    data = world.posed()
    seen, valid = render(world, data, view), np.isfinite(view.depth)
    free = [world.body(name) for name in world.free]
    ours = np.where(valid & np.isin(seen.body, free), seen.body, 0)
    theirs = ours if labels is None else labels * valid
    result = {"objects": len(free), "depth_mm": 1e3 * np.median(np.abs(seen.depth - view.depth)[theirs > 0])}
    if labels is not None:
        counts = np.zeros((ours.max() + 1, theirs.max() + 1))
        np.add.at(counts, (ours, theirs), 1)
        both, sizes = counts[1:, 1:], (counts.sum(1)[1:], counts.sum(0)[1:])
        f = 2 * both / np.maximum(np.add.outer(*sizes), 1)
        match = linear_sum_assignment(-f)
        result["overlap_f"] = 2 * both[match].sum() / sum(size.sum() for size in sizes)
        result["found"] = (f[match] >= 0.75).sum() / np.count_nonzero(sizes[1])

    def tips():
        axes = data.geom_xmat.reshape(-1, 3, 3) * world.model.geom_aabb[:, None, 3:]
        return data.geom_xpos[..., None] + np.concatenate([axes, -axes], 2)

    before = tips()
    mujoco.mj_step(world.model, data, round(1 / world.model.opt.timestep))
    return result | {"drift_mm": 1e3 * np.linalg.norm(tips() - before, axis=1).max()}
