"""An exported twin for Gymnasium: `gymnasium.make("dworld_cli.gym:dworld/Twin-v0", folder=...)`."""

from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces

from dworld_cli.checks.predicates import margin
from dworld_cli.formats import files, limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.environment import Demonstration, Environment
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.robot import RobotFile
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.twin.world import World
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.export import video

DRAWS = 12
"""Tries to draw a twin whose bodies fit together at the start. Each is closer to the twin's own values."""
OVERLAP_M = 0.001


class TwinEnv(gymnasium.Env[Array, Array]):
    """Actions are joint targets at 50 Hz, scaled to [-1, 1]. The reward is 1 once the goal holds."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": round(1 / PERIOD)}  # type: ignore[misc]

    def __init__(self, folder: str | Path, randomise: bool = True, render_mode: str | None = None) -> None:
        """With `randomise`, each reset draws the twin's parameters from the measured belief."""
        self._folder, self._randomise, self.render_mode = Path(folder), randomise, render_mode
        self._task = Environment.load(self._folder / "environment.json")
        self._twin = Twin.load(self._folder / "twin.json")
        self._robot = Robot(RobotFile.load(self._folder / "robot.json"))
        self._nominal = self.world = World(self._twin, self._robot)
        self.data = self._at_start(self.world)
        self._overlap = _overlap(self.data)
        model, count = self.world.model, len(self._robot.joints)
        self._framed = video.framing(model, self.data.qpos[None])
        # A continuous joint has no range of its own.
        self._low, self._high = self._robot.rig.range.clip(-2 * np.pi, 2 * np.pi).T
        self.action_space = spaces.Box(-1.0, 1.0, (count,), np.float32)
        self.observation_space = spaces.Box(-1e6, 1e6, (model.nq + model.nv + count,), np.float64)

    @property
    def recorded_actions(self) -> Array:
        """(T, joints): what the robot did in the episode that this was exported from."""
        path = self._folder / "demonstration.h5"
        targets = Demonstration.parse(files.read_bytes(path, limits.ARRAY_BYTES), path).targets
        return (2 * (targets - self._low) / (self._high - self._low) - 1).clip(-1, 1).astype(np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.world, self.data = self._drawn()
        self._targets, self._steps = np.array(self._task.targets), 0
        self._met = [False] * len(self._task.goal)
        return self._observation(), {"parameters": self.world.twin.values}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != self._low.shape or not np.isfinite(action).all():
            raise BadInput(f"an action is {len(self._low)} finite numbers")
        model, data, goal = self.world.model, self.data, self._task.goal
        wanted = self._low + (np.clip(action, -1, 1, dtype=float) + 1) / 2 * (self._high - self._low)
        reach = self._robot.speed_limits * PERIOD
        self._targets = np.clip(wanted, self._targets - reach, self._targets + reach)
        assert self.world.rig
        data.ctrl[self.world.rig.ctrl] = self._targets
        mujoco.mj_step(model, data, round(PERIOD / model.opt.timestep))
        mujoco.mj_fwdKinematics(model, data)
        self._steps += 1
        margins = [margin(self.world, data, predicate, self._task.settings) for predicate in goal]
        self._met = [
            m >= 0 or (met and p.when == "ever") for p, m, met in zip(goal, margins, self._met, strict=True)
        ]
        broken = any(p.when == "always" and not met for p, met in zip(goal, self._met, strict=True))
        # MuJoCo resets a diverged simulation, and that pose must not earn anything.
        failed = broken or bool(data.warning.number.any())
        success = all(self._met) and not failed
        info = {"is_success": success, "margins": margins}
        return self._observation(), float(success), success or failed, self._steps >= self._task.steps, info

    def render(self) -> Any:
        with Renderer() as renderer:
            view = video.overview(*self._framed)
            return renderer.image(self.world.model, self.data.qpos, view) if self.render_mode else None

    def _observation(self) -> Array:
        return np.concatenate([self.data.qpos, self.data.qvel, self._targets]).clip(-1e6, 1e6)

    def _at_start(self, world: World) -> mujoco.MjData:
        assert world.rig
        data = mujoco.MjData(world.model)
        data.qpos[:] = world.qpos(joints=np.array(self._task.joints))
        world.rig.hold(data, np.array(self._task.targets))
        mujoco.mj_forward(world.model, data)
        return data

    def _drawn(self) -> tuple[World, mujoco.MjData]:
        own = self._twin.values
        for attempt in range(DRAWS if self._randomise else 0):
            values = {}
            for name, interval in self._task.belief.items():
                # Only lengths can make bodies overlap.
                share = 0.75**attempt if self._twin.parameters[name].unit == "m" else 1.0
                values[name] = own[name] + share * (self.np_random.uniform(*interval) - own[name])
            try:
                world = World(self._twin.with_values(values), self._robot)
            except BadInput:
                continue
            if _overlap(data := self._at_start(world)) <= self._overlap + OVERLAP_M:
                return world, data
        return self._nominal, self._at_start(self._nominal)


def _overlap(data: mujoco.MjData) -> float:
    return -float(np.min(data.contact.dist, initial=0))


gymnasium.register("dworld/Twin-v0", entry_point=f"{__name__}:TwinEnv")
