from typing import Annotated

import typer

from dworld_cli.cli.progress import progress_bar
from dworld_cli.cli.shell import OFFLINE, Folder, Out, Result, command
from dworld_cli.cli.staging import opened, staged, without_opengl
from dworld_cli.cli.wording import span, table


@command("scan", OFFLINE)
def scan(
    folder: Folder,
    names: Annotated[
        list[str] | None, typer.Option("--param", metavar="NAME", help="Scan only these parameters.")
    ] = None,
    joint: Annotated[
        bool, typer.Option("--joint", help="Vary them together (Eq. 6); exit 1 if no twin fits.")
    ] = False,
    tries: Annotated[
        int, typer.Option(min=4, max=10_000, help="With --joint: twins to try once the set is found.")
    ] = 40,
    out: Out = None,
) -> Result:
    """Find the values of each parameter that the measurements still allow (Eq. 3)."""
    without_opengl()
    from dworld_cli.stages.scan import scan, scan_jointly

    with opened(folder, out) as session, progress_bar("scanning") as update:
        if joint:
            found = scan_jointly(session, names or (), tries)
            lines = table(
                ("parameter", "value", "range", "interval", "verdict"),
                *(
                    (name, f"{p.value:.4g} {p.unit}", span(p.range), span(p.interval), p.verdict)
                    for name, p in found.parameters.items()
                ),
            )
            return staged(folder, session, found, lines, ok=found.outcome != "reconstruct")
        report = scan(session, names or (), update)
        rows = [
            (
                name,
                f"{p.value:.4g} {p.unit}",
                span(p.range),
                span(p.interval) if p.informative else "uninformative",
            )
            for name, p in report.parameters.items()
        ]
        return staged(folder, session, report, table(("parameter", "value", "range", "interval"), *rows))
