from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from dworld_cli.cli.shell import DATA, Folder, Result, command


@command("export", DATA)
def export(
    record: Folder,
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    format: Annotated[Literal["mjcf"], typer.Option(help="What to write.")] = "mjcf",
) -> Result:
    """Write the twin for other programs: the latest refit if there is one, else the current twin."""
    from dworld_cli.formats.record import Record
    from dworld_cli.stages import export as stage

    done = stage.export(Record(record), out, format)
    which = {"refit": "the refitted twin", "current": "the current twin"}[done.twin]
    return Result(asdict(done), f"Wrote {which} to {done.path}")
