"""Judging an episode in a user's scene: goal predicates over the scene's own names, on the true state."""

from collections.abc import Sequence
from pathlib import Path

import mujoco
import numpy as np

from dworld_cli.bench.truth import Truth
from dworld_cli.checks import predicates
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.records.predicates import Inside, Predicate
from dworld_cli.formats.records.twin import Pose, State
from dworld_cli.formats.settings import Settings
from dworld_cli.twin import distance
from dworld_cli.twin.world import World
from dworld_cli.workflows.import_logs import model_as_twin

DIRECTIONS = 12
STEP_M = 0.002


class SceneJudge:
    def __init__(self, scene: str, goal: Sequence[Predicate]) -> None:
        """Raises BadInput unless the goal can be judged in that scene, and is not met from the start."""
        if not scene.lower().endswith(".xml"):
            raise BadInput(f"--goal is for scenes from a file, and {scene!r} has judges of its own")
        if any(predicate.when != "end" for predicate in goal):
            raise BadInput("--goal: only the final state is judged, so `when` has to be `end`")
        with naming(f"--goal in {scene}"):
            self.world = World(model_as_twin(Path(scene))[0])
            self.goal = [self._over_bodies(predicate) for predicate in goal]
            if self._holds(self.world.posed()):
                raise BadInput("it holds from the start")

    def solved(self, truth: Truth) -> bool:
        world = self.world
        state = State(
            bodies={
                name: Pose.model_validate(pose)
                for name, pose in truth["bodies"].items()
                if name in world.free
            },
            joints={name: value for name, value in truth["joints"].items() if name in world.joints},
            cloths={name: points for name, points in truth["cloths"].items() if name in world.cloths},
        )
        return self._holds(world.posed(world.qpos(state)))

    def _over_bodies(self, predicate: Predicate) -> Predicate:
        """A table is often a geom with no body of its own."""
        model = self.world.model
        bare = {model.geom(geom).name for geom in self.world.own_geoms("world")} - {*self.world.bodies, ""}
        roles = predicate.model_dump(include={"support", "other"})
        return predicate.replace(**{role: "world" for role, name in roles.items() if name in bare})

    def _holds(self, data: mujoco.MjData) -> bool:
        # No short cut: a name that the scene lacks has to raise.
        return all([self._met(data, predicate) for predicate in self.goal])  # noqa: C419

    def _met(self, data: mujoco.MjData, predicate: Predicate) -> bool:
        if isinstance(predicate, Inside) and predicate.container in self.world.bodies:
            return self._enclosed(data, predicate.body, predicate.container)
        return predicates.margin(self.world, data, predicate, Settings()) > 0

    def _enclosed(self, data: mujoco.MjData, body: str, container: str) -> bool:
        """For a container with no site: its walls lie all around the body's lower part, and its floor below."""
        world, heights = self.world, predicates.points_of(self.world, data, body)[:, 2]
        low = np.r_[predicates.centre(world, data, body)[:2], heights.min() + np.ptp(heights) / 4]
        angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
        ways = np.vstack([np.c_[np.cos(angles), np.sin(angles), 0 * angles], (0, 0, -1)])
        along = np.arange(0, np.linalg.norm(predicates.size(world, data, container)), STEP_M)[:, None]
        geoms = world.geoms_of(container)
        return all(
            distance.point_distances(world.model, data, geoms, low + along * way).min() < STEP_M
            for way in ways
        )
