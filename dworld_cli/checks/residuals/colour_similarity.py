"""Whether two colours are one surface under different light."""

import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array

DEEP_SHADOW = 0.22
"""A face this much darker does not speak for a colour, nor against it."""


def alike(seen: ArrayLike, rgb: ArrayLike) -> Array:
    """Whether (..., 3) colours from 0 to 1 are `rgb` under more or less light."""
    seen, own = np.asarray(seen), np.asarray(rgb, np.float32)
    light = np.clip(np.vecdot(seen, own) / (np.vecdot(own, own) + 1e-6), 0.36, 1.7)
    off = seen - light[..., None] * own
    return np.sqrt(np.vecdot(off, off)) < 0.03 + 0.07 * np.sqrt(np.vecdot(seen, seen))


def alike_any(seen: Array, tones: Array) -> Array:
    """Whether (..., 3) colours are alike to one of (..., K, 3)."""
    return np.asarray(alike(seen[..., None, :], tones).any(-1))
