"""Calibrate from recorded depth frames with joint readings. Nothing moves, and the table need not be clear."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.importers.joint_frames import JointFrame, read_frame
from dworld_cli.formats.mjcf import load_spec, mjcf_errors
from dworld_cli.formats.robot import Calibration, RobotFile
from dworld_cli.robot.client import served
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.calibration import joint_signs, recorded
from dworld_cli.toolkit.calibration.linkage import Linkage
from dworld_cli.toolkit.calibration.recorded import FrameFit, RecordedFit

FEWEST_FRAMES, MOST_FRAMES = 6, 100
"""Of each camera, and in all."""
FIXED_CAMERA = "camera"
"""The name of the one camera of a model that has no profile."""
PAST_RANGE = 0.35
"""By how much a reading may lie outside its joint's range [rad], for a zero that is off."""


@dataclass(frozen=True, eq=False)
class OfflineResult:
    linkage: Linkage
    fit: RecordedFit
    folders: list[Path]
    """Of `fit.frames`."""
    file: RobotFile | Calibration
    """A robot's file, or for a model with no profile the calibration alone."""

    @property
    def astray(self) -> list[Path]:
        """The frames in which the model is not where the depth is."""
        return [folder for folder, frame in zip(self.folders, self.fit.frames, strict=True) if not frame.fits]

    @property
    def good(self) -> bool:
        return not self.astray and all(frame.fits for frame in self.fit.unseen)

    @property
    def typical(self) -> FrameFit:
        """The middle one of the frames that the check's fit did not use."""
        return sorted(self.fit.unseen, key=lambda frame: frame.gap_m)[len(self.fit.unseen) // 2]

    @property
    def loose(self) -> list[str]:
        return list(compress(self.linkage.names, self.fit.loose))


def calibrate_offline(
    folders: Sequence[Path], name: str | None, model: Path | None, joints_file: str, depth_unit: float | None
) -> OfflineResult:
    """`name` is the robot's profile or file. Without one, `model` is an arm before a fixed camera."""
    limits.require(len(folders), MOST_FRAMES, "frames")
    if name and served.is_url(name):
        raise BadInput("recorded frames need the robot's profile or file as --robot, not its URL")
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise BadInput("a frame's folder is given twice")
    robot = load_robot(name, model) if name else None
    frames = [read_frame(folder, _camera_of(folder, robot), joints_file, depth_unit) for folder in folders]
    cameras = list(dict.fromkeys(frame.view.name for frame in frames))
    for camera in cameras:
        _require_enough([frame for frame in frames if frame.view.name == camera])
    linkage = Linkage.of(robot, cameras) if robot else _bare(model, frames[0])
    readings = []
    for frame in frames:
        with naming(frame.folder / joints_file):
            readings.append(_readings(frame, linkage))
    # Other cameras were calibrated with these joints as they are.
    others = bool(robot and robot.file.calibration.cameras.keys() - set(cameras))
    fit = recorded.fitted(linkage, [frame.view for frame in frames], readings, joints_known=others)
    if robot is None:
        return OfflineResult(linkage, fit, list(folders), fit.estimate.calibration(linkage.names))
    if fit.unsigned:
        raise joint_signs.undecided(linkage, fit.unsigned)
    file = fit.estimate.applied(robot, robot.file.calibration.simulated).file
    return OfflineResult(linkage, fit, list(folders), file)


def _camera_of(folder: Path, robot: Robot | None) -> str:
    names = (
        [name for name, camera in robot.profile.cameras.items() if camera.depth] if robot else [FIXED_CAMERA]
    )
    if len(names) == 1:
        return names[0]
    if (above := folder.resolve().parent.name) not in names:
        raise BadInput(f"{folder}: must lie in a folder that is named after its camera: {', '.join(names)}")
    return above


def _require_enough(frames: list[JointFrame]) -> None:
    first = frames[0]
    if len(frames) < FEWEST_FRAMES:
        raise BadInput(
            f"camera {first.view.name!r} has {len(frames)} frames; it takes {FEWEST_FRAMES} or more, "
            "each with the arm at rest in another pose"
        )
    for frame in (frame for frame in frames if frame.view.camera != first.view.camera):
        raise BadInput(f"{frame.folder} and {first.folder} are not from one camera: their intrinsics differ")


def _bare(model: Path | None, frame: JointFrame) -> Linkage:
    if model is None:
        raise BadInput("recorded frames need --robot, or --robot-model for an arm that has no profile")
    spec, read = load_spec(model), list(frame.joints) if isinstance(frame.joints, dict) else len(frame.joints)
    with mjcf_errors(model), naming(model):
        return Linkage.bare(spec, read, FIXED_CAMERA, frame.view.camera_to_world)


def _readings(frame: JointFrame, linkage: Linkage) -> Array:
    names, joints = linkage.names, frame.joints
    if isinstance(joints, dict):
        for name in (name for name in names if name not in joints):
            raise BadInput(f"has no reading of {name!r}; it has {', '.join(joints)}")
        joints = [joints[name] for name in names]
    if len(joints) != len(names):
        raise BadInput(f"has {len(joints)} readings, for the {len(names)} joints {', '.join(names)}")
    limited = linkage.model.jnt_limited[linkage.joints]
    reach = np.where(limited, np.abs(linkage.model.jnt_range[linkage.joints]).max(1), 4 * np.pi)
    for column in np.flatnonzero(np.abs(linkage.given.joints(np.array(joints))) > reach + PAST_RANGE):
        raise BadInput(
            f"{names[column]} reads {joints[column]:g}, far outside its range; give radians and metres"
        )
    return np.array(joints, float)
