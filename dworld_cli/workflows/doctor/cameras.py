"""Whether a depth camera shows the arm where its model is, and the table at z = 0."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View
from dworld_cli.robot import cameras
from dworld_cli.robot.client.conformance import ConformanceResult
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.perception.planes import find_plane

STRIDE = 4
FEWEST_SAMPLES = 40
NOISIEST = 0.1
"""Kappa [1/m]: the top of the paper's range."""
OFF_M, OFF_RAD = 0.008, np.radians(1.5)
AGREEING = 0.75
"""The share of the arm's pixels that must agree. Cables and housings that the model lacks take some."""
_UNITS = (1e-3, 0.01, 0.1, 0.25, 4, 10, 100, 1e3)
_RECALIBRATE = "run `dworld calibrate`, and check the profile's `base`"


def check(robot: Robot, joints: Array, view: View) -> Iterator[ConformanceResult]:
    name = f"camera {view.name}"
    detail = f"kappa = {view.noise:.3f} /m, or {view.noise * 250:.1f} mm at half a metre"
    quiet = view.noise <= NOISIEST
    yield ConformanceResult(
        f"{name} noise", quiet, detail, "" if quiet else "stop glare and shaking, and clean the lens"
    )
    yield _arm(f"{name} sees the arm", robot, joints, view)
    yield _table(f"{name} sees the table", view)


def _fix(ratio: float) -> str:
    """`ratio` is measured over expected depth."""
    for factor in _UNITS:
        if abs(ratio / factor - 1) < 0.2:
            return f"its depth reads {factor:g} times what it should: correct the driver's depth_unit"
    return _RECALIBRATE


def _arm(name: str, robot: Robot, joints: Array, view: View) -> ConformanceResult:
    own = cameras.own_depth(robot, joints, view.camera, view.camera_to_world, STRIDE)
    measured = replace(view, robot=None).depth[::STRIDE, ::STRIDE]
    inside = cv2.erode(np.isfinite(own).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    both = inside & np.isfinite(measured)
    if both.sum() < FEWEST_SAMPLES:
        return ConformanceResult(name, None, "it has no depth of the arm in this pose")
    own, measured = own[both], measured[both]
    off = np.abs(measured - own)
    share = float(np.mean(off < OFF_M + 3 * view.noise * own**2))
    detail = (
        f"{share:.0%} of its pixels agree with the model; median difference {np.median(off) * 1e3:.1f} mm"
    )
    ok = share >= AGREEING
    return ConformanceResult(name, ok, detail, "" if ok else _fix(float(np.median(measured / own))))


def _table(name: str, view: View) -> ConformanceResult:
    z, down = view.depth[::STRIDE, ::STRIDE], -view.rays(STRIDE)[..., 2]
    below = np.isfinite(z) & (down > 0.1)
    ratio = float(np.median(z[below] * down[below])) / view.origin[2] if below.any() else 1.0
    try:
        plane = find_plane(view)
    except BadInput as error:
        return ConformanceResult(name, False, str(error), _fix(ratio))
    points = view.points(STRIDE).reshape(-1, 3)
    height = np.median(points[np.abs(points @ plane[:3] + plane[3]) < 0.02][:, 2])
    tilt = np.arccos(np.clip(plane[2], -1, 1))
    ok = bool(abs(height) < OFF_M and tilt < OFF_RAD)
    detail = f"at z = {height * 1e3:+.1f} mm, tilted by {np.degrees(tilt):.1f} degrees"
    return ConformanceResult(name, ok, detail, "" if ok else _fix(ratio))
