"""LIBERO's Panda as a dworld driver. LIBERO is built on robosuite, so this adapts the driver of that example."""

import mujoco
import numpy as np
from arms import STIFFNESS, Pandas, start_rendering
from libero.libero.envs.env_wrapper import ControlEnv


class Panda(Pandas):
    size = 640, 480
    hand = "gripper{}"
    reached = False
    """Whether the goal has held at any step. LIBERO's own evaluation ends there, with a success."""

    def _act(self, actions: np.ndarray, fingers: np.ndarray) -> None:
        """robosuite 1.4's joint controller takes changes from the measured joints."""
        actions[0, :-1] -= self.read()[:-1]
        self._env.robots[0].gripper.current_action = fingers[0]
        self.reached |= bool(self._env.step(actions[0])[2])

    def close(self) -> None:
        """The environment serves the task's next initial state too."""


def make_env(bddl: str) -> ControlEnv:
    env = ControlEnv(
        bddl,
        controller="JOINT_POSITION",
        control_freq=50,
        ignore_done=True,
        hard_reset=False,
        use_camera_obs=False,
        has_offscreen_renderer=False,
    )
    env.robots[0].controller_config |= {"kp": STIFFNESS, "output_min": -1, "output_max": 1}
    start_rendering(env.env, Panda.size)
    return env


def reset(env: ControlEnv, state: np.ndarray, seed: int) -> None:
    """An initial state leaves out where the furniture stands, which is drawn from the seed."""
    env.seed(seed)
    # `ControlEnv.reset` would try again for ever after any error.
    env.env.reset()
    env.set_init_state(state)
    # Nothing reads them, and even disabled ones take a third of each step.
    env.env._observables.clear()


def table_height(env: ControlEnv, drawn: bool = True) -> float:
    """Of the surface in front of the robot, as it is drawn or as it collides. In some suites that is the floor."""
    model, data, hit = env.sim.model._model, env.sim.data._data, np.zeros(1, np.int32)
    groups, down, heights = np.array([not drawn, drawn, 0, 0, 0, 0], np.uint8), np.array([0, 0, -1.0]), []
    for x, y in np.mgrid[-0.25:0.15:9j, -0.3:0.3:9j].reshape(2, -1).T:
        heights.append(1.5 - mujoco.mj_ray(model, data, np.array([x, y, 1.5]), down, groups, 1, -1, hit))
    return round(float(np.percentile(heights, 25)), 4)
