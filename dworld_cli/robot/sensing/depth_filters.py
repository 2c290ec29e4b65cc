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
ROBOT_SHADOW_RAD, SHADOW_RAD = 0.2, 0.05
"""A stereo baseline of 2 cm, seen from the fingers' distance and from a thing's."""
SHADOWING = 0.35
"""The step in inverse depth [1/m] that casts a shadow of a few pixels."""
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
    """(H, W) flying pixels between a near surface and a far one, speckles, and false matches in shadows.

    Beside anything near, a stereo camera's second imager is blind, and matching leaves streaks and blotches.
    """
    depth, focal = view.depth, view.camera.fx
    steps, flying = jump(view, depth), np.zeros(depth.shape, bool)
    for image, limit, marks in ((depth, steps, flying), (depth.T, steps.T, flying.T)):
        before, after = image[1:-1] - image[:-2], image[2:] - image[1:-1]
        marks[1:-1] |= (np.minimum(before, after) > limit[1:-1]) | (np.maximum(before, after) < -limit[1:-1])
    robot = np.zeros(depth.shape, np.uint8) if view.robot is None else view.robot.astype(np.uint8)
    beside_robot = cv2.dilate(robot, _box(ROBOT_SHADOW_RAD * focal, STREAK_RAD * focal)) > 0
    behind = cv2.morphologyEx(np.nan_to_num(depth, nan=1e3), cv2.MORPH_CLOSE, _box(STREAK_RAD * focal, 0))
    measured = np.isfinite(depth)
    labels = components(measured & ~flying & ~(beside_robot & (behind - depth > steps / 2)), depth, steps)
    areas = np.bincount(labels.ravel())
    # What is really there, such as a body in the fingers, is broad and whole, or goes on out of the shadow.
    window = _box(STREAK_RAD * focal, STREAK_RAD * focal)
    whole = cv2.morphologyEx(labels.astype(np.float32), cv2.MORPH_GRADIENT, window) == 0
    ragged = np.bincount(labels[whole], minlength=len(areas)) < 0.25 * areas
    ragged[0] = True
    nearness, window = np.where(ragged[labels], 0, 1 / depth), _box(SHADOW_RAD * focal, 1)
    farthest = cv2.erode(np.where(nearness > 0, nearness, np.float32(1e3)), window)
    shadow = beside_robot | (cv2.dilate(nearness, window) - farthest > SHADOWING)
    # Nor is there a true match on a load that is nearer than the camera's range, and most of that is holes.
    side = 2 * round(SHADOW_RAD * focal) + 1
    lost, beside = (
        cv2.blur((mask & (robot == 0)).astype(np.float32), (side, side)) for mask in (nearness == 0, True)
    )
    regions = cv2.connectedComponents(((lost > 0.5 * beside) | (robot > 0)).astype(np.uint8))[1]
    blind = (np.bincount(regions[robot > 0], minlength=regions.max() + 1) > 0)[regions]
    shadow |= blind
    false = ragged & (np.bincount(labels[shadow], minlength=len(areas)) > 0.8 * areas)
    false |= areas < (SPECKLE_RAD * focal) ** 2
    false[0] = True
    kept = measured & ~false[labels] & ~(blind & (lost > 0.6 * beside))
    # Shreds of a false match may hang on to the true surface at the shadow's border.
    broad = (
        cv2.morphologyEx(kept.astype(np.uint8), cv2.MORPH_OPEN, _box(*[STREAK_RAD * focal * 2 / 3] * 2)) > 0
    )
    return np.asarray(measured & (~kept | (beside_robot & ~broad)))


def _box(across: float, down: float) -> Array:
    return np.ones((2 * round(down) + 1, 2 * round(across) + 1), np.uint8)


def ramps(view: View, stride: int) -> Array:
    """How far [m] every `stride`th reading lies behind the nearest within the band of an edge.

    Matching turns a step into a ramp, on which a reading may be off by as much.
    """
    reach = view.sensor.edge_px if view.sensor else 0
    nearest = cv2.erode(np.nan_to_num(view.depth, nan=1e3), _box(reach, reach))
    return np.asarray(view.depth[::stride, ::stride] - nearest[::stride, ::stride])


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
