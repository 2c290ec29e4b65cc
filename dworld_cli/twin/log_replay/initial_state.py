"""The state in which a window of a log starts, with what the log leaves out estimated."""

import copy
from collections.abc import Mapping

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.logs import POSE, TWIST, TargetTiming, Trial
from dworld_cli.robot.model import hold
from dworld_cli.twin.log_replay.differentiation import derivatives
from dworld_cli.twin.log_replay.transmissions import Transmissions, integrates

STATE = mujoco.mjtState.mjSTATE_FULLPHYSICS
WARM_UP_S = 0.5
_BALLAST, _BRAKING_S = 1e4, 0.05
"""An immobilised joint has this many times its inertia, and stops in this time. More upsets MuJoCo's solver."""
_LOST_ROWS = 3
_NEARBY = 64
"""Rows after the start from which its velocity and the noise are estimated."""


def measured(window: Trial) -> Array:
    """(N, joints + 7 bodies): the joints' positions, then each body's pose."""
    joints = [window.columns[f"{joint}.pos"] for joint in window.joints]
    return np.column_stack([*joints, *(window.stacked(body, POSE) for body in window.bodies)])


def addresses(model: mujoco.MjModel, window: Trial) -> Array:
    """Where the columns of `measured` stand in `qpos`."""
    joints = [model.joint(joint).qposadr for joint in window.joints]
    bodies = [model.jnt_qposadr[model.body(body).jntadr] + np.arange(7) for body in window.bodies]
    return np.concatenate([*joints, *bodies])


def _dofs(model: mujoco.MjModel, window: Trial) -> Array:
    joints = [model.joint(joint).dofadr for joint in window.joints]
    return np.concatenate([*joints, *(model.body(body).dofadr + np.arange(6) for body in window.bodies)])


def home_key(model: mujoco.MjModel) -> int | None:
    """The keyframe `home`, or else the first."""
    return max(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, "home"), 0) if model.nkey else None


def resting(transmissions: Transmissions, held: Mapping[str, float]) -> tuple[Array, Array]:
    """`qpos` and `ctrl` for what is not logged: as in `held`, or else in the keyframe. Servos keep that pose."""
    model, key = transmissions.model, home_key(transmissions.model)
    qpos = (model.qpos0 if key is None else model.key_qpos[key]).copy()
    ctrl = np.zeros(model.nu) if key is None else model.key_ctrl[key].copy()
    for name, position in held.items():
        qpos[model.joint(name).qposadr] = position
    stated = ctrl.any()
    for actuator, joints in transmissions.moved.items():
        named = [joint for joint in joints if model.joint(joint).name in held]
        for joint in (named or ([] if stated else joints))[:1]:
            if (drive := transmissions.of(joint)) and drive.servo and drive.actuator == actuator:
                ctrl[model.actuator_ctrladr[actuator]] = drive.servo.control(qpos[model.jnt_qposadr[joint]])
    return qpos, ctrl


def unlogged(transmissions: Transmissions, trial: Trial) -> list[int]:
    """The first joint of each actuator of which the trial has neither the control nor a joint."""
    model = transmissions.model
    known = {model.joint(joint).id for joint in trial.joints}
    known |= {joint for actuator in transmissions.targets(trial) for joint in transmissions.moved[actuator]}
    return sorted(
        {joints[0] for joints in transmissions.moved.values() if joints and known.isdisjoint(joints)}
    )


def locked(transmissions: Transmissions, trial: Trial) -> Array:
    """The degrees of freedom of unlogged joints that have no servo to hold them, and would collapse."""
    drives = {joint: transmissions.of(joint) for joint in unlogged(transmissions, trial)}
    return transmissions.model.jnt_dofadr[[joint for joint, own in drives.items() if own and not own.servo]]


def immobilised(model: mujoco.MjModel, dofs: Array) -> mujoco.MjModel:
    """The model, or a copy in which these degrees of freedom stay where they are."""
    if len(dofs):
        model = copy.copy(model)
        ballast = _BALLAST * model.dof_M0[dofs]
        model.dof_armature[dofs] += ballast
        model.dof_M0[dofs] += ballast
        model.dof_damping[dofs] += ballast / _BRAKING_S
    return model


def _with_lost_rows(clock: Array) -> Array:
    """The times at which targets were sent. Where a steady clock skips a beat or two, the logger lost rows."""
    steps = np.diff(clock)
    beats = steps / np.median(steps)
    whole = np.rint(beats).astype(int)
    if np.mean(np.abs(beats - whole) < 0.1) < 0.95:
        return clock
    lost = np.flatnonzero((whole > 1) & (whole <= 1 + _LOST_ROWS))
    return np.sort(
        np.concatenate([clock, *(np.linspace(clock[i], clock[i + 1], whole[i] + 1)[1:-1] for i in lost)])
    )


