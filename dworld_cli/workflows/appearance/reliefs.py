"""Depth-map meshing of what the cameras measured and the twin lacks: a handle, a wall, the floor."""

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.workflows.appearance.atlas import spread

STEEPEST = 5.0
"""A cell whose corners' depths differ by more than this many times its width spans a gap, and is cut loose."""


def relief(view: View, rgb: Array, mask: Array, cell: int) -> tuple[Array, Array, Array, Array]:
    """World vertices, faces, texture coordinates and texture for the (H, W) `mask`, in cells of so many pixels.

    The mask must hold a pixel with a reading.
    """
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    window, lens = np.s_[top : top + height, left : left + width], view.camera
    mask, depth = mask[window], view.depth[window]
    depth = cv2.medianBlur(spread(depth, mask & np.isfinite(depth)), 5)
    rows, columns = np.r_[0:height:cell], np.r_[0:width:cell]
    covered = np.add.reduceat(np.add.reduceat(mask.astype(int), rows, 0), columns, 1)
    row, column = np.nonzero(covered)
    down = np.minimum(rows[row, None] + cell * np.array([0, 1, 1, 0]), height)
    right = np.minimum(columns[column, None] + cell * np.array([0, 0, 1, 1]), width)
    middle = depth[down.sum(1) // 4, right.sum(1) // 4][:, None]
    corners = depth[np.minimum(down, height - 1), np.minimum(right, width - 1)]
    corners = np.where(np.abs(corners - middle) > STEEPEST / 2 * cell * middle / lens.fx, middle, corners)
    grid, quads = np.unique(np.stack([right, down, corners], -1).reshape(-1, 3), axis=0, return_inverse=True)
    rays = np.c_[
        (grid[:, :2] + (left, top) - 0.5 - (lens.cx, lens.cy)) / (lens.fx, lens.fy), np.ones(len(grid))
    ]
    vertices = view.origin + grid[:, 2:] * rays @ view.camera_to_world[:3, :3].T
    faces = quads.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    # A cell's other pixels show what is in front of it or behind it, which must not stay behind when that moves.
    texture = cv2.copyMakeBorder(spread(rgb[window], mask), 0, 0, 0, -width % 4, cv2.BORDER_REPLICATE)
    return vertices, faces, grid[:, :2] / texture.shape[1::-1], texture
