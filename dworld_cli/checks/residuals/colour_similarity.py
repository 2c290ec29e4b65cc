"""Whether two colours are one surface under different light."""

import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array

STRONG, SAME_HUE = 0.13, np.cos(np.radians(10))
"""The least share of a strong colour's energy that is not grey, and the cosine between two hues."""
DIMMEST = 0.36
DEEP_SHADOW = 0.22
"""A face this much darker does not speak for a colour, nor against it."""


def alike(seen: ArrayLike, rgb: ArrayLike, brightest: float = 1.7) -> Array:
    """Whether (..., 3) colours from 0 to 1 are `rgb` under more or less light."""
    seen, own = np.asarray(seen), np.asarray(rgb, np.float32)
    light = np.clip(np.vecdot(seen, own) / (np.vecdot(own, own) + 1e-6), DIMMEST, brightest)
    off = seen - light[..., None] * own
    same = np.sqrt(np.vecdot(off, off)) < 0.03 + 0.07 * np.sqrt(np.vecdot(seen, seen))
    # A highlight adds white (the dichromatic model), which leaves the hue of a strong colour as it is.
    ours, theirs = (each - each.mean(-1, keepdims=True) for each in (own, seen))
    chromas = np.vecdot(ours, ours), np.vecdot(theirs, theirs)
    strong = (chromas[0] > STRONG * np.vecdot(own, own)) & (
        chromas[1] > STRONG * np.vecdot(seen, seen) + 0.004
    )
    return same | (strong & (np.vecdot(ours, theirs) > SAME_HUE * np.sqrt(chromas[0] * chromas[1])))


def alike_any(seen: Array, tones: Array) -> Array:
    """Whether (..., 3) colours are alike to one of (..., K, 3), which may have been seen in the shade."""
    return np.asarray(alike(seen[..., None, :], tones, 1 / DIMMEST).any(-1))


def alike_or_shaded(seen: Array, rgb: ArrayLike) -> Array:
    """Whether (..., 3) colours are alike to `rgb`, or are that in deep shadow."""
    return alike(seen, rgb) | alike(seen, DEEP_SHADOW * np.asarray(rgb))
