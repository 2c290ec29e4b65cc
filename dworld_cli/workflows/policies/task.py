"""A twin with a robot, a goal and a start: all that an environment, a demonstration or an evaluation needs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import mujoco
import numpy as np

from dworld_cli.checks.predicates import margin
from dworld_cli.formats import files, limits
from dworld_cli.formats.appearance import Appearance
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.environment import Environment
from dworld_cli.formats.output_folder import twin_files
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.robot import RobotFile
from dworld_cli.robot.model import Robot
from dworld_cli.twin.world import World


@dataclass(frozen=True, eq=False)
class TaskScene:
    environment: Environment
    twin: Twin
    """Its state is the start."""
    robot_file: RobotFile
    appearance: Appearance

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Environments from release 0.1 have no appearance, and keep their flat colours."""
        path = folder / "appearance.h5"
        return cls(
            Environment.load(folder / "environment.json"),
            Twin.load(folder / "twin.json"),
            RobotFile.load(folder / "robot.json"),
            Appearance.parse(files.read_bytes(path, limits.ARRAY_BYTES), path)
            if path.exists()
            else Appearance(),
        )

    def files(self) -> dict[str, bytes]:
        return {
            "environment.json": self.environment.encode(),
            "robot.json": self.robot_file.encode(),
            "appearance.h5": self.appearance.encode(),
            **twin_files(self.twin),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """For another process or computer: with the twin's assets, and without what is compiled."""
        twin = self.twin.with_assets(self.twin.asset_contents())
        return type(self), (self.environment, twin, self.robot_file, self.appearance)

    @cached_property
    def robot(self) -> Robot:
        return Robot(self.robot_file)

    @cached_property
    def world(self) -> World:
        return World(self.twin, self.robot)

    @property
    def joints(self) -> Array:
        return np.array(self.environment.joints)

    @property
    def targets(self) -> Array:
        return np.array(self.environment.targets)


class GoalTracker:
    """The goal's predicates over one episode."""

    def __init__(self, environment: Environment, world: World) -> None:
        self._goal, self._settings, self._world = environment.goal, environment.settings, world
        self._met = [False] * len(self._goal)
        self.broken = False
        """Whether a predicate that must always hold has failed."""

    def update(self, data: mujoco.MjData) -> list[float]:
        """Take in the poses of the next moment. Returns each predicate's margin."""
        margins = [margin(self._world, data, predicate, self._settings) for predicate in self._goal]
        for i, (predicate, value) in enumerate(zip(self._goal, margins, strict=True)):
            self._met[i] = value >= 0 or (self._met[i] and predicate.when == "ever")
            self.broken |= predicate.when == "always" and not self._met[i]
        return margins

    def follow(self, motion: Array) -> None:
        """Take in (T, nq) positions."""
        for qpos in motion:
            self.update(self._world.posed(qpos, self._world.scratch))

    @property
    def reached(self) -> bool:
        return all(self._met) and not self.broken
