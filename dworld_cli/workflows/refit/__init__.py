"""Refit (Sec. 6): fit shared parameters offline, jointly over all chunks or logs."""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dworld_cli.checks.fitting import Estimate
from dworld_cli.cores import cores
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.logs import Logs
from dworld_cli.formats.records.refit import Fitted, Refit, Score, best_twin
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.output_folder import twin_files, write_folder
from dworld_cli.workflows.refit.plot import plot
from dworld_cli.workflows.refit.problem import Assessment, Problem


@dataclass(frozen=True)
class Refitted:
    report: Refit
    twin: Twin
    twin_file: Path
    plot_file: Path


def refit(
    records: Sequence[Record],
    parameters: Sequence[str] = (),
    seed: int = 0,
    out: Path | None = None,
    keep_misfit: bool = False,
) -> Refitted:
    """Refit the first record's twin to the data of all. The result goes to `out`, or else into that record.

    `parameters` are as for `--param`; by default, all that the data may inform. Values that do not explain the
    data replace the twin's only with `keep_misfit`.
    """
    record = records[0]
    with nullcontext() if out else record.writing(), ThreadPoolExecutor(cores()) as pool:
        problem = _problem(records, parameters, pool)
        report, twin, picture = _solved(problem, record.current("twin", Twin).structure, seed, keep_misfit)
        if out:
            write_folder(out, {**twin_files(twin), "refit.json": report.encode(), "refit.png": picture})
            return Refitted(report, twin, out / "twin.json", out / "refit.png")
        plot_file = record.folder / f"{len(record.entries):03d}-refit.png"
        files.write_bytes(plot_file, picture)
        moved = sum(fitted.after != fitted.before for fitted in report.parameters.values())
        detail = f"refitted {moved} of {len(report.parameters)} parameters to {problem.evidence}"
        entry = record.append("refit", detail=detail, refit=report, refitted=twin)
        return Refitted(report, twin, record.folder / entry.files["refitted"].name, plot_file)


def _problem(records: Sequence[Record], wanted: Sequence[str], pool: Executor) -> Problem:
    first = records[0]
    for i, other in enumerate(records[1:], 1):
        if any(other.folder.samefile(earlier.folder) for earlier in records[:i]):
            raise BadInput(f"{other.folder}: is named twice, and would count twice")
        if other.setup.source != first.setup.source:
            raise BadInput(
                f"{other.folder} and {first.folder}: cannot be refitted together: one holds no episode"
            )
    if first.setup.source == "rgbd":
        raise BadInput(f"{first.folder}: holds frames and no motion, so there is nothing to refit")
    if first.setup.source == "robot":
        from dworld_cli.workflows.refit.episodes import EpisodesProblem

        return EpisodesProblem(records, wanted, pool)
    from dworld_cli.workflows.refit.logs import LogsProblem

    for other in records[1:]:
        if other.current("twin", Twin).structure != first.current("twin", Twin).structure:
            raise BadInput(f"{other.folder}: was imported with another model than {first.folder}")
    trials = [trial for record in records for trial in record.current("logs", Logs).trials]
    return LogsProblem(best_twin(first)[0], trials, wanted, pool)


def _solved(problem: Problem, structure: str, seed: int, keep_misfit: bool) -> tuple[Refit, Twin, bytes]:
    solution = problem.solve(np.random.default_rng(seed))
    old = problem.assess(problem.before)
    new, notes = problem.assess(solution.twin), list(problem.notes)
    estimates, changed = solution.estimates, any(e.value != e.before for e in solution.estimates.values())
    # A gain that may be chance does not change a twin, unless that twin fails to explain the data.
    misfit = problem.misfit(old, estimates)
    attempt, better = new, changed and _better(new, old, 0 if misfit else solution.margin)
    if misfit := problem.misfit(new, estimates) if better else misfit:
        estimates = {
            name: _unfounded(e, solution.twin.parameters[name].range) for name, e in estimates.items()
        }
    if improved := better and (keep_misfit or not misfit):
        # Setting each value again widens a range from --param that excludes it.
        twin = _with_provenance(solution.twin.with_values(solution.twin.values), estimates, problem.evidence)
    else:
        if not all(np.isfinite(share.cost) for share in old.values()):
            raise BadInput(
                "the simulation diverges, at the model's own values and at the best that were found"
            )
        twin, new = problem.before, old
        if changed:
            estimates = {name: _unmoved(estimate) for name, estimate in estimates.items()}
        notes.append(
            "the twin's values were kept; --keep-misfit takes the best that were found"
            if better
            else "found no values that explain the data better, so the twin's were kept"
        )
    if True not in new:
        notes.append("too little data to hold any out")
    report = Refit(
        structure=structure,
        improved=improved,
        parameters={
            name: Fitted(
                before=e.before,
                after=e.value,
                interval=e.interval,
                unit=solution.twin.parameters[name].unit,
                verdict=e.verdict,
            )
            for name, e in estimates.items()
        },
        scores=[
            Score(
                measure=name,
                held_out=held,
                count=share.count,
                before=_finite(old[held].measures[name]),
                after=_finite(value),
            )
            for held, share in new.items()
            for name, value in share.measures.items()
        ],
        evaluations=solution.evaluations,
        notes=notes,
        misfit=misfit,
    )
    return report, twin, plot(old, attempt if misfit and better else new)


def _better(new: dict[bool, Assessment], old: dict[bool, Assessment], margin: float) -> bool:
    """Better on all the data together by more than the margin, and on no share worse by more than one tolerance."""
    after, before = (
        np.nan_to_num([share.cost for share in side.values()], nan=np.inf, posinf=np.inf)
        for side in (new, old)
    )
    return bool(after.sum() < before.sum() - margin and np.all(after <= before + 1))


def _unfounded(estimate: Estimate, limits: tuple[float, float]) -> Estimate:
    """An interval holds only if the model is right."""
    return replace(estimate, interval=limits, verdict="not identified")


def _unmoved(estimate: Estimate) -> Estimate:
    """The old value, which the data confirms if it lies in the interval."""
    low, high = estimate.interval
    if low <= estimate.before <= high:
        return replace(estimate, value=estimate.before)
    return Estimate(
        estimate.before,
        estimate.before,
        (min(low, estimate.before), max(high, estimate.before)),
        "not identified",
    )


def _with_provenance(twin: Twin, estimates: dict[str, Estimate], evidence: str) -> Twin:
    marked = {
        name: twin.parameters[name].replace(
            provenance="fitted",
            evidence=f"refit to {evidence}: {e.verdict}, {e.interval[0]:.4g} to {e.interval[1]:.4g}",
        )
        for name, e in estimates.items()
        if e.value != e.before
    }
    return twin.replace(parameters=twin.parameters | marked)


def _finite(value: float) -> float | None:
    return round(value, 4) if np.isfinite(value) else None
