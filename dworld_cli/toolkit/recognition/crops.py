"""Pictures of single bodies, cut from the views that show them best."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.perception.geometry.upright import directions, footprint, span

SIDE_PX = 224
LEAST_PX, LEGIBLE_PX = 12, 75
"""The sides of squares as large as the least that is recognised, and as the least on which print can be read."""
MARGIN = 0.06
"""Around the body's outline, as a share of its size."""
LEAST_SHOWN = 0.6
"""The share of its outline that has to be in the picture."""
RELIEF_M, BROAD_M = 0.012, 0.17
"""How far ribs and studs may stand out of the shape in the twin, of a thing that carries another or is so broad."""
SAME_SIDE = np.cos(np.radians(35))
BACKGROUND, BRIGHTEST, MOST_GAIN = 127, 235, 2.5
_WAYS = np.r_[directions(60), np.eye(3), -np.eye(3)]


@dataclass(frozen=True, eq=False)
class Crop:
    view: View
    corner: Array
    """The column and row at which `mask` starts."""
    mask: Array
    """Which pixels show the body."""
    hidden: Array
    """Which would, but for what lies on it."""
    towards: Array
    """The direction from the body to the camera."""
    ups: Array
    """(N, 2) directions in the image that may be up on its label."""

    @property
    def size(self) -> float:
        """The side of a square with as many pixels."""
        return float(np.sqrt(np.count_nonzero(self.mask)))

    @property
    def bounds(self) -> Array:
        """(2, 2) least and greatest column and row."""
        return self.corner + np.array([(0, 0), self.mask.shape[::-1]])

    def pictures(self) -> list[Array]:
        """(SIDE_PX, SIDE_PX, 3) RGB for each of `ups`: well lit, and with the other bodies painted out."""
        reach = max(self.mask.shape) // 2
        start, stop = np.maximum(self.corner - reach, 0), self.bounds[1] + reach
        window = np.s_[start[1] : stop[1], start[0] : stop[0]]
        rgb, pixels = (
            self.view.rgb[window].astype(float),
            np.argwhere(self.mask)[:, ::-1] + self.corner - start,
        )
        own = tuple(pixels.T[::-1])
        heights = self.view.origin[2] + self.view.depth[window] * self.view.rays()[window][..., 2]
        table = np.abs(heights) < 0.004 + 3 * self.view.sigma(self.view.depth[window])
        table[own] = False
        background = np.median(rgb[table], axis=0).tolist() if table.any() else (BACKGROUND,) * 3
        alone = np.where(table[..., None], rgb, background)
        # Print in the shade reads better brightened, and a dark thing from afar would lose its colour.
        gain = np.clip(BRIGHTEST / max(np.percentile(rgb[own].max(1), 97), 1), 1, MOST_GAIN)
        alone[own] = np.minimum(rgb[own] * (gain if self.size > LEGIBLE_PX else 1), 255)
        if self.hidden.any():
            (x, y), (height, width) = self.corner - start, self.mask.shape
            _inpaint(alone[y : y + height, x : x + width], self.mask, self.hidden)
        pictures = []
        for x, y in self.ups:
            turn = np.array([[-y, x], [-x, -y]]) / np.hypot(x, y)
            low, high = span(pixels @ turn.T, 0)
            scale = SIDE_PX / ((high - low).max() * (1 + 2 * MARGIN))
            warp = np.c_[scale * turn, SIDE_PX / 2 - scale * (low + high) / 2]
            pictures.append(
                cv2.warpAffine(
                    alone.astype(np.uint8),
                    warp,
                    (SIDE_PX,) * 2,
                    flags=cv2.INTER_CUBIC,
                    borderValue=background,
                )
            )
        return pictures


