"""Passing targets to a driver: one in each period, within the limits, and never far ahead of the joints."""

import time

import numpy as np

from dworld_cli.robot.wire.description import Limits
from dworld_cli.robot.wire.driver import Array, Driver, DriverError


class TargetLimiter:
    """It lives for one motion, which starts from the targets that the driver holds."""

    def __init__(self, driver: Driver, limits: Limits, lockstep: bool) -> None:
        self._driver, self._limits, self._lockstep = driver, limits, lockstep
        self.measured = joint_row(driver.read(), limits, "read")
        self._sent = self._requested = joint_row(driver.targets(), limits, "targets")
        # An arm at rest on its stops may be outside the model's range. It may come in, not go further out.
        self._lower, self._upper = np.minimum(limits.lower, self._sent), np.maximum(limits.upper, self._sent)
        self._recent = np.zeros(len(limits.joints))
        self._due, self._read_at = 0.0, time.monotonic()
        self.period_s = limits.period
        """The time between the last two measurements."""
        self.moving = False

    def require_allowed(self, targets: Array) -> None:
        """Refuse (N, joints) targets unless all of them may follow the last one."""
        limits = self._limits
        # Written so that a NaN fails.
        self._require((targets >= self._lower - 1e-6) & (targets <= self._upper + 1e-6), "range")
        steps = np.abs(np.diff(targets, axis=0, prepend=self._requested[None]))
        self._require(steps <= limits.speed * limits.period * 1.001, "speed limit")

    def _require(self, allowed: Array, limit: str) -> None:
        if not allowed.all():
            raise DriverError(
                f"joint {self._limits.joints[int(allowed.all(0).argmin())]} would pass its {limit}"
            )

    def step(self, target: Array) -> Array:
        """Send one target, let its period pass and measure. Returns what was really sent."""
        limits = self._limits
        speed, self._requested = np.abs(target - self._requested) / limits.period, target
        self.moving = bool(np.any(speed > 0.01 * limits.speed))
        # Lost time is not made up for: that would pass the speed limit.
        self._due = max(self._due, time.monotonic() - limits.period / 2) + limits.period
        self._sent = joint_row(self._driver.step(self._within_lead(target, speed)), limits, "step")
        if not self._lockstep:
            time.sleep(max(0.0, self._due - time.monotonic()))
        self.measured = joint_row(self._driver.read(), limits, "read")
        if not self._lockstep:
            before, self._read_at = self._read_at, time.monotonic()
            self.period_s = self._read_at - before
        return self._sent

    def _within_lead(self, target: Array, speed: Array) -> Array:
        """Keep a blocked arm from pushing ever harder as its target runs away from it."""
        limits = self._limits
        step = 1.001 * limits.speed * limits.period
        # The joint trails the recent motion, so the allowance for it fades over the lag, not at once.
        self._recent = np.maximum(speed, self._recent * np.exp(-limits.period / limits.lag_s))
        lead = limits.lead + limits.lag_s * self._recent
        near = np.clip(target, self.measured - lead, self.measured + lead)
        return np.clip(np.clip(near, self._lower, self._upper), self._sent - step, self._sent + step)


def joint_row(values: object, limits: Limits, method: str) -> Array:
    """A copy of what a driver's method returned, if that is one finite number for each joint."""
    row = np.array(values, float)
    if row.shape != limits.lower.shape or not np.isfinite(row).all():
        raise DriverError(
            f"the driver's {method}() gave {row.tolist()}, not {len(limits.joints)} finite numbers"
        )
    return row
