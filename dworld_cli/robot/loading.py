"""From a profile and an MJCF file to the description that a record keeps."""

from pathlib import Path

from dworld_cli.formats.errors import unknown
from dworld_cli.formats.mjcf import load_spec, mjcf_errors
from dworld_cli.formats.robot import Profile, RobotFile
from dworld_cli.robot.model import Robot

PROFILES = Path(__file__).parent / "profiles"


def load_robot(name: str = "default", model: Path | None = None) -> Robot:
    """`name` is a shipped profile or a profile's file; `model` replaces the MJCF that it names."""
    shipped = {path.stem: path for path in PROFILES.glob("*.json")}
    if name not in shipped and not name.endswith(".json"):
        raise unknown("robot", name, [*shipped, "a profile's .json file"])
    path = shipped.get(name, Path(name))
    profile = Profile.load(path)
    source = model or path.parent / profile.model
    with mjcf_errors(source):
        spec = load_spec(source)
        spec.compile()
        mjcf = spec.to_xml()
    return Robot(RobotFile(profile=profile.replace(model=source.name), mjcf=mjcf))
