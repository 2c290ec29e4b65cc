"""Gain compensation (Brown and Lowe): one gain for each photo and colour, so that overlapping photos agree."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.workflows.appearance.projection import Photo

SAMPLES_ACROSS = 60
FEWEST_SHARED = 30
SAME_SURFACE_M = 0.01
WELL_EXPOSED = 15, 245


def equalised(photos: Sequence[Photo]) -> list[Photo]:
    """The gains' geometric mean is 1."""
    if len(photos) < 2:
        return list(photos)
    rows, ratios = [np.ones(len(photos))], [np.zeros(3)]
    for i, j in permutations(range(len(photos)), 2):
        own, other = _shared(photos[i], photos[j])
        if len(own) >= FEWEST_SHARED:
            weight = np.sqrt(len(own) / FEWEST_SHARED)
            rows.append(weight * (np.eye(len(photos))[i] - np.eye(len(photos))[j]))
            ratios.append(weight * np.median(np.log(other / own), axis=0))
    gains = np.exp(np.linalg.lstsq(np.array(rows), np.array(ratios))[0]).astype(np.float32)
    return [
        replace(photo, rgb=np.minimum(photo.rgb * gain + 0.5, 255).astype(np.uint8))
        for photo, gain in zip(photos, gains, strict=True)
    ]


def _shared(first: Photo, second: Photo) -> tuple[Array, Array]:
    """(N, 3) the colours in each of the points of the twin that both show."""
    view, lens = first.view, second.view.camera
    grid = (np.s_[:: (stride := max(1, view.camera.width // SAMPLES_ACROSS))],) * 2
    used = (first.trust[grid] > 0) & (first.body[grid] >= 0)
    u, v, z = second.view.project(view.origin + first.depth[grid][used, None] * view.rays(stride)[used]).T
    inside = (u >= 0) & (v >= 0) & (u <= lens.width - 1) & (v <= lens.height - 1)
    at = np.rint(v[inside]).astype(int), np.rint(u[inside]).astype(int)
    both = np.array([first.rgb[grid][used][inside], second.rgb[at]], float)
    valid = (second.trust[at] > 0) & (np.abs(second.depth[at] - z[inside]) < SAME_SURFACE_M)
    valid &= ((both > WELL_EXPOSED[0]) & (both < WELL_EXPOSED[1])).all((0, 2))
    return both[0, valid], both[1, valid]
