import shutil
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dworld_cli.cli.shell import OFFLINE, Folder, Result, command
from dworld_cli.cli.viewing import InWindow, ViewOut, viewer
from dworld_cli.cli.wording import next_step, table
from dworld_cli.formats.errors import BadInput

if TYPE_CHECKING:
    from dworld_cli.formats.records.journal import Record

RULES = {
    "hash": "listed files match their hashes",
    "revision": "chunks ran with only the revisions that pass Eq. 2",
    "gate": "chunks pass the gate in their gated twins",
    "sent": "motions are their chunks' streams, up to the driver's clamp",
    "success": "successes were confirmed on an observation after the last chunk",
}


@command("show", OFFLINE)
def show(
    folder: Folder,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write one self-contained page, with pictures and video."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="With --html: leave out the video and the scans after each chunk.")
    ] = False,
    verify: Annotated[
        bool,
        typer.Option("--verify", help="Check the record again, with no robot or model; exit 1 if it fails."),
    ] = False,
    view: InWindow = False,
    view_out: ViewOut = None,
) -> Result:
    """Print a record round by round, write it as a page, or check it again."""
    from dworld_cli.formats.records.journal import Record

    if quick and not html:
        raise BadInput("--quick goes with --html")
    record = Record(folder)
    with viewer(view, view_out) as draw:
        draw(record)
    if not (html or verify):
        return _told(record)
    result = _verified(record) if verify else Result({"record": str(folder)}, "")
    if html:
        from dworld_cli.workflows.show.page import write_page

        write_page(record, html, quick)
        return Result(result.fields | {"html": str(html)}, f"{result.text}\nWrote {html}".lstrip(), result.ok)
    return result


def _told(record: "Record") -> Result:
    from dworld_cli.stages.summary import summarise
    from dworld_cli.workflows.show.rounds import rounds

    fields: dict[str, Any] = {"task": record.setup.task, **summarise(record), "steps": []}
    lines = [_wrapped("task", record.setup.task), ""] if record.setup.task else []
    for group in rounds(record):
        lines.append(group.title)
        for step in group.steps:
            stage, outcome = step.entry.stage, step.entry.outcome
            lines += [_wrapped(f"  {stage}", step.detail), *(_wrapped("", said, "> ") for said in step.words)]
            told = {"stage": stage, "outcome": outcome, "detail": step.detail, "words": step.words}
            fields["steps"].append({"round": group.number, **told, "seconds": step.entry.seconds})
        lines.append("")
    status = f"unfinished; {next_step(fields['next'], record.folder)}" if fields["next"] else fields["status"]
    lines.append(_wrapped("status", status))
    if record.setup.source == "robot":
        totals = (
            "{rounds} rounds, {chunks} chunks, {revisions_accepted} revisions accepted, "
            "{reconstructions} reconstructions; {motion_s:.1f} s of motion"
        )
        lines.append(_wrapped("in all", totals.format(**fields)))
        lines += [_wrapped("contact", contact["text"]) for contact in fields["contacts"]]
    if (used := fields["usage"])["requests"]:
        cost = "price unknown" if used["cost_usd"] is None else f"${used['cost_usd']:.2f}"
        spent = "{requests} requests, {input_tokens:,} tokens in and {output_tokens:,} out".format(**used)
        lines.append(_wrapped("models", f"{spent}; {cost}"))
    return Result(fields, "\n".join(lines))


def _wrapped(label: str, text: str, mark: str = "") -> str:
    """Every line of `text` is indented, so that none can pass for one of dworld's own."""
    width = max(40, shutil.get_terminal_size((110, 0)).columns - 12 - len(mark))
    parts = [
        part for line in text.splitlines() for part in textwrap.wrap(line, width, break_on_hyphens=False)
    ]
    return f"{label:<11}{mark}" + f"\n{'':<11}{mark}".join(parts)


def _verified(record: "Record") -> Result:
    from dworld_cli.workflows.show.verify import verify

    findings = verify(record)
    failures = [
        {"rule": f.rule, "subject": f.subject, "problem": text} for f in findings for text in f.problems
    ]
    counts = {rule: [not f.problems for f in findings if f.rule == rule] for rule in RULES}
    rows = [(f"{sum(held)} of {len(held)}", RULES[rule]) for rule, held in counts.items() if held]
    lines = [table(*rows, header=False)] if rows else []
    lines += [_wrapped("FAILED", "{rule}: {subject}: {problem}".format(**failure)) for failure in failures]
    fields = {
        "record": str(record.folder),
        "verified": not failures,
        "checked": {rule: len(held) for rule, held in counts.items()},
        "failures": failures,
    }
    return Result(fields, "\n".join([*lines, "not verified" if failures else "verified"]), not failures)
