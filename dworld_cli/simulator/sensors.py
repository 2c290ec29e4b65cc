"""A plain RGB-D sensor: flat colours, holes, and depth noise that is new in every frame and grows as z^2.

It makes test frames, and it is the camera of worlds that dworld 0.1 stored. New worlds have `cameras`.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Intrinsics, View
from dworld_cli.formats.robot import Camera
from dworld_cli.robot import rays
from dworld_cli.robot.wire.driver import Frame

DEPTH_UNIT = 0.001
NEAREST_M, FARTHEST_M = 0.07, 3.0
BASELINE_M = 0.018
PIXEL_NOISE, PATCH_NOISE = 0.008, 0.011
"""Standard deviations per z^2 [1/m], of single pixels and of patches that matching gets wrong together."""
PATCH_PIXELS = 24
STEEPEST_COSINE = 0.15
SLOT_ASPECT = 1.5
"""A gap gives no reading where it is this many times deeper than wide."""


def readable_depth(depth: Array, facing: Array, camera: Intrinsics) -> Array:
    """The true depth [m], with 0 where the camera gets no reading. `facing` is the cosine of incidence."""
    z = np.minimum(depth, 2 * FARTHEST_M).astype(np.float32)
    valid = (z > NEAREST_M) & (z < FARTHEST_M) & (facing > STEEPEST_COSINE)
    valid &= cv2.morphologyEx(z, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 0.006 + 0.03 * z

    # The second imager sees a pixel only if nothing to its right lands left of it there.
    column = np.arange(camera.width, dtype=np.float32) - np.float32(camera.fx * BASELINE_M) / z
    valid &= column <= np.minimum.accumulate(column[:, ::-1], axis=1)[:, ::-1] + 0.5

    coarse = z[::2, ::2]
    deepest: Array = np.full_like(coarse, np.inf)
    for pixels in (5, 9, 13, 21, 33):
        rim = cv2.morphologyEx(coarse, cv2.MORPH_OPEN, np.ones((pixels, pixels), np.uint8))
        deepest = np.minimum(deepest, rim * np.float32(1 + SLOT_ASPECT * 2 * pixels / camera.fx))
    deepest = cv2.dilate(deepest, np.ones((2, 2), np.uint8), anchor=(0, 0))
    valid &= z < deepest.repeat(2, 0).repeat(2, 1)[: camera.height, : camera.width]
    return z * valid


def noisy_depth(depth: Array, rng: np.random.Generator) -> Array:
    """uint16 counts of `DEPTH_UNIT`."""
    height, width = depth.shape
    patches = rng.standard_normal((height // PATCH_PIXELS + 2, width // PATCH_PIXELS + 2), np.float32)
    error = PATCH_NOISE * cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC)
    error += PIXEL_NOISE * rng.standard_normal(depth.shape, np.float32)
    return np.rint((depth + error * depth * depth) / DEPTH_UNIT).astype(np.uint16)


def noisy_colour(rgb: Array, rng: np.random.Generator) -> Array:
    grain = rng.integers(0, 5, rgb.shape, np.uint8)
    return cv2.addWeighted(cv2.GaussianBlur(rgb, (3, 3), 0.5), rng.uniform(0.98, 1.02), grain, 1, -2)


@dataclass(frozen=True, eq=False)
class PlainExposure:
    lens: Intrinsics
    rgb: Array
    depth: Array | None

    @classmethod
    def taken(cls, model: mujoco.MjModel, data: mujoco.MjData, camera: Camera, pose: Array) -> Self:
        lens = camera.intrinsics
        directions = View("", lens, pose).rays()
        hits = rays.cast(model, data, pose[:3, 3], directions, normals=True)
        facing = np.abs((directions * hits.normal).sum(-1)) / np.linalg.norm(directions, axis=-1)
        depth = readable_depth(hits.depth, facing, lens) if camera.depth else None
        return cls(lens, rays.shade(model, hits, pose[:3, 2]), depth)

    def frame(self, colour: bool, rng: np.random.Generator) -> Frame:
        counts = None if self.depth is None else noisy_depth(self.depth, rng)
        rgb = noisy_colour(self.rgb, rng) if colour else None
        return Frame(**dict(self.lens), depth=counts, depth_unit=DEPTH_UNIT, rgb=rgb)
