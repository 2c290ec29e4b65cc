"""How commands word what they print: tables, intervals and the command that comes next."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from dworld_cli.cli.shell import plain


def table(*rows: tuple[str, ...], header: bool = True) -> str:
    """At a terminal it is fitted to the width. Otherwise each row is one line, for `grep`."""
    if sys.stdout.isatty():
        return _fitted(rows, header)
    widths = [max(len(row[i]) for row in rows) for i in range(len(rows[0]))]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def _fitted(rows: Sequence[tuple[str, ...]], header: bool) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    cells = [[Text(plain(cell)) for cell in row] for row in rows]
    columns = (Column(name, overflow="fold") for name in cells[0])
    drawn = Table(
        *columns,
        box=box.SIMPLE_HEAD,
        show_header=header,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in cells[header:]:
        drawn.add_row(*row)
    with (console := Console(color_system=None)).capture() as capture:
        console.print(drawn)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def span(ends: tuple[float, float]) -> str:
    return "{:.4g} to {:.4g}".format(*ends)


def next_step(command: str, folder: Path) -> str:
    """A line to paste into a shell."""
    return f"next: dworld {command} {shlex.quote(str(folder))}"
