"""Whether a log can be what it claims to be."""

from dataclasses import replace

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.logs import POSE, TWIST, Names, Trial
from dworld_cli.robot import geometry
from dworld_cli.twin.log_replay import actuator_of, is_hinge, is_servo

GAP_STEPS, GAP_S = 10, 0.1
"""A gap is longer than both this many usual time steps and this many seconds."""
FASTEST_JOINT, FASTEST_BODY = 100.0, 50.0
"""[rad/s] and [m/s] between two rows."""


def loggable(model: mujoco.MjModel) -> Names:
    kinds = mujoco.mjtJoint
    joints = [model.joint(i) for i in range(model.njnt)]
    single = [j for j in joints if j.name and j.type[0] in (int(kinds.mjJNT_HINGE), int(kinds.mjJNT_SLIDE))]
    bodies = [model.body(j.bodyid[0]).name for j in joints if j.type[0] == int(kinds.mjJNT_FREE)]
    return Names({j.name: (j.range[0], j.range[1]) for j in single}, [name for name in bodies if name])


def checked(trial: Trial, model: mujoco.MjModel) -> Trial:
    """The trial with unit quaternions, and with the velocities that it leaves out estimated."""
    _check_time(trial)
    columns = dict(trial.columns)
    for joint in sorted({*trial.joints, *trial.having("target"), *trial.having("vel")}):
        _check_joint(trial, joint, model)
        if f"{joint}.vel" not in columns and f"{joint}.target" not in columns:
            columns[f"{joint}.vel"] = _rate(columns[f"{joint}.pos"], trial.time)
    for body in sorted({body for quantity in POSE + TWIST for body in trial.having(quantity)}):
        columns |= _tracked(trial, body)
    return replace(trial, columns=dict(sorted(columns.items())))


def _rate(values: Array, time: Array) -> Array:
    return np.gradient(values, time - time[0], axis=0, edge_order=2)


def _check_time(trial: Trial) -> None:
    if len(trial.time) < 3:
        raise trial.error(0, "a trial needs at least 3 rows")
    steps = np.diff(trial.time)
    for i in np.flatnonzero(steps <= 0)[:1]:
        problem = f"time goes from {trial.time[i]:.10g} to {trial.time[i + 1]:.10g}; it must increase"
        raise trial.error(i + 1, f"{problem}. Tell separate recordings apart with a column `trial`")
    if (usual := float(np.median(steps))) >= 0.9:
        raise trial.error(1, f"rows are {usual:g} s apart. If time is in milliseconds, head it `time [ms]`")
    for i in np.flatnonzero(steps > max(GAP_STEPS * usual, GAP_S))[:1]:
        problem = f"a gap of {steps[i]:.3g} s, where rows are usually {usual:.3g} s apart"
        raise trial.error(i + 1, f"{problem}. Split the recording there with a column `trial`")


def _check_joint(trial: Trial, joint: str, model: mujoco.MjModel) -> None:
    actuator, own = actuator_of(model, joint), model.joint(joint)
    if f"{joint}.pos" not in trial.columns:
        raise BadInput(f"{trial.source}: has no column {joint}.pos, the joint's measured position")
    if (actuator is None) == (f"{joint}.target" in trial.columns):
        problem = "has no actuator in the model" if actuator is None else "has an actuator, so it needs one"
        raise BadInput(f"{trial.source}: column {joint}.target: the joint {problem}")
    hinge = is_hinge(model, joint)
    wrong, right, tag = ("degrees", "radians", "deg") if hinge else ("millimetres", "metres", "mm")
    positions = ("pos", "target") if actuator is not None and is_servo(model, actuator) else ("pos",)
    for name in (f"{joint}.{quantity}" for quantity in positions):
        values, (low, high) = trial.columns[name], own.range
        advice = f"Is it in {wrong}? Give {right}, or head the column `{name} [{tag}]`"
        slack = 0.6 if hinge else high - low
        for i in np.flatnonzero(own.limited[0] & ((values < low - slack) | (values > high + slack)))[:1]:
            problem = f"{values[i]:g} is far outside the joint's range, {low:.3g} to {high:.3g}"
            raise trial.error(i, f"column {name}: {problem}. {advice}")
        jumps = np.abs(np.diff(values))
        too_fast = (jumps > FASTEST_JOINT * np.diff(trial.time)) & (jumps > 0.5)
        for i in np.flatnonzero(too_fast & name.endswith(".pos"))[:1]:
            raise trial.error(
                i + 1, f"column {name}: jumps from {values[i]:g} to {values[i + 1]:g}. {advice}"
            )


def _tracked(trial: Trial, body: str) -> dict[str, Array]:
    """All thirteen columns of a tracked body."""
    for group in (POSE, TWIST[:3], TWIST[3:]):
        missing = [name for quantity in group if (name := f"{body}.{quantity}") not in trial.columns]
        if missing and (group == POSE or len(missing) < 3):
            raise BadInput(f"{trial.source}: has no column {', '.join(missing)}")
    pos, quat = np.split(trial.stacked(body, POSE), [3], axis=1)
    lengths = np.linalg.norm(quat, axis=1)
    for i in np.flatnonzero(np.abs(lengths - 1) > 0.05)[:1]:
        raise trial.error(i, f"{body}.qw to qz have length {lengths[i]:.3g}; a quaternion's is 1")
    hops = np.linalg.norm(np.diff(pos, axis=0), axis=1)
    for i in np.flatnonzero((hops > FASTEST_BODY * np.diff(trial.time)) & (hops > 0.1))[:1]:
        advice = f"Is it in millimetres? Give metres, or head the columns like `{body}.x [mm]`"
        raise trial.error(i + 1, f"{body} moves {hops[i]:.3g} m in one row. {advice}")
    # Trackers give either sign.
    quat = geometry.unflipped(quat) * (1 / lengths)[:, None]
    turning = _rate(quat, trial.time)
    spin = 2 * (
        quat[:, :1] * turning[:, 1:] - turning[:, :1] * quat[:, 1:] - np.cross(quat[:, 1:], turning[:, 1:])
    )
    rates = [_rate(pos, trial.time), spin]
    for k, (group, units) in enumerate([(TWIST[:3], "m/s"), (TWIST[3:], "rad/s")]):
        if f"{body}.{group[0]}" in trial.columns:
            seen, rates[k] = np.linalg.norm(rates[k], axis=1), trial.stacked(body, group)
            stated = np.linalg.norm(rates[k], axis=1)
            if max(stated.mean(), seen.mean()) > 20 * min(stated.mean(), seen.mean()) + 1:
                problem = f"{body}.{group[0]} to {group[2]} are far from what the poses show"
                advice = f"Are degrees or millimetres given? Velocities are in {units}, and positions in m"
                raise trial.error(int(np.argmax(np.abs(stated - seen))), f"{problem}. {advice}")
    values = np.hstack([pos, quat, *rates]).T
    return {f"{body}.{quantity}": column for quantity, column in zip(POSE + TWIST, values, strict=True)}
