"""Part plain-coloured things that lie flush, such as stacked blocks, where depth shows no seam."""

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry.solids import yawed
from dworld_cli.toolkit.perception.geometry.upright import footprint, span
from dworld_cli.toolkit.perception.segmentation.association import Segment

SAME, DISTINCT = 0.055, 0.14
"""Distances between tints."""
THINNEST_PART = 0.015
"""A band thinner than this [m] is a lid or a stripe."""


def cut_by_colour(segment: Segment) -> list[Segment]:
    """The segment in slices of one colour each. Print, with many colours and ragged borders, stays whole."""
    inner = np.concatenate([patch.inner for patch in segment.patches])
    if inner.sum() < 40 or segment.whole or any(patch.vessel for patch in segment.patches):
        return [segment]
    cloud = segment.cloud
    if len(plain := _plain_colours(cloud.rgb[inner])) < 2:
        return [segment]
    local = cloud.points @ rotation(yawed(footprint(cloud.points)[2]))
    for member in plain:
        for along in (*local.T, *-local.T):
            low, high = span(along)
            cut = np.quantile(along[inner], member.mean())
            wrong = np.sum(member != (along[inner] < cut))
            thick = min(cut - low, high - cut) > max(THINNEST_PART, 0.15 * (high - low))
            # A label has the thing's own colour on both sides.
            beyond = along[inner] > high - 0.2 * (high - low)
            nearest = along[inner] < low + 0.2 * (high - low)
            returns = (
                member[beyond].sum() > 0.25 * beyond.sum() or member[nearest].sum() < 0.75 * nearest.sum()
            )
            if thick and not returns and wrong < 0.2 * min(member.sum(), (~member).sum()):
                halves = (segment.where(side) for side in (along < cut, along >= cut))
                return [piece for half in halves if half.patches for piece in cut_by_colour(half)]
    return [segment]


def _tints(rgb: Array) -> Array:
    """(..., 3) colours from 0 to 1 without their brightness, which shading changes from face to face."""
    lifted = rgb + 0.05
    return lifted / lifted.sum(-1, keepdims=True)


def _plain_colours(rgb: Array) -> list[Array]:
    """Which of (N, 3) colours are nearest to each of a few distinct ones, if those cover nearly all."""
    left, modes = rgb[:: 1 + len(rgb) // 300], list[Array]()
    total = len(left)
    while len(left) > 0.12 * total:
        near = np.linalg.norm(_tints(left)[:, None] - _tints(left), axis=2) < SAME
        members = near[near.sum(1).argmax()]
        tone = left[members].mean(0)
        members = members | (
            alike(left, tone) & (np.linalg.norm(_tints(left) - _tints(tone), axis=1) < 2 * DISTINCT)
        )
        if members.sum() < 0.08 * total or any(
            np.linalg.norm(_tints(tone) - other) < DISTINCT for other in modes
        ):
            return []
        modes.append(_tints(tone))
        left = left[~members]
    nearest = np.linalg.norm(_tints(rgb)[:, None] - np.array(modes), axis=2).argmin(1)
    return [nearest == i for i in range(len(modes))]
