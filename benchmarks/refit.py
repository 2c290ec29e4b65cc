"""`dworld refit` beside `mujoco.sysid`: the same logs, parameters, ranges and cores, scored on other logs.

    python benchmarks/refit.py --model cube.xml --fit fit.csv --check check.csv

Needs `pip install "mujoco[sysid]"`. sysid runs once for each optimiser and scaling, on the model without
its meshes that dworld searches with, and the ratio is taken against its run with the lowest error.
dworld's time is that of the whole command; sysid's is that of `optimize` alone.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import mujoco
import numpy as np
from mujoco import sysid

from dworld_cli.checks.identification import log_parameters
from dworld_cli.cores import cores
from dworld_cli.formats.records.logs import POSE, Trial
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.log_replay.initial_state import controls_at, initial_state
from dworld_cli.twin.log_replay.transmissions import Transmissions
from dworld_cli.twin.reduced_model import Lean
from dworld_cli.twin.scene import scene_spec
from dworld_cli.workflows.import_logs import import_logs
from dworld_cli.workflows.refit.logs import assess

OPTIMISERS, SCALINGS = ("mujoco", "scipy_parallel_fd", "scipy"), ("none", "jac", "range")


def timed(run: Callable[[], Twin]) -> tuple[Twin, float, float]:
    """The result, wall seconds and CPU seconds."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    twin = run()
    return twin, time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def with_dworld(record: Path, out: Path) -> Twin:
    command = [sys.executable, "-m", "dworld_cli", "refit", str(record), "--out", str(out)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return Twin.load(out / "twin.json")


def sequence(model: mujoco.MjModel, trial: Trial) -> tuple[np.ndarray, sysid.TimeSeries, sysid.TimeSeries]:
    """A trial as sysid takes it: initial state, controls and observations."""
    transmissions, times = Transmissions(model), trial.time - trial.time[0]
    state, controls = initial_state(transmissions, trial), controls_at(transmissions, trial, times)
    state[0] = 0
    seen = [trial.columns[f"{joint}.pos"] for joint in trial.joints] + [
        trial.stacked(b, POSE[:3]) for b in trial.bodies
    ]
    return (
        state,
        sysid.TimeSeries(times, controls),
        sysid.TimeSeries.from_names(times, np.column_stack(seen), model),
    )


def with_sysid(
    twin: Twin, trials: list[Trial], optimiser: str, scaling: str, iterations: int
) -> Callable[[], Twin]:
    whole = scene_spec(twin).compile()
    start = log_parameters.offered(twin, whole, trials)
    spec = scene_spec(start)
    kinds, objects = mujoco.mjtSensor, mujoco.mjtObj
    for joint in trials[0].joints:
        spec.add_sensor(name=joint, type=kinds.mjSENS_JOINTPOS, objtype=objects.mjOBJ_JOINT, objname=joint)
    for body in trials[0].bodies:
        spec.add_sensor(name=body, type=kinds.mjSENS_FRAMEPOS, objtype=objects.mjOBJ_XBODY, objname=body)
    spec.compiler.savecompiled = False
    lean = Lean(start.replace(mjcf=spec.to_xml()), whole, contact=bool(trials[0].bodies))
    model = lean.compile(start, 0)
    states, controls, seen = map(list, zip(*(sequence(model, trial) for trial in trials), strict=True))
    logs = sysid.ModelSequences("logs", spec, [trial.source for trial in trials], states, controls, seen)
    parameters = sysid.ParameterDict(
        {n: sysid.Parameter(n, p.value, *p.range) for n, p in start.parameters.items()}
    )
    parameters.move_off_bounds()

    def tuned(values: sysid.ParameterDict) -> Twin:
        return log_parameters.tuned(start, dict(zip(start.parameters, values.as_vector(), strict=True)))

    residual = sysid.build_residual_fn(
        models_sequences=[logs],
        build_model=lambda values, _: lean.compile(tuned(values), 0),
        n_threads=cores(),
    )
    scale = {"none": 1.0, "jac": "jac", "range": np.ptp(parameters.get_bounds(), axis=0)}[scaling]
    options = {"optimizer": optimiser, "verbose": False, "x_scale": scale, "max_iters": iterations}
    return lambda: tuned(sysid.optimize(parameters, residual, **options)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--fit", type=Path, nargs="+", required=True)
    parser.add_argument("--check", type=Path, nargs="+", required=True)
    parser.add_argument("--optimisers", nargs="+", choices=OPTIMISERS, default=OPTIMISERS)
    parser.add_argument("--scalings", nargs="+", choices=SCALINGS, default=SCALINGS)
    parser.add_argument("--iterations", type=int, default=30)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(cores()) as pool:
        folder = Path(temporary)
        fit = import_logs(folder / "fit", options.model, options.fit)
        check = import_logs(folder / "check", options.model, options.check).trials
        twin, rows = fit.record.current("twin", Twin), []

        def measure(name: str, run: Callable[[], Twin]) -> None:
            result, wall, cpu = timed(run)
            quantity, error = next(iter(assess(scene_spec(result).compile(), check, pool).measures.items()))
            rows.append((np.nan_to_num(error, nan=np.inf), wall, cpu, name))
            print(f"{name:36} {quantity} {error:8.3f}   wall {wall:7.1f} s   CPU {cpu:7.1f} s", flush=True)

        measure("dworld refit", partial(with_dworld, folder / "fit", folder / "out"))
        for optimiser, scaling in itertools.product(options.optimisers, options.scalings):
            measure(
                f"sysid {optimiser}, {scaling}",
                with_sysid(twin, fit.trials, optimiser, scaling, options.iterations),
            )
    ours, best = rows[0], min(rows[1:])
    error, wall, cpu = (ours[i] / best[i] for i in range(3))
    print(f"{cores()} cores, against {best[3]}: error x {error:.2f}, wall x {wall:.3f}, CPU x {cpu:.3f}")


if __name__ == "__main__":
    main()
