"""Running the episodes of a benchmark, and taking it up again where it stopped."""

import json
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from dworld_cli.bench.scores import Score
from dworld_cli.bench.suite import Case
from dworld_cli.episode import run_episode
from dworld_cli.formats import files
from dworld_cli.formats.document import Document
from dworld_cli.formats.errors import BadInput, OutsideFailure
from dworld_cli.formats.record import require_unused
from dworld_cli.stages.start import Options, start
from dworld_cli.stages.summary import summarise

MANIFEST = "bench.json"


class Manifest(Document):
    """What all of a folder's episodes share, so that a resumed run adds only scores that compare."""

    kind: Literal["bench"] = "bench"
    options: dict[str, Any]


def _manifest(shared: Options) -> Manifest:
    fields = asdict(shared) | shared.settings.model_dump()
    own = fields.keys() - {"task", "scene", "seed", "settings", "truth_out"}
    return Manifest(options=json.loads(json.dumps({name: fields[name] for name in sorted(own)}, default=str)))


@contextmanager
def _claimed(folder: Path, wanted: Manifest) -> Iterator[None]:
    """Resume a folder with the same options, or start one. A start that scores nothing leaves nothing."""
    if (folder / MANIFEST).exists():
        kept = Manifest.load(folder / MANIFEST).options
        for name, value in wanted.options.items():
            if kept.get(name, value) != value:
                raise BadInput(
                    f"{folder}: was run with {name} {kept[name]}, not {value}; choose another --out"
                )
        yield
        return
    require_unused(folder)
    existed = folder.exists()
    wanted.save(folder / MANIFEST)
    try:
        yield
    except BadInput:
        if not any(folder.glob("*/*.score.json")):
            shutil.rmtree(folder)
            if existed:
                folder.mkdir()
        raise


def run_case(case: Case, shared: Options, folder: Path) -> tuple[Score, bytes]:
    """One episode, recorded under `folder`; and the true final state, which stays out of its record."""
    began, cpu = time.perf_counter(), sum(os.times()[:4])
    record, fault = folder / case.name, {}
    if record.exists():  # It has no score, so it was cut off.
        shutil.rmtree(record)
    with tempfile.TemporaryDirectory() as hidden:
        truth = Path(hidden) / "truth.json"
        options = replace(case.options(shared), truth_out=truth)
        with start(record, options) as session:
            try:
                run_episode(session)
            except OutsideFailure:
                raise
            except Exception as error:
                # An agent that breaks has failed this episode; the others still count.
                fault = {"status": "error", "reason": f"{type(error).__name__}: {error}"}
        final = files.read_bytes(truth)
    figures = summarise(session.record) | fault
    settings, state = options.settings, session.situation.progress
    figures |= {
        "solved": json.loads(final)["solved"].get(case.task),
        "wall_s": round(time.perf_counter() - began, 2),
        "cpu_s": round(sum(os.times()[:4]) - cpu, 2),
        "modelled_s": state.twins * settings.reconstruction_cost_s,
    }
    score = Score.model_validate(asdict(case) | {k: v for k, v in figures.items() if k in Score.model_fields})
    thinking = score.planning_calls * settings.planning_cost_s
    return score.replace(modelled_s=score.modelled_s + thinking + score.motion_s), final


def _finished(
    cases: Sequence[Case], shared: Options, folder: Path, jobs: int
) -> Iterator[tuple[Score, bytes]]:
    if min(jobs, len(cases)) <= 1:
        yield from (run_case(case, shared, folder) for case in cases)
        return
    pool = ProcessPoolExecutor(min(jobs, len(cases)), multiprocessing.get_context("spawn"))
    try:
        for future in as_completed([pool.submit(run_case, case, shared, folder) for case in cases]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def run(
    cases: Sequence[Case], shared: Options, folder: Path, jobs: int, report: Callable[[Score], None]
) -> list[Score]:
    """The score of every case; those that `folder` holds already are not run again."""
    paths = {case: folder / f"{case.name}.score.json" for case in cases}
    with _claimed(folder, _manifest(shared)):
        due = [case for case in cases if not paths[case].exists()]
        for score, truth in _finished(due, shared, folder, jobs):
            case = Case(score.task, score.scene, score.seed, score.condition)
            files.write_bytes(folder / f"{case.name}.truth.json", truth)
            score.save(paths[case])
            report(score)
    return [Score.load(path) for path in paths.values()]
