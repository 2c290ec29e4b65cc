"""How a learned policy counts joints and time, and how it is run."""

from enum import StrEnum

from pydantic import Field, PositiveInt

from dworld_cli.formats.document import Model, Positive

STATE, ACTION, IMAGES = "observation.state", "action", "observation.images."
"""LeRobot's names for the features."""


class Units(StrEnum):
    LEROBOT = "lerobot"
    """Degrees, and a gripper from 0 (closed) to 100."""
    SI = "si"
    """Radians and metres, for the grippers too."""


class Conventions(Model):
    """What a data set and a policy that was trained on it have in common."""

    fps: int = Field(default=30, ge=1, le=50)
    """Actions a second."""
    units: Units = Units.LEROBOT
    gripper_sweep_deg: float | None = Field(default=None, gt=0, le=360)
    """How far a hinged gripper turns from 0 to 100, by its LeRobot calibration. By default, the model's range."""


class PolicyOptions(Conventions):
    horizon_s: Positive = 2.0
    """At most this much of each answer is run before the policy is asked again."""
    chunks: PositiveInt = 30
    """How many chunks the policy gets for the task."""
    timeout_s: float = Field(default=60.0, gt=0, le=86_400)
    """Time allowed for one answer."""


class PolicySetup(Model):
    address: str
    """`ws://HOST:PORT`, or `package.module:factory`."""
    options: PolicyOptions = PolicyOptions()
