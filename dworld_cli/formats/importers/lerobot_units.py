"""The units of a LeRobot dataset, which does not state them: from each joint's type, range and encoder steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.importers.log_names import LoggableJoint

SERVO_STEP = 360 / 4095
"""One encoder step of the Feetech and Dynamixel servos in LeRobot's arms, in its degrees."""
_SERVO_ARMS = ("so100", "so101", "so_follower", "koch", "lekiwi")
SWEEPS = (0.5, 1.5)
"""A calibrated sweep lies between these multiples of the model's range."""


class JointUnit(StrEnum):
    DEGREES = "degrees"
    PERCENT = "percent"
    RADIANS = "radians"
    METRES = "metres"
    MILLIMETRES = "millimetres"
    FRACTION = "fraction"
    WIDTH = "width"
    """Metres between two fingers, each of which slides by half of that."""


_HINGE_FACTORS, _SLIDE_FACTORS = (
    {JointUnit.DEGREES: math.pi / 180, JointUnit.RADIANS: 1.0},
    {JointUnit.METRES: 1.0, JointUnit.MILLIMETRES: 1e-3, JointUnit.WIDTH: 0.5},
)
_ARM_UNITS = (JointUnit.DEGREES, JointUnit.PERCENT, JointUnit.RADIANS)


@dataclass(frozen=True, eq=False)
class MotorColumn:
    label: str
    """The dataset's name."""
    joint: str
    model: LoggableJoint
    values: Array

    @property
    def grips(self) -> bool:
        """Whether a share of its travel counts from 0, and not from -100."""
        return not self.model.hinge or "gripper" in f"{self.label} {self.joint}".casefold()

    @cached_property
    def levels(self) -> Array:
        return np.unique(self.values).astype(float)

    @cached_property
    def step(self) -> float | None:
        """The spacing of the grid that the values lie on, if they show one."""
        gaps = np.diff(self.levels)
        gaps = gaps[gaps > 1e-4]
        if len(gaps) < 8:
            return None
        # A fast joint may never move by a single step, but its moves differ by one.
        spacings = np.r_[gaps, np.diff(np.unique(gaps))]
        rough = spacings[spacings > 2e-3].min(initial=np.inf)
        counts = np.rint(gaps / rough)
        if not 0.01 < rough < 0.5 or np.mean(np.abs(gaps / rough - counts) < 0.05) < 0.95:
            return None
        return float(gaps.sum() / counts.sum())

    @property
    def in_servo_degrees(self) -> bool:
        return self.step is not None and abs(self.step / SERVO_STEP - 1) < 1e-3

    def sweep(self) -> float | None:
        """The angle [rad] that the whole scale of percent spans, if each step is one of a servo's encoder."""
        if not (self.step and self.model.hinge and self.model.range):
            return None
        sweep = math.radians((100 if self.grips else 200) / self.step * SERVO_STEP)
        return sweep if SWEEPS[0] < sweep / np.ptp(self.model.range) < SWEEPS[1] else None


@dataclass(frozen=True)
class Scale:
    factor: float
    offset: float = 0.0

    def __call__(self, values: Array) -> Array:
        return self.offset + self.factor * values.astype(float)


def conversions(
    channels: list[MotorColumn], robot_type: str, options: Sequence[str]
) -> tuple[dict[str, Scale], list[str]]:
    """From each joint's values to radians or metres, and notes on what the data settled."""
    arm_unit, stated = _stated(channels, options)
    arm = [c for c in channels if not c.grips and c.joint not in stated]
    gridded = [c for c in channels if c.model.hinge and c.step]
    servos = any(kind in robot_type.casefold() for kind in _SERVO_ARMS) or (
        len(gridded) > 1 and all(c.in_servo_degrees or c.sweep() for c in gridded)
    )
    arm_unit = arm_unit or _arm_unit(arm, servos)
    scales, notes, read_as = {}, [], dict[JointUnit, list[str]]()
    for channel in channels:
        unit = stated.get(channel.joint) or (_gripper_unit(channel, arm_unit) if channel.grips else arm_unit)
        sweep = channel.sweep() if servos and unit == JointUnit.PERCENT else None
        scales[channel.joint] = _scale(channel, unit, sweep)
        span = (
            f" ({math.degrees(sweep):.1f}°)"
            if sweep
            else " (the model's range)" * (unit == JointUnit.PERCENT)
        )
        read_as.setdefault(unit, []).append(channel.joint + span)
    notes = [f"read as {unit}: {', '.join(joints)}" for unit, joints in read_as.items()]
    return scales, notes