def _inpaint(rgb: Array, known: Array, hole: Array) -> None:
    """By normalised convolution. A hole in the background's colour would make a ring of a board."""
    weights = np.dstack([rgb * known[..., None], known]).astype(np.float32)
    blurred = cv2.GaussianBlur(weights, (0, 0), max(known.shape) / 12) + 1e-4 * weights.mean((0, 1))
    rgb[hole] = (blurred[..., :3] / blurred[..., 3:])[hole]


def crops(item: Item, views: Sequence[View], most: int, loads: Sequence[Item] = ()) -> list[Crop]:
    """The largest from each side, largest first. `loads` lie on it; one that is within its relief is a part."""
    loads = [load for load in loads if load.height > RELIEF_M]
    found = [crop for view in views if view.image and (crop := _crop(item, view, loads))]
    kept: list[Crop] = []
    for crop in sorted(found, key=lambda crop: -crop.size):
        if len(kept) < most and all(crop.towards @ other.towards < SAME_SIDE for other in kept):
            kept.append(crop)
    return kept


def _crop(item: Item, view: View, loads: Sequence[Item]) -> Crop | None:
    """What lies within the body's outline, unless the depth puts it in front of the body or behind."""
    pixels, size = view.project(item.points), np.array([view.camera.width, view.camera.height])
    if pixels[:, 2].min() < 0.05:
        return None
    outline = cv2.convexHull(pixels[:, :2].astype(np.float32))[:, 0]
    low, high = np.clip([outline.min(0) - 1, outline.max(0) + 2], 0, size).astype(int)
    if (high - low).min() < 3:
        return None
    window, within = np.s_[low[1] : high[1], low[0] : high[0]], np.zeros((high - low)[::-1], np.uint8)
    mask = (
        cv2.dilate(cv2.fillConvexPoly(within, (outline - low).round().astype(np.int32), 1), np.ones((3, 3)))
        > 0
    )
    if view.robot is not None:
        mask &= ~view.robot[window]
    if np.count_nonzero(mask) < LEAST_SHOWN * cv2.contourArea(outline):
        return None
    rows, columns = np.nonzero(mask)
    camera, depths = view.camera, view.depth[window][mask]
    rays = np.c_[
        (columns + low[0] - camera.cx) / camera.fx,
        (rows + low[1] - camera.cy) / camera.fy,
        np.ones(len(rows)),
    ]
    points = view.origin + depths[:, None] * rays @ view.camera_to_world[:3, :3].T
    slack, hidden = 0.003 + item.thing.roughness + view.margin(depths), np.zeros_like(mask)
    beyond, heights = _beyond(item, points), points[:, 2] - item.bottom
    if loads or item.sides[1] > BROAD_M:
        own = beyond < slack + RELIEF_M * (heights > slack)
    else:
        own = (beyond < slack) & (heights < item.height + 0.003 + 2 * view.sigma(depths))
    if loads:
        own &= np.min([_beyond(load, points) for load in loads], axis=0) >= np.minimum(beyond, slack)
        hidden[mask] = ~own & (heights > slack)
    mask[mask] = own
    if np.count_nonzero(mask) < LEAST_PX**2:
        return None
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    towards, ups = view.origin - item.centre, np.array([[0, 0, 1.0]])
    if item.height < 0.6 * item.sides[2] and not item.thing.cavities and np.sqrt(mask.sum()) > LEGIBLE_PX:
        # Print runs along a thing that lies, one way or the other.
        yaw = footprint(item.points)[2]
        ups = np.outer([1, -1], [-np.sin(yaw), np.cos(yaw), 0])
    ups = (view.project(item.centre + 0.01 * ups) - view.project(item.centre))[:, :2] + [0, -1e-6]
    return Crop(
        view,
        low + np.array([x, y]),
        mask[y : y + height, x : x + width],
        hidden[y : y + height, x : x + width],
        towards / np.linalg.norm(towards),
        ups,
    )


def _beyond(item: Item, points: Array) -> Array:
    """How far points lie outside its convex hull."""
    return np.asarray((points @ _WAYS.T - (item.points @ _WAYS.T).max(0)).max(1))
