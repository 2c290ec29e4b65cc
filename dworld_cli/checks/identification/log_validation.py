"""Whether a log can be what it claims to be, and the conversions that leave no doubt."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.log_names import LoggableJoint, Names
from dworld_cli.formats.records.logs import POSE, TWIST, Trial, runs
from dworld_cli.robot import geometry
from dworld_cli.twin.log_replay.transmissions import Transmissions, is_hinge, single_joints

FEWEST_ROWS = 3
GAP_STEPS, GAP_S = 10, 0.1
"""A gap is longer than both this many usual time steps and this many seconds."""
FASTEST_JOINT, FASTEST_BODY = 100.0, 50.0
"""[rad/s] and [m/s] between two rows."""
RANGE_SLACK = 0.6
"""A hinge may be logged this far outside its range [rad]."""
WIDEST_SWING = {True: 4 * math.pi, False: 5.0}
"""A hinge [rad] or slide [m] without a range that goes to and fro by more than this needs a stated unit."""
COMPARED_ROWS = 20_000
"""Of a trial, in which logged velocities are compared with the positions."""
Notes = dict[str, None]
"""Sentences in order, each once."""


def loggable(transmissions: Transmissions, renames: Sequence[tuple[str, str]] = ()) -> Names:
    model, joints = transmissions.model, {}
    for joint in map(model.joint, single_joints(model)):
        drive, (low, high) = transmissions.of(joint.id), joint.range
        limits = (float(low), float(high)) if low < high else None
        joints[joint.name] = LoggableJoint(is_hinge(model, joint.id), limits, drive.servo if drive else None)
    actuators = {
        model.actuator(actuator).name: model.joint(moved[0]).name if moved else ""
        for actuator, moved in transmissions.moved.items()
    }
    free = model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    for unnamed in (joints, actuators):
        unnamed.pop("", None)
    return Names(joints, actuators, [name for body in free if (name := model.body(body).name)], renames)


def checked(
    trial: Trial, transmissions: Transmissions, notes: Notes, unitless: Collection[str], dataset: bool
) -> Trial:
    """The trial with continuous angles and unit quaternions. Its arrays are changed in place."""
    _check_time(trial)
    _check_columns(trial, transmissions)
    servos, columns = transmissions.servos(trial), dict(trial.columns)
    for joint in trial.joints:
        own, pos = transmissions.model.joint(joint), columns[f"{joint}.pos"]
        servo, control = servos.get(joint, (None, ""))
        target = servo.position(columns[control]) if servo else None
        if f"{joint}.pos" in unitless and not own.limited[0]:
            _check_swing(trial, joint, transmissions)
        if is_hinge(transmissions.model, joint) and _unwrap(trial.time, pos, target, own):
            notes[f"{joint} wraps around a full turn, and was made continuous"] = None
            if servo and target is not None:
                columns[control] = servo.control(target)
        _check_position(trial, f"{joint}.pos", pos, own, dataset)
        if target is not None:
            _check_position(trial, control, target, own, dataset)
        if f"{joint}.vel" in columns:
            stated = columns[f"{joint}.vel"][:COMPARED_ROWS, None]
            if not _agreeing(trial, f"{joint}.vel", _rate(pos[:, None], trial.time), [stated]):
                notes[f"{joint}.vel does not match the positions, and is estimated from them"] = None
                del columns[f"{joint}.vel"]
    for body in trial.bodies:
        _check_pose(trial, body)
    return replace(trial, columns=columns)


def _check_time(trial: Trial) -> None:
    steps = np.diff(trial.time)
    for i in np.flatnonzero(steps <= 0)[:1]:
        problem = f"time goes from {trial.time[i]:.10g} to {trial.time[i + 1]:.10g}; it must increase"
        raise trial.error(i + 1, f"{problem}. Tell separate recordings apart with a column `trial`")
    if (usual := float(np.median(steps))) >= 0.9:
        word, tag = ("milli", "ms") if usual < 500 else ("micro", "us") if usual < 5e5 else ("nano", "ns")
        raise trial.error(
            1, f"rows are {usual:g} s apart. If time is in {word}seconds, add --units time={tag}"
        )
    for i in np.flatnonzero(steps > max(GAP_STEPS * usual, GAP_S))[:1]:
        problem = f"a gap of {steps[i]:.3g} s, where rows are usually {usual:.3g} s apart"
        raise trial.error(i + 1, f"{problem}. Split the recording there with a column `trial`")


def _check_columns(trial: Trial, transmissions: Transmissions) -> None:
    model, targets = transmissions.model, transmissions.targets(trial)
    if not (trial.joints or any(trial.having(quantity) for quantity in POSE)):
        raise BadInput(f"{trial.source}: has no column such as JOINT.pos or BODY.x, with what was measured")
    for name in trial.having("target"):
        if (actuator := transmissions.actuator(name)) is None:
            raise BadInput(f"{trial.source}: column {name}.target: the joint has no actuator in the model")
        if targets[actuator] != f"{name}.target":
            raise BadInput(f"{trial.source}: {name}.target and {targets[actuator]} go to the same actuator")
        if model.actuator_ctrlnum[actuator] != 1:
            raise BadInput(f"{trial.source}: column {name}.target: its actuator takes several controls")
    for joint in sorted(set(trial.having("vel")).difference(trial.joints)):
        raise BadInput(f"{trial.source}: has no column {joint}.pos, the joint's measured position")
    for joint in trial.joints:
        # A gripper's command is often not logged. Its servo is then taken to follow the measured joint.
        if (
            (drive := transmissions.of(joint))
            and drive.actuator not in targets
            and (drive.direct or not drive.servo)
        ):
            raise BadInput(
                f"{trial.source}: column {joint}.target: the joint has an actuator, so it needs one"
            )
    for body in sorted({body for quantity in POSE + TWIST for body in trial.having(quantity)}):
        for group in (POSE, TWIST[:3], TWIST[3:]):
            missing = [name for quantity in group if (name := f"{body}.{quantity}") not in trial.columns]
            if missing and (group == POSE or len(missing) < 3):
                raise BadInput(f"{trial.source}: has no column {', '.join(missing)}")


def _unwrap(time: Array, pos: Array, target: Array | None, joint: Any) -> bool:
    """Phase unwrapping, in place, of a hinge and its target if they are logged modulo a turn."""
    within_a_turn = np.ptp(pos) < math.tau + 0.01 and np.abs(pos).max() < math.tau + 0.01
    turns = np.zeros(len(pos))
    if within_a_turn:
        turns[1:] = -np.cumsum(np.rint(np.diff(pos) / math.tau))
        whole = pos + math.tau * turns
        if np.abs(np.diff(whole)).max() > math.pi / 2:
            return False
        low, high = joint.range + np.array([-1, 1]) * RANGE_SLACK
        shifts = [
            k for k in (0, -1, 1) if low < whole.min() + k * math.tau and whole.max() + k * math.tau < high
        ]
        if joint.limited[0] and not shifts:
            return False
        turns += shifts[0] if joint.limited[0] else 0
    pos += math.tau * turns
    if target is None or np.ptp(target) > math.tau + 0.01:
        return bool(turns.any())
    # A servo does not stay a whole turn from its target, though a step may put it there for a moment.
    apart = np.rint((pos - target) / math.tau)
    lasting = runs((apart != 0) & (np.abs(pos - target - math.tau * apart) < 0.5))
    if wraps := bool(turns.any()) or any(time[stop - 1] - time[start] > 0.3 for start, stop in lasting):
        target += math.tau * apart
    return wraps


def _check_swing(trial: Trial, joint: str, transmissions: Transmissions) -> None:
    """Only a wheel or a spindle makes many turns: a motor drives it, or it spins down one way."""
    hinge, pos = is_hinge(transmissions.model, joint), trial.columns[f"{joint}.pos"]
    drive, span = transmissions.of(joint), float(np.ptp(pos))
    swings = drive.servo is not None if drive else np.abs(np.diff(pos)).sum() > 1.5 * span
    if span > WIDEST_SWING[hinge] and (swings or not hinge):
        wrong, right = ("degrees", "radians") if hinge else ("millimetres", "metres")
        raise trial.error(
            int(np.argmax(np.abs(pos - pos[0]))),
            f"column {joint}.pos: spans {span:.3g}, which is far for {right}. "
            f"Say which it is in, with --units {wrong} or --units {right}",
        )


def _check_position(trial: Trial, name: str, values: Array, joint: Any, dataset: bool) -> None:
    hinge, (low, high) = joint.type[0] == int(mujoco.mjtJoint.mjJNT_HINGE), joint.range
    wrong = "degrees" if hinge else "millimetres"
    advice = f"If it is in {wrong}, add --units {wrong}, or --units {name}={wrong} for this column alone"
    if dataset:
        advice = (
            f"The dataset's zero or direction is not the model's, or its unit needs --units {joint.name}=UNIT"
        )
    slack = RANGE_SLACK if hinge else high - low
    for i in np.flatnonzero(joint.limited[0] & ((values < low - slack) | (values > high + slack)))[:1]:
        problem = f"{values[i]:g} is far outside the joint's range, {low:.3g} to {high:.3g}"
        raise trial.error(i, f"column {name}: {problem}. {advice}")
    jumps = np.abs(np.diff(values))
    too_fast = (jumps > FASTEST_JOINT * np.diff(trial.time)) & (jumps > 0.5)
    for i in np.flatnonzero(too_fast & name.endswith(".pos"))[:1]:
        raise trial.error(i + 1, f"column {name}: jumps from {values[i]:g} to {values[i + 1]:g}. {advice}")


def _check_pose(trial: Trial, body: str) -> None:
    quat = trial.stacked(body, POSE[3:])
    lengths = np.sqrt(np.einsum("ij,ij->i", quat, quat))
    for i in np.flatnonzero(np.abs(lengths - 1) > 0.05)[:1]:
        raise trial.error(i, f"{body}.qw to qz have length {lengths[i]:.3g}; a quaternion's is 1")
    # Trackers give either sign.
    for quantity, values in zip(POSE[3:], geometry.unflipped(quat).T, strict=True):
        trial.columns[f"{body}.{quantity}"][:] = values / lengths


def require_possible_speeds(trial: Trial) -> None:
    for body in trial.bodies:
        hops = np.sqrt(sum(np.diff(trial.columns[f"{body}.{axis}"]) ** 2 for axis in POSE[:3]))
        for i in np.flatnonzero((hops > FASTEST_BODY * np.diff(trial.time)) & (hops > 0.1))[:1]:
            advice = "If it is in millimetres or centimetres, add --units mm or --units cm"
            raise trial.error(i + 1, f"{body} moves {hops[i]:.3g} m in one row. {advice}")


def with_usual_twists(trial: Trial, notes: Notes) -> Trial:
    """With logged velocities in the frames of `TWIST`, whichever frame the poses show them to be in."""
    columns, first = dict(trial.columns), trial.only(slice(COMPARED_ROWS))
    for body in trial.bodies:
        turns = Rotation.from_quat(first.stacked(body, POSE[3:]), scalar_first=True)
        spin = (turns[:-1].inv() * turns[1:]).as_rotvec() / np.diff(first.time)[:, None]
        rates = _rate(first.stacked(body, POSE[:3]), first.time), spin
        for group, seen, frame in zip((TWIST[:3], TWIST[3:]), rates, ("body", "world"), strict=True):
            if f"{body}.{group[0]}" not in columns:
                continue
            label, stated = f"{body}.{group[0]} to {group[2]}", first.stacked(body, group)
            reading = _agreeing(trial, label, seen, [stated, turns.apply(stated, inverse=frame == "world")])
            if reading == 2:
                notes[f"{label} are in the {frame} frame, and were converted"] = None
                every = Rotation.from_quat(trial.stacked(body, POSE[3:]), scalar_first=True)
                converted = every.apply(trial.stacked(body, group), inverse=frame == "world")
                columns |= {f"{body}.{q}": values for q, values in zip(group, converted.T, strict=True)}
            elif not reading:
                notes[f"{label} do not match the poses, and are estimated from them"] = None
                columns = {n: v for n, v in columns.items() if n not in [f"{body}.{q}" for q in group]}
    return replace(trial, columns=columns)


def _rate(values: Array, time: Array) -> Array:
    """(N - 1, k) between each two of the first rows."""
    return np.diff(values[:COMPARED_ROWS], axis=0) / np.diff(time[:COMPARED_ROWS])[:, None]


def _agreeing(trial: Trial, label: str, seen: Array, readings: list[Array]) -> int:
    """Which reading of logged velocities, from 1, integrates to the measured motion; 0 for none.

    They are compared over a tenth of a second at a time, which takes the noise out of `seen`.
    """
    steps = np.diff(trial.time[: len(seen) + 1])[:, None]
    span = int(np.clip(0.1 / np.median(steps), 1, max(1, len(steps) // 3)))

    def travel(rates: Array) -> Array:
        return np.add.reduceat(rates * steps, np.arange(0, len(steps), span))

    moved, claimed = travel(seen), [travel((stated[1:] + stated[:-1]) / 2) for stated in readings]
    size, stated_size = float(np.linalg.norm(moved)), float(np.linalg.norm(claimed[0]))
    floor = 1e-3 * np.sqrt(len(moved))
    if stated_size > 20 * (size + floor) or (size > 20 * (stated_size + floor) and stated_size > floor):
        raise trial.error(
            int(np.argmax(np.abs(readings[0]).sum(1))),
            f"{label}: far from what the positions show. Are degrees or millimetres given for one of them? "
            "Head its columns with their unit, such as [deg/s] or [mm], or add --units COLUMN=UNIT",
        )
    gaps = [float(np.linalg.norm(claim - moved)) for claim in claimed]
    best = int(np.argmin(gaps)) if min(gaps) < gaps[0] / 2 - floor else 0
    return best + 1 if gaps[best] < 0.3 * size + floor else 0
