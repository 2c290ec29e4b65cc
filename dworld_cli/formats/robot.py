"""A robot's profile, its calibration, and the self-contained description that each record keeps."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Document, Model, Positive, Vec3
from dworld_cli.formats.observation import Intrinsics
from dworld_cli.formats.records.twin import Pose

SERVED = "served"
"""Stands for the handle of a simulated robot that was reached by its URL."""
LONGEST_DELAY_S = 1.0


class LinkPose(Pose):
    """A pose on a body of the robot, or in the world when `body` is empty."""

    body: str = ""


class Box(Model):
    """An axis-aligned box in the world frame [m]."""

    low: Vec3
    high: Vec3

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if any(low > high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError("low is above high")
        return self


class Pad(LinkPose):
    """A box that stands for a finger's tip."""

    size_m: tuple[Positive, Positive, Positive]
    """Its full lengths."""


class Servo(Model):
    """Force = kp (target + offset - position) - kv speed, up to `force`; in N and m, or N m and rad."""

    kp: Positive
    kv: NonNegativeFloat
    force: Positive | None = None
    offset: float = 0.0
    """How far from its target the joint comes to rest."""
    delay_s: float = Field(default=0.0, ge=0, le=LONGEST_DELAY_S)
    """Before a target takes effect."""


class Gripper(Model):
    joint: str
    open: float
    """The joint's value at closure 0."""
    closed: float
    """The joint's value at closure 1."""
    opening_m: Positive
    """Distance between the pads at closure 0."""
    reach_m: Positive = 0.01
    """How far the finger tips stand out past the tool frame, if that is more than the model shows."""
    speed: Positive = 0.8
    """Closure per second."""
    force_n: Positive = 10.0
    """With which each pad squeezes."""
    fixed_jaw: bool = False
    """Only the jaw on the tool's +y side moves, and the tool frame is on the face of the other."""
    followers: dict[str, float] = {}
    """Joints that move with `joint` though the model does not tie them to it, each with its ratio."""
    pads: list[Pad] = []
    """For fingers whose own colliders cannot grasp."""

    @model_validator(mode="after")
    def _moves(self) -> Self:
        if self.open == self.closed:
            raise ValueError("open and closed are the same")
        return self


class Arm(Model):
    joints: list[str] = Field(min_length=1)
    """From base to wrist."""
    home: list[float]
    tool: LinkPose
    """Midway between the pads: z points out of the gripper, and the fingers close along y."""
    gripper: Gripper
    span_m: tuple[NonNegativeFloat, Positive] | None = None
    """The nearest and farthest that it grasps from above, from its first joint. Worked out if left out."""

    @model_validator(mode="after")
    def _home_fits(self) -> Self:
        if len(self.home) != len(self.joints):
            raise ValueError(f"home has {len(self.home)} values for {len(self.joints)} joints")
        return self


class Camera(Model):
    mount: LinkPose
    """x right, y down, z forward."""
    intrinsics: Intrinsics
    """What the simulator renders with. A real camera reports its own."""
    depth: bool = True
    look_at: Vec3 | None = None
    """A point in the middle of the upright image, in the mount's body; it replaces the mount's `quat`."""
    housing_m: tuple[Positive, Positive, Positive] | None = None
    """Width, height and depth of a wrist camera that the model lacks, so that the gate knows of it."""


