"""Recorded depth frames of a robot, each in a folder of its own with the joints as they were read."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict, Field

from dworld_cli.formats.document import Model, validated
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.camera_files import read_calibration
from dworld_cli.formats.importers.frame_files import read_view
from dworld_cli.formats.observation import Intrinsics, View
from dworld_cli.formats.storage import files

DEPTH_FILES, CAMERA_FILES = ("depth.png", "depth.npy"), ("camera.json", "camera.yaml", "camera.yml")
WIDEST = 700
"""A wider image is thinned: calibration takes a few thousand points of each."""


class _Readings(Model):
    model_config = ConfigDict(extra="ignore")

    joints: dict[str, float] | list[float] = Field(min_length=1)


@dataclass(frozen=True, eq=False)
class JointFrame:
    folder: Path
    view: View
    """At the pose in its camera file, or else at the origin."""
    joints: dict[str, float] | list[float]


def _one_of(names: tuple[str, ...], *folders: Path) -> Path:
    for path in (folder / name for folder in folders for name in names):
        if path.is_file():
            return path
    raise BadInput(f"{folders[0]}: has no {' or '.join(names)}")


def _thinned(view: View) -> View:
    assert view.counts is not None
    step = -(-view.camera.width // WIDEST)
    counts = view.counts[::step, ::step].copy()
    lens = {key: getattr(view.camera, key) / step for key in ("fx", "fy", "cx", "cy")}
    camera = Intrinsics(width=counts.shape[1], height=counts.shape[0], **lens)
    return View(view.name, camera, view.camera_to_world, counts=counts, depth_unit=view.depth_unit)


def read_frame(folder: Path, camera: str, joints_file: str, depth_unit: float | None) -> JointFrame:
    """One camera file in the folder above may serve all its frames."""
    if not folder.is_dir():
        raise BadInput(f"{folder}: is not a folder; give one for each frame")
    depth, joints = _one_of(DEPTH_FILES, folder), _one_of((joints_file,), folder)
    readings = validated(_Readings, files.read_text(joints), joints)
    lens = read_calibration(_one_of(CAMERA_FILES, folder, folder.absolute().parent))
    return JointFrame(folder, _thinned(read_view(camera, None, depth, lens, depth_unit)), readings.joints)