def controls_at(transmissions: Transmissions, trial: Trial, times: Array) -> Array:
    """(len(times), nu), by the trial's timing. `times` count from the first row [s]."""
    model, whole = transmissions.model, trial.with_past()
    clock = whole.time - trial.time[0]
    sent = _with_lost_rows(clock)
    # A row that misses a step by a rounding error of the log's clock belongs to that step.
    row = np.searchsorted(sent, times + 0.02 * model.opt.timestep) - (trial.timing == TargetTiming.HELD)
    latest = times if trial.timing == TargetTiming.RAMPED else sent[row.clip(0, len(sent) - 1)]
    controls = np.tile(resting(transmissions, trial.held)[1], (len(times), 1))
    for actuator, column in transmissions.targets(trial).items():
        controls[:, model.actuator_ctrladr[actuator]] = np.interp(latest, clock, whole.columns[column])
    return controls


def velocities(model: mujoco.MjModel, window: Trial) -> Array:
    """`qvel` of the window's joints and bodies at its first row: as logged, or else from the positions."""
    near = window.part(slice(_NEARBY)).with_past()
    at = int(np.searchsorted(near.time, window.time[0]))
    paths = [(near.columns[f"{joint}.pos"][:, None], [f"{joint}.vel"]) for joint in window.joints]
    for body in window.bodies:
        turns = Rotation.from_quat(near.stacked(body, POSE[3:]), scalar_first=True)
        names = [f"{body}.{quantity}" for quantity in TWIST]
        paths += [
            (near.stacked(body, POSE[:3]), names[:3]),
            ((turns[at].inv() * turns).as_rotvec(), names[3:]),
        ]
    # MuJoCo's single-step integrators hold the velocity of half a step earlier.
    lag = 0 if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4 else model.opt.timestep / 2
    found = []
    for path, names in paths:
        if names[0] in window.columns:
            found += [window.columns[name][0] for name in names]
        else:
            velocity, acceleration = derivatives(near.time, path, at)
            found += list(velocity - lag * acceleration)
    return np.array(found)


def _assembled(model: mujoco.MjModel, rest: Array, wanted: Array, known: list[int]) -> Array:
    """Loop closure by continuation: the `known` joints go from `rest` to `wanted`, and their linkages follow."""
    model = copy.copy(model)
    model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    data, way, free = mujoco.MjData(model), np.zeros(model.nv), ~np.isin(np.arange(model.nv), known)
    mujoco.mj_differentiatePos(model, way, 1, rest, wanted)
    data.qpos = rest
    for share in [0.1] * 10 + [0.0] * 3:
        mujoco.mj_integratePos(model, data.qpos, way, share)
        mujoco.mj_fwdPosition(model, data)
        jacobian, step = data.efc_J.reshape(-1, model.nv)[: data.ne, free], np.zeros(model.nv)
        step[free] = np.linalg.lstsq(jacobian, -data.efc_pos[: data.ne], rcond=1e-4)[0]
        mujoco.mj_integratePos(model, data.qpos, step, 1)
    return data.qpos


def initial_state(transmissions: Transmissions, window: Trial) -> Array:
    """The state vector at the first row.

    A warm-up on the earlier targets, with all that was measured held still, fills the actuators' delay lines
    and filters, and lets the joints that were not logged settle against the others.
    """
    model, dofs = transmissions.model, _dofs(transmissions.model, window)
    data, where, first = mujoco.MjData(model), addresses(model, window), measured(window.part(slice(1)))[0]
    controls = controls_at(transmissions, window, np.arange(-WARM_UP_S, -1e-9, model.opt.timestep))
    data.qpos = rest = resting(transmissions, window.held)[0]
    data.qpos[where], known = first, list(dofs)
    for actuator in transmissions.targets(window):
        joints = transmissions.moved[actuator]
        if (
            joints
            and not np.isin(model.jnt_dofadr[joints], dofs).any()
            and (drive := transmissions.of(joints[0]))
            and drive.servo
        ):
            data.joint(joints[0]).qpos = drive.servo.position(controls[0, model.actuator_ctrladr[actuator]])
            known.append(model.jnt_dofadr[joints[0]])
    if model.neq:
        data.qpos = _assembled(model, rest, data.qpos, known)
    for actuator in range(model.nactuator):
        hold(model, data, actuator, controls[0, model.actuator_ctrladr[actuator]])
    integrating = [actuator for actuator in range(model.nactuator) if integrates(model, actuator)]
    if len(dofs) < model.nv or model.na or model.nhistory:
        still = immobilised(model, np.r_[dofs, locked(transmissions, window)])
        for data.ctrl in controls:
            mujoco.mj_step(still, data)
    data.qpos[where], data.qvel[dofs] = first, velocities(model, window)
    for joint, (position, velocity) in window.hidden.items():
        data.joint(joint).qpos, data.joint(joint).qvel = position, velocity
    if integrating:
        mujoco.mj_fwdPosition(model, data)
        data.act[model.actuator_actadr[integrating]] = data.actuator_length[
            model.actuator_outadr[integrating]
        ]
    state = np.empty(mujoco.mj_stateSize(model, STATE))
    mujoco.mj_getState(model, data, state, STATE)
    return state
