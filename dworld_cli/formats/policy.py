"""How a learned policy counts joints and time, and how it is run."""

from enum import StrEnum

from pydantic import Field, PositiveInt

from dworld_cli.formats.document import Model, Positive

STATE, ACTION, IMAGES, FRAME = "observation.state", "action", "observation.images.", "frame_index"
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
    lead_s: float = Field(default=0.5, ge=0, le=60)
    """How long before a chunk's end the next is asked for. With 0, the robot rests while the policy thinks."""
    chunks: PositiveInt = 30
    """How many chunks the policy gets for the task."""
    timeout_s: float = Field(default=60.0, gt=0, le=86_400)
    """Time allowed for one answer."""

    def overlap(self, actions: int) -> int:
        """How many of a chunk's actions are left when the next is asked for. As many of the answer's are skipped."""
        return min(round(self.lead_s * self.fps), actions // 2)


class PolicySetup(Model):
    address: str
    """`ws://HOST:PORT`, or `package.module:factory`."""
    options: PolicyOptions = PolicyOptions()
