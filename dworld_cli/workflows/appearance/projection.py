"""Projective texturing: blend the photos that show a surface, and inpaint where none does."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View

GRAZING = 0.08
"""The cosine below which a photo says nothing of a surface."""
DEPTH_TEST_PIXELS = 3
"""A point is hidden when it lies behind the twin's depth by more than its surface recedes in so many pixels."""


@dataclass(frozen=True, eq=False)
class Photo:
    """A view, and what each of its pixels shows of the twin. The images are (H, W)."""

    view: View
    rgb: Array
    """The view's colours, at the exposure that all the photos share."""
    body: Array
    """float32 id of the body that the twin has there; -1 for none."""
    depth: Array
    """float32 depth of the twin [m]."""
    trust: Array
    """float32 from 0 to 1: how surely the pixel's colour is that body's."""


def blend(photos: Sequence[Photo], body: int, points: Array, normals: Array) -> tuple[Array, Array]:
    """The colours (H, W, 3) of a body's world `points` (H, W, 3), and whether any photo shows each (H, W)."""
    total, weights = np.zeros(points.shape, np.float32), np.zeros(points.shape[:2], np.float32)
    heights = np.einsum("...i,...i", points, normals)
    for photo in photos:
        view, lens = photo.view, photo.view.camera
        if not photo.trust[photo.body == body].any():
            continue
        pinhole = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
        u, v, z = cv2.split(cv2.transform(points, pinhole @ np.linalg.inv(view.camera_to_world)[:3]))
        z = np.maximum(z, 1e-3)
        u, v = (u / z).clip(-9, lens.width + 9), (v / z).clip(-9, lens.height + 9)
        owner, depth, trust = (
            cv2.remap(image, u, v, cv2.INTER_NEAREST) for image in (photo.body, photo.depth, photo.trust)
        )
        facing = (normals @ view.origin.astype(np.float32) - heights) / z
        slack = 0.002 + DEPTH_TEST_PIXELS * z / (lens.fx * np.maximum(facing, GRAZING))
        shown = (owner == body) & (facing > GRAZING) & (z < depth + slack) & (z > 1e-3)
        # The square of the pixels that fall on a square millimetre: the sharpest photo prevails, with no seam.
        weight = shown * trust * np.square(facing * np.square(1e-3 * lens.fx / z))
        total += weight[..., None] * cv2.remap(
            photo.rgb, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        weights += weight
    return total / np.maximum(weights, 1e-30)[..., None], weights > 0


def inpaint(colours: Array, known: Array, prior: Array, levels: int) -> Array:
    """Push-pull inpainting of (H, W, 3). Farther than about 2^`levels` from what is known, it is the `prior`."""
    return _pulled(colours * known[..., None], known.astype(np.float32), prior, levels)


def _pulled(weighted: Array, weights: Array, prior: Array, levels: int) -> Array:
    size = weights.shape[::-1]
    if levels > 0 and max(size) > 2 and weights.any():
        coarse = _pulled(cv2.pyrDown(weighted), cv2.pyrDown(weights), prior, levels - 1)
        below = cv2.pyrUp(coarse, dstsize=size)
    else:
        below = cv2.resize(prior, size, interpolation=cv2.INTER_LINEAR)
    share = np.minimum(4 * weights, 1)[..., None]
    return weighted * (share / np.maximum(weights, 1e-9)[..., None]) + (1 - share) * below


def png(rgb: Array) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(np.rint(rgb).astype(np.uint8), cv2.COLOR_RGB2BGR))[1].tobytes()
