"""The photo, the twin and their difference in depth, side by side."""

from collections.abc import Sequence

import cv2
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.revision.depth_differences import noise
from dworld_cli.twin import render
from dworld_cli.twin.world import World

PANEL_WIDTH = 480
PALE, DEEPEST = 1.5, 6.0
"""The differences at which colour begins and is deepest, in standard deviations of the pixel's noise."""
_OUTLINE = 0, 255, 255
_NEARER, _FARTHER = np.array([33, 102, 172]), np.array([202, 42, 32])
_NO_READING, _NO_BODY, _PAPER = 70, 170, 255


def comparison(twin: Twin, views: Sequence[View], width: int = PANEL_WIDTH) -> bytes:
    """A PNG with one row for each view, of three panels of this `width`."""
    world = World(twin)
    data = world.posed()
    picture = np.vstack(
        [_heading(width), *(np.hstack(panels(world, data, view, width=width)) for view in views)]
    )
    return cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


def panels(
    world: World, data: mujoco.MjData, view: View, fine: bool = False, width: int = PANEL_WIDTH
) -> list[Array]:
    """The photo, the twin and the difference, as RGB. `fine` casts a ray for each pixel.

    For a view without depth, the third is the photo with the twin's outlines.
    """
    camera = view.camera
    stride = max(1, camera.width // width if fine else round(camera.width / width + 0.25))
    size = width, max(1, round(width * camera.height / camera.width))

    def sized(image: Array) -> Array:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)

    rendered = render.render(world, data, view, stride)
    model = render.colour(world, data, view, stride)
    # Scene bodies' outlines would show through the robot.
    model = model if world.robot else np.where(_edges(rendered.body), model // 2, model)
    photo = sized(view.rgb if view.image else np.full_like(model, _NO_READING))
    if view.counts is None:
        bodies = cv2.resize(rendered.body.astype(np.int32), size, interpolation=cv2.INTER_NEAREST)
        return [photo, sized(model), np.where(_edges(bodies), np.array(_OUTLINE, np.uint8), photo)]
    return [photo, sized(model), sized(_difference(rendered.depth, view.depth[::stride, ::stride]))]


def _edges(bodies: Array) -> Array:
    """(H, W, 1) between bodies, so that two of one colour read as two."""
    edge = (np.diff(bodies, axis=0, append=bodies[-1:]) != 0) | (np.diff(bodies, append=bodies[:, -1:]) != 0)
    return edge[..., None]


def _difference(rendered: Array, measured: Array) -> Array:
    deviations = np.nan_to_num((rendered - measured) / noise(rendered, measured), posinf=0)[..., None]
    share = np.clip((np.abs(deviations) - PALE) / (DEEPEST - PALE), 0, 1)
    image = (_PAPER + share * (np.where(deviations < 0, _NEARER, _FARTHER) - _PAPER)).astype(np.uint8)
    image[np.isinf(rendered)] = _NO_BODY
    image[np.isnan(measured)] = _NO_READING
    return image


def _heading(width: int) -> Array:
    strip = np.full((44, 3 * width, 3), _PAPER, np.uint8)

    def write(text: str, x: int, y: int) -> int:
        cv2.putText(strip, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (30, 30, 30), 1, cv2.LINE_AA)
        return x + cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)[0][0]

    legend: dict[str, ArrayLike] = {
        f"twin nearer by {DEEPEST:g} x noise": _NEARER,
        "twin farther": _FARTHER,
        "no depth, or the robot": _NO_READING,
        "no body in the twin": _NO_BODY,
        "twin's outline": _OUTLINE,
    }
    x = 6
    for text, colour in legend.items():
        strip[5:17, x : x + 12] = colour
        x = write(text, x + 16, 16) + 18
    for i, text in enumerate(("photo", "twin", "difference in depth (white: within noise)")):
        write(text, i * width + 6, 38)
    return strip
