"""Whether views show one and the same scene. Somebody may move a thing while the robot only looks."""

from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import TypeVar

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Vec3
from dworld_cli.formats.observation import View
from dworld_cli.formats.robot import Box
from dworld_cli.robot.cameras import calibrated_pose

STRIDE = 4
ABOVE_TABLE_M = 0.015
SLACK_M = 0.015
NOISE_WIDTHS = 4
ASIDE_M = 0.006
"""Two cameras' mounting errors together, unless their sensor models say more."""
_USUAL_RANGE_M = 0.35
LEAST_AREA_M2 = 3e-4
UNMOVED = 5e-4
"""In metres and radians: less than a pixel."""
COLOUR_STEP = 0.12


T = TypeVar("T")


def _kept_with_view(function: Callable[..., T]) -> Callable[..., T]:
    @wraps(function)
    def recalled(view: View, *more: Hashable) -> T:
        if (key := (function, *more)) not in view.derived:
            view.derived[key] = function(view, *more)
        return view.derived[key]

    return recalled


@_kept_with_view
def _raised(view: View) -> tuple[Array, Array, Array]:
    """Points clear above the table; how far each may be off along its ray; and the area of each."""
    z = view.depth[::STRIDE, ::STRIDE].ravel()
    rays, doubt = view.rays(STRIDE).reshape(-1, 3), NOISE_WIDTHS * view.sigma(z)
    points = view.origin + z[:, None] * rays
    keep = points[:, 2] > ABOVE_TABLE_M + doubt / 2
    if view.sensor:
        from dworld_cli.robot.sensing.depth_filters import ramps

        keep &= ramps(view, STRIDE).ravel() < SLACK_M
    return points[keep], (doubt[:, None] * rays)[keep], (z[keep] * STRIDE / view.camera.fx) ** 2


@_kept_with_view
def _sees_through(view: View, other: View) -> bool:
    """Whether `view` sees past something that `other` shows, wherever within its error that may be."""
    points, doubts, areas = _raised(other)
    error = sum(each.edge_error(_USUAL_RANGE_M) + each.pose_error(_USUAL_RANGE_M) for each in (view, other))
    aside = max(ASIDE_M, error) * np.vstack([view.camera_to_world[:3, :2].T, -view.camera_to_world[:3, :2].T])
    left = np.arange(len(points))
    for along, offset in [(0, 0.0), (0.5, 0.0), (-0.5, 0.0), *((0, each) for each in aside)]:
        own, measured = view.depth_at(points[left] + along * doubts[left] + offset)
        left = left[measured - own > SLACK_M + NOISE_WIDTHS * view.sigma(measured)]
    return bool(areas[left].sum() > LEAST_AREA_M2)


def same_place(view: View, other: View) -> bool:
    """Whether two images were taken by one camera that has not moved, and so compare pixel by pixel."""
    unmoved = np.allclose(calibrated_pose(view), calibrated_pose(other), atol=UNMOVED)
    return bool(view.image and other.image and view.camera == other.camera and unmoved)


def off_robot(*views: View) -> Array:
    """Which of every STRIDE-th pixel is clear of the robot in all of these views from one place."""
    clear = np.ones(views[0].depth[::STRIDE, ::STRIDE].shape, bool)
    for view in views:
        if view.robot is not None:
            clear &= _shrunk(_shrunk(~view.robot[::STRIDE, ::STRIDE]))
    return clear


def _shrunk(mask: Array) -> Array:
    padded = np.pad(mask, 1, constant_values=True)
    rows = padded[2:] & padded[1:-1] & padded[:-2]
    return np.asarray(rows[:, 2:] & rows[:, 1:-1] & rows[:, :-2])


@_kept_with_view
def _recoloured(view: View, other: View, room: tuple[Vec3, Vec3]) -> bool:
    """Whether part of the workspace has another colour. This shows a small move that depth's noise hides."""
    if not same_place(view, other):
        return False
    old, new = (each.rgb[::STRIDE, ::STRIDE] / np.float32(255) for each in (view, other))
    changed = off_robot(view, other) & (np.abs(new - old).max(-1) > COLOUR_STEP)
    changed[changed] = ~(alike(old[changed], new[changed]) | alike(new[changed], old[changed]))
    # Flicker along an edge is one sample wide.
    broad = changed[1:, 1:] & changed[:-1, 1:] & changed[1:, :-1] & changed[:-1, :-1]
    rays = view.rays(STRIDE)[1:, 1:][broad]
    z = view.origin[2] / np.maximum(-rays[:, 2], 1e-6)
    places = (view.origin + z[:, None] * rays)[:, :2]
    inside = ((places > room[0][:2]) & (places < room[1][:2])).all(1)
    return bool(np.sum((z[inside] * STRIDE / view.camera.fx) ** 2) > LEAST_AREA_M2)


def _contradict(view: View, other: View, room: Box | None) -> bool:
    if room and _recoloured(view, other, (room.low, room.high)):
        return True
    measured = view.counts is not None and other.counts is not None
    return measured and (_sees_through(other, view) or _sees_through(view, other))


def agreeing(moments: Sequence[Sequence[View]], room: Box | None) -> list[View]:
    """The views since the last moment that a later one contradicts, oldest first. `room` is the workspace.

    A moment goes as a whole: its other views show the old scene too, though too roughly to be caught at it.
    """
    kept: list[View] = []
    for moment in reversed(moments):
        if any(_contradict(view, later, room) for view in moment for later in kept):
            break
        kept = [*moment, *kept]
    return kept
