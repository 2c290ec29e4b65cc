"""Driven joints that a log leaves out, or logs without their targets."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import mujoco
import numpy as np

from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records.logs import Trial
from dworld_cli.twin.log_replay.initial_state import addresses, home_key, measured, resting, unlogged
from dworld_cli.twin.log_replay.transmissions import Transmissions, is_hinge, single_joints

INERTIA_SHARE, ACCELERATION = 0.05, 0.5
"""A joint's pose matters if it changes a logged joint's inertia by this share, or its fall by this [rad/s^2]."""


def held_joints(model: mujoco.MjModel, options: Sequence[str]) -> dict[str, float]:
    """From `--hold`: each a keyframe's name, or `JOINT=POSITION` with a name or a pattern."""
    joints = {joint.name: joint for joint in map(model.joint, single_joints(model)) if joint.name}
    keys, held = {model.key(i).name: i for i in range(model.nkey)}, dict[str, float]()
    for option in options:
        pattern, given, text = option.partition("=")
        if not given:
            if option not in keys:
                raise BadInput(
                    f"--hold {option}: {unknown('keyframe', option, keys)}. For a joint, give JOINT=POSITION"
                )
            held |= {name: float(model.key_qpos[keys[option], j.qposadr[0]]) for name, j in joints.items()}
            continue
        if not (chosen := [name for name in joints if name == pattern or fnmatchcase(name, pattern)]):
            raise BadInput(f"--hold {option}: {unknown('joint', pattern, joints)}")
        try:
            position = float(text)
        except ValueError:
            position = np.nan
        for joint in (joints[name] for name in chosen):
            low, high = joint.range if joint.limited[0] else (-1e3, 1e3)
            if not low <= position <= high:
                raise BadInput(
                    f"--hold {option}: expected radians or metres, from {low:.3g} to {high:.3g} for {joint.name}"
                )
            held[joint.name] = position
    return held


def kinds_of(trials: Sequence[Trial]) -> list[Trial]:
    """One trial for each set of columns and held joints."""
    return list({(*trial.columns, *trial.held.items()): trial for trial in reversed(trials)}.values())


def assumed_joints(transmissions: Transmissions, trials: Sequence[Trial]) -> list[str]:
    """The unlogged joints whose pose nobody has stated, though it changes how the logged ones move."""
    model = transmissions.model
    found = {
        joint
        for trial in kinds_of(trials)
        for joint in unlogged(transmissions, trial)
        if trial.joints
        and model.joint(joint).name not in trial.held
        and _matters(transmissions, trial, joint)
    }
    return [name for joint in sorted(found) if (name := model.joint(joint).name)]


def _matters(transmissions: Transmissions, trial: Trial, joint: int) -> bool:
    model, data = transmissions.model, mujoco.MjData(transmissions.model)
    dofs = [model.joint(name).dofadr[0] for name in trial.joints]
    reach = np.pi if is_hinge(model, joint) else 0.1
    low, high = model.jnt_range[joint] if model.jnt_limited[joint] else (-reach, reach)
    for row in measured(trial.only(slice(None, None, 1 + len(trial.time) // 4))):
        data.qpos = resting(transmissions, trial.held)[0]
        data.qpos[addresses(model, trial)] = row
        inertias, weights = [], []
        for data.qpos[model.jnt_qposadr[joint]] in np.linspace(low, high, 6):
            for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_makeM):
                stage(model, data)
            mujoco.mj_rne(model, data, 0, data.qfrc_bias)
            inertias.append(data.M[model.M_rowadr[dofs] + model.M_rownnz[dofs] - 1])
            weights.append(data.qfrc_bias[dofs])
        least = np.min(inertias, axis=0)
        if np.any(
            (np.ptp(inertias, axis=0) > INERTIA_SHARE * least)
            | (np.ptp(weights, axis=0) > ACCELERATION * least)
        ):
            return True
    return False


def require_a_pose(transmissions: Transmissions, trials: Sequence[Trial]) -> None:
    if home_key(transmissions.model) is None and (joints := assumed_joints(transmissions, trials)):
        raise BadInput(
            f"the logs leave out {', '.join(joints)}, whose pose changes the load on the logged joints, and the "
            f"model has no keyframe. Say where each stood, such as --hold {joints[0]}=0"
        )


def _untargeted(transmissions: Transmissions, trial: Trial) -> list[str]:
    targets = transmissions.targets(trial)
    return [j for j in trial.joints if (d := transmissions.of(j)) and d.servo and d.actuator not in targets]


def following(transmissions: Transmissions, trial: Trial) -> Trial:
    """The trial with each driven joint that has no target as an input: its servo is sent where it was measured."""
    columns, driven = dict(trial.columns), set()
    for joint in _untargeted(transmissions, trial):
        drive, pos = transmissions.of(joint), columns.pop(f"{joint}.pos")
        columns.pop(f"{joint}.vel", None)
        if drive and drive.servo and drive.actuator not in driven:
            columns[f"{joint}.target"] = drive.servo.control(pos)
            driven.add(drive.actuator)
    return replace(trial, columns=columns)


def remarks(transmissions: Transmissions, trials: Sequence[Trial]) -> list[str]:
    """What stands in for the joints and targets that the trials lack."""
    model, kinds, notes = transmissions.model, kinds_of(trials), []
    if untargeted := sorted({joint for trial in kinds for joint in _untargeted(transmissions, trial)}):
        notes.append(f"no target is logged for {', '.join(untargeted)}: replayed as measured, and not fitted")
    absent = {
        model.joint(j).name: None
        for t in kinds
        for j in unlogged(transmissions, t)
        if model.joint(j).name not in t.held
    }
    if absent:
        key = home_key(model)
        pose = "the model's reference pose" if key is None else f"the keyframe {model.key(key).name or key}"
        notes.append(
            f"driven joints that are not logged are held at {pose}, unless --hold says where: {', '.join(absent)}"
        )
    return notes
