"""From a profile and an MJCF or URDF file to the description that a record keeps."""

import contextlib
import json
from pathlib import Path

import mujoco

from dworld_cli.formats.errors import BadInput, DworldError, OutsideFailure, naming, unknown
from dworld_cli.formats.mjcf import load_spec, mjcf_errors
from dworld_cli.formats.robot import Profile, RobotFile
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.home import home
from dworld_cli.robot.conversion import profile_validation, servos
from dworld_cli.robot.conversion.model_conversion import prepare
from dworld_cli.robot.model import Robot

PROFILES = Path(__file__).parents[1] / "profiles"
MENAGERIE = "menagerie:"
_PREPARERS = ("model_conversion", "collision_geoms", "meshes", "servos", "profile_validation")


def load_robot(name: str = "default", model: Path | None = None) -> Robot:
    """`name` is a shipped profile, a profile's file, or the robot file that `calibrate` writes.

    `model` replaces the MJCF or URDF that a profile names.
    """
    shipped = {path.stem: path for path in PROFILES.glob("*.json")}
    if name not in shipped and not name.lower().endswith(".json"):
        raise unknown("robot", name, [*shipped, "a profile's .json file"])
    path = shipped.get(name, Path(name))
    if _holds_robot(path):
        if model:
            raise BadInput(f"{path}: holds its model already; drop --robot-model")
        with naming(path):
            return Robot(RobotFile.parse(files.read_text(path), "robot"))
    profile = Profile.load(path)
    source = model or _model_of(profile, path.parent)
    spec, profile = load_spec(source), profile.replace(model=source.name)
    if source.parent == PROFILES and name in shipped:
        # Written in the prepared form.
        spec.compile()
        return Robot(RobotFile(profile=profile, mjcf=spec.to_xml()))

    cached = home() / "robots" / f"{_fingerprint(profile, spec, source)}.json"
    with contextlib.suppress(DworldError):
        return Robot(RobotFile.load(cached))
    with mjcf_errors(source):
        compiled = spec.compile()
    with naming(f"{name} with {source}"):
        file = converted(compiled, profile)
    # Without a home folder to write to, it is prepared each time.
    with contextlib.suppress(DworldError):
        file.save(cached)
    return Robot(file)


def converted(model: mujoco.MjModel, profile: Profile) -> RobotFile:
    """The prepared model, with the profile checked against it and completed."""
    with mjcf_errors("the prepared model"):
        profile = profile_validation.aimed(profile)
        robot = Robot(RobotFile(profile=profile, mjcf=prepare(model, profile)))
        profile_validation.check(robot)
        profile = servos.allowing_for(profile_validation.spanned(robot), robot.model)
        return robot.file.replace(profile=servos.wary_of_guesses(profile, model))


def _holds_robot(path: Path) -> bool:
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        return bool(json.loads(files.read_text(path)).get("kind") == "robot")
    return False


def _model_of(profile: Profile, folder: Path) -> Path:
    if not profile.model.startswith(MENAGERIE):
        return folder / profile.model
    robot, _, entry = profile.model.removeprefix(MENAGERIE).partition("/")
    advice = f"give --robot-model with the path of {entry or robot}.xml"
    try:
        import mujoco_menagerie as menagerie
    except ImportError:
        raise BadInput(
            f"the model of {profile.name!r} is not here: {advice}, or install dworld-cli[robots]"
        ) from None
    try:
        found = menagerie.get(robot)
        return Path(found.xml(entry or found.default_model))
    except LookupError as error:
        raise BadInput(f"field model: {error}") from error
    except (menagerie.MenagerieError, OSError) as error:
        raise OutsideFailure(f"could not get the model of {profile.name!r} ({error}); {advice}") from error


def _fingerprint(profile: Profile, spec: mujoco.MjSpec, source: Path) -> str:
    """Changes with the profile, the model, its meshes and the code that prepares them."""
    written = spec.copy()
    written.compiler.savecompiled = False
    with mjcf_errors(source):
        model, text = written.compile(), written.to_xml()
    # Only the compiler knows the folder of an attached model's meshes.
    paths = [model.paths[start:].partition(b"\0")[0].decode() for start in model.mesh_pathadr if start >= 0]
    meshes = [Path(spec.modelfiledir, path) for path in paths]
    code = [Path(__file__).with_name(f"{module}.py") for module in _PREPARERS]
    stamps = [
        (str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in meshes + code if path.exists()
    ]
    return files.digest(profile.encode() + repr((text, stamps, sorted(profile.model_fields_set))).encode())
