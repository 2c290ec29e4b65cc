"""The robot's side of the protocol: it answers requests and enforces the limits itself."""

import numpy as np

from dworld_cli.robot.wire.driver import Array, Driver, DriverError, Limits
from dworld_cli.robot.wire.messages import Message

LONGEST_PIECE = 25
"""Targets in one request. The client can stop the robot between any two pieces."""


class Service:
    def __init__(self, driver: Driver, limits: Limits) -> None:
        self.driver, self.limits = driver, limits
        self._requested = driver.targets()
        self._progress: dict[str, int] = {}
        self._recent = np.zeros(len(limits.joints))

    def handle(self, request: Message) -> Message:
        """The reply carries the request's id, so that a late one is never taken for another's."""
        try:
            reply = self._answer(request)
        except DriverError as error:
            reply = {"error": str(error)}
        return reply | {"id": request.get("id")}

    def _answer(self, request: Message) -> Message:
        match request:
            case {"op": "read"}:
                return {"joints": self.driver.read(), "targets": self.driver.targets()}
            case {"op": "capture", "camera": str(camera), "colour": bool(colour)}:
                return vars(self.driver.capture(camera, colour)) | {"joints": self.driver.read()}
            case {"op": "move", "chunk": str(chunk), "start": int(start), "targets": np.ndarray() as targets}:
                return self._move(chunk, start, targets)
        raise DriverError(f"malformed request {request.get('op')!r}")

    def _move(self, chunk: str, start: int, targets: Array) -> Message:
        limits = self.limits
        if start != self._progress.get(chunk, 0):
            raise DriverError(f"chunk {chunk} is at target {self._progress.get(chunk, 0)}, not {start}")
        if targets.shape[1:] != limits.lower.shape or not 0 < len(targets) <= LONGEST_PIECE:
            raise DriverError(f"a piece is 1 to {LONGEST_PIECE} rows of {len(limits.joints)} targets")
        previous = self._requested if start else self.driver.targets()
        speeds = np.abs(np.diff(targets, axis=0, prepend=previous[None])) / limits.period
        # Written so that a NaN fails.
        inside = (targets >= limits.lower - 1e-6) & (targets <= limits.upper + 1e-6)
        for allowed, fault in ((inside, "range"), (speeds <= limits.speed * 1.001, "speed limit")):
            if not allowed.all():
                raise DriverError(
                    f"joint {limits.joints[int(allowed.all(0).argmin())]} would pass its {fault}"
                )
        self._progress[chunk], self._requested = start + len(targets), targets[-1]
        if not start:
            self._recent = np.zeros(len(limits.joints))
        sent, measured = [], [self.driver.read()]
        for target, speed in zip(targets, speeds, strict=True):
            sent.append(self.driver.step(self._within_lead(target, speed, measured[-1])))
            measured.append(self.driver.read())
        return {"sent": np.array(sent), "joints": np.array(measured[1:])}

    def _within_lead(self, target: Array, speed: Array, measured: Array) -> Array:
        """Keep a blocked arm from pushing ever harder as its target runs away from it."""
        limits, last = self.limits, self.driver.targets()
        step = limits.speed * limits.period
        # The joint trails the recent motion, so the allowance for it fades over the lag, not at once.
        self._recent = np.maximum(speed, self._recent * np.exp(-limits.period / limits.lag_s))
        lead = limits.lead + limits.lag_s * self._recent
        near = np.clip(target, measured - lead, measured + lead)
        return np.clip(np.clip(near, last - 1.001 * step, last + 1.001 * step), limits.lower, limits.upper)
