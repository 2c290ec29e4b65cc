"""Replaying logs open loop: each window starts from its first row, and a target holds until the next row."""

from concurrent.futures import Executor
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import rollout

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.logs import POSE, TWIST, Trial
from dworld_cli.robot.model import hold

_STATE = mujoco.mjtState.mjSTATE_FULLPHYSICS


def actuator_of(model: mujoco.MjModel, joint: str) -> int | None:
    """The actuator that a joint's target goes to: the one of its name, or else the first that drives it."""
    if (named := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_ACTUATOR, joint)) >= 0:
        return named
    direct = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    return next(
        map(int, np.flatnonzero(direct & (model.actuator_trnid[:, 0] == model.joint(joint).id))), None
    )


def is_hinge(model: mujoco.MjModel, joint: str) -> bool:
    return bool(model.joint(joint).type[0] == int(mujoco.mjtJoint.mjJNT_HINGE))


def is_servo(model: mujoco.MjModel, actuator: int) -> bool:
    """Whether the actuator's control is a position of its joint."""
    own = model.actuator(actuator)
    direct = own.trntype[0] == int(mujoco.mjtTrn.mjTRN_JOINT) and own.gear[0] == 1
    return bool(direct and own.gainprm[0] > 0 and own.biasprm[1] == -own.gainprm[0])


def measured(window: Trial) -> Array:
    """(N, joints + 7 bodies): the joints' positions, then each body's pose."""
    joints = [window.columns[f"{joint}.pos"] for joint in window.joints]
    return np.column_stack([*joints, *(window.stacked(body, POSE) for body in window.bodies)])


def addresses(model: mujoco.MjModel, window: Trial) -> Array:
    """Where the columns of `measured` stand in `qpos`."""
    joints = [model.joint(joint).qposadr for joint in window.joints]
    bodies = [model.jnt_qposadr[model.body(body).jntadr] + np.arange(7) for body in window.bodies]
    return np.concatenate([*joints, *bodies])


@dataclass(frozen=True, eq=False)
class _Run:
    start: Array
    controls: Array
    columns: Array
    """Of the state vector."""
    steps: Array
    """(N,) the time of each row, in steps."""


def _prepared(model: mujoco.MjModel, data: mujoco.MjData, window: Trial) -> _Run:
    mujoco.mj_resetData(model, data)
    data.qpos[addresses(model, window)] = measured(window)[0]
    for joint in window.having("vel"):
        data.joint(joint).qvel = window.columns[f"{joint}.vel"][0]
    for body in window.bodies:
        data.joint(model.body(body).jntadr[0]).qvel = window.stacked(body, TWIST)[0]
    steps = (window.time - window.time[0]) / model.opt.timestep
    rows = np.searchsorted(steps, np.arange(int(steps[-1]) + 1) + 1e-6) - 1
    controls = np.zeros((len(rows), model.nu))
    for joint in window.having("target"):
        actuator, targets = actuator_of(model, joint), window.columns[f"{joint}.target"]
        controls[:, model.actuator_ctrladr[actuator]] = targets[rows]
        hold(model, data, actuator, targets[0])
    start = np.empty(mujoco.mj_stateSize(model, _STATE))
    mujoco.mj_getState(model, data, start, _STATE)
    return _Run(start, controls, 1 + addresses(model, window), steps)


class LogReplay:
    """Windows made ready once, for any number of models that differ from `model` in parameters alone."""

    def __init__(self, model: mujoco.MjModel, windows: list[Trial], pool: Executor, shards: int) -> None:
        data = mujoco.MjData(model)
        runs = [_prepared(model, data, window) for window in windows]
        self._shards = [runs[len(runs) * i // shards : len(runs) * (i + 1) // shards] for i in range(shards)]
        self._pool = pool

    def __call__(self, model: mujoco.MjModel) -> list[Array]:
        """For each window, the prediction of `measured`; NaN where the simulation diverged."""
        done = self._pool.map(_simulate, [model] * len(self._shards), self._shards)
        return [prediction for shard in done for prediction in shard]


def _simulate(model: mujoco.MjModel, runs: list[_Run]) -> list[Array]:
    data, predictions = mujoco.MjData(model), []
    with rollout.Rollout(nthread=0) as roller:
        for run in runs:
            count = len(run.controls)
            states = np.empty((1, count + 1, len(run.start)))
            states[0, 0] = run.start
            roller.rollout(
                [model],
                [data],
                run.start[None],
                run.controls[None],
                nstep=count,
                state=states[:, 1:],
                skip_checks=True,
            )
            path, before = states[0][:, run.columns], run.steps.astype(int)
            prediction = path[before] + (run.steps - before)[:, None] * (path[before + 1] - path[before])
            predictions.append(prediction * np.nan if data.warning.number.any() else prediction)
    return predictions
