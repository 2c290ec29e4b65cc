"""Whether the robot and the scene are still as an earlier observation showed them."""

import numpy as np

from dworld_cli.checks.residuals.metrics import depth_tolerance
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Observation, View
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.model import Robot

STRIDE = 2
COLOUR_STEP = 40
"""In levels of 255, in any channel."""
SMALLEST_CHANGE_M2 = 1e-4
"""A square centimetre."""


def changes(before: Observation, now: Observation, robot: Robot, settings: Settings) -> list[str]:
    """What differs; nothing if a plan made on `before` still stands."""
    for kind in ("joints", "targets"):
        rows = np.array([robot.vector(getattr(seen.reading, kind)) for seen in (before, now)])
        shifts = np.linalg.norm(np.diff(robot.tools(rows)[0], axis=0)[0], axis=-1)
        squeezes = np.abs(np.diff(robot.closures(rows), axis=0)[0])
        turns = np.abs(np.delete(rows[1] - rows[0], robot.grippers))
        if (
            shifts.max() > settings.position_m
            or turns.max() > settings.continuation_rad
            or squeezes.max() > settings.closure
        ):
            return [
                f"the robot has moved, by up to {shifts.max() * 1e3:.0f} mm and {squeezes.max():.2f} of closure"
            ]
    earlier = {view.name: view for view in before.views}
    found = []
    for view in now.views:
        if view.name not in earlier or earlier[view.name].camera != view.camera:
            found.append(f"camera {view.name} is not the one that was used before")
        elif (area := _changed_area(earlier[view.name], view, robot, settings)) > SMALLEST_CHANGE_M2:
            found.append(f"camera {view.name} sees a change over about {area * 1e4:.0f} cm^2")
    return found


def _changed_area(before: View, now: View, robot: Robot, settings: Settings) -> float:
    """[m^2] of the workspace. People and shadows beyond it do not count."""
    old, new = before.depth[::STRIDE, ::STRIDE], now.depth[::STRIDE, ::STRIDE]
    changed = np.abs(new - old) > 2 * depth_tolerance(new, now, settings) + 4 * now.noise * new**2
    if before.image and now.image:
        difference = now.rgb[::STRIDE, ::STRIDE].astype(np.int16) - before.rgb[::STRIDE, ::STRIDE]
        changed |= (
            np.abs(difference - np.median(difference[::8, ::8], axis=(0, 1)).astype(np.int16)).max(-1)
            > COLOUR_STEP
        )
    if now.robot is not None:
        changed &= ~now.robot[::STRIDE, ::STRIDE]
    # Flicker along an edge is one sample wide.
    rows, columns = np.nonzero(changed[1:, 1:] & changed[:-1, 1:] & changed[1:, :-1] & changed[:-1, :-1])
    directions = now.rays(STRIDE)[rows, columns]
    to_table = now.origin[2] / np.maximum(-directions[:, 2], 1e-6)
    z: Array = np.nan_to_num(np.fmin(np.fmin(old[rows, columns], new[rows, columns]), to_table))
    points, box = now.origin + z[:, None] * directions, robot.profile.workspace
    inside = np.all((points[:, :2] > box.low[:2]) & (points[:, :2] < box.high[:2]), axis=1)
    return float(np.sum(z[inside] ** 2) * STRIDE**2 / (now.camera.fx * now.camera.fy))
