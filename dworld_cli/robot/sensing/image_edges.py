"""Edges of a colour image along given search lines, as model-based trackers find them."""

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array

CONTRAST = 10.0
"""The least colour step across two pixels that is an edge, in levels of 255."""


def slopes(rgb: Array, pixels: Array, directions: Array, reach: int) -> Array:
    """(N, 2 * reach + 1) colour gradient along (N, 2) unit `directions` through (N, 2) columns and rows."""
    steps = np.arange(-reach - 1, reach + 2)[:, None]
    lines = (pixels[:, None] + steps * directions[:, None]).astype(np.float32)
    colours = cv2.remap(rgb, lines, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    change = colours[:, 2:].astype(np.float32) - colours[:, :-2]
    return np.sqrt(np.vecdot(change, change))


def strongest(slope: Array, around: Array, reach: float) -> tuple[Array, Array]:
    """The sub-pixel offset of each line's steepest step within `reach` of `around`, and whether it is an edge."""
    half, rows = slope.shape[1] // 2, np.arange(len(slope))
    near = np.abs(np.arange(-half, half + 1) - around[:, None]) <= reach
    best = (slope * near).argmax(1).clip(1, 2 * half - 1)
    before, here, after = (slope[rows, best + step] for step in (-1, 0, 1))
    offsets = best - half + ((after - before) / (2 * np.maximum(2 * here - before - after, 1e-6))).clip(-1, 1)
    return offsets, (here > CONTRAST) & (here >= before) & (here >= after)
