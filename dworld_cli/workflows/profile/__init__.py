"""Drafting a robot's profile from its model, with a picture to check it by."""

import math
import os
from pathlib import Path

from dworld_cli.formats import urdf
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.mjcf import load_spec, mjcf_errors
from dworld_cli.formats.storage import files
from dworld_cli.robot.drafting.draft import draft
from dworld_cli.robot.model import Robot
from dworld_cli.workflows.profile.picture import picture


def write_profile(model: Path, out: Path, table_z: float | None = None) -> Robot:
    """Writes `out` and a PNG of the same name, and returns the robot that they describe."""
    if out.suffix.lower() != ".json":
        raise BadInput(f"--out: {out} must end in .json")
    if not math.isfinite(table_z or 0):
        raise BadInput(f"--table-z: {table_z} is not a height")
    for path in out, out.with_suffix(".png"):
        if os.path.lexists(path):
            raise BadInput(f"--out: {path} exists; choose another name, or delete it first")
    spec, text = load_spec(model), files.read_text(model)
    with mjcf_errors(model), naming(model):
        speeds = urdf.speed_limits(text) if urdf.is_urdf(text) else {}
        relative = os.path.relpath(model.parent.resolve() / model.name, out.parent.resolve())
        profile, file = draft(spec.compile(), model.stem, relative, speeds, table_z)
    robot = Robot(file)
    drawn = picture(robot)
    files.write_bytes(out, profile.encode(defaults=False))
    files.write_bytes(out.with_suffix(".png"), drawn)
    return robot
