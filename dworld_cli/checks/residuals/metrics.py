"""The residual entries of App. C: end-effector path, closure, first resistance, depth and silhouette."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View, with_depth
from dworld_cli.formats.records.reports import Residual, Residuals
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.model import Robot
from dworld_cli.twin.depth_rasteriser import UNREAD, Canvas, Window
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


def depth_tolerance(z: Array | np.floating, view: View, settings: Settings) -> Array:
    return np.maximum(settings.depth_relative * z, view.sigma(z)) + view.pose_error(z)


@dataclass(frozen=True)
class BodyPixels:
    """One body in one camera."""

    offset: float
    """The signed median of measured minus rendered depth [m]."""
    tolerance: float
    silhouette: float
    """The sideways shift [m] that would put as much of the body where the camera sees past it."""
    blur: float = 0.0
    """How much of that the camera's pose and the band along its edges may account for [m]."""


def sights(world: World, data: mujoco.MjData, view: View, settings: Settings) -> dict[str, BodyPixels]:
    """By body, for those that the twin puts in sight of this camera."""
    canvas = Canvas(view, STRIDE)
    picture = canvas.draw(world, data)
    windows = {body: picture.window(body) for body in world.seen_as.values()}
    found = compared(picture.nearness, picture.body, windows, canvas.measured, view, settings)
    return {name: sight for name, body in world.seen_as.items() if (sight := found.get(body))}


def _median(values: Array) -> float:
    """Reorders them. NumPy's own takes ten times as long, looking for NaN and selecting twice."""
    half = len(values) // 2
    values.partition(half)
    return float(values[half]) if len(values) % 2 else (float(values[half]) + float(values[:half].max())) / 2


def compared(
    nearness: Array,
    bodies: Array,
    windows: dict[int, Window],
    measured: Array,
    view: View,
    settings: Settings,
) -> dict[int, BodyPixels | None]:
    """The sight of each body that has a window, from three images as a `Canvas` has them."""
    found: dict[int, BodyPixels | None] = {}
    for body, (rows, columns) in windows.items():
        window = np.s_[max(rows.start - 1, 0) : rows.stop + 1, max(columns.start - 1, 0) : columns.stop + 1]
        labels, found[body] = np.ascontiguousarray(bodies[window]), None
        own = labels == body
        if (count := np.count_nonzero(own)) < FEWEST_PIXELS:
            continue
        # A pixel beside another body would turn a millimetre of mounting error into the gap between the two.
        harmless, inner = own | (labels == UNREAD), own.copy()
        inner[1:] &= harmless[:-1]
        inner[:-1] &= harmless[1:]
        inner[:, 1:] &= harmless[:, :-1]
        inner[:, :-1] &= harmless[:, 1:]
        depths, drawn, inner = measured[window][own], 1 / nearness[window][own], inner[own]
        kept, sample_m = np.count_nonzero(inner), STRIDE * float(drawn.sum()) / count / view.camera.fx
        edge = float(view.edge_error(drawn[0]))
        if kept < FEWEST_PIXELS or 2 * count * sample_m < (THINNEST_M + 2 * edge) * (count - kept):
            continue
        errors = depths - drawn
        past = np.count_nonzero(errors > 2 * depth_tolerance(depths, view, settings))
        tolerance = float(depth_tolerance(np.float32(_median(depths)), view, settings))
        blur = edge / 2 + float(view.pose_error(drawn[0]))
        found[body] = BodyPixels(_median(errors[inner]), tolerance, past / math.sqrt(count) * sample_m, blur)
    return found


def depth_residuals(seen: Sequence[dict[str, BodyPixels]], settings: Settings) -> Residuals:
    """Eq. 8 from each camera's `sights`: the worst camera sets a body's entry and its tolerance."""
    entries = {}
    for name in dict.fromkeys(name for camera in seen for name in camera):
        cameras = [camera[name] for camera in seen if name in camera]
        worst = max(cameras, key=lambda sight: abs(sight.offset))
        entries[f"depth:{name}"] = _entry(abs(worst.offset), worst.tolerance)
        worst = max(cameras, key=lambda sight: sight.silhouette / (max(settings.silhouette_m, sight.blur)))
        entries[f"silhouette:{name}"] = _entry(worst.silhouette, max(settings.silhouette_m, worst.blur))
    return entries


def static_residuals(world: World, views: Sequence[View], settings: Settings) -> Residuals:
    """The twin as it stands against views of the scene as it stands."""
    data = world.posed()
    return depth_residuals([sights(world, data, view, settings) for view in with_depth(views)], settings)
