"""The colour of a surface, and the word that a task would use for it."""

import colorsys

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.geometry.solids import Vector

# Each word holds up to this hue [degrees].
_HUES = {15: "red", 42: "orange", 70: "yellow", 165: "green", 195: "cyan", 255: "blue", 300: "purple",
         340: "pink", 361: "red"}  # fmt: skip


def typical(pixels: Array) -> tuple[float, ...]:
    """The commonest colour among (N, 3) uint8 pixels, from 0 to 1. A mean would turn a printed box grey."""
    if not len(pixels):
        return 0.6, 0.6, 0.6
    sample = pixels[:: 1 + len(pixels) // 300] / 255
    near = np.linalg.norm(sample[:, None] - sample, axis=2) < 0.2
    return tuple(np.median(sample[near[near.sum(1).argmax()]], axis=0).tolist())


def word(rgb: Vector) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
    if value < 0.18 or saturation < 0.2:
        return "black" if value < 0.22 else "grey" if value < 0.7 else "white"
    name = next(name for limit, name in _HUES.items() if 360 * hue < limit)
    if name == "orange" and (value < 0.55 or saturation < 0.55):
        return "brown"
    return "pink" if name == "red" and saturation < 0.45 and value > 0.6 else name


def well_lit(seen: Array) -> tuple[float, ...]:
    """The main colour of a body whose faces are shaded unequally, from (N, 3) colours from 0 to 1."""
    sample = seen[:: 1 + len(seen) // 150]
    same = sample[max((alike(sample, rgb) for rgb in sample[::8]), key=np.count_nonzero)]
    # A highlight is bright too, and washes a strong colour out.
    saturation = np.ptp(same, axis=1) / (same.max(1) + 1e-6)
    if np.median(saturation) > 0.4:
        same = same[saturation >= np.percentile(saturation, 40)]
    brightness = same.sum(1)
    return tuple(np.median(same[brightness >= np.percentile(brightness, 88)], axis=0).tolist())
