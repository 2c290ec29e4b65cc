"""Worlds that outlive the episode (Sec. 6): a twin as files that other programs open."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.refit import best_twin
from dworld_cli.formats.records.twin import Pose, Twin
from dworld_cli.formats.storage.output_folder import write_folder
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.workflows.export.environment import environment_files, practice_scene
from dworld_cli.workflows.export.gltf import gltf_files
from dworld_cli.workflows.export.mjcf import mjcf_files
from dworld_cli.workflows.export.subject import ExportSource
from dworld_cli.workflows.export.video import video_files

__all__ = ["Exported", "Format", "Placement", "export", "practice_scene", "subject_of"]

Format = Literal["mjcf", "gltf", "video", "gym"]


@dataclass(frozen=True)
class Placement:
    """The robot to put into a scene that was imported without one."""

    robot: str = "default"
    model: Path | None = None
    base: str = ""
    """`X,Y,Z` [m] or `X,Y,Z,YAW` [rad]; by default the profile's."""


@dataclass(frozen=True)
class Exported:
    path: Path
    """The file to open."""
    twin: Literal["refit", "current"]
    chunks: int
    """Recorded chunks that came with it."""
    files: list[str]


def export(
    record: Record,
    out: Path,
    format: Format = "mjcf",
    placement: Placement | None = None,
    goals: Sequence[str] = (),
) -> Exported:
    """Each of `goals` is a task in words, predicates as JSON, or a JSON file of them."""
    if goals and format != "gym":
        raise BadInput("--task and --goal are for --format gym and lerobot")
    subject, which = subject_of(record, placement, with_robot=format == "gym")
    writers = {"mjcf": mjcf_files, "gltf": gltf_files, "video": video_files}
    contents = environment_files(subject, goals) if format == "gym" else writers[format](subject)
    write_folder(
        out, contents, superseded=("chunks/*.csv", "assets/dworld-skin*") if format == "mjcf" else ()
    )
    return Exported(out / next(iter(contents)), which, len(subject.chunks), list(contents))


def subject_of(
    record: Record, placement: Placement | None, with_robot: bool
) -> tuple[ExportSource, Literal["refit", "current"]]:
    """And which twin it has. `with_robot`, an imported scene gets the default one unless `placement` says."""
    if placement and record.setup.source != "rgbd":
        raise BadInput("--robot, --robot-model and --base are for a record from `dworld import rgbd`")
    if with_robot and record.setup.source == "rgbd":
        placement = placement or Placement()
    situation = Situation(record)
    situation.required("twin", Twin, "sense")
    twin, which = best_twin(record)
    return ExportSource(record, twin, _placed(placement) if placement else situation.robot), which


def _placed(placement: Placement) -> Robot:
    robot = load_robot(placement.robot, placement.model)
    if not placement.base:
        return robot
    try:
        numbers = [float(part) for part in placement.base.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) not in (3, 4) or not all(abs(number) < 1000 for number in numbers):
        raise BadInput(
            f"--base {placement.base}: expected X,Y,Z in metres, then a yaw in radians if you like"
        )
    x, y, z, yaw = [*numbers, 0.0][:4]
    if abs(yaw) > 2 * math.pi + 0.01:
        raise BadInput(f"--base {placement.base}: the yaw is in radians, and {yaw:g} is more than a turn")
    base = Pose(pos=(x, y, z), quat=(math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)))
    return Robot(robot.file.replace(profile=robot.profile.replace(base=base)))
