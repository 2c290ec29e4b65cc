"""robosuite's Pandas as a dworld driver, and the model and profile that describe them."""

import json
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import robosuite
from forces import ForceGauge
from robosuite.models import MujocoWorldBase
from robosuite.utils.binding_utils import MjRenderContextOffscreen

from dworld_cli.robot.wire.driver import Frame
from dworld_cli.simulator.imaging.stereo import StereoCamera, StereoErrors

SIZE = 480, 360
DEPTH_UNIT, FARTHEST_M = 0.0001, 3.0
STIFFNESS = 2025
"""Of robosuite's joint controller, per unit of inertia [1/s^2]."""
OPEN = 0.04
SETTLING_STEPS = 25
CLEAR_ABOVE_M = 0.1
HOME = [0, -0.3, 0, -2.1, 0, 1.95, np.pi / 4]
DEGREES_PER_MM = 0.1
"""A mount that is shifted is also turned."""
_LOOKING_AHEAD = np.diag([1.0, -1, -1])
"""From MuJoCo's camera frame to OpenCV's."""


def make_env(task: str, arms: int, seed: int) -> robosuite.environments.base.MujocoEnv:
    controller = {
        "type": "JOINT_POSITION",
        "input_type": "absolute",
        "kp": STIFFNESS,
        "interpolation": None,
        "gripper": {"type": "GRIP"},
    }
    env = robosuite.make(
        task,
        robots=["Panda"] * arms,
        controller_configs={"type": "BASIC", "body_parts": {"right": controller}},
        control_freq=50,
        ignore_done=True,
        hard_reset=False,
        use_camera_obs=False,
        use_object_obs=False,
        has_offscreen_renderer=False,
        seed=seed,
    )
    env.reset()
    start_rendering(env, SIZE)
    return env


def start_rendering(env: robosuite.environments.base.MujocoEnv, size: tuple[int, int]) -> None:
    # Multisampling would take each pixel's depth from beside its centre.
    env.sim.model.vis.quality.offsamples = 0
    context = MjRenderContextOffscreen(env.sim, device_id=-1, max_width=size[0], max_height=size[1])
    context.vopt.geomgroup[0] = context.vopt.sitegroup[:] = 0
    # Translucent markers show where objects should go, and no real camera would see them.
    colours = env.sim.model.geom_rgba
    colours[colours[:, 3] < 1, 3] = 0


def misplace_cameras(
    env: robosuite.environments.base.MujocoEnv, millimetres: float, rng: np.random.Generator
) -> None:
    """Shift and turn every camera in a random direction, away from where its profile has it."""
    model = env.sim.model._model
    for pos, quat in zip(model.cam_pos, model.cam_quat, strict=True):
        shift, axis = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
        pos += shift * millimetres / 1000
        mujoco.mju_quatIntegrate(quat, axis, np.radians(DEGREES_PER_MM * millimetres))


class Pandas:
    """It passes on joint readings, motor torques and camera images, and nothing else of the simulation."""

    lockstep = True
    size = SIZE
    hand = "gripper{}_right"
    """What the names of an arm's gripper's parts begin with."""

    def __init__(
        self,
        env: robosuite.environments.base.MujocoEnv,
        joints: list[str],
        stereo: np.random.Generator | None,
    ) -> None:
        """With a generator as `stereo`, depth has a stereo camera's errors, drawn from it."""
        self._env, self._rng = env, stereo
        self._stereo: dict[str, StereoCamera] = {}
        self._address = [env.sim.model.get_joint_qpos_addr(joint) for joint in joints]
        self._dofs = [env.sim.model.get_joint_qvel_addr(joint) for joint in joints]
        self._targets, self.forces = self.read(), ForceGauge(env)
        self._torques: list[np.ndarray] = []
        # robosuite calls this after each physics step, and nothing here reads its observables.
        env._update_observables = self._stepped
        self._frames: dict[str, tuple[Frame, np.ndarray]] = {}
        # A reset leaves the objects in the air above the table.
        for _ in range(SETTLING_STEPS):
            self.step(self._targets)
        self.forces.newtons.clear()

    def read(self) -> np.ndarray:
        qpos = self._env.sim.data.qpos
        joints, fingers = qpos[self._address], np.array(self._address[7::8])
        # These fingers are not geared to each other as a real Panda's are, which reports their distance.
        joints[7::8] = (qpos[fingers] - qpos[fingers + 1]) / 2
        return joints

    def targets(self) -> np.ndarray:
        return self._targets

    def efforts(self) -> np.ndarray:
        """Means over the period. This controller's stiffness changes with the pose, so following errors mislead."""
        return np.mean(self._torques, axis=0)

    def _stepped(self, force: bool = False) -> None:
        data = self._env.sim.data
        self._torques.append((data.qfrc_actuator - data.qfrc_bias)[self._dofs])
        self.forces.sample()

    def step(self, targets: np.ndarray) -> np.ndarray:
        actions = targets.reshape(-1, 8).copy()
        # The gripper's action only says open or close, and 0 keeps its setpoint; so that is set directly.
        fingers = np.outer(2 * actions[:, -1] / OPEN - 1, [1, -1])
        actions[:, -1] = 0
        self._torques.clear()
        self._act(actions, fingers)
        self.forces.end_period()
        self._targets, self._frames = targets, {}
        return targets

    def _act(self, actions: np.ndarray, fingers: np.ndarray) -> None:
        for robot, setpoints in zip(self._env.robots, fingers, strict=True):
            robot.gripper["right"].current_action = setpoints
        self._env.step(actions.ravel())

    def capture(self, camera: str, colour: bool) -> Frame:
        if camera not in self._frames:
            self._frames[camera] = self._render(camera)
        frame, seen = self._frames[camera]
        depth = self._stereo[camera].frame(seen, self._rng) if self._rng else seen
        return replace(frame, depth=np.rint(depth / DEPTH_UNIT).astype(np.uint16))

    def _render(self, camera: str) -> tuple[Frame, np.ndarray]:
        """The frame without its depth; and the true depth, or what stereo matching finds of it."""
        sim = self._env.sim
        sim.forward()
        rgb, buffer = sim.render(*self.size, camera_name=camera, depth=True)
        near, far = sim.model.stat.extent * np.array([sim.model.vis.map.znear, sim.model.vis.map.zfar])
        depth = near / (1 - buffer[::-1].astype(float) * (1 - near / far))
        depth[depth >= FARTHEST_M] = 0
        frame = Frame(
            **_intrinsics(sim.model._model, camera, self.size),
            rgb=rgb[::-1],
            depth=None,
            depth_unit=DEPTH_UNIT,
        )
        if not self._rng:
            return frame, depth
        if camera not in self._stereo:
            self._stereo[camera] = StereoCamera(
                StereoErrors.drawn(self._rng), depth.shape, frame.fx, self._rng
            )
        return frame, self._stereo[camera].match(depth)

    def close(self) -> None:
        self._env.close()


