"""The monitor's sense of touch: one collision detector on the following error, and one on reported efforts."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.settings import Settings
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
        self.collision: Collision | None = None
        self.load_left = 0.0
        """[N] after backing off; 0 if none can be felt."""

    @property
    def learnt(self) -> Array:
        detectors = (self._following, self._efforts)[: 1 + self._has_efforts]
        return np.array([detector.errors.packed() for detector in detectors])

    def cameras(self, tick: int) -> Sequence[str]:
        return ()

    def check(self, run: Streamer) -> str:
        joints, sent, efforts = run.recent()
        self.collision = self._following.update(run.tick, joints, sent, None, run.mistimed_s)
        if efforts is not None:
            self._has_efforts = True
            self.collision = (
                self._efforts.update(run.tick, joints, sent, efforts, run.mistimed_s) or self.collision
            )
        return f"arm {self.collision.arm} felt a contact" if self.collision else ""

    def clear(self, run: Streamer) -> bool:
        if self.collision is None:
            return True
        (joints, sent, efforts), tick = run.recent(), round(run.retreat[-1])
        detector = self._following if efforts is None else self._efforts
        load = detector.load(tick, self.collision.arm, joints, sent, efforts)
        self.load_left = load if load > self._felt / 2 else 0.0
        return not self.load_left
