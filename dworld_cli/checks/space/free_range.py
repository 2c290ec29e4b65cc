"""How far along each line of sight a depth view shows space to be free, for space carving.

It errs on the near side: a wire leaves no more than a few speckles, and glass or black plastic only a hole.
"""

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View

BLOCK_RAD = 0.01
"""Pixels are pooled into blocks of about this angle."""
SHADOW_BLOCKS = 2
"""How far from an edge the second imager may be unable to see."""
SPECK_BLOCKS = 4
HAND_M, HAND_BLOCKS = 0.2, 22
"""A part of the robot this near to the camera gives false readings, as far as this to either side."""
_JUMP = 1.1
"""The ratio of two depths that are of two surfaces."""
_FAR = np.float32(1e3)


def block_size(view: View) -> int:
    return max(1, round(BLOCK_RAD * view.camera.fx))


def of(view: View, own: Array | None = None) -> Array:
    """(H, W) / `block_size`: each block's nearest reading [m]; 0 where nothing is shown to be free.

    `own` is the robot's depth in each block. By the generic viewpoint assumption, nothing hides wholly behind
    a speck, an edge's stereo shadow or a distant link, so those take the nearest depth around them.
    """
    import cv2

    assert view.counts is not None
    size = block_size(view)
    rows, columns = (length // size for length in view.counts.shape)

    def least(image: Array) -> Array:
        return cv2.erode(image, np.ones((size, size), np.uint8), anchor=(0, 0))[::size, ::size][
            :rows, :columns
        ]

    def share(mask: Array) -> Array:
        whole = mask[: rows * size, : columns * size].astype(np.float32)
        return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)

    masked = np.zeros((rows, columns), bool) if view.robot is None else share(view.robot) > 0
    masked = _grown(masked, SHADOW_BLOCKS)
    hand = masked if own is None else _grown(own[:rows, :columns] < HAND_M, 2 * SHADOW_BLOCKS)
    raw = np.where(view.counts > 0, view.counts * np.float32(view.depth_unit), _FAR)
    rejected, accepted = least(raw), least(np.fmin(view.depth, _FAR))
    measured = ~masked & (share(np.isfinite(view.depth)) > 0.5)
    beside = cv2.dilate(
        hand.astype(np.uint8), np.ones((2 * SHADOW_BLOCKS + 1, 2 * HAND_BLOCKS + 1), np.uint8)
    )
    nearest = np.where(beside, np.where(measured, accepted, _FAR), rejected)
    nearest[masked] = _FAR

    window = _window(SHADOW_BLOCKS)
    at_edge = cv2.dilate(np.where(measured, nearest, 0), window) > _JUMP * cv2.erode(nearest, window)
    _, labels, stats, _ = cv2.connectedComponentsWithStats((~measured & ~masked).astype(np.uint8))
    explained = np.where(
        masked,
        ~hand,
        at_edge | (np.asarray(stats)[np.asarray(labels, int), cv2.CC_STAT_AREA] <= SPECK_BLOCKS),
    )
    free = np.where(measured, nearest, np.minimum(nearest, _bordering(nearest)))
    return np.where((measured | explained) & (free < _FAR), free, 0).astype(np.float32)


def _bordering(nearest: Array) -> Array:
    """For each block, the nearer of the readings at the ends of the shortest row or column that spans its gap."""
    ends, lengths = [], []
    for turns in range(4):
        image = np.rot90(nearest, turns)
        columns = np.arange(image.shape[1])
        last = np.maximum.accumulate(np.where(image < _FAR, columns, -len(columns)), axis=1)
        ends.append(np.rot90(np.take_along_axis(image, last.clip(0), 1), -turns))
        lengths.append(np.rot90(columns - last, -turns))
    across = lengths[0] + lengths[2] <= lengths[1] + lengths[3]
    return np.where(across, np.minimum(ends[0], ends[2]), np.minimum(ends[1], ends[3]))


def _grown(mask: Array, radius: int) -> Array:
    import cv2

    return np.asarray(cv2.dilate(mask.astype(np.uint8), _window(radius)) > 0)


def _window(radius: int) -> Array:
    return np.ones((2 * radius + 1,) * 2, np.uint8)


def least_around(image: Array, u: Array, v: Array, radii: Array) -> Array:
    """The least value within about each radius [pixels] of each place; 0 where that reaches past the edge."""
    import cv2

    least, levels = np.zeros(len(u)), np.rint(np.log2(np.maximum(radii, 1)))
    for level in np.unique(levels):
        window, own = _window(int(2**level)), levels == level
        least[own] = cv2.erode(image, window, borderType=cv2.BORDER_CONSTANT, borderValue=0)[v[own], u[own]]
    return least
