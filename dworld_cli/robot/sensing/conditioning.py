"""What is done to a view before anything is compared with it. Its raw image and depth stay as they are."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Vec3
from dworld_cli.formats.observation import SensorModel, View
from dworld_cli.robot import geometry
from dworld_cli.robot.sensing import depth_filters, registration
from dworld_cli.robot.sensing.table_plane import table_plane

STRIDE = 4
"""Of the robot's rendered depth."""
USUAL_KAPPA = 0.006
"""[1/m], for a view that shows no table to measure it on."""

OwnDepth = Callable[[Array, int], Array]
"""From a camera's pose and a stride to the robot's own depth there [m], infinite beside it."""


def conditioned(view: View, own_depth: OwnDepth | None = None, last: SensorModel | None = None) -> View:
    """With its sensor model measured, its pose registered, and the robot and false readings masked.

    `last` is the model of the camera's view before, whose pose stands in where a load hides the fingers.
    Without a robot its pose stays, since the table that it shows is what defined the world's frame.
    """
    if view.sensor is not None:
        return view
    if own_depth is None:
        return _filtered(replace(view, sensor=SensorModel(kappa=_kappa(view))))
    own, bare = own_depth(view.camera_to_world, STRIDE), replace(view, robot=None)
    outline = registration.outline_constraint(bare, own, STRIDE) or registration.as_before(last)
    constraints = [outline] if outline else []
    if table := table_plane(bare):
        constraints.append(registration.table_constraint(bare, table, *constraints))
    motion, covariance = registration.solve(*constraints)
    position, angle = (np.linalg.eigvalsh(covariance[at, at])[-1] ** 0.5 for at in (slice(3), slice(3, 6)))
    sensor = SensorModel(
        kappa=round(table.kappa, 5) if table else max(view.noise, USUAL_KAPPA),
        position_m=round(position, 5),
        angle_rad=round(angle, 5),
        shift=_rounded(motion[:3]),
        turn=_rounded(motion[3:]),
    )
    pose = view.camera_to_world @ geometry.matrix(sensor.shift, geometry.turn_about(sensor.turn))
    view = replace(bare, camera_to_world=pose, sensor=sensor)
    if np.isfinite(own).any():
        own = own_depth(pose, STRIDE)
        # What is left of the pose's error hardly moves an outline that was matched.
        unsure = registration.MODEL_M if outline else view.pose_error(own.min())
        margin = depth_filters.WIDEST_EDGE_PX / 2 + 2 * unsure * view.camera.fx / max(own.min(), 0.05)
        view = replace(view, robot=depth_filters.robot_pixels(view, own, STRIDE, float(margin)))
    return _filtered(view)


def _kappa(view: View) -> float:
    return table.kappa if (table := table_plane(view)) else max(view.noise, USUAL_KAPPA)


def _filtered(view: View) -> View:
    assert view.sensor
    if view.counts is None:
        return view
    sensor = view.sensor.replace(edge_px=round(depth_filters.edge_width(view), 1))
    return replace(view, sensor=sensor, rejected=depth_filters.false_readings(view))


def _rounded(values: Array) -> Vec3:
    return geometry.vec3(values.round(6))
