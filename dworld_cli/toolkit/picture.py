"""The photo, the twin and their difference in depth, side by side."""

from collections.abc import Sequence

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.twin import Twin
from dworld_cli.twin import render
from dworld_cli.twin.world import World

PANEL_WIDTH = 480
FULL_SCALE = 0.01
"""The difference [m] at which the colour is deepest."""
_NEARER, _FARTHER = np.array([33, 102, 172]), np.array([202, 42, 32])
_NO_READING, _NO_BODY, _PAPER = 70, 170, 255


def comparison(twin: Twin, views: Sequence[View]) -> bytes:
    """A PNG with one row for each view."""
    world = World(twin)
    data = world.posed()
    picture = np.vstack([_heading(), *(np.hstack(panels(world, data, view)) for view in views)])
    return cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


def panels(world: World, data: mujoco.MjData, view: View, fine: bool = False) -> list[Array]:
    """The photo, the twin and the difference, as RGB of `PANEL_WIDTH`. `fine` casts a ray for each pixel."""
    stride = max(
        1, view.camera.width // PANEL_WIDTH if fine else round(view.camera.width / PANEL_WIDTH + 0.25)
    )
    rendered = render.render(world, data, view, stride)
    model = render.colour(world, data, view, stride)
    # Scene bodies' outlines would show through the robot.
    model = model if world.robot else _outlined(model, rendered.body)
    difference = _difference(rendered.depth, view.depth[::stride, ::stride])
    size = PANEL_WIDTH, max(1, round(PANEL_WIDTH * view.camera.height / view.camera.width))
    photo = view.rgb if view.image else np.full_like(model, _NO_READING)
    return [cv2.resize(panel, size, interpolation=cv2.INTER_AREA) for panel in (photo, model, difference)]


def _outlined(image: Array, bodies: Array) -> Array:
    """With a dark line between bodies, so that two of one colour read as two."""
    edge = (np.diff(bodies, axis=0, append=bodies[-1:]) != 0) | (np.diff(bodies, append=bodies[:, -1:]) != 0)
    return np.where(edge[..., None], image // 2, image)


def _shaded(difference: Array) -> Array:
    share = np.clip(difference / FULL_SCALE, -1, 1)[..., None]
    return (_PAPER + np.abs(share) * (np.where(share < 0, _NEARER, _FARTHER) - _PAPER)).astype(np.uint8)


def _difference(rendered: Array, measured: Array) -> Array:
    image = _shaded(np.nan_to_num(rendered - measured, posinf=0))
    image[np.isinf(rendered)] = _NO_BODY
    image[np.isnan(measured)] = _NO_READING
    return image


def _heading() -> Array:
    strip, last = np.full((26, 3 * PANEL_WIDTH, 3), _PAPER, np.uint8), 2 * PANEL_WIDTH
    strip[7:19, last + 290 : last + 400] = _shaded(np.linspace(-FULL_SCALE, FULL_SCALE, 110))
    reach = f"{1e3 * FULL_SCALE:.0f}"
    labels = {6: "photo", PANEL_WIDTH + 6: "twin", last + 6: "twin's depth minus measured"}
    for x, text in (labels | {last + 258: f"-{reach}", last + 406: f"+{reach} mm"}).items():
        cv2.putText(strip, text, (x, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (30, 30, 30), 1, cv2.LINE_AA)
    return strip
