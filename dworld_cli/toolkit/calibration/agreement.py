"""How far a depth image lies from what it is known to show, such as the robot."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Intrinsics, pixel_rays

FEWEST_SAMPLES = 40
PAST = 0.04
"""Of the range."""
NEAREST_M = 0.085
"""A stereo camera misreads what is nearer."""


@dataclass(frozen=True)
class DepthAgreement:
    gap_m: float
    """The median distance from the model of what is measured in its place."""
    range_m: float
    """The model's median depth there."""
    seen_through: float = 0.0
    """The share of the model where the camera sees far past it."""

    @classmethod
    def of(cls, own: Array, measured: Array, camera: Intrinsics, stride: int) -> Self | None:
        """Both are depths [m] at every `stride`th pixel, and not finite for none. None if too little shows."""
        shown = np.isfinite(own)
        inside = cv2.erode(shown.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
        both = inside & np.isfinite(measured) & (own > NEAREST_M)
        if both.sum() < FEWEST_SAMPLES:
            return None
        # Along its ray, a point just beside a slanted face would seem far from it.
        rays = pixel_rays(camera, stride)
        gaps = KDTree(rays[shown] * own[shown, None]).query(rays[both] * measured[both, None])[0]
        past = (measured[both] > own[both]) & (gaps > PAST * own[both])
        return cls(float(np.median(gaps)), float(np.median(own[both])), float(past.mean()))