def _stated(
    channels: list[MotorColumn], options: Sequence[str]
) -> tuple[JointUnit | None, dict[str, JointUnit]]:
    """The unit of the arm's hinges, and those of single joints."""
    arm, stated = None, dict[str, JointUnit]()
    for option in options:
        pattern, _, word = option.rpartition("=")
        word = word.strip().casefold().replace("meters", "metres")
        if word not in (valid := list(JointUnit) if pattern else _ARM_UNITS):
            raise BadInput(f"--units {option}: {unknown('unit', word, valid)}")
        if not pattern:
            arm = JointUnit(word)
            continue
        if not (
            chosen := [
                c.joint for c in channels if fnmatchcase(c.joint, pattern) or fnmatchcase(c.label, pattern)
            ]
        ):
            raise BadInput(f"--units {option}: {unknown('joint', pattern, [c.joint for c in channels])}")
        stated |= dict.fromkeys(chosen, JointUnit(word))
    return arm, stated


def _arm_unit(arm: list[MotorColumn], servos: bool) -> JointUnit:
    """LeRobot records degrees or -100 to 100 by a setting, and other programs write radians."""
    largest = max((float(np.abs(c.levels).max()) for c in arm), default=math.inf)
    gridded = [c for c in arm if c.step]
    if largest > 100 or (gridded and all(c.in_servo_degrees for c in gridded)):
        return JointUnit.DEGREES
    if servos and gridded and all(c.sweep() for c in gridded):
        return JointUnit.PERCENT
    if largest < 2 * math.pi:
        doubt = "no joint passes 6.3, as with radians"
    elif largest == 100:
        doubt = "the joints stop at exactly 100, as with percent of their range"
    elif odd := [c for c in gridded if c.sweep() and not c.in_servo_degrees]:
        doubt = f"{odd[0].label} moves in steps of {odd[0].step:.4f}, and a servo's step is {SERVO_STEP:.4f} degrees"
    else:
        return JointUnit.DEGREES
    raise BadInput(f"may not be in degrees: {doubt}. Give --units degrees, percent or radians")


def _gripper_unit(channel: MotorColumn, arm: JointUnit) -> JointUnit:
    """The one reading under which a gripper or a slide stays within its travel and uses some of it."""
    if channel.in_servo_degrees and channel.model.hinge:
        return JointUnit.DEGREES
    plain = JointUnit.RADIANS if channel.model.hinge else JointUnit.METRES
    if channel.model.range is None:
        possible = (
            [plain] if np.abs(channel.levels).max() < (2 * math.pi if channel.model.hinge else 2) else []
        )
    else:
        low, high = channel.model.range
        units = [
            JointUnit.PERCENT,
            plain,
            JointUnit.FRACTION,
            *([JointUnit.DEGREES] if channel.model.hinge else [JointUnit.MILLIMETRES, JointUnit.WIDTH]),
        ]
        shares = {u: (_scale(channel, u, None)(channel.levels[[0, -1]]) - low) / (high - low) for u in units}
        possible = [unit for unit, (least, most) in shares.items() if least > -0.15 and most < 1.15]
        if plain in possible:
            possible = [unit for unit in possible if unit != JointUnit.WIDTH]
        # Many levels within a few percent are finer than any gripper's encoder.
        fine = len(channel.levels) > 50 and channel.step is None
        used = [unit for unit in possible if not fine or np.ptp(shares[unit]) > 0.07]
        possible = used or ([plain] if plain in possible else possible)
        if channel.model.hinge and arm != JointUnit.RADIANS and JointUnit.PERCENT in possible:
            return JointUnit.PERCENT
        # Under any other reading, a value that stays within the joint's own travel would hardly open it.
        if plain in possible and (arm == JointUnit.RADIANS or high - low < 0.2):
            return plain
    if len(possible) == 1:
        return possible[0]
    which = f"may be {' or '.join(possible)}" if possible else "fits the model's joint in no usual unit"
    raise BadInput(
        f"{channel.label} goes from {channel.levels[0]:.4g} to {channel.levels[-1]:.4g}, which {which}. "
        f"Give --units {channel.joint}=UNIT, with one of {', '.join(JointUnit)}"
    )


def _scale(channel: MotorColumn, unit: JointUnit, sweep: float | None) -> Scale:
    if unit not in (JointUnit.PERCENT, JointUnit.FRACTION):
        kind, factors = ("hinge", _HINGE_FACTORS) if channel.model.hinge else ("slide", _SLIDE_FACTORS)
        if unit not in factors:
            raise BadInput(f"--units: {channel.joint} is a {kind}, so it cannot be in {unit}")
        return Scale(factors[unit])
    if channel.model.range is None:
        raise BadInput(
            f"the model's joint {channel.joint} needs a range, since the dataset gives it as a share of that"
        )
    low, high = channel.model.range
    if unit == JointUnit.FRACTION:
        return Scale(high - low, low)
    # A gripper's 0 is its closed stop, and an arm joint's the middle of its sweep.
    span = sweep or high - low
    return Scale(span / 100, low) if channel.grips else Scale(span / 200, (low + high) / 2)
