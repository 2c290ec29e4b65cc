"""One physical robot, with the errors that stay the same from episode to episode until it is calibrated."""

import secrets
from pathlib import Path
from typing import Literal

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Document
from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.formats.robot import SERVED, Calibration, DepthCorrection, Encoder, Flaws, LinkPose, RobotFile
from dworld_cli.formats.storage.home import home
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PREFIX, Robot

MOUNT_ERROR_M = (0.001, 0.005)
MOUNT_ERROR_DEG = (0.1, 0.5)


class Unit(Document):
    kind: Literal["unit"] = "unit"
    mounts: dict[str, LinkPose]
    encoders: dict[str, Encoder] = {}
    depths: dict[str, DepthCorrection] = {}
    """What each camera's depth needs."""
    backlash_rad: float = 0.0
    """The whole play, between each arm joint's encoder and its link."""


def _direction(rng: np.random.Generator) -> Array:
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


def _moved(mount: LinkPose, shift: Array, turn: Array) -> LinkPose:
    pose = geometry.as_pose(geometry.pose_matrix(mount) @ geometry.matrix(shift, geometry.turn_about(turn)))
    return mount.replace(pos=pose.pos, quat=pose.quat)


def _path(handle: str) -> Path:
    return home() / "units" / f"{handle}.json"


def stored(robot: Robot) -> Unit | None:
    """The simulated robot that a calibration was made for."""
    if (handle := robot.file.calibration.simulated) in ("", SERVED):
        return None
    if not handle.isalnum() or not _path(handle).exists():
        raise OutsideFailure("this calibration's simulated robot is not on this machine; calibrate again")
    return Unit.load(_path(handle))


def drawn(robot: Robot, rng: np.random.Generator) -> Unit:
    """A robot that is as its description says, but for a few millimetres in each camera's mount."""
    mounts = {}
    for name in robot.profile.cameras:
        offset, axis = _direction(rng), _direction(rng)
        turn = axis * np.radians(rng.uniform(*MOUNT_ERROR_DEG))
        mounts[name] = _moved(robot.mount(name), offset * rng.uniform(*MOUNT_ERROR_M), turn)
    return Unit(mounts=mounts, encoders=robot.file.calibration.joints, depths=robot.file.calibration.depths)


def flawed(robot: Robot, flaws: Flaws, seed: int) -> RobotFile:
    """Make a unit, and return what its owner would know of it.

    Its cameras are where the profile aims them. It is the owner's idea of them that is off.
    """
    rng, profile = np.random.default_rng([seed, 1]), robot.profile
    model, arm_joints = robot.model, [joint for arm in profile.arms.values() for joint in arm.joints]
    if flaws.reversed > len(arm_joints):
        raise BadInput(f"--flaw: reversed is {flaws.reversed}, and the robot has {len(arm_joints)} joints")
    backwards = rng.choice(arm_joints, flaws.reversed, replace=False)
    encoders = {}
    for joint in profile.joints:
        hinged = model.joint(PREFIX + joint).type[0] == mujoco.mjtJoint.mjJNT_HINGE
        offset = hinged * np.radians(rng.uniform(-flaws.offset_deg, flaws.offset_deg))
        encoders[joint] = Encoder(sign=-1 if joint in backwards else 1, offset=offset)
    depths = dict.fromkeys(profile.cameras, DepthCorrection(scale=1 / flaws.depth_scale))
    unit = drawn(robot, rng).replace(
        encoders=encoders, depths=depths, backlash_rad=np.radians(flaws.backlash_deg)
    )
    unit.save(_path(handle := secrets.token_hex(8)))

    cameras = dict(profile.cameras)
    for name, camera in cameras.items():
        if camera.depth:
            shift, turn = _direction(rng) * flaws.camera_m, _direction(rng) * np.radians(flaws.camera_deg)
            cameras[name] = camera.replace(mount=_moved(robot.mount(name), shift, turn))
    return robot.file.replace(
        profile=profile.replace(cameras=cameras), calibration=Calibration(simulated=handle)
    )


def loosen(scene: mujoco.MjSpec, robot: Robot, backlash_rad: float) -> None:
    """Put a free joint of that much play after each of the arms' hinges."""
    for name in (name for arm in robot.profile.arms.values() for name in arm.joints):
        joint = scene.joint(PREFIX + name)
        if joint.type == mujoco.mjtJoint.mjJNT_HINGE:
            play = joint.parent.add_joint(pos=joint.pos, axis=joint.axis, armature=0.001, damping=0.01)
            half = np.degrees(backlash_rad / 2) if play.compiler.degree else backlash_rad / 2
            play.range, play.solref_limit, play.solimp_limit[:2] = (-half, half), (0.005, 1), (0.99, 0.999)
