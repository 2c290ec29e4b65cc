"""A robot's profile, its calibration, and the self-contained description that each record keeps."""

from typing import Literal, Self

from pydantic import Field, model_validator

from dworld_cli.formats.document import Document, Model, Positive, Vec3
from dworld_cli.formats.observation import Intrinsics
from dworld_cli.formats.twin import Pose


class Frame(Pose):
    """A pose on a body of the robot, or in the world when `body` is empty."""

    body: str = ""


class Box(Model):
    """An axis-aligned box in the world frame [m]."""

    low: Vec3
    high: Vec3


class Gripper(Model):
    joint: str
    open: float
    """The joint's value at closure 0."""
    closed: float
    """The joint's value at closure 1."""
    opening_m: Positive
    """Distance between the pads at closure 0."""
    reach_m: Positive = 0.01
    """How far the finger tips stand out past the tool frame."""
    speed: Positive = 0.8
    """Closure per second."""


class Arm(Model):
    joints: list[str] = Field(min_length=1)
    """From base to wrist. Each has a position actuator."""
    home: list[float]
    tool: Frame
    """Midway between the pads: z points out of the gripper, and the fingers close along y."""
    gripper: Gripper

    @model_validator(mode="after")
    def _home_fits(self) -> Self:
        if len(self.home) != len(self.joints):
            raise ValueError(f"home has {len(self.home)} values for {len(self.joints)} joints")
        return self


class Camera(Model):
    mount: Frame
    """x right, y down, z forward."""
    intrinsics: Intrinsics
    """What the simulator renders with. A real camera reports its own."""
    depth: bool = True


class Profile(Document):
    kind: Literal["profile"] = "profile"
    name: str
    model: str
    """The MJCF file, relative to the profile."""
    base: Pose = Pose(pos=(0, 0, 0))
    """Where the model's origin stands in the world, whose z = 0 is the table top."""
    arms: dict[str, Arm] = Field(min_length=1)
    cameras: dict[str, Camera] = Field(min_length=1)
    workspace: Box
    """The tool frames stay inside it."""
    keep_outs: list[Box] = []
    """No moving part of the robot enters these."""
    joint_speed: Positive = 2.0
    """[rad/s]"""
    joint_acceleration: Positive = 35.0
    """[rad/s^2]"""
    lead: Positive = 0.03
    """How far a resting joint's target may lead the measured joint [rad]."""
    lag_s: Positive = 0.09
    """A moving joint's target may lead by a further `lag_s` times its speed."""

    @property
    def joints(self) -> list[str]:
        """Every commanded joint, in the order of a stream's columns."""
        return [joint for arm in self.arms.values() for joint in (*arm.joints, arm.gripper.joint)]


class Calibration(Document):
    """The robot's own errors, kept apart so that they are never fitted into objects."""

    kind: Literal["calibration"] = "calibration"
    cameras: dict[str, Pose] = {}
    """Measured mounts, each on the body that the profile names."""
    position_m: Positive | None = None
    """The free-motion tolerance that was measured on this robot."""


class RobotFile(Document):
    kind: Literal["robot"] = "robot"
    profile: Profile
    calibration: Calibration = Calibration()
    mjcf: str
    """The robot's colliding geoms and servos, with no reference to other files."""
