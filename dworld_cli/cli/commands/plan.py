from pathlib import Path
from typing import Annotated

import typer

from dworld_cli.cli.shell import LOOP, Folder, Out, Result, command
from dworld_cli.cli.staging import opened, staged


@command("plan", LOOP)
def plan(
    folder: Folder,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Take this decision and do not call Plan.")
    ] = None,
    out: Out = None,
) -> Result:
    """Decide the next chunk, with its expectations and any revisions of the twin."""
    from dworld_cli.formats.records.decision import Decision
    from dworld_cli.stages.plan import plan

    with opened(folder, out) as session:
        decision = plan(session, Decision.load(source), source) if source else plan(session)
        return staged(folder, session, decision)
