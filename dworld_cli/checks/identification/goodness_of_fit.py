"""Whether a model explains a log, and if not, what the data itself suggests as the cause."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.checks.identification import pose_conventions
from dworld_cli.checks.identification.log_parameters import LONGEST_DELAY, OFFSET_REACH
from dworld_cli.checks.identification.log_residuals import display_unit
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.logs import POSE, Trial
from dworld_cli.robot.geometry import angle_between
from dworld_cli.twin.log_replay.differentiation import noise_of
from dworld_cli.twin.log_replay.initial_state import measured
from dworld_cli.twin.log_replay.transmissions import Transmissions, is_hinge


@dataclass(frozen=True)
class Allowance:
    """The error that a model may leave, besides twice the log's noise."""

    floor: float
    """[deg] or [mm]"""
    share: float
    """Of how far the thing moves in a window."""


SERVO = Allowance(1.0, 0.08)
"""A servo follows its target in any model, so little of its motion may be left over."""
UNDRIVEN = Allowance(1.0, 0.2)
POSITION, ROTATION = Allowance(3.0, 0.12), Allowance(5.0, 0.3)
"""Of a free body, whose bounces no model predicts in full."""


@dataclass(frozen=True)
class Misfit:
    name: str
    """Of a joint or a body."""
    error: float
    allowed: float
    unit: str


def misfits(windows: list[Trial], predictions: list[Array], transmissions: Transmissions) -> list[Misfit]:
    """The joints and bodies whose mean error over the windows is more than is allowed, the worst first."""
    found = defaultdict(list)
    for window, ours in zip(windows, predictions, strict=True):
        for name, unit, error, allowed in _errors(window, ours, transmissions):
            found[name, unit].append((error, allowed))
    every = [Misfit(name, *np.mean(rows, axis=0).tolist(), unit=unit) for (name, unit), rows in found.items()]  # type: ignore[misc]
    return sorted((m for m in every if m.error > m.allowed), key=lambda m: m.allowed / m.error)


def _errors(
    window: Trial, ours: Array, transmissions: Transmissions
) -> Iterator[tuple[str, str, float, float]]:
    theirs, servos = measured(window), transmissions.servos(window)
    noise = noise_of(theirs)

    def allowed(allowance: Allowance, motion: float, noise: float) -> float:
        return allowance.floor + allowance.share * motion + 2 * noise

    for i, joint in enumerate(window.joints):
        unit, factor = display_unit(transmissions.model, joint)
        error = factor * np.sqrt(np.mean((ours[:, i] - theirs[:, i]) ** 2))
        yield (
            joint,
            unit,
            error,
            allowed(SERVO if joint in servos else UNDRIVEN, factor * theirs[:, i].std(), factor * noise[i]),
        )
    for k, body in enumerate(window.bodies):
        pos = slice(start := len(window.joints) + 7 * k, start + 3)
        error, motion = (
            1e3 * np.linalg.norm(other - theirs[:, pos], axis=1).mean()
            for other in (ours[:, pos], theirs[0, pos])
        )
        yield body, "mm", error, allowed(POSITION, motion, 1e3 * float(np.linalg.norm(noise[pos])))
        quat = slice(start + 3, start + 7)
        error, motion = (
            np.degrees(angle_between(theirs[:, quat], other)).mean()
            for other in (ours[:, quat], theirs[0, quat])
        )
        yield body, "deg", error, allowed(ROTATION, motion, np.degrees(2 * np.linalg.norm(noise[quat])))


def cause(name: str, trials: list[Trial], transmissions: Transmissions) -> str | None:
    """What the logs of a joint or a body show, whatever the model's parameters."""
    if tracked := [trial for trial in trials if name in trial.bodies]:
        return _body_cause(name, tracked, transmissions)
    logged = [trial for trial in trials if name in trial.joints]
    widest = max((np.ptp(trial.columns[f"{name}.pos"]) for trial in logged), default=0)
    drive, unlimited = transmissions.of(name), not transmissions.model.joint(name).limited[0]
    if (
        unlimited
        and (not drive or drive.servo)
        and widest > (2 * np.pi if is_hinge(transmissions.model, name) else 2)
    ):
        return f"{name} spans {widest:.3g}, so it may be in degrees or millimetres; see --units"
    if driven := [trial for trial in logged if name in transmissions.servos(trial)]:
        return _servo_cause(
            name, [t for t in driven if t.columns.keys() == driven[0].columns.keys()][:50], transmissions
        )
    return None


