"""Replaying logs open loop: each window starts from its first row."""

from concurrent.futures import Executor
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import rollout

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.logs import Trial
from dworld_cli.twin.log_replay.initial_state import (
    addresses,
    controls_at,
    immobilised,
    initial_state,
    locked,
)
from dworld_cli.twin.log_replay.transmissions import Transmissions


@dataclass(frozen=True, eq=False)
class ReplayRun:
    start: Array
    controls: Array
    columns: Array
    """Of the state vector."""
    steps: Array
    """(N,) the time of each row, in steps."""
    locked: Array


def prepared(transmissions: Transmissions, window: Trial) -> ReplayRun:
    model = transmissions.model
    steps = (window.time - window.time[0]) / model.opt.timestep
    controls = controls_at(transmissions, window, model.opt.timestep * np.arange(int(steps[-1]) + 1))
    start, columns = initial_state(transmissions, window), 1 + addresses(model, window)
    return ReplayRun(start, controls, columns, steps, locked(transmissions, window))


class LogReplay:
    """Windows made ready once, for any number of models that differ from `model` in parameters alone."""

    def __init__(self, model: mujoco.MjModel, windows: list[Trial], pool: Executor, shards: int) -> None:
        transmissions = Transmissions(model)
        runs = [prepared(transmissions, window) for window in windows]
        self._shards = [runs[len(runs) * i // shards : len(runs) * (i + 1) // shards] for i in range(shards)]
        self._pool = pool

    def __call__(self, model: mujoco.MjModel) -> list[Array]:
        """For each window, the prediction of `measured`; NaN where the simulation diverged."""
        done = self._pool.map(simulate, [model] * len(self._shards), self._shards)
        return [prediction for shard in done for prediction in shard]


def simulate(model: mujoco.MjModel, runs: list[ReplayRun]) -> list[Array]:
    data, predictions = mujoco.MjData(model), []
    with rollout.Rollout(nthread=0) as roller:
        for run in runs:
            count = len(run.controls)
            states = np.empty((1, count + 1, len(run.start)))
            states[0, 0] = run.start
            roller.rollout(
                [immobilised(model, run.locked)],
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
