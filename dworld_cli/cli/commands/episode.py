import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dworld_cli.cli.narration import Narrator
from dworld_cli.cli.operator import Confirm, Operator, Yes, at_terminal, attending
from dworld_cli.cli.progress import progress_bar
from dworld_cli.cli.shell import LOOP, Result, command
from dworld_cli.cli.starting import Given, NewRecord, begin, refuse_options, with_starting_options
from dworld_cli.cli.viewing import InWindow, ViewOut, viewer
from dworld_cli.formats.records.outcomes import Status

if TYPE_CHECKING:
    from dworld_cli.formats.records.journal import Entry


@command("episode", LOOP)
@with_starting_options
def episode(
    given: Given,
    out: NewRecord = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Observe afresh and carry on with this record.")
    ] = None,
    yes: Yes = False,
    confirm: Confirm = "first",
    view: InWindow = False,
    view_out: ViewOut = None,
) -> Result:
    """Run the whole loop until Sense confirms the task or something ends it.

    Any line typed meanwhile halts the robot. `stop`, `halt`, `wait` or Ctrl-C ends the episode; any other
    sentence goes to Sense for a reconstruction.
    """
    began = time.perf_counter()
    from dworld_cli.episode import run_episode
    from dworld_cli.formats.storage.folders import named_or_numbered
    from dworld_cli.stages.session import Session
    from dworld_cli.stages.summary import summarise

    if resume:
        refuse_options(given, resume, out)
    operator = Operator()
    consent = operator.consent(yes, confirm)
    with (
        viewer(view, view_out) as draw,
        named_or_numbered(resume or out, "ep") as folder,
        Session(folder) if resume else begin(folder, given, consent) as session,
        attending(session, operator),
        progress_bar("starting", animated=not at_terminal()) as status,
    ):
        session.consent, narrator = consent, Narrator(status)

        def report(round_number: int, entry: "Entry") -> None:
            narrator(round_number, entry)
            draw(session.record)

        state = run_episode(session, report, operator.sentences, resume is not None, narrator.starting)
    fields: dict[str, Any] = summarise(session.record) | {
        "scene": session.scene or None,
        "wall_s": round(time.perf_counter() - began, 2),
    }
    text = (
        "{status} after {rounds} rounds: {chunks} chunks, {revisions_accepted} revisions accepted, "
        "{reconstructions} reconstructions; {motion_s:.1f} s of motion in {wall_s:.1f} s\nrecord: {record}"
    ).format_map(fields)
    text = "".join(f"contact: {contact['text']}\n" for contact in fields["contacts"]) + text
    succeeded = state.status == Status.SUCCESS
    if account := fields.get("policy"):
        told = "{chunks} chunks by the policy, {refused} more refused, and {plan_chunks} by Plan".format_map(
            account
        )
        text = "\n".join(filter(None, [account["handed_over"], told, text]))
    return Result(fields, text if succeeded else f"{state.reason}\n{text}", succeeded)
