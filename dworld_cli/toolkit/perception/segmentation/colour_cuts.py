"""Part plain-coloured things that lie flush, such as stacked blocks, where depth shows no seam."""

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry.solids import yawed
from dworld_cli.toolkit.perception.geometry.upright import footprint, span
from dworld_cli.toolkit.perception.segmentation.patches import Patch

SAME, DISTINCT = 0.055, 0.14
"""Distances between tints."""
THINNEST_PART = 0.015
"""A band thinner than this [m] is a lid or a stripe."""


def cut_by_colour(patch: Patch) -> list[Patch]:
    """The patch in slices of one colour each. Print, with many colours and ragged borders, stays whole."""
    inner = patch.inner
    if inner.sum() < 40:
        return [patch]
    plain = _plain_colours(_tints(patch.cloud.rgb[inner]))
    local = patch.points @ rotation(yawed(footprint(patch.points)[2]))
    for member in plain if len(plain) > 1 else []:
        for along in (*local.T, *-local.T):
            low, high = span(along)
            cut = np.quantile(along[inner], member.mean())
            wrong = np.sum(member != (along[inner] < cut))
            thick = min(cut - low, high - cut) > max(THINNEST_PART, 0.15 * (high - low))
            if thick and wrong < 0.2 * min(member.sum(), (~member).sum()):
                halves = (patch.where(side) for side in (along < cut, along >= cut))
                return [piece for half in halves for piece in cut_by_colour(half)]
    return [patch]


def _tints(rgb: Array) -> Array:
    """(..., 3) colours from 0 to 1 without their brightness, which shading changes from face to face."""
    lifted = rgb + 0.05
    return lifted / lifted.sum(-1, keepdims=True)


def _plain_colours(tints: Array) -> list[Array]:
    """Which of (N, 3) tints are nearest to each of a few distinct colours, if those cover nearly all."""
    left, modes = tints[:: 1 + len(tints) // 300], list[Array]()
    total = len(left)
    while len(left) > 0.12 * total:
        near = np.linalg.norm(left[:, None] - left, axis=2) < SAME
        members = near[near.sum(1).argmax()]
        mode = left[members].mean(0)
        if members.sum() < 0.1 * total or any(np.linalg.norm(mode - other) < DISTINCT for other in modes):
            return []
        modes.append(mode)
        left = left[~members]
    nearest = np.linalg.norm(tints[:, None] - np.array(modes), axis=2).argmin(1)
    return [nearest == i for i in range(len(modes))]
