"""The parts of a log that a refit replays: its free motion, cut into windows."""

from itertools import pairwise

import mujoco
import numpy as np

from dworld_cli.checks.identification.contact_pairs import clearance, partners
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.logs import Trial, runs
from dworld_cli.twin.log_replay.initial_state import addresses, measured, resting
from dworld_cli.twin.log_replay.transmissions import Transmissions, is_hinge

BLOCKED_RAD, BLOCKED_GRIP, BLOCKED_S = 0.17, 0.03, 0.3
"""A joint is blocked when it stands this far from its target (a gripper: this share of its range) so long."""
LEAD_IN_S = 0.2
"""Of a recording that starts in motion, so much only fills the delay lines."""
CONTACT_S = 0.1
"""Time between the poses that are tested for contact."""
RESTING_M = 0.001


def free_motion(trial: Trial, transmissions: Transmissions) -> list[Trial]:
    """The stretches in which no joint is blocked and no gripper holds anything.

    An obstacle or a load that the model lacks would otherwise be fitted as friction or a weak servo.
    """
    if trial.bodies:
        return [trial]
    time, blocked = trial.time, np.zeros(len(trial.time), bool)
    later = np.minimum(np.searchsorted(time, time + BLOCKED_S), len(time) - 1)
    model = transmissions.model
    for joint, (servo, column) in transmissions.servos(trial).items():
        pos, target, own = (
            trial.columns[f"{joint}.pos"],
            servo.position(trial.columns[column]),
            model.joint(joint),
        )
        travel = float(np.ptp(own.range)) if own.limited[0] else 0.0
        grips = not is_hinge(model, joint) or joint.casefold().endswith("gripper")
        far = BLOCKED_GRIP * travel if grips and travel else BLOCKED_RAD
        short = np.abs((np.clip(target, *own.range) if travel else target) - pos) > far
        throughout = np.cumsum(~short)[later] == np.cumsum(~short) - ~short
        stands = throughout & (np.abs(pos[later] - pos) < far / 4) & (time[later] >= time + BLOCKED_S)
        # The contact began, and ends, a little outside the rows that prove it.
        for start, stop in runs(stands):
            blocked |= (time > time[start] - BLOCKED_S) & (time < time[later[stop - 1]] + BLOCKED_S)
    return _without(trial, blocked)


def resting_bodies(trial: Trial, transmissions: Transmissions) -> list[int]:
    """Those that move on logged joints without servos and lie on something throughout, as a puck on two slides."""
    model, data = transmissions.model, mujoco.MjData(transmissions.model)
    if not trial.joints or transmissions.servos(trial):
        return []
    logged = model.body_rootid[[model.joint(joint).bodyid[0] for joint in trial.joints]]
    moving = np.unique(model.body_weldid[np.isin(model.body_rootid, logged)])
    pairs = {int(body): partners(model, body) for body in moving if body}
    data.qpos, where = resting(transmissions, trial.held)[0], addresses(model, trial)
    for data.qpos[where] in measured(trial.only(slice(None, None, 1 + len(trial.time) // 8))):
        mujoco.mj_kinematics(model, data)
        pairs = {
            b: own for b, own in pairs.items() if abs(clearance(model, data, own, 2 * RESTING_M)) < RESTING_M
        }
    return list(pairs)


def clear_of_contact(window: Trial, transmissions: Transmissions) -> list[Trial]:
    """The stretches in which the model, put in the measured pose, touches nothing with a link that the log moves.

    Either the real arm pressed on something there, or the model's colliders are fatter than its links.
    """
    model, data = transmissions.model, mujoco.MjData(transmissions.model)
    if window.bodies or resting_bodies(window, transmissions):
        return [window]
    moved = np.isin(np.arange(model.nbody), [model.joint(joint).bodyid[0] for joint in window.joints])
    for body in range(1, model.nbody):
        moved[body] |= moved[model.body_parentid[body]]
    data.qpos, where, poses = (
        resting(transmissions, window.held)[0],
        addresses(model, window),
        measured(window),
    )
    touching = np.zeros(len(poses), bool)
    for row in np.flatnonzero(np.diff((window.time - window.time[0]) // CONTACT_S, prepend=-1)):
        data.qpos[where] = poses[row]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        if moved[model.geom_bodyid[data.contact.geom[data.contact.dist < 0]]].any():
            touching |= np.abs(window.time - window.time[row]) < 2 * CONTACT_S
    return _without(window, touching)


def _without(trial: Trial, blocked: Array) -> list[Trial]:
    if not blocked.any():
        return [trial]
    stretches = [trial.part(slice(start, stop)) for start, stop in runs(~blocked)]
    return [stretch for stretch in stretches if stretch.seconds >= 1 and len(stretch.time) >= 3]


def windows(trial: Trial, transmissions: Transmissions) -> list[Trial]:
    """Pieces to replay one by one. A servo forgets its start, while a free body drifts from it."""
    seconds = 5.0 if len(transmissions.servos(trial)) == len(trial.joints) and not trial.bodies else 2.0
    if trial.past is None and not trial.bodies and trial.seconds > 10 * LEAD_IN_S:
        # If targets change from the first row on, earlier ones that are not logged may still be under way.
        lead = int(np.searchsorted(trial.time, trial.time[0] + LEAD_IN_S))
        if any(np.ptp(trial.columns[column][:3]) > 0 for column in transmissions.targets(trial).values()):
            trial = trial.part(slice(lead, None))
    count = max(1, round(trial.seconds / seconds))
    cuts = np.searchsorted(trial.time, trial.time[0] + trial.seconds * np.arange(count) / count - 1e-6)
    return [trial.part(slice(a, b)) for a, b in pairwise([*cuts, len(trial.time)]) if b - a >= 3]
