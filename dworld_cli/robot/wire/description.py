"""All that a server knows of its robot. dworld prepares it, so that the server needs no MuJoCo."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dworld_cli.robot.wire.driver import Array

_ROWS = ("lower", "upper", "speed", "lead")


@dataclass(frozen=True)
class Limits:
    """One value for each joint, in the order of `joints` and in the driver's own signs and zeros."""

    joints: list[str]
    lower: Array
    upper: Array
    speed: Array
    lead: Array
    """How far a resting joint's target may lead the measured joint."""
    lag_s: float
    """A moving joint's target may lead by a further `lag_s` times its speed."""
    period: float
    """Time between two targets [s]."""


@dataclass(frozen=True)
class Description:
    robot: str
    """The robot file, as JSON text: profile, model and calibration. The client gets it as it is."""
    limits: Limits
    home: Array
    """The profile's home pose, like a row of `limits`."""

    @cached_property
    def profile(self) -> dict[str, Any]:
        return dict(json.loads(self.robot)["profile"])

    def encode(self) -> bytes:
        fields = {"kind": "description", "limits": vars(self.limits), "home": self.home, "robot": self.robot}
        return json.dumps(fields, default=np.ndarray.tolist, indent=1).encode()

    @classmethod
    def parse(cls, content: bytes) -> Self:
        """Raises ValueError for anything else."""
        try:
            fields = json.loads(content)
            rows = {name: np.array(fields["limits"][name], float) for name in _ROWS}
            description = cls(
                fields["robot"], Limits(**fields["limits"] | rows), np.array(fields["home"], float)
            )
            limits = description.limits
            numbers = np.array([*rows.values(), description.home]).reshape(-1, len(limits.joints))
            if not (
                np.isfinite(numbers).all() and limits.period > 0 and limits.lag_s > 0 and description.profile
            ):
                raise ValueError("a limit is not a finite number")
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"not a description as `dworld serve --describe` writes it: {error}") from error
        return description
