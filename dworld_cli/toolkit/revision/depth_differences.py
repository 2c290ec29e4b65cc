"""Where a view's depth and a twin's disagree by more than the camera's noise."""

from dataclasses import dataclass

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.twin import render
from dworld_cli.twin.world import World

STRIDE = 2
LEAST_NOISE_M, MOST_NOISE = 0.001, 0.015
"""The second is a share of the depth. It keeps a twin that is wrong all over from passing for noise."""
SEED, GROWN = 5.0, 2.5
"""In standard deviations: a patch is connected pixels past GROWN, of which FEWEST are past SEED."""
FEWEST = 8


def noise(rendered: Array, measured: Array) -> Array:
    """Each pixel's standard deviation [m], from the scatter of the differences. It grows as depth squared."""
    known = np.isfinite(rendered) & (measured > 0)
    scaled = (rendered[known] - measured[known]) / measured[known] ** 2
    spread = 1.48 * np.median(np.abs(scaled - np.median(scaled))) if known.any() else 0.0
    return np.maximum(np.minimum(spread * measured**2, MOST_NOISE * measured), LEAST_NOISE_M)


def _slipped(rendered: Array, view: View) -> Array:
    """What the error of the camera's pose makes of each depth [m], which is much on a side seen edge on."""
    depth = np.pad(np.minimum(rendered, 1e3), 1, "edge")
    across, down = np.abs(np.diff(depth[1:-1], axis=1)), np.abs(np.diff(depth[:, 1:-1], axis=0))
    # The lesser of two steps, so that an outline is no slope.
    slope = np.hypot(np.minimum(across[:, 1:], across[:, :-1]), np.minimum(down[1:], down[:-1]))
    z = depth[1:-1, 1:-1]
    return np.asarray(slope * view.pose_error(z) / 2 * view.camera.fx / (STRIDE * z))


def _off_the_ramps(rendered: Array, measured: Array, view: View) -> Array:
    """Which readings no outline of the twin explains.

    Stereo matching turns a step into a ramp, so within the camera's band of an edge any depth between its two
    sides is to be expected.
    """
    band = np.ones((2 * int(np.ceil((view.sensor.edge_px if view.sensor else 0) / STRIDE)) + 1,) * 2)
    depth = np.minimum(rendered, 1e3)
    return np.asarray((measured < cv2.erode(depth, band)) | (measured > cv2.dilate(depth, band)))


@dataclass(frozen=True, eq=False)
class DepthDifference:
    """Neighbouring pixels whose depth is wrong in the same direction."""

    body: str
    """What the twin shows in most of them."""
    error: float
    """The median of the twin's depth minus the measured one [m]."""
    area: float
    """As the camera sees it [m^2]."""
    pixels: Array
    """(N, 2) columns and rows in the view."""
    points: Array
    """(N, 3) on the nearer surface: what the twin lacks if `error` is positive, else what it has too much."""


def patches(world: World, data: mujoco.MjData, view: View) -> list[DepthDifference]:
    """A body's residual is a median, which is blind to an error over less than half of it. These are not."""
    rendering, measured = render.render(world, data, view, STRIDE), view.depth[::STRIDE, ::STRIDE]
    errors = np.nan_to_num(rendering.depth - measured, posinf=0)
    deviations = _off_the_ramps(rendering.depth, measured, view) * np.nan_to_num(
        errors / np.hypot(noise(rendering.depth, measured), _slipped(rendering.depth, view))
    )
    names, rays, found = {body: name for name, body in world.seen_as.items()}, view.rays(STRIDE), []
    for signed in deviations, -deviations:
        # A line one sample wide is what a small mounting error makes of any outline.
        broad = cv2.erode((signed > GROWN).astype(np.uint8), np.ones((2, 2)), borderValue=(0,))
        labels = cv2.connectedComponents(cv2.dilate(broad, np.ones((2, 2)), anchor=(0, 0)))[1]
        for label in np.flatnonzero(np.bincount(labels[signed > SEED])[1:] >= FEWEST) + 1:
            own = labels == label
            depth = np.minimum(rendering.depth[own], measured[own])
            found.append(
                DepthDifference(
                    names.get(int(np.bincount(rendering.body[own]).argmax()), "world"),
                    float(np.median(errors[own])),
                    float(np.sum((STRIDE * depth) ** 2) / (view.camera.fx * view.camera.fy)),
                    STRIDE * np.argwhere(own)[:, ::-1],
                    view.origin + rays[own] * depth[:, None],
                )
            )
    return found
