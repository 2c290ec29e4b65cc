"""Whether a depth camera shows the arm where its model is and the table at z = 0, and how precisely."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.robot.conformance import ConformanceResult
from dworld_cli.robot.sensing.table_plane import table_plane
from dworld_cli.toolkit.calibration.agreement import DepthAgreement
from dworld_cli.toolkit.calibration.linkage import Linkage

STRIDE = 3
NOISIEST = 0.1
"""Kappa [1/m]: the top of the paper's range."""
OFF_M, OFF_KAPPA = 0.008, 0.01
"""Depth may be off by this much, plus this much [1/m] times the square of its range: 22 mm at 1.2 m."""
COARSEST_M = 0.025
"""With larger errors, a gripper misses what it reaches for."""
_UNITS = (1e-3, 0.01, 0.1, 0.25, 4, 10, 100, 1e3)
_RECALIBRATE = "run `dworld calibrate`, and check the profile's `base`"


def check(linkage: Linkage, joints: Array, view: View) -> Iterator[ConformanceResult]:
    name = f"camera {view.name}"
    detail = f"kappa = {view.noise:.3f} /m, or {view.noise * 250:.1f} mm at half a metre"
    quiet = view.noise <= NOISIEST
    yield ConformanceResult(
        f"{name} noise", quiet, detail, "" if quiet else "stop glare and shaking, and clean the lens"
    )
    own = linkage.depth(joints, view.camera, view.camera_to_world, STRIDE)
    arm = DepthAgreement.of(own, replace(view, robot=None).depth[::STRIDE, ::STRIDE], view.camera, STRIDE)
    table = _table(view)
    # Past a misplaced arm the camera sees the table, at any multiple of its depth, so that names no unit.
    fix = _RECALIBRATE if table else _fix(_table_ratio(view))
    sees_arm, sees_table = f"{name} sees the arm", f"{name} sees the table"
    if arm:
        yield _judged(sees_arm, arm, "the model", fix)
    else:
        yield ConformanceResult(sees_arm, None, "it has no depth of the arm in this pose")
    if table:
        yield _judged(sees_table, table, "z = 0", fix)
    else:
        yield ConformanceResult(sees_table, False, "it shows none near z = 0", fix)
    if table and all(_close(each) for each in (arm, table) if each):
        yield _precision(f"{name} precision", max(filter(None, (arm, table)), key=lambda each: each.gap_m))


def _close(found: DepthAgreement) -> bool:
    return found.gap_m <= OFF_M + OFF_KAPPA * found.range_m**2


def _judged(name: str, found: DepthAgreement, expected: str, fix: str) -> ConformanceResult:
    detail = f"a median of {found.gap_m * 1e3:.1f} mm from {expected}, at {found.range_m:.2f} m"
    return ConformanceResult(name, _close(found), detail, "" if _close(found) else fix)


def _precision(name: str, worst: DepthAgreement) -> ConformanceResult:
    """Half of all errors lie beyond their median, and hardly any beyond three times that."""
    typical, ok = max(worst.gap_m, 0.001), worst.gap_m <= COARSEST_M
    detail = (
        f"expect what it measures to be about {typical * 1e3:.0f} mm off, and at times {typical * 3e3:.0f} mm; "
        "a grasp or a fit with less room than that may take several tries"
    )
    return ConformanceResult(name, ok, detail, "" if ok else "move the camera nearer, and calibrate it again")


def _fix(ratio: float) -> str:
    """`ratio` is measured over expected depth."""
    for factor in _UNITS:
        if abs(ratio / factor - 1) < 0.2:
            return f"its depth reads {factor:g} times what it should: correct the driver's depth_unit"
    return _RECALIBRATE


def _table_ratio(view: View) -> float:
    """Measured depth over that of the plane z = 0."""
    z, down = view.depth[::STRIDE, ::STRIDE], -view.rays(STRIDE)[..., 2]
    below = np.isfinite(z) & (down > 0.1)
    return float(np.median(z[below] * down[below])) / view.origin[2] if below.any() else 1.0


def _table(view: View) -> DepthAgreement | None:
    """How far from z = 0 the table's readings lie, by its height, its tilt and their noise."""
    if (table := table_plane(view)) is None:
        return None
    heights, depths = table.points @ view.camera_to_world[2, :3] + view.origin[2], table.points[:, 2]
    # Noise lies along the ray, and only its upward part counts. 0.67 deviations are a median.
    noise = 0.67 * table.kappa * depths * view.origin[2]
    return DepthAgreement(float(np.median(np.hypot(heights, noise))), float(np.median(depths)))
