from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dworld_cli.cli.progress import progress_bar
from dworld_cli.cli.shell import OFFLINE, Out, Result, command
from dworld_cli.cli.wording import span, table

if TYPE_CHECKING:
    from dworld_cli.formats.records.refit import Refit


@command("refit", OFFLINE)
def refit(
    records: Annotated[
        list[Path],
        typer.Argument(metavar="RECORD...", help="The record to refit, then others of the same things."),
    ],
    param: Annotated[
        list[str] | None,
        typer.Option(
            help="Fit only this: a name, a pattern or a field's path, with =LOW:HIGH if you like. Repeatable."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the search.")] = 0,
    out: Out = None,
    keep_misfit: Annotated[
        bool, typer.Option("--keep-misfit", help="Take the best values even if they do not explain the data.")
    ] = False,
) -> Result:
    """Fit the twin's parameters to all chunks or logs jointly. The result is never worse than the twin.

    Exit 1 if even the best values do not explain the data.
    """
    from dworld_cli.formats.records.journal import Record
    from dworld_cli.workflows import refit as stage

    with progress_bar("fitting"):
        done = stage.refit(
            opened := [Record(folder) for folder in records], param or (), seed, out, keep_misfit
        )
    fields = done.report.model_dump(mode="json") | {"twin": done.twin_file, "plot": done.plot_file}
    parts = [_described(done.report), f"Wrote {done.twin_file} and {done.plot_file}"]
    if misfit := done.report.misfit:
        subject = "logs" if opened[0].setup.source == "logs" else "episodes"
        parts.insert(0, f"The model does not explain the {subject}: {misfit}.")
    return Result(fields, "\n\n".join(parts), ok=not misfit)


def _described(report: "Refit") -> str:
    parameters = [("parameter", "before", "after", "interval", "unit", "")]
    for name, p in report.parameters.items():
        parameters.append((name, f"{p.before:.4g}", f"{p.after:.4g}", span(p.interval), p.unit, p.verdict))
    scores = [("error", "before", "after", "on", "", "")]
    for score in report.scores:
        before, after = (
            "diverged" if value is None else f"{value:.4g}" for value in (score.before, score.after)
        )
        share = "held out" if score.held_out else "fitted"
        scores.append((score.measure, before, after, f"{score.count} {share}", "", ""))
    return "\n".join([table(*parameters, ("",) * 6, *scores), *(f"Note: {note}." for note in report.notes)])
