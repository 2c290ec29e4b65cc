"""A record as one HTML page that loads nothing and runs no script."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dworld_cli.agents.llm.transcript import transcripts, usage
from dworld_cli.checks import predicates
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.refit import Refit
from dworld_cli.formats.records.reports import Acceptance, Verdict, amount
from dworld_cli.formats.storage import files
from dworld_cli.stages.revise import quantity
from dworld_cli.stages.summary import summarise
from dworld_cli.toolkit.picture import DEEPEST
from dworld_cli.workflows.show import charts, intervals, pictures
from dworld_cli.workflows.show.film import film
from dworld_cli.workflows.show.rounds import RoundEntry, rounds

OPENING = "<!doctype html>\n<!-- dworld show -->"
MOST_RESIDUALS = 6
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(record: Record, path: Path, quick: bool = False) -> None:
    """`quick` leaves out the video and the new scans. Only an earlier page is overwritten."""
    files.require_replaceable(path, "a page", lambda old: old.startswith(OPENING.encode()))
    told = rounds(record)
    page = _TEMPLATES.get_template("page.html").render(
        name=record.folder.resolve().name,
        setup=record.setup,
        summary=summarise(record),
        usage=usage(record.folder),
        conversations=transcripts(record.folder),
        timeline=charts.timeline(record),
        rounds=told,
        evidence={step.index: _evidence(record, step) for group in told for step in group.steps},
        narrowing=intervals.narrowing(record, scanning=not quick),
        film=None if quick else film(record),
        deepest=f"{DEEPEST:g}",
        amount=amount,
        quantity=quantity,
        describe=predicates.describe,
    )
    files.write_bytes(path, f"{OPENING}\n{page}".encode())


def _evidence(record: Record, step: RoundEntry) -> dict[str, Any]:
    """What the page shows under a step's words."""
    listed, situation = step.entry.files, Situation(record, step.index + 1)
    shown: dict[str, Any] = {}
    if "twin" in listed and situation.file("observation"):
        # Encoded at once: the arrays of a long episode would fill the memory.
        shown["rows"] = [
            (r.camera, list(map(pictures.image_url, r.images))) for r in pictures.rows(situation)
        ]
    if "verdict" in listed:
        shown["verdict"] = record.read(listed["verdict"], Verdict)
    if "acceptance" in listed:
        report = shown["acceptance"] = record.read(listed["acceptance"], Acceptance)
        shown["changed"] = report.most_changed(0.01)[:MOST_RESIDUALS]
    if "execution" in listed:
        executed = situation.history[-1]
        assert executed.report
        shown["arms"] = list(charts.motion_charts(situation, executed))
        residuals = sorted(executed.report.residuals.items(), key=lambda item: -item[1].excess)
        shown["residuals"] = residuals[:MOST_RESIDUALS]
    if "refit" in listed:
        shown["refit"] = record.read(listed["refit"], Refit)
        if (plot := record.folder / f"{step.index:03d}-refit.png").is_file() and not plot.is_symlink():
            shown["plot"] = pictures.data_url("image/png", files.read_bytes(plot))
    return shown