class Profile(Document):
    kind: Literal["profile"] = "profile"
    name: str
    model: str
    """The MJCF or URDF file, relative to the profile, or `menagerie:ROBOT/ENTRY`."""
    base: Pose = Pose(pos=(0, 0, 0))
    """Where the model's origin stands in the world, whose z = 0 is the table top."""
    arms: dict[str, Arm] = Field(min_length=1)
    cameras: dict[str, Camera] = Field(min_length=1)
    workspace: Box
    """The tool frames stay inside it."""
    keep_outs: list[Box] = []
    """No moving part of the robot enters these."""
    clear: list[Box] = Field(default=[], exclude_if=lambda boxes: not boxes)
    """You vouch that nothing stands in these which the cameras miss, so the robot slows only near what they show."""
    joint_speed: Positive = 2.0
    """[rad/s]"""
    joint_acceleration: Positive = 35.0
    """[rad/s^2]"""
    lead: Positive = 0.03
    """How far a resting joint's target may lead the measured joint [rad]."""
    lag_s: Positive = 0.09
    """A moving joint's target may lead by a further `lag_s` times its speed. Left out, it covers the slowest servo."""
    compensates_gravity: bool | None = None
    """Whether the robot's own controller holds up its weight. By default, as the model's `gravcomp` says."""
    servos: dict[str, Servo] = {}
    """By joint, in place of what the model's actuators give."""
    blow_factor: float = Field(default=1.0, ge=1, le=5, exclude_if=lambda factor: factor == 1)
    """By how much a true blow may exceed the model's. Left out, it is more than 1 if the servos' gains are guessed."""
    contact_stiffness: float = Field(default=2.5e5, ge=1e4, le=1e8, exclude_if=lambda value: value == 2.5e5)
    """[N/m] of a link against the hardest thing that it may meet. Left out, it is twice that if the gains are guessed."""

    @model_validator(mode="after")
    def _joints_once(self) -> Self:
        named = self.joints + [joint for arm in self.arms.values() for joint in arm.gripper.followers]
        for joint in named:
            if named.count(joint) > 1:
                raise ValueError(f"the joint {joint!r} is named twice")
        for joint in self.servos.keys() - set(self.joints):
            raise ValueError(f"servos: {joint!r} is not a joint of an arm or a gripper")
        return self

    @property
    def home(self) -> list[float]:
        """For `joints`, with the grippers open."""
        return [value for arm in self.arms.values() for value in (*arm.home, arm.gripper.open)]

    @property
    def joints(self) -> list[str]:
        """Every commanded joint, in the order of a stream's columns."""
        return [joint for arm in self.arms.values() for joint in (*arm.joints, arm.gripper.joint)]


class Encoder(Model):
    """The model's joint is `sign` times the driver's reading plus `offset`."""

    sign: Literal[1, -1] = 1
    offset: float = 0.0


class DepthCorrection(Model):
    """True depth is `scale` times a camera's reading plus `offset_m`."""

    scale: float = Field(default=1.0, ge=0.5, le=2)
    offset_m: float = Field(default=0.0, ge=-0.1, le=0.1)

    def of(self, depth: Array) -> Array:
        return self.scale * depth + self.offset_m

    def inverse(self) -> Self:
        """What a camera that needs this correction does to true depth."""
        return self.replace(scale=1 / self.scale, offset_m=-self.offset_m / self.scale)

    def of_counts(self, counts: Array, unit: float) -> Array:
        """For a depth image in counts of `unit` [m]. What has no reading stays 0."""
        corrected = np.rint(self.of(counts * unit) / unit)
        valid = (counts > 0) & (corrected > 0) & (corrected <= np.iinfo(counts.dtype).max)
        return np.where(valid, corrected, 0).astype(counts.dtype)


class Calibration(Document):
    """The robot's own errors, kept apart so that they are never fitted into objects."""

    kind: Literal["calibration"] = "calibration"
    cameras: dict[str, Pose] = {}
    """Measured mounts, each on the body that the profile names."""
    depths: dict[str, DepthCorrection] = {}
    """By camera."""
    joints: dict[str, Encoder] = {}
    position_m: Positive | None = None
    """The free-motion tolerance that was measured on this robot."""
    simulated: str = ""
    """If it was a simulated robot that was measured: its handle, or `SERVED`."""


class Flaws(Model):
    """What a simulated robot has wrong before it is calibrated."""

    camera_m: float = Field(default=0.0, ge=0, le=1)
    """How far each depth camera is from where its owner believes."""
    camera_deg: float = Field(default=0.0, ge=0, le=180)
    """And how far it is turned."""
    depth_scale: float = Field(default=1.0, ge=0.9, le=1.1)
    """Each depth camera reads this many times the true depth."""
    offset_deg: float = Field(default=0.0, ge=0, le=45)
    """The largest error in a hinge's zero."""
    reversed: int = Field(default=0, ge=0)
    """How many joints count the other way."""
    backlash_deg: float = Field(default=0.0, ge=0, le=10)
    """The play in each hinge of an arm, which its encoder does not see."""


class RobotFile(Document):
    kind: Literal["robot"] = "robot"
    profile: Profile
    calibration: Calibration = Calibration()
    mjcf: str
    """The robot's colliders, skin and servos, with no reference to other files."""

    @model_validator(mode="after")
    def _calibration_fits(self) -> Self:
        for name in (self.calibration.cameras | self.calibration.depths).keys() - self.profile.cameras.keys():
            raise ValueError(f"the calibration has a camera {name!r}, which the profile lacks")
        for name in self.calibration.joints.keys() - set(self.profile.joints):
            raise ValueError(f"the calibration has a joint {name!r}, which the profile lacks")
        return self
