"""The errors of a stereo depth camera, applied to true depth. It needs only numpy and OpenCV.

The errors are those of semi-global matching, and arise in disparity, which is `fx * baseline / z` pixels.
Most of them depend on the scene alone, so they repeat from frame to frame and averaging does not remove them.

    camera = StereoCamera(StereoErrors.drawn(rng), (height, width), fx, rng)
    disparity = camera.match(true_depth)    # once for each state of the scene
    depth = camera.frame(disparity, rng)    # once for each frame
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]
Mask = NDArray[np.bool_]

_STEP_PX = 0.25
"""A bend in disparity of this much within three pixels is the edge of something, and no slope."""
_STEEPEST = 0.6
"""The slope, in pixels of disparity per pixel, at which two windows no longer resemble each other."""


@dataclass(frozen=True)
class StereoErrors:
    """One camera's magnitudes. Those in `_px` are disparities, and a `_width` is in pixels of the image."""

    baseline_m: float
    nearest_m: float
    """Where the range of disparities that it searches ends."""
    farthest_m: float
    ripple_px: float
    """The standard deviation of the fixed pattern."""
    ripple_width: float
    warp_px: float
    """That of the slow waves which an imperfect rectification leaves."""
    locking_px: float
    """How far sub-pixel interpolation pulls towards whole disparities."""
    flicker_px: float
    """The standard deviation of what changes between frames."""
    fattening_width: float
    """By how much the nearer side of an edge grows, on average."""
    window_width: float
    """The standard deviation of the matching window, which rounds corners and turns steps into ramps."""
    bridged_px: float
    """Steps up to this height become ramps. Higher ones break into holes and flying pixels."""
    mismatched: float
    """The share of the pixels with no true match that get a wrong one in place of a hole."""
    dropout: float
    """The share of ordinary surfaces that is lost in small holes."""

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> Self:
        """A short-range camera such as a RealSense D405."""
        return cls(
            baseline_m=rng.uniform(0.016, 0.022),
            nearest_m=rng.uniform(0.07, 0.085),
            farthest_m=rng.uniform(2.5, 4.0),
            ripple_px=rng.uniform(0.03, 0.05),
            ripple_width=rng.uniform(0.8, 2.2),
            warp_px=rng.uniform(0.005, 0.018),
            locking_px=rng.uniform(0.015, 0.04),
            flicker_px=rng.uniform(0.01, 0.02),
            fattening_width=rng.uniform(0.3, 1.8),
            window_width=rng.uniform(1.3, 2.1),
            bridged_px=rng.uniform(2.5, 4.5),
            mismatched=rng.uniform(0.3, 0.55),
            dropout=rng.uniform(0.0005, 0.004),
        )


def smooth_noise(shape: tuple[int, int], width: float, rng: np.random.Generator) -> Image:
    """Gaussian noise of unit variance, blurred over a standard deviation of about `width` pixels."""
    step = max(1.0, width / 1.2)
    white = rng.standard_normal((int(shape[0] / step) + 3, int(shape[1] / step) + 3), np.float32)
    coarse = cv2.GaussianBlur(white, (0, 0), width / step)
    noise = cv2.resize(coarse, None, fx=step, fy=step, interpolation=cv2.INTER_CUBIC)[: shape[0], : shape[1]]
    return np.asarray(noise / max(noise[::3, ::3].std(), np.float32(1e-6)), np.float32)


def _uniform(noise: Image) -> Image:
    """Normal values as uniform ones in (0, 1), by the logistic approximation."""
    return np.asarray(1 / (1 + np.exp(-1.702 * noise)), np.float32)


def _square(radius: int) -> NDArray[np.uint8]:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


