"""Serve LIBERO's tasks to dworld as a real robot, and let LIBERO judge. `just libero` runs this."""

import argparse
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from libero.libero import benchmark
from panda import Panda, make_env, reset, table_height
from run import Task, described, episode

from dworld_cli.cores import cores

FINGERTIPS_M = 0.008
"""How far they reach beyond the tool frame."""


@dataclass(frozen=True)
class Options:
    states: range
    out: Path
    dworld: str
    passed_on: list[str]


def workspace(env: object) -> dict:
    """One table collides well above where it is drawn, like one under a glass top. The fingers keep off that."""
    unseen = table_height(env, drawn=False) - table_height(env)
    lowest = round(unseen + FINGERTIPS_M, 4) if 0.005 < unseen < 0.05 else -0.01
    return {"low": [-0.48, -0.45, lowest], "high": [0.3, 0.45, 0.7]}


def run_task(options: Options, suite: str, index: int) -> list[dict]:
    """The result of each initial state. Those that are stored already are not run again."""
    folder = options.out / suite / str(index)
    saved = {state: folder / f"{state}.json" for state in options.states}
    if left := [state for state, path in saved.items() if not path.exists()]:
        folder.mkdir(parents=True, exist_ok=True)
        tasks = benchmark.get_benchmark(suite)()
        env, states = make_env(tasks.get_task_bddl_file_path(index)), tasks.get_task_init_states(index)
        if max(left) >= len(states):
            sys.exit(f"{suite} {index} has only the initial states 0 to {len(states) - 1}")
        # In LIBERO-PRO's suites, only the environment has the perturbed sentence.
        task, description = Task(env.language_instruction, table_height(env), workspace=workspace(env)), None
        command = [options.dworld, "episode", "--task", task.sentence, *options.passed_on]
        for state in left:
            reset(env, states[state], state)
            description = description or described(env.env, task, options.dworld, folder, Panda)
            record = folder / f"{state}-{len(list(folder.glob(f'{state}-*.log')))}"
            driver = Panda(env.env, description.limits.joints, None)
            result = episode(env.env, driver, description, command, record)
            result |= {"task": task.sentence, "reached": driver.reached}
            (partly := saved[state].with_suffix(".part")).write_text(json.dumps(result))
            partly.replace(saved[state])
            verdict = "solved" if result["solved"] else "NOT solved"
            print(f"{suite} {index}, state {state}: {verdict}; dworld says {result['status']}", flush=True)
        env.close()
    return [json.loads(path.read_text()) for path in saved.values()]


def summary(suite: str, results: list[dict]) -> str:
    claimed = [result["solved"] for result in results if result["status"] == "success"]
    return (
        f"{suite}: {sum(result['solved'] for result in results)} of {len(results)} solved by LIBERO's check at the end "
        f"({sum(result['reached'] for result in results)} at some step), "
        f"{sum(claimed)} of them confirmed; {len(claimed) - sum(claimed)} false claims of success"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `dworld episode`.")
    parser.add_argument("suites", nargs="*", default=["libero_spatial", "libero_object"], metavar="SUITE")
    parser.add_argument("--tasks", type=int, nargs="+", metavar="N", help="counted from 0; default: all")
    parser.add_argument("--first-state", type=int, default=10, help="0 to 9 are for development")
    parser.add_argument("--states", type=int, default=2, help="how many initial states of each task")
    parser.add_argument("--jobs", type=int, default=cores(), help="default: one for each core")
    parser.add_argument("--out", type=Path, default=Path("records/libero"), help="finished episodes are kept")
    parser.add_argument("--dworld", default="dworld", help="the command, in its own environment")
    given, passed_on = parser.parse_known_args()
    if min(given.states, given.jobs, given.first_state + 1) < 1:
        parser.error("--states and --jobs take 1 or more, and --first-state 0 or more")
    chosen = {}
    for suite in given.suites:
        if suite not in benchmark.get_benchmark_dict():
            parser.error(f"no suite {suite!r}; this LIBERO has: {', '.join(benchmark.get_benchmark_dict())}")
        every = range(benchmark.get_benchmark(suite)().n_tasks)
        chosen[suite] = list(dict.fromkeys(given.tasks or every))
        if not set(chosen[suite]) <= set(every):
            parser.error(f"{suite} has the tasks 0 to {len(every) - 1}")
    states = range(given.first_state, given.first_state + given.states)
    run = partial(run_task, Options(states, given.out, given.dworld, passed_on))
    # Each job has one core, also for Mesa's rendering and the recogniser.
    os.environ.update(OMP_NUM_THREADS="1", LP_NUM_THREADS="0")
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        results = {suite: pool.map(partial(run, suite), indices) for suite, indices in chosen.items()}
        lines = [summary(suite, [row for rows in tasks for row in rows]) for suite, tasks in results.items()]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
