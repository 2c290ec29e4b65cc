"""The up axis, the quaternion order and the unit of length of tracked poses, from what the model's geometry allows.

Under the right reading a body never sinks into anything, and touches something unless it is falling.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from dworld_cli.checks.identification.contact_pairs import clearance, partners
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.log_names import UpAxis
from dworld_cli.formats.records.logs import POSE, TWIST, Trial
from dworld_cli.twin.log_replay.initial_state import addresses, measured, resting
from dworld_cli.twin.log_replay.transmissions import Transmissions

SAMPLES = 120
STENCIL_S = 0.02
"""Acceleration is measured from the rows this long before and after."""
POSSIBLE = 0.06
"""Mean distance from a possible pose, as a share of the body's radius, that a wrong size or noise explains."""
CLEARLY = 3.0
"""One reading beats another when it is so many times nearer to possible."""
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_LEAST_TRAVEL = 0.03
"""[m]. Any path would pass for lying still, in a unit that is small enough."""
_TO_Z_UP = {
    UpAxis.Z: (0, 0, 0), UpAxis.Y: (90, 0, 0), UpAxis.X: (0, -90, 0), UpAxis.MINUS_Z: (180, 0, 0),
    UpAxis.MINUS_Y: (-90, 0, 0),
}  # fmt: skip


class QuaternionOrder(StrEnum):
    WXYZ = "wxyz"
    XYZW = "xyzw"


@dataclass(frozen=True)
class PoseConvention:
    up: UpAxis = UpAxis.Z
    order: QuaternionOrder = QuaternionOrder.WXYZ
    """Of the values in the columns `qw qx qy qz`."""
    body_too: bool = True
    """Whether a body's own axes have the same one up, as when a tracker defines them from its world's."""
    length: str = "m"

    def __str__(self) -> str:
        return f"--up {self.up} --quaternion {self.order}" + f" --units {self.length}" * (self.length != "m")

    def applied(self, trial: Trial) -> Trial:
        """The trial in metres, with z up and the scalar first."""
        if (self.up, self.order, self.length) == (UpAxis.Z, QuaternionOrder.WXYZ, "m"):
            return trial
        world, columns = Rotation.from_rotvec(_TO_Z_UP[self.up], degrees=True), dict(trial.columns)
        own = world if self.body_too else Rotation.identity()
        for body in trial.bodies:
            turns = Rotation.from_quat(
                trial.stacked(body, POSE[3:]), scalar_first=self.order == QuaternionOrder.WXYZ
            )
            parts: dict[tuple[str, ...], Array] = {
                POSE[3:]: (world * turns * own.inv()).as_quat(scalar_first=True)
            }
            for group, frame in ((POSE[:3], world), (TWIST[:3], world), (TWIST[3:], own)):
                if f"{body}.{group[0]}" in columns:
                    parts[group] = frame.apply(trial.stacked(body, group))
                    parts[group] *= 1 if group == TWIST[3:] else _METRES[self.length]
            for names, values in parts.items():
                columns |= {f"{body}.{name}": column for name, column in zip(names, values.T, strict=True)}
        return replace(trial, columns=columns)


def convention_of(
    trials: list[Trial],
    transmissions: Transmissions,
    usual: UpAxis,
    up: UpAxis | None,
    order: QuaternionOrder | None,
    unitless: bool,
) -> PoseConvention:
    """What the options leave open is the usual, unless that is impossible and one other reading is not."""
    stated = PoseConvention(up or usual, order or QuaternionOrder.WXYZ)
    if not (samples := samples_of(trials)):
        return stated
    if (own := impossibility(samples, transmissions, stated)) < POSSIBLE / CLEARLY:
        return stated
    readings = [
        PoseConvention(axis, sequence, body_too)
        for axis in ([up] if up else UpAxis)
        for sequence in ([order] if order else QuaternionOrder)
        for body_too in ((True,) if axis == UpAxis.Z else (True, False))
    ]
    travel = max(np.ptp(t.stacked(body, POSE[:3]), axis=0).max() for t in trials for body in t.bodies)
    smaller = [unit for unit in ("cm", "mm") if unitless and travel * _METRES[unit] > _LEAST_TRAVEL]
    for lengths in (["m"], smaller):
        tried = [replace(reading, length=length) for reading in readings for length in lengths]
        scores = {reading: impossibility(samples, transmissions, reading) for reading in tried}
        if (least := min(scores.values(), default=np.inf)) <= min(POSSIBLE, own / CLEARLY):
            break
    else:
        return stated
    possible = [
        reading for reading, score in scores.items() if score < max(2 * least, POSSIBLE / CLEARLY / 2)
    ]
    # What the physics does not speak against stays as the columns' names and the format say.
    possible = [reading for reading in possible if reading.up == stated.up] or possible
    possible = [reading for reading in possible if reading.order == stated.order] or possible
    if len(options := sorted(set(map(str, possible)))) > 1:
        raise BadInput(
            f"with {stated.up} up and quaternions as {stated.order}, the poses sink into the model's surfaces or "
            f"hang in the air. Say which is meant: {', or '.join(options)}"
        )
    return possible[0]


def samples_of(trials: list[Trial]) -> list[Trial]:
    """Triples of rows, spread evenly over the trials with bodies."""
    tracked = [trial for trial in trials if trial.bodies]
    ends, samples = np.cumsum([0, *(len(trial.time) for trial in tracked)]), []
    # By the golden ratio, as even steps could meet every toss at the same moment.
    for place in np.unique((np.arange(SAMPLES if tracked else 0) * 0.618034 % 1 * ends[-1]).astype(int)):
        number = int(np.searchsorted(ends, place, "right")) - 1
        trial, row = tracked[number], place - ends[number]
        reach = max(1, round(STENCIL_S * (len(trial.time) - 1) / trial.seconds))
        if reach <= row < len(trial.time) - reach:
            samples.append(trial.only(np.array([row - reach, row, row + reach])))
    return samples


def impossibility(samples: list[Trial], transmissions: Transmissions, reading: PoseConvention) -> float:
    """The trimmed mean of how deep a body is sunk, or how high it hangs, in its own radii and at most one."""
    model, faults = transmissions.model, []
    data, gravity = mujoco.MjData(model), model.opt.gravity
    pairs = {body: partners(model, model.body(body).id) for sample in samples for body in sample.bodies}
    for sample in map(reading.applied, samples):
        data.qpos = resting(transmissions, sample.held)[0]
        data.qpos[addresses(model, sample)] = measured(sample)[1]
        mujoco.mj_kinematics(model, data)
        for body in (body for body in sample.bodies if len(pairs[body])):
            own = pairs[body][:, 0]
            radius = float(np.max(np.linalg.norm(model.geom_pos[own], axis=1) + model.geom_rbound[own]))
            speeds = np.diff(sample.stacked(body, POSE[:3]), axis=0) / np.diff(sample.time)[:, None]
            downwards = 2 * (speeds[1] - speeds[0]) / sample.seconds @ gravity
            falling = 0.4 * gravity @ gravity <= downwards <= 3 * gravity @ gravity or not gravity.any()
            gap = clearance(model, data, pairs[body], radius)
            faults.append(min(max(-gap, 0 if falling else gap) / radius, 1))
    # Impacts are neither rest nor fall.
    return float(np.mean(sorted(faults)[: 1 + int(0.85 * len(faults))])) if faults else 0.0
