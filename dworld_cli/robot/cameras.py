"""Turning the driver's frames into views: camera poses, the robot's own pixels, and the depth noise."""

from dataclasses import replace
from functools import partial

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.observation import (
    Intrinsics,
    Observation,
    SensorModel,
    View,
    encode_image,
    pixel_rays,
)
from dworld_cli.robot import geometry, rays
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.model import Robot

CELL_PIXELS = 20
UNDER_TABLE_M = 0.05
"""Lower than this, the table may hide the robot's stand."""


def noise_coefficient(first: Array, second: Array) -> float:
    """Kappa of App. C [1/m], from two depth frames [m] of a static scene, NaN where there is no reading."""
    rows, columns = (size // CELL_PIXELS for size in first.shape)

    def cells(image: Array) -> Array:
        cropped = image[: rows * CELL_PIXELS, : columns * CELL_PIXELS]
        return (
            cropped.reshape(rows, CELL_PIXELS, columns, CELL_PIXELS)
            .swapaxes(1, 2)
            .reshape(rows * columns, -1)
        )

    def medians(values: Array) -> Array:
        return np.sort(values[filled], axis=1)[np.arange(filled.sum()), counts[filled] // 2]

    difference = cells(first - second)
    counts = np.isfinite(difference).sum(1)
    filled = counts > CELL_PIXELS**2 / 2
    if not filled.any():
        return 0.0
    return float(np.percentile(np.abs(medians(difference)) / (2**0.5 * medians(cells(first)) ** 2), 90))


def own_depth(robot: Robot, joints: Array, camera: Intrinsics, pose: Array, stride: int = 1) -> Array:
    """The depth of the robot alone [m], for `image[::stride, ::stride]`; infinite beside it."""
    directions = pixel_rays(camera, stride) @ pose[:3, :3].T
    depth = rays.cast(robot.skinned, robot.posed(joints, skinned=True), pose[:3, 3], directions).depth
    heights = pose[2, 3] + np.minimum(depth, 1e3) * directions[..., 2]
    return np.where(heights > -UNDER_TABLE_M, depth, np.inf)


def condition(view: View, robot: Robot, joints: Array, last: SensorModel | None = None) -> View:
    """`conditioned`, for a view that was taken with the robot at these joints."""
    from dworld_cli.robot.sensing.conditioning import conditioned

    return conditioned(view, partial(own_depth, robot, joints, view.camera), last)


def calibrated_pose(view: View) -> Array:
    """(4, 4) where the calibration and the joints put the camera, before registration."""
    if view.sensor is None:
        return view.camera_to_world
    correction = geometry.matrix(view.sensor.shift, geometry.turn_about(view.sensor.turn))
    return view.camera_to_world @ np.linalg.inv(correction)


def as_calibrated(view: View) -> View:
    """For judging or fitting the calibration, whose errors registration would hide."""
    return replace(view, camera_to_world=calibrated_pose(view), sensor=None)


def _metres(frame: dict) -> Array:
    return np.where(frame["depth"] > 0, frame["depth"] * np.float32(frame["depth_unit"]), np.float32("nan"))


def _frame(link: Link, robot: Robot, name: str, colour: bool) -> dict:
    """The driver's frame, with its joints and its depth as calibrated."""
    frame = joint_mapping.ask(link, robot, "capture", camera=name, colour=colour)
    if (correction := robot.file.calibration.depths.get(name)) and frame["depth"] is not None:
        frame["depth"] = correction.of_counts(frame["depth"], frame["depth_unit"])
    return frame


def capture(link: Link, robot: Robot, name: str, last: SensorModel | None = None) -> View:
    """`last` is that of this camera's view before."""
    frame = _frame(link, robot, name, colour=True)
    camera = Intrinsics(**{field: frame[field] for field in Intrinsics.model_fields})
    pose = robot.rig.frame(robot.posed(frame["joints"]), robot.mount(name))
    view = View(name, camera, pose, b"" if frame["rgb"] is None else encode_image(frame["rgb"], quality=80))
    if robot.profile.cameras[name].depth:
        frames = [frame, _frame(link, robot, name, colour=False)]
        if any(np.shape(each["depth"]) != (camera.height, camera.width) for each in frames):
            raise OutsideFailure(f"camera {name!r} dropped a depth frame")
        view = replace(view, counts=frame["depth"], depth_unit=frame["depth_unit"])
    view = condition(view, robot, frame["joints"], last)
    if view.counts is None:
        return view
    return replace(view, noise=round(noise_coefficient(view.depth, _metres(frames[1])), 5))


def observe(link: Link, robot: Robot, before: Observation | None = None) -> Observation:
    sensors = {view.name: view.sensor for view in before.views} if before else {}
    views = [capture(link, robot, name, sensors.get(name)) for name in robot.profile.cameras]
    reply = joint_mapping.ask(link, robot, "read")
    return Observation(views, robot.reading(reply["joints"], reply["targets"]))