def _servo_cause(joint: str, trials: list[Trial], transmissions: Transmissions) -> str | None:
    """From the regression of the joint on each target, at the lag of their highest cross-correlation."""
    servos, step = transmissions.servos(trials[0]), 0.02
    clocks = [np.arange(trial.time[0], min(trial.time[-1], trial.time[0] + 60), step) for trial in trials]

    def series(column: str, lag: float = 0.0) -> Array:
        return np.concatenate(
            [np.interp(c - lag, t.time, t.columns[column]) for t, c in zip(trials, clocks, strict=True)]
        )

    def likeness(first: Array, second: Array) -> float:
        return float(np.corrcoef(first, second)[0, 1]) if min(first.std(), second.std()) > 1e-6 else 0.0

    (servo, column), pos = servos[joint], series(f"{joint}.pos")
    (unit, factor), hinge = display_unit(transmissions.model, joint), is_hinge(transmissions.model, joint)
    own = likeness(pos, servo.position(series(column)))
    others = {other: abs(likeness(pos, series(other))) for _, other in servos.values() if other != column}
    if abs(own) < 0.9 and max(others.values(), default=0) > 0.95:
        return (
            f"{joint} follows {max(others, key=others.__getitem__)}, so two columns may be swapped; see --map"
        )
    if own < -0.8:
        return f"{joint} moves against its target, so one of the two has the wrong sign"
    lag = max(
        np.arange(-1, 1, step),
        key=lambda lag: (round(likeness(pos, servo.position(series(column, lag))), 6), -abs(lag)),
    )
    target = servo.position(series(column, lag))
    slope = float(np.polyfit(target, pos, 1)[0]) if likeness(pos, target) > 0.9 else 1.0
    if abs(slope - 1) > 0.12:
        return f"{joint} moves {slope:.3g} times as far as its target, so their units or gear ratio differ"
    if not -2 * step < lag < LONGEST_DELAY + 0.1:
        return f"{joint} moves {abs(lag):.2f} s {'after' if lag > 0 else 'before'} its target, so their clocks may differ"
    if abs(offset := float(np.median(pos - target))) > max(OFFSET_REACH[hinge], np.std(pos - target)):
        return f"{joint} stays {factor * offset:.3g} {unit} from its target, so their zeros may differ"
    limits = transmissions.model.joint(joint)
    if (
        limits.limited[0]
        and (beyond := np.abs(pos - np.clip(pos, *limits.range)).max()) > OFFSET_REACH[hinge]
    ):
        return f"{joint} goes {factor * beyond:.3g} {unit} past its range in the model"
    return None


def _body_cause(body: str, trials: list[Trial], transmissions: Transmissions) -> str | None:
    model = transmissions.model
    samples = pose_conventions.samples_of(trials)
    if (
        pose_conventions.impossibility(samples, transmissions, pose_conventions.PoseConvention())
        > pose_conventions.POSSIBLE
    ):
        return (
            f"as logged, {body} sinks into the model's surfaces or hangs in the air. Check the table's height, the "
            "body's origin and size, the unit of length, --up and --quaternion, and whether a hand held it"
        )
    if not model.nu and np.mean([_gains_energy(trial, body, model) for trial in trials]) > 0.3:
        return f"{body} gains energy, so something that the model lacks pushes it"
    return None


def _gains_energy(trial: Trial, body: str, model: mujoco.MjModel) -> bool:
    clock = np.arange(trial.time[0], trial.time[-1], 0.05)
    path = np.transpose([np.interp(clock, trial.time, values) for values in trial.stacked(body, POSE[:3]).T])
    energy = (
        np.sum(np.diff(path, axis=0) ** 2, axis=1) / 0.05**2 / 2
        - (path[1:] + path[:-1]) / 2 @ model.opt.gravity
    )
    return len(energy) > 2 and bool(
        np.max(energy - np.minimum.accumulate(energy)) > 0.3 * np.ptp(energy) + 0.005
    )
