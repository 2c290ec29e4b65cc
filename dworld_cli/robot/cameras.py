"""Turning the driver's frames into views: camera poses, the robot's own pixels, and the depth noise."""

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.observation import Intrinsics, Observation, View, encode_image, pixel_rays
from dworld_cli.robot import rays
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.model import Robot

CELL_PIXELS = 20
_MASK_STRIDE = 3
_MASK_MARGIN_RAD = 0.02
"""Covers a mounting error of 2 mm at the fingers' distance."""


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
    return rays.cast(robot.skinned, robot.posed(joints, skinned=True), pose[:3, 3], directions).depth


def _robot_pixels(robot: Robot, joints: Array, camera: Intrinsics, pose: Array, depth: Array | None) -> Array:
    import cv2

    own = own_depth(robot, joints, camera, pose, _MASK_STRIDE)
    width = 2 * int(np.ceil(_MASK_MARGIN_RAD * camera.fx / _MASK_STRIDE)) + 1
    own = cv2.erode(np.minimum(own, 1e3).astype(np.float32), np.ones((width, width), np.uint8))
    own = own.repeat(_MASK_STRIDE, 0).repeat(_MASK_STRIDE, 1)[: camera.height, : camera.width]
    # Whatever is measured well in front of the robot is not the robot.
    in_front = False if depth is None else depth < own - 0.01 - 0.02 * own
    return (own < 1e3) & np.logical_not(in_front)


def _metres(frame: dict) -> Array:
    return np.where(frame["depth"] > 0, frame["depth"] * np.float32(frame["depth_unit"]), np.float32("nan"))


def _frame(link: Link, robot: Robot, name: str, colour: bool) -> dict:
    """The driver's frame, with its joints and its depth as calibrated."""
    frame = joint_mapping.ask(link, robot, "capture", camera=name, colour=colour)
    if (correction := robot.file.calibration.depths.get(name)) and frame["depth"] is not None:
        frame["depth"] = correction.of_counts(frame["depth"], frame["depth_unit"])
    return frame


def capture(link: Link, robot: Robot, name: str) -> View:
    frame = _frame(link, robot, name, colour=True)
    camera = Intrinsics(**{field: frame[field] for field in Intrinsics.model_fields})
    pose = robot.rig.frame(robot.posed(frame["joints"]), robot.mount(name))
    image = b"" if frame["rgb"] is None else encode_image(frame["rgb"], quality=80)
    if not robot.profile.cameras[name].depth:
        return View(
            name, camera, pose, image, robot=_robot_pixels(robot, frame["joints"], camera, pose, None)
        )
    frames = [frame, _frame(link, robot, name, colour=False)]
    if any(np.shape(each["depth"]) != (camera.height, camera.width) for each in frames):
        raise OutsideFailure(f"camera {name!r} dropped a depth frame")
    first, second = map(_metres, frames)
    mask = _robot_pixels(robot, frame["joints"], camera, pose, first)
    noise = round(noise_coefficient(np.where(mask, np.nan, first), second), 5)
    return View(name, camera, pose, image, frame["depth"], frame["depth_unit"], mask, noise)


def observe(link: Link, robot: Robot) -> Observation:
    views = [capture(link, robot, name) for name in robot.profile.cameras]
    reply = joint_mapping.ask(link, robot, "read")
    return Observation(views, robot.reading(reply["joints"], reply["targets"]))
