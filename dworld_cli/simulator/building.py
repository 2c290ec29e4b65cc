"""Building the true world: a scene, and a robot that differs from its own model."""

import importlib
import pkgutil
import re
from pathlib import Path
from types import ModuleType

import mujoco
import numpy as np

from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.mjcf import load_spec, mjcf_errors
from dworld_cli.formats.robot import Frame, Profile
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Rig, Robot
from dworld_cli.simulator import scenes

TIMESTEP = 0.002
GAIN_ERROR = 0.08
LATENCY_S = (0.008, 0.018)
MOUNT_ERROR_M = (0.001, 0.002)
MOUNT_ERROR_RAD = 0.002


def bundled() -> dict[str, ModuleType]:
    """The modules in `scenes/` that build a scene."""
    names = (found.name for found in pkgutil.iter_modules(scenes.__path__))
    modules = {name: importlib.import_module(f"{scenes.__name__}.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "build")}


def scene_for(task: str) -> str:
    """The bundled scene that has most of the things that the task names."""
    words = {word.removesuffix("s") for word in re.findall(r"[a-z]+", task.lower())}
    scores = {name: (len(words & scene.WORDS), -len(scene.WORDS)) for name, scene in bundled().items()}
    best = max(scores, key=lambda name: scores[name])
    if not scores[best][0]:
        raise BadInput(f"no bundled scene fits the task {task!r}; choose --scene {'|'.join(scores)}|FILE.xml")
    return best


def true_model(scene: str, robot: Robot, rng: np.random.Generator) -> mujoco.MjModel:
    if scene in (known := bundled()):
        spec = mujoco.MjSpec.from_string(known[scene].build(rng))
    elif scene.lower().endswith(".xml"):
        spec = load_spec(Path(scene))
    else:
        raise unknown("scene", scene, [*known, "an MJCF file ending in .xml"])
    with mjcf_errors(scene):
        spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        model = robot.attach(spec, TIMESTEP, whole=True).compile()
    servos = Rig(model, robot.profile).ctrl
    stiffness, damping = 1 + rng.uniform(-GAIN_ERROR, GAIN_ERROR, (2, len(servos)))
    model.actuator_gainprm[servos, 0] *= stiffness
    model.actuator_biasprm[servos, 1] *= stiffness
    model.actuator_biasprm[servos, 2] *= damping
    return model


def true_mounts(profile: Profile, rng: np.random.Generator) -> dict[str, Frame]:
    mounts = {}
    for name, camera in profile.cameras.items():
        offset, axis = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
        turn = geometry.turn_about(axis * rng.uniform(0, MOUNT_ERROR_RAD))
        error = geometry.matrix(offset * rng.uniform(*MOUNT_ERROR_M), turn)
        pose = geometry.as_pose(geometry.pose_matrix(camera.mount) @ error)
        mounts[name] = camera.mount.replace(pos=pose.pos, quat=pose.quat)
    return mounts


def true_latency(rng: np.random.Generator) -> int:
    """In physics steps; less than one control period."""
    return round(rng.uniform(*LATENCY_S) / TIMESTEP)
