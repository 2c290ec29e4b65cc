"""State estimation by single shooting, for passive joints that a log leaves out, such as the pole on a cart."""

import copy
from dataclasses import replace

import mujoco
import numpy as np
from scipy.optimize import least_squares

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.logs import Trial
from dworld_cli.twin.log_replay import prepared, simulate
from dworld_cli.twin.log_replay.differentiation import noise_of
from dworld_cli.twin.log_replay.initial_state import measured
from dworld_cli.twin.log_replay.transmissions import Transmissions, single_joints

MOST_JOINTS = 8
"""Of more, such as a cable's, a few logged joints cannot tell the state."""
HORIZON_S = 2.0
_SMALL = 2e-4
"""[rad] or [m]: an error that needs no explaining."""
_PRIOR = 1e-3
"""The weight of the settled state, which decides what the log does not show."""


def hidden_joints(transmissions: Transmissions, trial: Trial) -> list[int]:
    """In the trees of the logged joints and bodies, those that are neither logged, driven nor in a linkage."""
    model = copy.copy(transmissions.model)
    model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    mujoco.mj_fwdPosition(model, data := mujoco.MjData(model))
    linked = np.abs(data.efc_J.reshape(-1, model.nv)[: data.ne]).sum(0) > 1e-9
    logged = [model.joint(name).id for name in trial.joints]
    trees = model.body_rootid[[*model.jnt_bodyid[logged], *(model.body(name).id for name in trial.bodies)]]
    return [
        joint
        for joint in single_joints(model)
        if model.body_rootid[model.jnt_bodyid[joint]] in trees
        and not (joint in logged or transmissions.of(joint) or linked[model.jnt_dofadr[joint]])
    ]


def with_hidden_state(transmissions: Transmissions, window: Trial, joints: list[int]) -> Trial:
    """The window with the start of these joints that explains its beginning, if having them settled does not."""
    window, model = replace(window, hidden={}), transmissions.model
    if not 0 < len(joints) <= MOST_JOINTS:
        return window
    rows = slice(max(3, int(np.searchsorted(window.time, window.time[0] + HORIZON_S))))
    head = replace(window.part(rows), timing=window.timing)
    run, theirs = prepared(transmissions, head), measured(head)
    places = 1 + np.r_[model.jnt_qposadr[joints], model.nq + model.jnt_dofadr[joints]]
    settled = run.start[places]

    def gaps(state: Array) -> Array:
        start = run.start.copy()
        start[places] = state
        (ours,) = simulate(model, [replace(run, start=start)])
        missed = np.nan_to_num(ours - theirs, nan=1.0).ravel() / np.sqrt(theirs.size)
        return np.r_[missed, _PRIOR * _SMALL**0.5 * (state - settled)]

    if (before := np.linalg.norm(gaps(settled))) < _SMALL + 1.5 * noise_of(theirs).max():
        return window
    found = least_squares(lambda step: gaps(settled + step), np.zeros(len(places)), max_nfev=12, gtol=1e-12)
    if np.linalg.norm(found.fun) > 0.8 * before:
        return window
    states = (settled + found.x).reshape(2, -1).T.tolist()
    return replace(
        window, hidden={joint: (at, speed) for joint, (at, speed) in zip(joints, states, strict=True)}
    )
