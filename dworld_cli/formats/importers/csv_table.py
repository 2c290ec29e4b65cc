"""Numbers from a CSV file, read a block at a time so that its text is never all in memory."""

import csv
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.storage import files

DELIMITERS = ",;\t"
TITLE_LINES = 50
"""The header is looked for in so many lines."""
_BLOCK_CELLS = 200_000


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_row: int
    """The last line before the data, counted from 1."""
    width: int


@dataclass(frozen=True, eq=False)
class Cells:
    rows: Array
    """(N,) the line that each was on."""
    numbers: dict[str, Array]
    labels: dict[str, int]
    """The texts of the label column, with the number that stands for each in `numbers`."""


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with files.reading(path, limits.ARRAY_BYTES), path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except csv.Error as error:
        raise BadInput(f"{path}: not a CSV file: {error}") from error


def first_lines(path: Path) -> dict[str, list[list[str]]]:
    """The cells of the lines that may hold a header, as each delimiter cuts them."""
    with _opened(path) as file:
        lines = list(islice(file, TITLE_LINES))
        return {
            mark: [next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for line in lines]
            for mark in DELIMITERS
        }


def read_cells(
    path: Path, layout: Layout, columns: Mapping[str, int], label: str = "", gaps: bool = False
) -> Cells:
    """`columns` gives each wanted column's place. With `gaps`, an empty or missing cell is NaN and no fault."""
    with _opened(path) as file:
        most = sum(1 for _ in islice(file, layout.header_row, None))
        limits.require(most, limits.LOG_ROWS, f"{path}: rows")
        file.seek(0)
        rows, numbers = np.empty(most, int), {name: np.empty(most) for name in columns}
        lines, count, marks, labels = _lines(file, layout, path, gaps), 0, _DecimalMarks(), dict[str, int]()
        while block := list(islice(lines, 1 + _BLOCK_CELLS // layout.width)):
            here, count = slice(count, count + len(block)), count + len(block)
            rows[here] = [row for row, _ in block]
            for name, i in columns.items():
                cells = [line[i] for _, line in block]
                if name == label:
                    numbers[name][here] = [labels.setdefault(cell.strip(), len(labels)) for cell in cells]
                else:
                    marks.see(cells, rows[here], name)
                    numbers[name][here] = _numbers(cells, rows[here], f"column {name}", path, gaps)
            marks.require_one(path)
    if not count:
        raise BadInput(f"{path}: has a header but no rows")
    return Cells(rows[:count], {name: values[:count] for name, values in numbers.items()}, labels)


def _lines(file: TextIO, layout: Layout, path: Path, gaps: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are neither empty nor comments."""
    start, width = layout.header_row, layout.width
    reader = csv.reader(islice(file, start, None), delimiter=layout.delimiter, skipinitialspace=True)
    for line in reader:
        # A spreadsheet's #N/A is a faulty row, not a comment.
        comment = line and line[0].startswith("# " if len(line) >= width else "#")
        if comment or not any(map(str.strip, line)):
            continue
        line += [""] * (width - len(line) if gaps else 0)
        if len(line) < width or "".join(line[width:]).strip():
            problem = f"has {len(line)} cells, but the header has {width}"
            raise BadInput(f"{path}: row {start + reader.line_num}: {problem}")
        yield start + reader.line_num, line


class _DecimalMarks:
    """With both marks about, one of them may group thousands, and a number could be read two ways."""

    def __init__(self) -> None:
        self._counts, self._first = {",": 0, ".": 0}, dict[str, str]()

    def see(self, cells: list[str], rows: Array, name: str) -> None:
        joined = "".join(cells)
        for mark in self._counts:
            self._counts[mark] += joined.count(mark)
            if self._counts[mark] and mark not in self._first:
                i = next(i for i, cell in enumerate(cells) if mark in cell)
                self._first[mark] = f"row {rows[i]}: column {name}: {cells[i]!r}"

    def require_one(self, path: Path) -> None:
        if all(self._counts.values()):
            raise BadInput(
                f"{path}: {self._first[min(self._counts, key=self._counts.__getitem__)]}: the file mixes "
                "decimal commas and points; use one of them, and no thousands separators"
            )


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _numbers(cells: list[str], rows: Array, column: str, path: Path, gaps: bool) -> Array:
    values = np.fromiter(map(_number, cells), float, len(cells))
    for i in np.flatnonzero(~np.isfinite(values)):
        if cells[i].strip():
            raise BadInput(f"{path}: row {rows[i]}: {column}: {cells[i][:40]!r} is not a finite number")
        if not gaps:
            raise BadInput(f"{path}: row {rows[i]}: {column}: is empty, a gap in the log")
    return values
