"""Whether views show one and the same scene. Somebody may move a thing while the robot only looks."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View

STRIDE = 4
ABOVE_TABLE_M = 0.015
SLACK_M = 0.015
NOISE_WIDTHS = 4
ASIDE_M = 0.006
"""Two cameras' mounting errors together."""
LEAST_AREA_M2 = 3e-4


@lru_cache(maxsize=64)
def _raised(view: View) -> tuple[Array, Array, Array]:
    """Points clear above the table; how far each may be off along its ray; and the area of each."""
    z = view.depth[::STRIDE, ::STRIDE].ravel()
    rays, doubt = view.rays(STRIDE).reshape(-1, 3), NOISE_WIDTHS * view.noise * z * z
    points = view.origin + z[:, None] * rays
    keep = points[:, 2] > ABOVE_TABLE_M + doubt / 2
    return points[keep], (doubt[:, None] * rays)[keep], (z[keep] * STRIDE / view.camera.fx) ** 2


@lru_cache(maxsize=1024)
def _sees_through(view: View, other: View) -> bool:
    """Whether `view` sees past something that `other` shows, wherever within its error that may be."""
    points, doubts, areas = _raised(other)
    aside = ASIDE_M * np.vstack([view.camera_to_world[:3, :2].T, -view.camera_to_world[:3, :2].T])
    left = np.arange(len(points))
    for along, offset in [(0, 0.0), (0.5, 0.0), (-0.5, 0.0), *((0, each) for each in aside)]:
        own, measured = view.depth_at(points[left] + along * doubts[left] + offset)
        left = left[measured - own > SLACK_M + NOISE_WIDTHS * view.noise * measured**2]
    return bool(areas[left].sum() > LEAST_AREA_M2)


def agreeing(views: Sequence[View]) -> list[View]:
    """Oldest first, without those that a later one contradicts."""
    kept: list[View] = []
    for view in reversed(views):
        later = [other for other in kept if other.counts is not None and view.counts is not None]
        if not any(_sees_through(other, view) or _sees_through(view, other) for other in later):
            kept.append(view)
    return kept[::-1]
