"""The monitor's sense of touch: one collision detector on the following error, and one on reported efforts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control.collision_detection import (
    Collision,
    CollisionDetector,
    Load,
    Prediction,
    ServoErrors,
)
from dworld_cli.robot.control.dynamics import Dynamics
from dworld_cli.robot.control.streaming import Streamer
from dworld_cli.robot.model import Robot


class ContactGuard:
    def __init__(
        self,
        robot: Robot,
        targets: Array,
        predicted: Array,
        prediction: Prediction,
        settings: Settings,
        learnt: Sequence[Array] = (),
    ) -> None:
        """`learnt` is what the guard of the chunk before had `learnt` by its end."""
        dynamics, earlier = Dynamics.along(robot, predicted), [*map(ServoErrors.unpacked, learnt), None, None]
        self._following, self._efforts = (
            CollisionDetector(robot, dynamics, targets, predicted, prediction, settings, errors, by_efforts)
            for errors, by_efforts in zip(earlier, (False, True), strict=False)
        )
        self._robot, self._prediction, self._settings = robot, prediction, settings
        self._first, self._has_efforts = 0, len(learnt) > 1
        self.cap, self.least_felt = settings.contact_force, settings.felt_force / 2
        """[N] The second is the least load, or change of one, that counts in a retreat."""
        self.collision: Collision | None = None
        self.load_left = 0.0
        """[N] after backing off; 0 if none can be felt."""

    @property
    def learnt(self) -> Array:
        detectors = (self._following, self._efforts)[: 1 + self._has_efforts]
        return np.array([detector.errors.packed() for detector in detectors])

    def take_over(self, earlier: "ContactGuard", first: int) -> None:
        """In motion. This guard's targets begin at the tick `first`."""
        self._first, self._has_efforts = first, earlier._has_efforts
        self._following.take_over(earlier._following)
        self._efforts.take_over(earlier._efforts)

    def cameras(self, tick: int) -> Sequence[str]:
        return ()

    def check(self, run: Streamer) -> str:
        (joints, sent, efforts), row = run.recent(), run.tick - self._first
        found = self._following.update(row, joints, sent, None, run.mistimed_s)
        if efforts is not None:
            self._has_efforts = True
            found = self._efforts.update(row, joints, sent, efforts, run.mistimed_s) or found
        self.collision = replace(found, tick=run.tick) if found else None
        return f"arm {self.collision.arm} felt a contact" if self.collision else ""

    def handling(self, run: Streamer) -> bool:
        """Whether an arm is at a body that it may touch."""
        return bool(self._prediction.touching[run.tick - self._first].any())

    def anchored(self, run: Streamer) -> bool:
        """Whether the arm that felt the contact grips something that is not loose."""
        if self.collision is None:
            return False
        at = run.tick - self._first, self._robot.arms.index(self.collision.arm)
        gripping = self._robot.gripping(run.joints[-1], run.sent[-1], self._settings.held_closure)
        return bool(gripping[at[1]] and self._prediction.touching[at] and not self._prediction.carrying[at])

    def clear(self, run: Streamer) -> bool:
        """At rest in a retreat: whether the load of the contact is gone."""
        if self.collision is None:
            return True
        load = self._load(run, self.collision.arm).unpredicted
        self.load_left = load if load > self.least_felt else 0.0
        return not self.load_left

    def greatest_load(self, run: Streamer) -> Load:
        """In a retreat, of any arm."""
        return max((self._load(run, arm) for arm in self._robot.arms), key=lambda load: load.whole)

    def deflection(self, run: Streamer) -> Array:
        """At rest in a retreat: (joints,) of the arm that felt the contact."""
        assert self.collision
        return self._load(run, self.collision.arm).deflection

    def _load(self, run: Streamer, arm: str) -> Load:
        (joints, sent, efforts), tick = run.recent(), max(0, round(run.retreat[-1]) - self._first)
        detector = self._following if efforts is None else self._efforts
        return detector.load(tick, arm, joints, sent, efforts)
