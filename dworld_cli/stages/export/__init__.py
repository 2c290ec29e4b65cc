"""Worlds that outlive the episode (Sec. 6): a twin as files that other programs open."""

from dataclasses import dataclass
from pathlib import Path

from dworld_cli.formats.record import Record
from dworld_cli.formats.refit import best_twin
from dworld_cli.stages.export.folder import write_folder
from dworld_cli.stages.export.mjcf import mjcf_files


@dataclass(frozen=True)
class Exported:
    path: Path
    """The file to open."""
    twin: str
    """Which twin it holds: `refit` or `current`."""
    files: list[str]


def export(record: Record, out: Path, format: str = "mjcf") -> Exported:
    twin, which = best_twin(record)
    contents = mjcf_files(record, twin)
    write_folder(out, contents)
    return Exported(out / next(iter(contents)), which, list(contents))
