"""Spreading a benchmark's episodes over cores or a cluster, and taking it up again where it stopped."""

import gc
import json
import logging
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from dworld_cli.bench.judge import SceneJudge
from dworld_cli.bench.scores import EpisodeScore, run_case, scanned
from dworld_cli.bench.suite import BenchCase
from dworld_cli.cores import cores
from dworld_cli.formats.document import Document
from dworld_cli.formats.errors import BadInput, DworldError, OutsideFailure
from dworld_cli.formats.library import load_library
from dworld_cli.formats.records.journal import require_unused
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.storage import files, folders
from dworld_cli.stages.start import Options

MANIFEST = "bench.json"
Job = Callable[[], EpisodeScore]
Spread = Callable[[Sequence[Job]], Iterator[EpisodeScore]]
"""Runs jobs, and yields their scores as they come."""


class BenchManifest(Document):
    """What all of a folder's episodes share, so that a resumed run adds only scores that compare."""

    kind: Literal["bench"] = "bench"
    options: dict[str, Any]


def _manifest(shared: Options, goal: Sequence[Predicate]) -> BenchManifest:
    fields = asdict(shared) | shared.settings.model_dump() | {"goal": [each.model_dump() for each in goal]}
    own = fields.keys() - {"task", "scene", "seed", "settings", "truth_out"}
    return BenchManifest(
        options=json.loads(json.dumps({name: fields[name] for name in sorted(own)}, default=str))
    )


@contextmanager
def _claimed(folder: Path, wanted: BenchManifest) -> Iterator[None]:
    """Resume a folder with the same options, or start one. Bad input that scores nothing leaves nothing."""
    existed, resumed = folder.exists(), (folder / MANIFEST).exists()
    if not resumed:
        require_unused(folder)
        wanted.save(folder / MANIFEST)
    kept = BenchManifest.load(folder / MANIFEST).options
    for name, value in wanted.options.items():
        if kept.get(name, value) != value:
            raise BadInput(f"{folder}: was run with {name} {kept[name]}, not {value}; choose another --out")
    with folders.holding(folder):
        try:
            yield
        except BadInput:
            if not resumed and not any(folder.glob("*/*.score.json")):
                folders.empty(folder)
                if not existed:
                    folder.rmdir()
            raise


def on_cores(jobs: Sequence[Job], most: int | None = None) -> Iterator[EpisodeScore]:
    if (count := min(most or cores(), len(jobs))) <= 1:
        yield from (job() for job in jobs)
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
    try:
        for future in as_completed([pool.submit(job) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def on_ray(jobs: Sequence[Job], address: str, most: int | None = None) -> Iterator[EpisodeScore]:
    """On a running cluster; `auto` finds one. Starting one would open ports, so that is left to the user."""
    if address == "local":
        raise BadInput(
            "--ray takes `auto` or a running cluster's address; without it, all cores here are used"
        )
    try:
        import ray
    except ImportError as error:
        raise BadInput("--ray needs the extra: pip install 'dworld-cli[ray]'") from error
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        remote: Any = ray.remote(lambda job: job())
        waiting = list(jobs)
        running: list[Any] = []
        while waiting or running:
            while waiting and len(running) < (most or len(jobs)):
                running.append(remote.remote(waiting.pop(0)))
            done, running = ray.wait(running)
            yield ray.get(done[0])
    except (ray.exceptions.RayError, ConnectionError, ValueError) as error:
        cause = getattr(error, "cause", None)
        raise (
            cause if isinstance(cause, DworldError) else OutsideFailure(f"Ray at {address}: {error}")
        ) from error
    finally:
        ray.shutdown()


def _completed(
    case: BenchCase,
    kept: EpisodeScore | None,
    shared: Options,
    folder: Path,
    scan: bool,
    goal: Sequence[Predicate],
) -> EpisodeScore:
    judge = SceneJudge(case.scene, goal) if goal else None
    score = kept or run_case(case, shared, folder)
    if not kept:
        # An episode's images are held in cycles, and too few objects are made for a full collection to come by itself.
        gc.collect()
    if judge:
        score = score.replace(
            solved=judge.solved(json.loads(files.read_bytes(folder / f"{case.name}.truth.json")))
        )
    return scanned(score, folder) if scan else score


def run(
    cases: Sequence[BenchCase],
    shared: Options,
    folder: Path,
    spread: Spread = on_cores,
    scan: bool = False,
    report: Callable[[EpisodeScore], None] = lambda score: None,
    advance: Callable[[int, int], None] = lambda done, total: None,
    goal: Sequence[Predicate] = (),
) -> list[EpisodeScore]:
    """The score of every case. What `folder` holds already is not done again."""
    paths = {case: folder / f"{case.name}.score.json" for case in cases}
    # By number, so that a library that grows meanwhile changes no later episode.
    settings = shared.settings.replace(library=load_library(shared.settings.library).version)
    shared = replace(
        shared, robot_model=shared.robot_model and shared.robot_model.absolute(), settings=settings
    )
    with _claimed(folder, _manifest(shared, goal)):
        scores = {case: EpisodeScore.load(path) for case, path in paths.items() if path.exists()}
        due = [case for case in cases if case not in scores or (scan and not scores[case].scan)]
        jobs = [
            partial(_completed, case, scores.get(case), shared, folder.absolute(), scan, goal) for case in due
        ]
        for done, score in enumerate(spread(jobs) if jobs else (), 1):
            score.save(paths[score.case])
            scores[score.case] = score
            report(score)
            advance(done, len(jobs))
    return [scores[case] for case in cases]
