"""The parts of a log that a refit replays: its free motion, cut into windows."""

from itertools import pairwise

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.logs import Trial
from dworld_cli.twin.log_replay import actuator_of, is_hinge, is_servo

BLOCKED_RAD, BLOCKED_GRIP, BLOCKED_S = 0.17, 0.03, 0.3
"""A joint is blocked when it stands this far from its target (a gripper: this share of its range) so long."""


def free_motion(trial: Trial, model: mujoco.MjModel) -> list[Trial]:
    """The stretches in which no joint is blocked and no gripper holds anything.

    An obstacle or a load that the model lacks would otherwise be fitted as friction or a weak servo.
    """
    if trial.bodies:
        return [trial]
    time, blocked = trial.time, np.zeros(len(trial.time), bool)
    later = np.minimum(np.searchsorted(time, time + BLOCKED_S), len(time) - 1)
    for joint in trial.having("target"):
        if (actuator := actuator_of(model, joint)) is None or not is_servo(model, actuator):
            continue
        pos, target, own = trial.columns[f"{joint}.pos"], trial.columns[f"{joint}.target"], model.joint(joint)
        travel = float(np.ptp(own.range)) if own.limited[0] else 0.0
        grips = not is_hinge(model, joint) or joint.casefold().endswith("gripper")
        far = BLOCKED_GRIP * travel if grips and travel else BLOCKED_RAD
        short = np.abs((np.clip(target, *own.range) if travel else target) - pos) > far
        throughout = np.cumsum(~short)[later] == np.cumsum(~short) - ~short
        stands = throughout & (np.abs(pos[later] - pos) < far / 4) & (time[later] >= time + BLOCKED_S)
        # The contact began, and ends, a little outside the rows that prove it.
        for start, stop in _runs(stands):
            blocked |= (time > time[start] - BLOCKED_S) & (time < time[later[stop - 1]] + BLOCKED_S)
    if not blocked.any():
        return [trial]
    stretches = [trial.part(slice(start, stop)) for start, stop in _runs(~blocked)]
    return [stretch for stretch in stretches if stretch.seconds >= 1 and len(stretch.time) >= 3]


def _runs(mask: Array) -> Array:
    """(runs, 2) start and stop of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def windows(trial: Trial) -> list[Trial]:
    """Pieces to replay one by one. A servo forgets its start, while a free body drifts from it."""
    seconds = 5.0 if len(trial.having("target")) == len(trial.joints) and not trial.bodies else 2.0
    count = max(1, round(trial.seconds / seconds))
    cuts = np.searchsorted(trial.time, trial.time[0] + trial.seconds * np.arange(count) / count - 1e-6)
    return [trial.part(slice(a, b)) for a, b in pairwise([*cuts, len(trial.time)]) if b - a >= 3]
