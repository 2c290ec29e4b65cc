"""Pictures of single bodies, cut from the views that show them best."""

from collections.abc import Sequence

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.language.scene_graph import Item

SIDE_PX = 224
LEAST_PX = 12
MARGIN = 0.12
"""Around the body's outline, as a share of its size."""
LEAST_SHOWN = 0.6
"""The share of its outline that has to be in the picture, with nothing in front."""
BACKGROUND = 127


def crops(item: Item, views: Sequence[View], most: int) -> list[Array]:
    """(SIDE_PX, SIDE_PX, 3) RGB, with all but the body greyed out. The largest come first."""
    outlines = [
        (view, outline) for view in views if view.image and (outline := _outline(item, view)) is not None
    ]
    outlines.sort(key=lambda pair: -cv2.contourArea(pair[1]))
    return [_cut(view, outline) for view, outline in outlines[:most]]


def _outline(item: Item, view: View) -> Array | None:
    """The convex hull of a body in a view [px], if enough of it shows."""
    pixels = view.project(item.points)
    if pixels[:, 2].min() < 0.05:
        return None
    outline = cv2.convexHull(pixels[:, :2].astype(np.float32))[:, 0]
    covered = (
        cv2.fillConvexPoly(np.zeros(view.depth.shape, np.uint8), outline.round().astype(np.int32), 1) > 0
    )
    hidden = view.depth < pixels[:, 2].min() - 0.01
    shown = covered & ~hidden if view.robot is None else covered & ~hidden & ~view.robot
    return (
        outline
        if np.count_nonzero(shown) > max(LEAST_PX**2, LEAST_SHOWN * cv2.contourArea(outline))
        else None
    )


def _cut(view: View, outline: Array) -> Array:
    middle = (outline.min(0) + outline.max(0)) / 2
    scale = SIDE_PX / (np.ptp(outline, axis=0).max() * (1 + 2 * MARGIN))
    shift = SIDE_PX / 2 - scale * middle
    warp = np.c_[scale * np.eye(2), shift]
    picture = cv2.warpAffine(
        view.rgb, warp, (SIDE_PX, SIDE_PX), flags=cv2.INTER_CUBIC, borderValue=(BACKGROUND,) * 3
    )
    widened = SIDE_PX / 2 + (outline - middle) * scale * (1 + MARGIN)
    mask = cv2.fillConvexPoly(np.zeros((SIDE_PX, SIDE_PX), np.uint8), widened.round().astype(np.int32), 1)
    return np.where(mask[..., None], picture, np.uint8(BACKGROUND))
