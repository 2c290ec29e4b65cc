"""Motion logs as CSV, the way spreadsheets and scripts save them."""

import csv
import io
import math
import re
from pathlib import Path

import numpy as np

from dworld_cli.formats import files, limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, naming, unknown
from dworld_cli.formats.records.logs import JOINT, POSE, TWIST, Names, Trial, spelled

_DEGREE = math.pi / 180
_LENGTHS, _ANGLES = {"m": 1.0, "cm": 0.01, "mm": 0.001}, {"rad": 1.0, "deg": _DEGREE, "°": _DEGREE}
_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, **_LENGTHS, **_ANGLES}
_UNITS |= {f"{unit}/s": factor for unit, factor in (_LENGTHS | _ANGLES).items()}
_HEADING = re.compile(r"#?\s*(.*?)\s*(?:[\[(]([^\[(]*)[\])])?", re.DOTALL)
_TITLE_LINES = 50


def read_csv(path: Path, names: Names) -> tuple[list[Trial], list[str]]:
    """The file's trials, and the headings of the columns that were ignored."""
    text = files.read_text(path, limits.ARRAY_BYTES // 2)
    limits.require(text.count("\n"), limits.LOG_ROWS, f"{path}: rows")
    header_row, header, rows, cells = _table(text, path)
    found: dict[str, tuple[int, float]] = {}
    ignored = []
    for i, heading in enumerate(header):
        with naming(f"{path}: row {header_row}: column {heading.strip()!r}"):
            column = _column(heading, names)
            if column and column[0] in found:
                raise BadInput(f"there are two columns {column[0]}")
        if column:
            found[column[0]] = i, column[1]
        elif heading.strip():
            ignored.append(heading.strip())

    labels = np.full(len(rows), "")
    if "trial" in found:
        at = found.pop("trial")[0]
        labels = np.array([line[at].strip() for line in cells])
        if (labels == "").any():
            raise BadInput(f"{path}: row {rows[labels == ''][0]}: column trial is empty")
    written = {name: [line[i] for line in cells] for name, (i, _) in found.items()}
    _require_one_decimal_mark(written, rows, path)
    values = {name: _numbers(written[name], rows, name, path) * factor for name, (_, factor) in found.items()}
    time, trials = values.pop("time"), []
    _, first, number = np.unique(labels, return_index=True, return_inverse=True)
    groups = np.split(np.argsort(number, kind="stable"), np.cumsum(np.bincount(number))[:-1])
    for own in (groups[i] for i in np.argsort(first)):
        source = f"{path.name}, trial {labels[own[0]]}" if labels[own[0]] else path.name
        trials.append(
            Trial(source, rows[own], time[own], {name: values[name][own] for name in sorted(values)})
        )
    return trials, ignored


def _heading(cell: str) -> tuple[str, str]:
    """`Time [ms]` -> `Time`, `ms`."""
    name, unit = _HEADING.fullmatch(cell.strip()[:200]).groups("")  # type: ignore[union-attr]
    return name, unit.strip()


def _table(text: str, path: Path) -> tuple[int, list[str], Array, list[list[str]]]:
    """The header with its row, and the other rows that are not empty with theirs."""
    lines = io.StringIO(text, newline="").readlines()
    try:
        start, delimiter = _find_header(lines, path)
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        header, rows, cells = next(reader), [], []
        while not header[-1].strip():
            header.pop()
        for line in reader:
            # A spreadsheet's #N/A is a faulty row, not a comment.
            comment = line and line[0].startswith("# " if len(line) >= len(header) else "#")
            if comment or not "".join(line).strip():
                continue
            if len(line) < len(header) or "".join(line[len(header) :]).strip():
                problem = f"has {len(line)} cells, but the header has {len(header)}"
                raise BadInput(f"{path}: row {start + reader.line_num}: {problem}")
            rows.append(start + reader.line_num)
            cells.append(line)
    except csv.Error as error:
        raise BadInput(f"{path}: not a CSV file: {error}") from error
    if not rows:
        raise BadInput(f"{path}: has a header but no rows")
    return start + 1, header, np.array(rows), cells


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t":
            headings = [
                _heading(cell)[0]
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if "time" in map(str.casefold, headings) and any("." in heading for heading in headings):
                return number, delimiter
    raise BadInput(
        f"{path}: found no header. It needs a column `time` and columns such as `JOINT.pos` or `BODY.x`, "
        "separated by commas, semicolons or tabs"
    )


def _column(cell: str, names: Names) -> tuple[str, float] | None:
    """The column's name as the model spells it and its factor to SI units; None for one without meaning."""
    heading, unit = _heading(cell)
    owner, _, quantity = heading.rpartition(".")
    quantity = quantity.casefold()
    if not owner and quantity in ("time", "trial"):
        name = quantity
    elif owner and quantity in JOINT:
        name = f"{spelled(owner, 'joint', names.joints)}.{quantity}"
    elif owner and quantity in POSE + TWIST:
        name = f"{spelled(owner, 'free body', names.bodies)}.{quantity}"
    else:
        return None
    if unit and unit.casefold() not in _UNITS:
        raise unknown("unit", unit, _UNITS)
    return name, _UNITS.get(unit.casefold(), 1.0)


def _require_one_decimal_mark(written: dict[str, list[str]], rows: Array, path: Path) -> None:
    """With both marks about, one of them may group thousands, and a number could be read two ways."""
    joined = "".join("".join(cells) for cells in written.values())
    if "," in joined and "." in joined:
        rare = min(",.", key=joined.count)
        name, i = next((name, i) for name, cells in written.items() for i, c in enumerate(cells) if rare in c)
        raise BadInput(
            f"{path}: row {rows[i]}: column {name}: {written[name][i]!r}: the file mixes decimal commas "
            "and points; use one of them, and no thousands separators"
        )


def _numbers(cells: list[str], rows: Array, name: str, path: Path) -> Array:
    def number(cell: str) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            return math.nan

    values = np.fromiter(map(number, cells), float, len(cells))
    for i in np.flatnonzero(~np.isfinite(values))[:1]:
        problem = (
            f"{cells[i][:40]!r} is not a finite number" if cells[i].strip() else "is empty, a gap in the log"
        )
        raise BadInput(f"{path}: row {rows[i]}: column {name}: {problem}")
    return values
