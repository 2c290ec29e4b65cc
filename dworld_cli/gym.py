"""An exported twin for Gymnasium: `gymnasium.make("dworld_cli.gym:dworld/Twin-v0", folder=...)`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import validated
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.exports.environment import Demonstration, Variation
from dworld_cli.formats.storage import files
from dworld_cli.robot.model import PERIOD
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.export import video
from dworld_cli.workflows.policies.imaging import TwinCameras, chosen_cameras
from dworld_cli.workflows.policies.randomisation import at_start, drawn_scene
from dworld_cli.workflows.policies.task import GoalTracker, TaskScene


class TwinEnv(gymnasium.Env[Any, Array]):
    """Actions are joint targets at 50 Hz, scaled to [-1, 1]. The reward is 1 once the goal holds."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": round(1 / PERIOD)}  # type: ignore[misc]

    def __init__(
        self,
        folder: str | Path,
        randomise: bool = True,
        render_mode: str | None = None,
        vary: bool | Mapping[str, float] = False,
        cameras: bool | str | Sequence[str] = False,
        width: int | None = None,
    ) -> None:
        """At each reset, `randomise` draws the twin's parameters, and `vary` its layout, light and mounts.

        With `cameras`, an observation is only what the robot has: their images, `width` wide, and its joints.
        """
        self._folder, self.render_mode = Path(folder), render_mode
        self._scene = scene = TaskScene.load(self._folder)
        asked = dict(vary) if isinstance(vary, Mapping) else {}
        variation = (
            validated(Variation, json.dumps(asked, default=float), "vary") if vary else Variation.none()
        )
        self._variation = variation.replace(parameters=randomise and asked.get("parameters", True))
        wanted = [] if isinstance(cameras, bool) else [cameras] if isinstance(cameras, str) else cameras
        self._cameras = (
            chosen_cameras(scene.robot, scene.environment.cameras, wanted, width) if cameras else {}
        )
        self._renderer: Renderer | None = None
        self.world, self.data = scene.world, at_start(scene)
        model, count = self.world.model, len(scene.robot.joints)
        self._overview = video.overview(*video.framing(model, self.data.qpos[None]))
        # A continuous joint has no range of its own.
        self._low, self._high = scene.robot.rig.range.clip(-2 * np.pi, 2 * np.pi).T
        self.action_space = spaces.Box(-1.0, 1.0, (count,), np.float32)
        self.observation_space = spaces.Box(-1e6, 1e6, (model.nq + model.nv + count,), np.float64)
        if cameras:
            lenses = {name: camera.intrinsics for name, camera in self._cameras.items()}
            pixels = spaces.Dict(
                {n: spaces.Box(0, 255, (c.height, c.width, 3), np.uint8) for n, c in lenses.items()}
            )
            self.observation_space = spaces.Dict(
                pixels=pixels, agent_pos=spaces.Box(-1.0, 1.0, (count,), np.float32)
            )

    @property
    def recorded_actions(self) -> Array:
        """(T, joints): what the robot did in the episode that this was exported from."""
        path = self._folder / "demonstration.h5"
        return self._scaled(Demonstration.parse(files.read_bytes(path, limits.ARRAY_BYTES), path).targets)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        scene = drawn_scene(self._scene, self._variation, self.np_random)
        self.world, self.data, self._goal = scene.world, at_start(scene), GoalTracker(scene)
        self._targets, self._steps = scene.targets, 0
        if self._cameras or self.render_mode:
            (rng,) = self.np_random.spawn(1)
            self._eyes = TwinCameras(self.world, scene.appearance, self._cameras, self._variation, rng)
        return self._observation(), {"parameters": self.world.twin.values}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != self._low.shape or not np.isfinite(action).all():
            raise BadInput(f"an action is {len(self._low)} finite numbers")
        model, data = self.world.model, self.data
        wanted = self._low + (np.clip(action, -1, 1, dtype=float) + 1) / 2 * (self._high - self._low)
        reach = self._scene.robot.speed_limits * PERIOD
        self._targets = np.clip(wanted, self._targets - reach, self._targets + reach)
        assert self.world.rig
        data.ctrl[self.world.rig.ctrl] = self._targets
        mujoco.mj_step(model, data, round(PERIOD / model.opt.timestep))
        mujoco.mj_fwdKinematics(model, data)
        self._steps += 1
        margins = self._goal.update(data)
        # MuJoCo resets a diverged simulation, and that pose must not earn anything.
        failed = self._goal.broken or bool(data.warning.number.any())
        success, late = self._goal.reached and not failed, self._steps >= self._scene.environment.steps
        info = {"is_success": success, "margins": margins}
        return self._observation(), float(success), success or failed, late, info

    def render(self) -> Any:
        return (
            self._opened().image(self._eyes.model, self.data.qpos, self._overview)
            if self.render_mode
            else None
        )

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
            self._renderer = None

    def _opened(self) -> Renderer:
        """At the first image, so in the process that steps: OpenGL does not survive a fork."""
        self._renderer = self._renderer or Renderer()
        return self._renderer

    def _scaled(self, joints: Array) -> Array:
        return (2 * (joints - self._low) / (self._high - self._low) - 1).clip(-1, 1).astype(np.float32)

    def _observation(self) -> Any:
        qpos = self.data.qpos
        if not self._cameras:
            return np.concatenate([qpos, self.data.qvel, self._targets]).clip(-1e6, 1e6)
        assert self.world.rig
        return {
            "pixels": self._eyes.images(self._opened(), qpos),
            "agent_pos": self._scaled(qpos[self.world.rig.qpos]),
        }


gymnasium.register("dworld/Twin-v0", entry_point=f"{__name__}:TwinEnv")
