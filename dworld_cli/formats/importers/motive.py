"""Rigid bodies from a CSV export of OptiTrack's Motive."""

from itertools import zip_longest
from pathlib import Path

import numpy as np

from dworld_cli.formats.errors import BadInput, naming, unknown
from dworld_cli.formats.importers.csv_table import Layout, read_cells
from dworld_cli.formats.importers.log_names import Log, Names, UpAxis
from dworld_cli.formats.records.logs import POSE, Trial

_METRES = {"meters": 1.0, "centimeters": 0.01, "millimeters": 0.001}
_QUANTITIES = {("position", axis): axis for axis in "xyz"} | {
    ("rotation", axis): f"q{axis}" for axis in "wxyz"
}
BRIDGED_ROWS = 3
"""A recording is cut where more frames than this were not tracked."""


def find_export(lines: dict[str, list[list[str]]]) -> tuple[str, list[list[str]]] | None:
    """The delimiter, and the header's rows down to the one that starts with `Frame`, if this is such a file."""
    for delimiter, rows in lines.items():
        firsts = ["".join(row[:1]).strip().casefold() for row in rows]
        if "format version" in firsts and "frame" in firsts:
            return delimiter, [[cell.strip() for cell in row] for row in rows[: firsts.index("frame") + 1]]
    return None


def read_motive(path: Path, delimiter: str, header: list[list[str]], names: Names) -> Log:
    """One trial for each stretch in which all of the model's bodies were tracked."""
    first = next(row for row in header if row and row[0].casefold() == "format version")
    settings = {key.casefold(): value for key, value in zip(first[::2], first[1::2], strict=False)}
    with naming(path):
        if (turns := settings.get("rotation type", "Quaternion")).casefold() != "quaternion":
            raise BadInput(f"Rotation Type is {turns}; export it again with Quaternion")
        if (unit := settings.get("length units", "").casefold()) not in _METRES:
            raise unknown("Length Units", unit, _METRES)
        places, ignored = _columns([row for row in header[header.index(first) + 1 :] if any(row)], names)
    cells = read_cells(path, Layout(delimiter, len(header), len(header[-1])), {"time": 1} | places, gaps=True)
    # A lost body has empty cells, or all zeros.
    tracked = np.all([np.isfinite(values) for values in cells.numbers.values()], axis=0)
    for body in {name.rpartition(".")[0] for name in places}:
        parts = [cells.numbers[name] for q in POSE[3:] if (name := f"{body}.{q}") in places]
        tracked &= np.any(parts, axis=0) if parts else True
    if not tracked.any():
        raise BadInput(f"{path}: has no frame in which all of its rigid bodies were tracked")
    columns = {
        name: cells.numbers[name] * (_METRES[unit] if name.rpartition(".")[2] in POSE[:3] else 1)
        for name in sorted(places)
    }
    whole = Trial(path.name, cells.rows, cells.numbers["time"], columns).only(tracked)
    period = np.nanmedian(np.diff(cells.numbers["time"])) if tracked.sum() > 1 else np.inf
    cuts = np.diff(whole.time, prepend=whole.time[0]) > (BRIDGED_ROWS + 1.5) * period
    lost = [f"{path.name}: left out {(~tracked).sum()} frames without tracking"] * (not tracked.all())
    return Log(whole.grouped(np.cumsum(cuts)), ignored, lost, UpAxis.Y)


def _columns(header: list[list[str]], names: Names) -> tuple[dict[str, int], list[str]]:
    """The place of each pose column, and the markers and bodies that the model does not have."""
    if len(header) < 4:
        raise BadInput("lacks Motive's rows of types and names; export it again with header information")
    places: dict[str, int] = {}
    ignored, strangers = dict[str, None](), []
    described = zip_longest(header[0], header[1], header[-2], header[-1], fillvalue="")
    for i, (kind, name, measure, axis) in list(enumerate(described))[2:]:
        quantity, body = _QUANTITIES.get((measure.casefold(), axis.casefold())), None
        if kind.casefold() == "rigid body":
            try:
                body = names.body(name)
            except BadInput as error:
                strangers.append(error)
        if body and quantity:
            if places.setdefault(f"{body}.{quantity}", i) != i:
                raise BadInput(f"two rigid bodies stand for {body}")
        elif name and not body:
            ignored[name] = None
    if not places:
        raise (
            strangers[0]
            if strangers
            else BadInput("holds no rigid body; export it again with Rigid Bodies on")
        )
    return places, list(ignored)
