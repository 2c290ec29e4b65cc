"""What the commands of single stages share: where they work, and how they report."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dworld_cli.cli.shell import Result
from dworld_cli.cli.wording import next_step

if TYPE_CHECKING:
    from dworld_cli.formats.document import Document
    from dworld_cli.stages.session import Session

Round = Annotated[
    int | None,
    typer.Option(
        "--round", min=1, help="Redo this round's decision; the record is left as it is.", show_default=False
    ),
]


def without_opengl() -> None:
    """Keep MuJoCo from loading it, which takes 80 ms. For commands that run no agent or driver of the user's."""
    os.environ["MUJOCO_GL"] = "disable"


@contextmanager
def opened(folder: Path, out: Path | None = None, upto: int | None = None) -> Iterator["Session"]:
    """The record itself; or a copy of it, if the result goes elsewhere or belongs to the past."""
    from dworld_cli.stages.scratch import scratch
    from dworld_cli.stages.session import Session

    with Session(folder) as session:
        if out is None and upto is None:
            yield session
        else:
            with scratch(session.record, out, upto) as copy:
                yield copy


@contextmanager
def at_decision(folder: Path, out: Path | None, round_number: int | None) -> Iterator["Session"]:
    """Like `opened`. A decision that is no longer pending is taken up as things stood when it was made."""
    from dworld_cli.formats.records.journal import OFFLINE, Record
    from dworld_cli.stages.scratch import after_decision

    record = Record(folder)
    upto = after_decision(record, round_number)
    pending = all(entry.stage in ("revise", "gate", *OFFLINE) for entry in record.entries[upto:])
    with opened(folder, out, None if pending and round_number is None else upto) as session:
        yield session


def staged(
    folder: Path,
    session: "Session",
    document: "Document | None" = None,
    lines: str = "",
    ok: bool = True,
    **more: Any,
) -> Result:
    """The last entry's words, the stage's document, and what comes next in `folder`."""
    from dworld_cli.formats.records.journal import Record
    from dworld_cli.formats.records.progress import progress

    entry, record = session.record.entries[-1], Record(folder)
    state, kept = progress(record.setup, record.entries), session.record.folder == folder
    fields = document.model_dump(mode="json") if document else {}
    paths = {role: str(folder / file.name) for role, file in entry.files.items() if kept}
    fields |= {
        "record": str(folder),
        "files": paths,
        "round": state.round,
        "status": state.status,
        "next": state.next,
    }
    ending = next_step(state.next, folder) if state.next else f"status: {state.status}"
    return Result(fields | more, "\n".join(filter(None, [entry.detail, lines, ending])), ok)