def _intrinsics(model: mujoco.MjModel, camera: str, size: tuple[int, int]) -> dict:
    width, height = size
    focal = float(height / 2 / np.tan(np.radians(model.camera(camera).fovy[0]) / 2))
    return {
        "width": width,
        "height": height,
        "fx": focal,
        "fy": focal,
        "cx": (width - 1) / 2,
        "cy": (height - 1) / 2,
    }


def _camera(model: mujoco.MjModel, name: str, table_height: float, size: tuple[int, int]) -> dict:
    camera, turn, quat = model.camera(name), np.zeros(9), np.zeros(4)
    mujoco.mju_quat2Mat(turn, camera.quat)
    mujoco.mju_mat2Quat(quat, (turn.reshape(3, 3) @ _LOOKING_AHEAD).ravel())
    body = model.body(camera.bodyid[0]).name if camera.bodyid[0] else ""
    pos = camera.pos - (0, 0, 0 if body else table_height)
    return {
        "mount": {"body": body, "pos": pos.tolist(), "quat": quat.tolist()},
        "intrinsics": _intrinsics(model, name, size),
    }


def _arm(index: int, hand: str) -> dict:
    return {
        "joints": [f"robot{index}_joint{number}" for number in range(1, 8)],
        "home": HOME,
        "tool": {"body": f"{hand}_right_gripper", "pos": [0, 0, 0.097], "quat": [0.707107, 0, 0, 0.707107]},
        "gripper": {
            "joint": f"{hand}_finger_joint1",
            "followers": {f"{hand}_finger_joint2": -1},
            "open": OPEN,
            "closed": 0,
            "opening_m": 0.079,
            "reach_m": 0.01,
        },
    }


def write_profile(
    env: robosuite.environments.base.MujocoEnv,
    table_height: float,
    workspace: dict,
    path: Path,
    driver: type[Pandas],
) -> None:
    """The robots' own MJCF, with no arena or object, and a profile beside it."""
    world = MujocoWorldBase()
    for robot in env.robots:
        world.merge(robot.robot_model)
    path.with_suffix(".xml").write_text(world.get_xml())
    arms = {f"arm{index}": _arm(index, driver.hand.format(index)) for index in range(len(env.robots))}
    cameras = ["agentview", *(f"robot{index}_eye_in_hand" for index in range(len(arms)))]
    profile = {
        "name": "robosuite-panda",
        "model": path.with_suffix(".xml").name,
        "base": {"pos": [0, 0, -table_height]},
        "arms": arms,
        "cameras": {name: _camera(env.sim.model._model, name, table_height, driver.size) for name in cameras},
        "workspace": workspace,
        # Nothing hangs over these tables, and no camera sees where the forearm goes.
        "clear": [{"low": [*workspace["low"][:2], CLEAR_ABOVE_M], "high": workspace["high"]}],
        "compensates_gravity": True,
        # Two fingers, each with the model's own servo.
        "servos": {arm["gripper"]["joint"]: {"kp": 2000, "kv": 0, "force": 40} for arm in arms.values()},
        "joint_speed": 1.5,
        "joint_acceleration": 6,
        "lead": 0.01,
    }
    path.write_text(json.dumps(profile, indent=1))
