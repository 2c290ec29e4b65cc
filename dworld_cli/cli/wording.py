"""How commands word what they print: tables, intervals and the command that comes next."""

import shlex
from pathlib import Path


def table(*rows: tuple[str, ...]) -> str:
    widths = [max(len(row[i]) for row in rows) for i in range(len(rows[0]))]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def span(ends: tuple[float, float]) -> str:
    return "{:.4g} to {:.4g}".format(*ends)


def next_step(command: str, folder: Path) -> str:
    """A line to paste into a shell."""
    return f"next: dworld {command} {shlex.quote(str(folder))}"
