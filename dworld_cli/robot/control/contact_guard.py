"""The monitor's sense of touch: one collision detector on the following error, and one on reported efforts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control import retreat
from dworld_cli.robot.control.collision_detection import Collision, CollisionDetector, Prediction, ServoErrors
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
        self._felt, self._has_efforts = settings.felt_force, len(learnt) > 1
        self._robot, self._cap, self._first = robot, settings.contact_force, 0
        self._least = np.inf, 0
        """The least load of a retreat so far [N], and its period."""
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

    def clear(self, run: Streamer) -> bool:
        if self.collision is None:
            return True
        load = self._load(run, self.collision.arm)
        self.load_left = load if load > self._felt / 2 else 0.0
        return not self.load_left

    def blocked(self, run: Streamer) -> int | None:
        """A load that grows again, past half of the cap, sends the robot to where it last felt the least."""
        load = max(self._load(run, arm) for arm in self._robot.arms)
        if load <= self._least[0]:
            self._least = load, len(run.retreat) - 1
        presses = load > max(self._least[0] + self._felt / 2, self._cap / 2)
        # The brisk start of a retreat feels like a load too.
        presses = presses and retreat.steady(self._robot, np.array(run.sent), run.retreat)
        return self._least[1] if presses else None

    def _load(self, run: Streamer, arm: str) -> float:
        (joints, sent, efforts), tick = run.recent(), max(0, round(run.retreat[-1]) - self._first)
        detector = self._following if efforts is None else self._efforts
        return detector.load(tick, arm, joints, sent, efforts)
