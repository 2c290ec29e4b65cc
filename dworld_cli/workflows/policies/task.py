"""A twin with a robot, a goal and a start: all that an environment, a demonstration or an evaluation needs."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import mujoco
import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.checks.predicates import margin
from dworld_cli.formats import limits
from dworld_cli.formats.appearance import Appearance
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.exports.environment import Environment
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.robot import RobotFile
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.output_folder import twin_files
from dworld_cli.robot.model import Robot
from dworld_cli.twin.world import World

WATCHED_TICKS = 5
"""Over a whole motion, the goal is looked at every tenth of a second."""


@dataclass(frozen=True, eq=False)
class TaskScene:
    environment: Environment
    twin: Twin
    """Its state is the start."""
    robot: Robot
    appearance: Appearance

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Environments from release 0.1 have no appearance, and keep their flat colours."""
        path = folder / "appearance.h5"
        return cls(
            Environment.load(folder / "environment.json"),
            Twin.load(folder / "twin.json"),
            Robot(RobotFile.load(folder / "robot.json")),
            Appearance.parse(files.read_bytes(path, limits.ARRAY_BYTES), path)
            if path.exists()
            else Appearance(),
        )

    def files(self) -> dict[str, bytes]:
        return {
            "environment.json": self.environment.encode(),
            "robot.json": self.robot.file.encode(),
            "appearance.h5": self.appearance.encode(),
            **twin_files(self.twin),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """For another process or computer: with the twin's assets, and without what is compiled."""
        twin = self.twin.with_assets(self.twin.asset_contents())
        return _restored, (self.environment, twin, self.robot.file, self.appearance)

    def starting_at(self, joints: Array) -> Self:
        """With the robot at rest there."""
        return replace(
            self, environment=self.environment.replace(joints=joints.tolist(), targets=joints.tolist())
        )

    @property
    def holding(self) -> bool:
        """Whether something is in the robot's fingers at the start."""
        squeezes = self.robot.closures(self.targets) - self.robot.closures(self.joints)
        return bool(np.any(squeezes > self.environment.settings.held_closure))

    def chunk_start(self) -> ChunkStart:
        """For the gate. Here the twin is all that there is, so no depth is unexplained."""
        world, task = World(self.twin, self.robot, sensing=True), self.environment
        return ChunkStart(world, task.settings, self.start, self.targets, np.zeros((0, 3)), task=task.task)

    @property
    def start(self) -> Array:
        """`qpos` of `world`."""
        return self.world.qpos(joints=self.joints)

    @cached_property
    def world(self) -> World:
        return World(self.twin, self.robot)

    @property
    def joints(self) -> Array:
        return np.array(self.environment.joints)

    @property
    def targets(self) -> Array:
        return np.array(self.environment.targets)


def _restored(environment: Environment, twin: Twin, robot: RobotFile, appearance: Appearance) -> TaskScene:
    return TaskScene(environment, twin, Robot(robot), appearance)


class GoalTracker:
    """The goal's predicates over one episode."""

    def __init__(self, scene: TaskScene) -> None:
        self._goal, self._settings, self._world = (
            scene.environment.goal,
            scene.environment.settings,
            scene.world,
        )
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
