"""Building the true world: a scene, and a robot that differs from its own model."""

import importlib
import pkgutil
import re
from pathlib import Path
from types import ModuleType

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.mjcf import load_spec, mjcf_errors
from dworld_cli.robot.model import Rig, Robot
from dworld_cli.simulator import scenes, unit
from dworld_cli.simulator.imaging import room
from dworld_cli.simulator.scenes.parts import Layout

TIMESTEP = 0.002
GAIN_ERROR = 0.08
JOINT_ERROR = 0.15
"""Of the robot's armatures, damping and dry friction, as a share."""
FRICTION_ERROR = 0.25
SOFTNESS_ERROR = 0.15
"""Of the time constants of contacts."""
LATENCY_S = (0.008, 0.018)
CLEAR_OF_BASE_M = 0.065


def bundled() -> dict[str, ModuleType]:
    """The modules in `scenes/` that build a scene."""
    names = (found.name for found in pkgutil.iter_modules(scenes.__path__))
    modules = {name: importlib.import_module(f"{scenes.__name__}.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "build")}


def scene_for(task: str) -> str:
    """The bundled scene whose own task it is, or else the one that has most of the things that the task names."""
    scenes = bundled()
    if own := [name for name, scene in scenes.items() if scene.WORDS and task in scene.TASKS]:
        return own[0]
    words = {word.removesuffix("s") for word in re.findall(r"[a-z]+", task.lower())}
    scores = {name: (len(words & scene.WORDS), -len(scene.WORDS)) for name, scene in scenes.items()}
    best = max(scores, key=lambda name: scores[name])
    if not scores[best][0]:
        raise BadInput(f"no bundled scene fits the task {task!r}; choose --scene {'|'.join(scores)}|FILE.xml")
    return best


def _laid_out(scene: ModuleType, robot: Robot, rng: np.random.Generator) -> mujoco.MjSpec:
    """A bundled scene in the middle of the workspace, with its things where an arm can get at them."""
    box, data = robot.profile.workspace, robot.posed(robot.home)
    middle, half = np.add(box.low, box.high)[:2] / 2, np.subtract(box.high, box.low)[:2] / 2
    bases = data.xpos[list(robot.rig.shoulders.values()), :2] - middle
    near, far = np.array([arm.span_m or (0, np.inf) for arm in robot.profile.arms.values()]).T

    def suits(centre: Array, radius: float, handled: bool) -> bool:
        apart = np.linalg.norm(bases - centre, axis=1)
        free = np.all(apart > CLEAR_OF_BASE_M + radius) and np.all(np.abs(centre) < half - 0.03)
        return bool(free and (not handled or np.any((near < apart) & (apart < far))))

    text = scene.build(Layout(rng, suits)).replace("</worldbody>", "</frame></worldbody>")
    shift = f'<worldbody><frame pos="{middle[0]} {middle[1]} 0">'
    return mujoco.MjSpec.from_string(text.replace("<worldbody>", shift))


def _require_table(model: mujoco.MjModel, robot: Robot, scene: str) -> None:
    """A scene that was written for a table at another height would leave the robot under it or in the air."""
    data, box, down = mujoco.MjData(model), robot.profile.workspace, np.array([0, 0, -1.0])
    mujoco.mj_kinematics(model, data)
    xs, ys = np.linspace(box.low, box.high, 9).T[:2]
    drops = [
        mujoco.mj_ray(model, data, np.array([x, y, 1.5]), down, None, True, -1, None) for x in xs for y in ys
    ]
    if np.count_nonzero(np.abs(np.subtract(drops, 1.5)) < 0.03) < 5:
        raise BadInput(
            f"{scene}: has no table where the robot works; its top must be at z = 0, around x = y = 0"
        )


def _vary(model: mujoco.MjModel, rig: Rig, with_scene: bool, rng: np.random.Generator) -> None:
    """Move the constants that a twin takes from the robot's model or from MuJoCo's defaults.

    A scene from a file is true as it is written, so only a bundled one is varied along with the robot.
    """

    def factors(error: float, *shape: int) -> Array:
        return 1 + rng.uniform(-error, error, shape)

    dofs = rig.bodies[model.dof_bodyid]
    for values in (model.dof_armature, model.dof_damping, model.dof_frictionloss):
        values[dofs] *= factors(JOINT_ERROR, dofs.sum())
    model.actuator_forcerange[rig.ctrl] *= factors(GAIN_ERROR, len(rig.ctrl), 1)
    # One draw for all of the robot, whose pads are of one rubber.
    model.geom_friction[rig.geoms] *= factors(FRICTION_ERROR, 3)
    model.geom_solref[rig.geoms, 0] *= factors(SOFTNESS_ERROR)
    if with_scene:
        model.geom_solref[~rig.geoms, 0] *= factors(SOFTNESS_ERROR)
        model.geom_friction[~rig.geoms, 1:] *= factors(FRICTION_ERROR, 2)
    mujoco.mj_setConst(model, mujoco.MjData(model))


def true_model(
    scene: str, robot: Robot, rng: np.random.Generator, backlash_rad: float = 0.0
) -> mujoco.MjModel:
    if scene in (known := bundled()):
        spec = _laid_out(known[scene], robot, rng)
    elif scene.lower().endswith(".xml"):
        spec = load_spec(Path(scene))
    else:
        raise unknown("scene", scene, [*known, "an MJCF file ending in .xml"])
    with mjcf_errors(scene):
        alone = spec.copy().compile()
    if scene not in known:
        _require_table(alone, robot, scene)
    furniture, constants = rng.spawn(2)
    with mjcf_errors(scene):
        room.furnish(spec, alone, robot, furniture)
        spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        robot.attach(spec, TIMESTEP, whole=True)
        if backlash_rad:
            unit.loosen(spec, robot, backlash_rad)
        model = spec.compile()
    rig = Rig(model, robot.profile)
    _vary(model, rig, scene in known, constants)
    servos = rig.ctrl
    stiffness, damping = 1 + rng.uniform(-GAIN_ERROR, GAIN_ERROR, (2, len(servos)))
    model.actuator_gainprm[servos, 0] *= stiffness
    model.actuator_biasprm[servos, 1] *= stiffness
    model.actuator_biasprm[servos, 2] *= damping
    return model


def true_latency(rng: np.random.Generator) -> int:
    """In physics steps; less than one control period."""
    return round(rng.uniform(*LATENCY_S) / TIMESTEP)
