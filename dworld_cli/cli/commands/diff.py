from pathlib import Path
from typing import Annotated

import typer

from dworld_cli.cli.shell import OFFLINE, Result, command

SHOWN = 40


@command("diff", OFFLINE)
def diff(
    first: Annotated[
        Path, typer.Argument(metavar="A", help="A twin or other document, a record, or a folder of results.")
    ],
    second: Annotated[Path, typer.Argument(metavar="B", help="Another of the same sort.")],
    absolute: Annotated[float, typer.Option("--atol", min=0, help="Absolute tolerance, in SI units.")] = 5e-4,
    relative: Annotated[float, typer.Option("--rtol", min=0, help="Relative tolerance.")] = 0.01,
) -> Result:
    """Compare two documents or records within tolerances; exit 1 if they differ.

    Versions, hashes and timings are ignored.
    """
    from dworld_cli.workflows.diff import Tolerance, differences

    found = differences(first, second, Tolerance(absolute, relative))
    lines = found[:SHOWN] + [f"and {len(found) - SHOWN} more"] * (len(found) > SHOWN)
    return Result(
        {"equal": not found, "differences": found}, "\n".join(lines) or "equal within tolerance", not found
    )
