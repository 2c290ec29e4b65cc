"""The pictures that agents are shown, each as a JPEG file."""

import io
from collections.abc import Mapping, Sequence
from itertools import pairwise

import cv2
import numpy as np
from PIL import Image

from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import Intrinsics, View, encode_image
from dworld_cli.robot import geometry
from dworld_cli.toolkit.figures import png
from dworld_cli.twin import render

LONGEST_SIDE = 1568
"""Providers scale down, or refuse, what is larger."""
TICK_PX = 50
MAP_CELLS = 280
STILLS = 6


def shown(file: bytes) -> bytes:
    """A PNG or JPEG file from anywhere, written anew."""
    try:
        with Image.open(io.BytesIO(file), formats=("PNG", "JPEG")) as image:
            limits.require(image.width * image.height, limits.IMAGE_PIXELS, "pixels")
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            return encode_image(np.asarray(image.convert("RGB")))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadInput("not a readable PNG or JPEG image") from error


def _label(image: Array, text: str, x: float, y: float) -> None:
    for colour, shift in ((0, 0, 0), 1), ((255, 255, 0), 0):
        cv2.putText(image, text, (int(x) + shift, int(y) + shift), cv2.FONT_HERSHEY_SIMPLEX, 0.4, colour)


def photo(view: View, box: Sequence[int] | None = None) -> bytes:
    """A camera's image, or the part (left, top, right, bottom) enlarged, with its pixel coordinates."""
    left, top, right, bottom = box or (0, 0, view.camera.width, view.camera.height)
    if not (0 <= left < right <= view.camera.width and 0 <= top < bottom <= view.camera.height):
        raise BadInput(f"the box must lie in the {view.camera.width}x{view.camera.height} image")
    longest = max(right - left, bottom - top)
    scale = (800 if box else min(longest, LONGEST_SIDE)) / longest
    size = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
    image = cv2.resize(view.rgb[top:bottom, left:right], size, interpolation=cv2.INTER_CUBIC)
    step = next(step for step in (5, 10, 20, 50, 100, 200, 500) if step * scale >= TICK_PX)
    for u in range(left // step * step + step, right, step):
        image[:6, int((u - left) * scale)] = 255, 255, 0
        _label(image, str(u), (u - left) * scale - 10, 18)
    for v in range(top // step * step + step, bottom, step):
        image[int((v - top) * scale), :6] = 255, 255, 0
        _label(image, str(v), 8, (v - top) * scale + 4)
    return encode_image(image)


def contact_sheet(crops: Mapping[str, Array]) -> bytes:
    """Square pictures in rows, each under its name."""
    side, strip = 160, 16
    columns = max(1, min(len(crops), 8))
    sheet = np.zeros((max(1, -(-len(crops) // columns)) * (side + strip), columns * side, 3), np.uint8)
    for i, (name, crop) in enumerate(crops.items()):
        top, left = i // columns * (side + strip) + strip, i % columns * side
        sheet[top : top + side, left : left + side] = cv2.resize(
            crop, (side, side), interpolation=cv2.INTER_AREA
        )
        _label(sheet, name, left + 2, top - 4)
    return encode_image(sheet)


def from_above(views: Sequence[View], low: Sequence[float], high: Sequence[float]) -> bytes:
    """The measured colour and height over the rectangle from `low` to `high` (x, y), with axes."""
    from matplotlib.figure import Figure

    cell = max(high[0] - low[0], high[1] - low[1]) / MAP_CELLS
    shape = int((high[1] - low[1]) / cell) + 1, int((high[0] - low[0]) / cell) + 1
    heights, colours = np.full(shape, np.nan), np.zeros((*shape, 3), np.uint8)
    for view in views:
        points = view.points().reshape(-1, 3)
        inside = np.flatnonzero(np.all((points[:, :2] >= low[:2]) & (points[:, :2] < high[:2]), axis=1))
        inside = inside[np.argsort(points[inside, 2])]
        columns, rows = ((points[inside, :2] - low[:2]) / cell).astype(int).T
        higher = ~(points[inside, 2] < heights[rows, columns])
        heights[rows[higher], columns[higher]] = points[inside[higher], 2]
        colours[rows[higher], columns[higher]] = (
            view.rgb.reshape(-1, 3)[inside[higher]] if view.image else 128
        )
    # Far from a camera its pixels are wider than a cell.
    gaps, beside = np.isnan(heights), cv2.dilate(np.nan_to_num(heights, nan=-1e3), np.ones((2, 2)))
    heights[gaps] = np.where(beside > -1e3, beside, np.nan)[gaps]
    colours[gaps] = cv2.dilate(colours, np.ones((2, 2)))[gaps]
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    extent = low[0], low[0] + shape[1] * cell, low[1], low[1] + shape[0] * cell
    left.imshow(colours, origin="lower", extent=extent)
    left.set(title="from above (black: no depth)", xlabel="x [m]", ylabel="y [m]")
    figure.colorbar(right.imshow(heights, origin="lower", extent=extent, cmap="turbo"), label="z [m]")
    right.set(title="highest measured point", xlabel="x [m]")
    return shown(png(figure, dpi=100))


def stills(trials: Sequence[GateTrial]) -> list[bytes]:
    """The working gripper in the twin: where each chunk grips or lets go, is refused, and ends."""
    moments = [(trial, action) for trial in trials if trial.rollout for action in _key_actions(trial)]
    chosen = np.unique(np.linspace(0, len(moments) - 1, min(STILLS, len(moments))).round().astype(int))
    tiles = [_still(*moments[i]) for i in chosen]
    if not tiles:
        return []
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % 3 if len(tiles) > 3 else 0)
    return [encode_image(np.vstack([np.hstack(tiles[i : i + 3]) for i in range(0, len(tiles), 3)]))]


def _key_actions(trial: GateTrial) -> list[int]:
    assert trial.stream
    targets = [
        {arm: (target.pos, target.closure) for arm, target in a.arms.items()} for a in trial.chunk.actions
    ]
    gripping = [False] + [
        any(
            arm in before and pos == before[arm][0] and closure != before[arm][1]
            for arm, (pos, closure) in after.items()
        )
        for before, after in pairwise(targets)
    ]
    settled = [i for i, (now, then) in enumerate(pairwise(gripping)) if now and not then]
    refused = [refusal.action for refusal in trial.verdict.refusals if refusal.action is not None]
    return sorted({*settled, *refused, len(trial.stream.ends) - 1})


def _still(trial: GateTrial, action: int) -> Array:
    assert trial.rollout and trial.stream
    world, robot = trial.start.world, trial.start.robot
    qpos = trial.rollout.qpos[trial.stream.ends[action]]
    named = [arm for step in trial.chunk.actions[: action + 1] for arm in step.arms] or robot.arms
    assert world.rig
    pos, quat = (part[0, robot.arms.index(named[-1])] for part in robot.tools(qpos[None, world.rig.qpos]))
    # Across the direction in which the fingers close, so that both show.
    closing = geometry.rotation(quat)[:, 1]
    heading = np.arctan2(closing[1], closing[0]) + np.pi / 3
    forward = np.array([np.cos(heading), np.sin(heading), -0.5]) / np.sqrt(1.25)
    pose = geometry.matrix(pos - 0.45 * forward, geometry.upright_camera(forward))
    camera = Intrinsics(width=360, height=270, fx=400, fy=400, cx=179.5, cy=134.5)
    image = np.ascontiguousarray(render.colour(world, world.posed(qpos), View("still", camera, pose)))
    _label(image, f"{trial.chunk.label[:30]}: action {action}", 4, 14)
    return image
