"""What the robot and its load really press on, at every physics step. It is for scoring, and no agent sees it."""

from collections import deque

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model, Vec3
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PERIOD

LEAST_N = 0.2
APART_S = 0.3
"""A contact that comes back within this time is still the same one."""


class Touch(Model):
    thing: str
    """A top-level body, or a geom of the world."""
    by_load: bool
    """Whether it was a body in the robot's fingers that touched it, and not the robot."""
    at: Vec3
    """Where it began."""
    began_s: float
    ended_s: float
    force_n: float = 0.0
    """The peak of the net force's mean over one control period."""
    spike_n: float = 0.0
    """Its peak in one physics step."""
    last_n: float = 0.0
    """At the last step so far; 0 once it is over."""


class ForceLog:
    def __init__(self, model: mujoco.MjModel, robot: Array, touches: list[Touch]) -> None:
        """`robot` flags geoms. `touches` are those so far."""
        self._model, self.touches = model, list(touches)
        roots = model.body_rootid[model.geom_bodyid]
        self._names = [
            (model.body(root).name or f"body#{root}") if root else (model.geom(geom).name or f"geom#{geom}")
            for geom, root in enumerate(roots)
        ]
        # One more entry, for the geom -1 of a cloth, which is too soft to count.
        self._robot, self._solid = np.r_[robot, False], np.r_[~robot, False]
        self._roots = np.r_[np.where(model.body_weldid[roots] > 0, roots, -1), -1]
        self._recent: dict[tuple[str, bool], deque[float]] = {
            (touch.thing, touch.by_load): deque() for touch in touches if touch.last_n
        }

    def step(self, data: mujoco.MjData, steps: int, start_s: float) -> None:
        """Step the physics. Times count from `start_s`."""
        for _ in range(steps):
            mujoco.mj_step(self._model, data)
            pressed = self._pressed(data)
            for key in pressed.keys() | self._recent.keys():
                self._note(key, *pressed.get(key, (np.zeros(3), np.zeros(3))), data.time - start_s)

    def _pressed(self, data: mujoco.MjData) -> dict[tuple[str, bool], tuple[Array, Array]]:
        """The net force on each thing, and one of the places."""
        pairs, found = data.contact.geom, dict[tuple[str, bool], tuple[Array, Array]]()
        own = self._robot[pairs]
        if not own.any():
            return found
        loose = self._roots[pairs[:, ::-1][own]]
        held = (self._roots[pairs][..., None] == loose[loose >= 0]).any(-1) & ~own
        pushing = (own & self._solid[pairs[:, ::-1]]) | (held & (self._solid[pairs] & ~held)[:, ::-1])
        wrench, frames, places = np.zeros(6), data.contact.frame, data.contact.pos
        for i, side in np.argwhere(pushing).tolist():
            mujoco.mj_contactForce(self._model, data, i, wrench)
            key = self._names[pairs[i, 1 - side]], not own[i, side]
            force = (1 - 2 * side) * wrench[:3] @ frames[i].reshape(3, 3)
            found[key] = (found[key][0] + force, found[key][1]) if key in found else (force, places[i])
        return found

    def _note(self, key: tuple[str, bool], force: Array, place: Array, now: float) -> None:
        size = float(np.sqrt(force @ force))
        index = max(
            (i for i, each in enumerate(self.touches) if (each.thing, each.by_load) == key), default=-1
        )
        if index < 0 or (key not in self._recent and now - self.touches[index].ended_s > APART_S):
            if size < LEAST_N:
                return
            at = geometry.vec3(place)
            self.touches.append(Touch(thing=key[0], by_load=key[1], at=at, began_s=now, ended_s=now))
            index = -1
        recent, window = self._recent.setdefault(key, deque()), round(PERIOD / self._model.opt.timestep)
        recent.append(size)
        if len(recent) > window:
            recent.popleft()
        touch = self.touches[index]
        self.touches[index] = touch.replace(
            ended_s=now if size else touch.ended_s,
            force_n=max(touch.force_n, sum(recent) / window),
            spike_n=max(touch.spike_n, size),
            last_n=size,
        )
        if not any(recent):
            del self._recent[key]
