"""Whether a colour image belongs to a depth image: cross-correlation of their oriented edges."""

from dataclasses import dataclass

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array

SIZE = 160
"""Pixels along the longer side at which edges are compared."""
SLACK, REACH = 3, 24
"""Shifts in those pixels that count as aligned, and that are searched."""
ZOOMS = (0.72, 0.8, 0.9, 1.11, 1.25, 1.4)
JUMP = 0.015
"""The share of its depth by which a surface must step back for a whole edge."""
CONTRAST = 12.0
"""Likewise, of 255 for a colour."""
FEWEST_EDGE_PIXELS = 100
REFUTING_RATIO, REFUTING_GAP = 0.6, 0.04
"""Real frames score at least 0.75 of their best rival, and a shift of 4 % of the width mostly leaves under 0.5."""


@dataclass(frozen=True)
class Alignment:
    score: float
    """The share of the depth's edges that lie on parallel edges of colour, less those that lie across one."""
    rival: str
    """The best other way to place the colour image."""
    rival_score: float

    @property
    def refuted(self) -> bool:
        return self.score < min(REFUTING_RATIO * self.rival_score, self.rival_score - REFUTING_GAP)


def _doubled(gradients: list[Array], full: float) -> Array:
    """(H, W, 2) from (H, W, channels) gradients: twice their angle, so that an edge's sign does not count."""
    dx, dy = gradients
    angles = np.dstack([(dx**2 - dy**2).sum(2), (2 * dx * dy).sum(2)])
    energy = np.linalg.norm(angles, axis=2, keepdims=True)
    return np.asarray(angles / (energy + full**2), np.float32)


def _gradients(image: Array) -> list[Array]:
    return [np.atleast_3d(cv2.Sobel(image, cv2.CV_32F, *order)) / 4 for order in ((1, 0), (0, 1))]


def _depth_edges(depth: Array, size: tuple[int, int]) -> Array:
    small = cv2.resize(depth.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    holes = (small == 0).astype(np.uint8)
    away, nearest = cv2.distanceTransformWithLabels(holes, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    filled = cv2.medianBlur(np.log(small[holes == 0][nearest - 1]), 3)
    # Less the slope of the surface, which is no edge.
    edges = _doubled([g - np.atleast_3d(cv2.medianBlur(g, 5)) for g in _gradients(filled)], JUMP)
    return edges * ((np.linalg.norm(edges, axis=2) > 0.5) & (away < 3))[..., None]


def alignment(rgb: Array, depth: Array) -> Alignment | None:
    """None if either shows too few edges to tell.

    `depth` has 0 for no reading, and the same field of view at any resolution.
    """
    height, width = (max(8, round(n * SIZE / max(depth.shape))) for n in depth.shape)
    size = width, height
    small = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    if not cv2.resize(depth.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT).any():
        return None
    edges = _depth_edges(depth, size)
    mass, own = float(np.linalg.norm(edges, axis=2).sum()), _doubled(_gradients(small), CONTRAST)
    if min(mass, np.sum(np.linalg.norm(own, axis=2) > 0.5)) < FEWEST_EDGE_PIXELS:
        return None

    def scores(image: Array, zoom: float = 1.0) -> Array:
        """For each shift."""
        placing = np.c_[zoom * np.eye(2), REACH + (1 - zoom) * (np.array(size) - 1) / 2]
        placed = cv2.warpAffine(
            image, placing, (width + 2 * REACH, height + 2 * REACH), borderMode=cv2.BORDER_REPLICATE
        )
        return cv2.matchTemplate(_doubled(_gradients(placed), CONTRAST), edges, cv2.TM_CCORR) / mass

    shifted = scores(small)
    down, right = (np.unravel_index(shifted.argmax(), shifted.shape) - np.array(REACH)) * rgb.shape[1] / width
    rivals = {f"shifted by ({round(-right)}, {round(-down)}) pixels": shifted.max()}
    rivals |= {f"scaled by about {zoom:g}": scores(small, zoom).max() for zoom in ZOOMS}
    near = np.s_[REACH - SLACK : REACH + SLACK + 1]
    for code, how in ((1, "mirrored"), (0, "flipped top to bottom"), (-1, "turned by 180 degrees")):
        rivals[how] = scores(cv2.flip(small, code))[near, near].max()
    rival = max(rivals, key=rivals.__getitem__)
    return Alignment(float(shifted[near, near].max()), rival, float(rivals[rival]))
