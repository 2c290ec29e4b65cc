"""The residual entries of App. C: end-effector path, closure, first resistance, depth and silhouette."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.reports import Residual, Residuals
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.model import Robot
from dworld_cli.twin import render
from dworld_cli.twin.world import World

STRIDE = 2
"""Depth is compared at every second pixel of every second row."""
FEWEST_PIXELS = 12
THINNEST_M = 0.006
"""A body that shows less than these makes no entry: a small mounting error moves such a sliver off itself."""


@dataclass(frozen=True, eq=False)
class Track:
    """The robot after each action."""

    pos: Array
    """(H, arms, 3)"""
    quat: Array
    """(H, arms, 4)"""
    closure: Array
    """(H, arms)"""

    @classmethod
    def of(cls, robot: Robot, joints: Array) -> "Track":
        return cls(*robot.tools(joints), robot.closures(joints))


def resisted(path: Track, free: Track, settings: Settings) -> Array:
    """(H, arms) where the path falls behind the free motion of the same controls."""
    behind = np.linalg.norm(path.pos - free.pos, axis=-1) > settings.position_m
    return behind | (free.closure - path.closure > settings.held_closure)


def first(flags: Array) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def _resistance(measured: Array, predicted: Array, free: Array, felt: Array, expected: Array) -> float:
    """Eq. 9 for one arm: three (H, 3) paths, and where the first two are resisted."""
    if felt.any() and expected.any():
        return float(np.linalg.norm(measured[felt.argmax()] - predicted[expected.argmax()]))
    steps = np.diff(free, axis=0, prepend=free[:1])
    lengths = np.linalg.norm(steps, axis=1)
    # Where the free path stands still, it keeps the direction in which it last moved.
    moving = np.maximum.accumulate(np.where(lengths > 1e-4, np.arange(len(free)), 0))
    along = np.sum((predicted - measured) * steps[moving], 1) / np.maximum(lengths[moving], 1e-4)
    return float(np.max(np.concatenate([along[felt], -along[expected]]), initial=0))


def motion_residuals(
    arms: Sequence[str], measured: Track, predicted: Track, free: Track, settings: Settings
) -> Residuals:
    """Eqs. 8 and 9."""
    felt, expected = resisted(measured, free, settings), resisted(predicted, free, settings)
    entries: Residuals = {}
    for a, arm in enumerate(arms):
        paths = measured.pos[:, a], predicted.pos[:, a], free.pos[:, a]
        steps = np.abs(measured.closure[:, a] - predicted.closure[:, a]).max() / settings.closure_resolution
        entries |= {
            f"position:{arm}": _entry(np.linalg.norm(paths[0] - paths[1], axis=1).max(), settings.position_m),
            f"closure:{arm}": _entry(round(steps) * settings.closure_resolution, settings.closure),
            f"resistance:{arm}": _entry(_resistance(*paths, felt[:, a], expected[:, a]), settings.position_m),
        }
    return entries


def _entry(value: float, tolerance: float) -> Residual:
    return Residual(value=round(float(value), 6), tolerance=round(float(tolerance), 6))


def depth_tolerance(z: Array, view: View, settings: Settings) -> Array:
    return np.maximum(settings.depth_relative * z, view.noise * z * z)


@dataclass(frozen=True)
class Sight:
    """One body in one camera."""

    offset: float
    """The signed median of measured minus rendered depth [m]."""
    tolerance: float
    silhouette: float
    """The sideways shift [m] that would put as much of the body where the camera sees past it."""


@lru_cache(maxsize=16)
def _samples(view: View) -> tuple[Array, Array, Array]:
    """Which sampled pixels have a reading; their rays; their depths."""
    depth = view.depth[::STRIDE, ::STRIDE]
    valid = np.isfinite(depth)
    return valid, view.rays(STRIDE)[valid], depth[valid]


def sights(world: World, data: mujoco.MjData, view: View, settings: Settings) -> dict[str, Sight]:
    """By body, for those that the twin puts in sight of this camera."""
    return compared(world, render.cast(world, data, view.origin, _samples(view)[1]), view, settings)


def compared(world: World, rendering: render.Rendering, view: View, settings: Settings) -> dict[str, Sight]:
    """`rendering` has one entry for each sampled pixel that has a reading."""
    valid, _, measured = _samples(view)
    image = np.full(np.add(valid.shape, 2), -2, np.int32)
    middle = image[1:-1, 1:-1]
    middle[valid] = rendering.body
    # A pixel beside another body would turn a millimetre of mounting error into the gap between the two.
    inner = np.ones(valid.shape, bool)
    for beside in (image[:-2, 1:-1], image[2:, 1:-1], image[1:-1, :-2], image[1:-1, 2:]):
        inner &= (beside == middle) | (beside == -2)
    inner = inner[valid]
    counts = np.bincount(rendering.body[inner] + 1, minlength=world.model.nbody + 1)[1:]
    seen = {}
    for name, body in world.seen_as.items():
        if counts[body] < FEWEST_PIXELS:
            continue
        pixels = np.flatnonzero(rendering.body == body)
        depths = measured[pixels]
        errors, z = depths - rendering.depth[pixels], np.median(depths)
        sample_m = STRIDE * rendering.depth[pixels].mean() / view.camera.fx
        if 2 * len(pixels) * sample_m < THINNEST_M * (len(pixels) - counts[body]):
            continue
        past = np.count_nonzero(errors > 2 * depth_tolerance(depths, view, settings))
        shift = past / np.sqrt(len(pixels)) * sample_m
        seen[name] = Sight(
            float(np.median(errors[inner[pixels]])), float(depth_tolerance(z, view, settings)), shift
        )
    return seen


def depth_residuals(seen: Sequence[dict[str, Sight]], settings: Settings) -> Residuals:
    """Eq. 8 from each camera's `sights`: the worst camera sets a body's entry and its tolerance."""
    entries = {}
    for name in dict.fromkeys(name for camera in seen for name in camera):
        cameras = [camera[name] for camera in seen if name in camera]
        worst = max(cameras, key=lambda sight: abs(sight.offset))
        entries[f"depth:{name}"] = _entry(abs(worst.offset), worst.tolerance)
        entries[f"silhouette:{name}"] = _entry(
            max(sight.silhouette for sight in cameras), settings.silhouette_m
        )
    return entries


def static_residuals(world: World, views: Sequence[View], settings: Settings) -> Residuals:
    """The twin as it stands against views of the scene as it stands."""
    data = world.posed()
    return depth_residuals(
        [sights(world, data, view, settings) for view in views if view.counts is not None], settings
    )