class StereoCamera:
    """One camera, with a fixed pattern of its own. Its second imager is to the right of the first."""

    def __init__(
        self, errors: StereoErrors, shape: tuple[int, int], fx: float, rng: np.random.Generator
    ) -> None:
        self.errors, self._scale = errors, np.float32(fx * errors.baseline_m)
        self._columns = np.arange(shape[1], dtype=np.float32)
        self._ripples = [smooth_noise(shape, errors.ripple_width, rng) for _ in range(2)]
        self._warp = errors.warp_px * smooth_noise(shape, max(shape) / 16, rng)
        self._ragged = [smooth_noise(shape, 2.0, rng) for _ in range(2)]
        self._specks = _uniform(smooth_noise(shape, 1.5, rng))
        self._blotches = _uniform(0.9 * smooth_noise(shape, 7.0, rng) + 0.4 * self._ragged[0])
        # A false match holds over a whole patch, at one of a few disparities that the pattern repeats at.
        repeats = self._scale / errors.nearest_m * np.r_[rng.uniform(0.08, 0.25), rng.uniform(0.4, 0.95, 3)]
        patches = (_uniform(smooth_noise(shape, 14.0, rng)) * len(repeats)).astype(int)
        self._false = repeats.astype(np.float32).take(patches, mode="clip") + 0.4 * self._ragged[1]

    def match(self, depth: NDArray[np.floating], unmatchable: Mask | None = None) -> Image:
        """The disparity that it finds, or 0, for true depth along z [m], which is 0 or infinite for nothing.

        `unmatchable` flags what looks different to the two imagers, such as glass and glare.
        """
        errors = self.errors
        true = self._scale / np.where(depth > 0, depth, np.inf).astype(np.float32)
        found, broken = self._edges(true)
        lost = self._without_match(true, found)
        if unmatchable is not None:
            lost |= unmatchable
        found += self._fixed_pattern(found)
        found[lost] = self._false[lost] * (self._blotches[lost] < errors.mismatched)
        found[broken | (self._specks > 1 - errors.dropout) | (self._columns < found)] = 0
        return found

    def frame(self, disparity: Image, rng: np.random.Generator) -> Image:
        """One frame of depth [m] from what `match` found; 0 is no reading."""
        errors, (height, width) = self.errors, disparity.shape
        flicker = smooth_noise((height, width), 2.4, rng)
        read = disparity > self._scale / errors.farthest_m
        # The rims of holes come and go.
        read &= (cv2.erode(read.view(np.uint8), _square(1)) > 0) | (flicker < 0.8)
        noisy = np.maximum(disparity + np.float32(errors.flicker_px) * flicker, np.float32(1e-3))
        return np.asarray(self._scale / noisy * read, np.float32)

    def _edges(self, true: Image) -> tuple[Image, Mask]:
        """Disparity with ragged, fattened and blurred edges; and the holes along the high ones."""
        errors = self.errors
        bend = np.abs(cv2.dilate(true, _square(1)) + cv2.erode(true, _square(1)) - 2 * true)
        at_edge = cv2.dilate((bend > _STEP_PX).view(np.uint8), _square(3)) > 0
        reach, fat = errors.fattening_width + 0.8 * self._ragged[0], true.copy()
        for radius in (1, 2, 3):
            np.copyto(fat, cv2.dilate(true, _square(radius)), where=at_edge & (reach > radius - 0.5))
        blurred = cv2.GaussianBlur(fat, (0, 0), errors.window_width)
        high = cv2.morphologyEx(fat, cv2.MORPH_GRADIENT, _square(2)) > errors.bridged_px * 1.5
        near_high = cv2.dilate(high.view(np.uint8), _square(3)) > 0
        flying = high & (self._specks < 0.2)
        found = np.where(near_high & ~flying, fat, blurred)
        return found, high & at_edge & ~flying & (self._ragged[1] > 0.3)

    def _without_match(self, true: Image, found: Image) -> Mask:
        """What is too near, too slanted, or hidden from the second imager."""
        errors = self.errors
        # Where each pixel lands in the second image. It is hidden if anything to its right lands left of it.
        landing = self._columns - found
        hidden = landing - np.minimum.accumulate(landing[:, ::-1], axis=1)[:, ::-1] > errors.bridged_px / 2
        # The smaller of the two one-sided differences is the slope of a surface, and 0 at a step.
        steps = np.abs(np.diff(true, axis=1, prepend=true[:, :1], append=true[:, -1:]))
        slanted = np.minimum(steps[:, 1:], steps[:, :-1]) > _STEEPEST * (1 + 0.25 * self._ragged[1].clip(-2))
        return np.asarray(hidden | slanted | (found > self._scale / errors.nearest_m))

    def _fixed_pattern(self, disparity: Image) -> Image:
        """It turns over with every pixel of disparity, so it changes when the scene does, and only then."""
        phase = np.float32(2 * np.pi) * disparity
        sine = np.sin(phase)
        ripple = self._ripples[0] * np.cos(phase) + self._ripples[1] * sine
        return np.asarray(self.errors.ripple_px * ripple - self.errors.locking_px * sine + self._warp)
