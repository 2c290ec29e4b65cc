"""Which readings of a depth image are of no surface, and how far its edges are from the true ones."""

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.robot.sensing import image_edges

STEEPEST = 6.0
"""Depth that changes by more than this many pixel widths a pixel is a jump: 80 degrees from face on."""
SPECKLE_RAD = 0.016
"""The side of the largest patch, joined to nothing, that is taken for a false match."""
STREAK_RAD = 0.012
"""Half the width of a streak of false matches."""
SHADOW_RAD = 0.2
"""A stereo baseline of 2 cm, seen from the fingers' distance."""
USUAL_EDGE_PX, WIDEST_EDGE_PX = 2.0, 8


def jump(view: View, depth: Array) -> Array:
    """The least step between neighbouring pixels [m] that parts two surfaces."""
    return np.asarray(STEEPEST * depth / view.camera.fx + 3 * view.sigma(depth))


def components(mask: Array, depth: Array, steps: Array) -> Array:
    """Connected components of `mask`, labelled from 1, which a change in depth of more than `steps` parts."""
    height, width = mask.shape
    # Pixels sit at the even places of a grid twice as fine, and the links between them at the odd ones.
    grid = np.zeros((2 * height - 1, 2 * width - 1), np.uint8)
    grid[::2, ::2] = mask
    grid[::2, 1::2] = mask[:, :-1] & mask[:, 1:] & (np.abs(np.diff(depth, axis=1)) < steps[:, 1:])
    grid[1::2, ::2] = mask[:-1] & mask[1:] & (np.abs(np.diff(depth, axis=0)) < steps[1:])
    return cv2.connectedComponents(grid, connectivity=4)[1][::2, ::2]


def false_readings(view: View) -> Array:
    """(H, W) flying pixels, which lie between a near surface and a far one, and speckles."""
    depth = view.depth
    steps, flying = jump(view, depth), np.zeros(depth.shape, bool)
    for image, limit, marks in ((depth, steps, flying), (depth.T, steps.T, flying.T)):
        before, after = image[1:-1] - image[:-2], image[2:] - image[1:-1]
        marks[1:-1] |= (np.minimum(before, after) > limit[1:-1]) | (np.maximum(before, after) < -limit[1:-1])
    measured = np.isfinite(depth)
    if view.robot is not None and view.robot.any():
        # Beside a near part of the robot the second imager is blind, and matching leaves streaks there.
        shadow = cv2.dilate(view.robot.astype(np.uint8), _row(SHADOW_RAD * view.camera.fx)) > 0
        behind = cv2.morphologyEx(np.nan_to_num(depth, nan=1e3), cv2.MORPH_CLOSE, _row(STREAK_RAD * view.camera.fx))
        flying |= shadow & (behind - depth > steps / 2)
    labels = components(measured & ~flying, depth, steps)
    false = np.bincount(labels.ravel()) < (SPECKLE_RAD * view.camera.fx) ** 2
    false[0] = True
    return np.asarray(measured & false[labels])


def _row(reach: float) -> Array:
    return np.ones((1, 2 * round(reach) + 1), np.uint8)


def robot_pixels(view: View, own: Array, stride: int, margin_px: float) -> Array:
    """(H, W) the pixels within `margin_px` of the robot, whose depth is `own` at every `stride`th one."""
    width = 2 * int(np.ceil(margin_px / stride)) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (width, width))
    own = cv2.erode(np.minimum(own, 1e3).astype(np.float32), disc)
    covered = own < 1e3
    if view.counts is not None:
        # A camera misreads what is nearer than its range. A thing that is really in front goes on beside it.
        depth = view.depth[::stride, ::stride]
        in_front = covered & (depth < own - 0.01 - 0.02 * own)
        if in_front.any():
            labels = components(in_front | ~covered & np.isfinite(depth), depth, stride * jump(view, depth))
            beside = np.bincount(labels.ravel(), ~covered.ravel()) > 0.2 * np.bincount(labels.ravel())
            covered &= ~(in_front & beside[labels])
    full = np.pad(covered, ((0, 1), (0, 1)), "edge").repeat(stride, 0).repeat(stride, 1)
    return full[stride // 2 :, stride // 2 :][: view.camera.height, : view.camera.width]


def edge_width(view: View) -> float:
    """How far [px] the jumps in depth lie from the colour image's edges, for four in five of them."""
    depth, reach = view.depth[::4], WIDEST_EDGE_PX
    if not view.image:
        return USUAL_EDGE_PX
    left, right = depth[:, : -2 * reach], depth[:, 2 * reach :]
    near, far, middle = np.minimum(left, right), np.maximum(left, right), depth[:, reach:-reach]
    nearer = middle < (near + far) / 2
    across = far - near > 0.015 + 2 * jump(view, near)
    rows, columns = np.nonzero((nearer[:, 1:] != nearer[:, :-1]) & across[:, 1:] & across[:, :-1])
    # A slope crosses its own middle all along, and a jump once.
    steep = ~(
        np.abs(depth[rows, columns + reach - 2] - depth[rows, columns + reach + 3])
        < (far - near)[rows, columns] / 2
    )
    pixels = np.c_[columns + reach + 0.5, 4 * rows][steep][:2000]
    if len(pixels) < 20:
        return USUAL_EDGE_PX
    slope = image_edges.slopes(view.rgb, pixels, np.tile([1.0, 0.0], (len(pixels), 1)), reach)
    offsets, found = image_edges.strongest(slope, np.zeros(len(pixels)), reach)
    return max(float(np.percentile(np.abs(offsets[found]), 80)), 1.0) if found.sum() >= 20 else USUAL_EDGE_PX
