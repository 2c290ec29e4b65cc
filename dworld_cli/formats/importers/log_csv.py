"""Motion logs as CSV, the way spreadsheets and scripts save them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from dworld_cli.formats.errors import BadInput, naming, unknown
from dworld_cli.formats.importers import motive
from dworld_cli.formats.importers.csv_table import Layout, first_lines, read_cells
from dworld_cli.formats.importers.log_names import SPELLED_OUT, Log, Names
from dworld_cli.formats.records.logs import JOINT, POSE, TWIST, Trial

_DEGREE = math.pi / 180


def _spellings(factors: dict[str, float]) -> dict[str, float]:
    return {word: factor for words, factor in factors.items() for word in words.split()}


_SECONDS = _spellings(
    {"s sec seconds": 1.0, "ms milliseconds": 1e-3, "us \u03bcs microseconds": 1e-6, "ns nanoseconds": 1e-9}
)
_LENGTHS = _spellings(
    {"m metres meters": 1.0, "cm centimetres centimeters": 0.01, "mm millimetres millimeters": 0.001}
)
_ANGLES = _spellings({"rad radians": 1.0, "deg degrees °": _DEGREE})
_CLOCKS = ("time", "timestamp", "t")
"""The first of these that a file has is its time."""
_EFFORTS = {"n": 1.0, "nm": 1.0, "n m": 1.0}
_HEADING = re.compile(r"#?\s*(.*?)\s*(?:[\[(]([^\[(]*)[\])])?", re.DOTALL)


@dataclass(frozen=True)
class _Column:
    name: str
    """As the model spells it."""
    units: dict[str, float]
    """Those that suit it, with their factors to SI units."""

    def unit_from(self, option: str) -> str:
        """The unit that one `--units` gives this column, if any."""
        pattern, _, word = (part.strip().casefold() for part in option.rpartition("="))
        owner = self.name.casefold().rpartition(".")[0] or self.name
        meant = not pattern or any(fnmatchcase(name, pattern) for name in (owner, self.name.casefold()))
        return next((unit for unit in (word, f"{word}/s") if meant and unit in self.units), "")


def read_csv(path: Path, names: Names, units: Sequence[str] = ()) -> Log:
    """One trial for each label in the column `trial`. `units` are as for `--units`."""
    lines = first_lines(path)
    if export := motive.find_export(lines):
        if units:
            raise BadInput(f"{path}: a Motive export states its own units; drop --units")
        return motive.read_motive(path, *export, names)
    layout, header = _find_header(lines, path, names)
    places, factors, ignored, columns, unitless = {}, {}, [], [], set()
    for i, (cell, heading, unit) in enumerate(header):
        with naming(f"{path}: row {layout.header_row}: column {cell!r}"):
            if not (column := _column(heading, names)):
                ignored += [cell] * bool(cell)
                continue
            if column.name in places:
                raise BadInput(f"there are two columns {column.name}")
            unit = unit or next(filter(None, map(column.unit_from, reversed(units))), "")
            places[column.name], factors[column.name] = i, _factor(unit, column.units)
        columns.append(column)
        unitless |= set() if unit else {column.name}
    for option in units:
        if not any(column.unit_from(option) for column in columns):
            raise BadInput(
                f"--units {option}: suits no column of {path}. Give degrees or radians for hinges, mm, cm or m "
                "for slides and bodies, or ms, us or ns for time; alone or as NAME=UNIT"
            )
    cells = read_cells(path, layout, places, label="trial")
    values = dict(sorted(cells.numbers.items()))
    for name, factor in factors.items():
        values[name] *= factor
    time, numbers = values.pop("time"), values.pop("trial", None)
    whole = Trial(path.name, cells.rows, time, values)
    if numbers is None:
        return Log([whole], ignored, unitless=frozenset(unitless))
    if "" in cells.labels:
        raise BadInput(f"{path}: row {cells.rows[numbers == cells.labels['']][0]}: column trial is empty")
    parts = zip(cells.labels, whole.grouped(numbers), strict=True)
    trials = [part.named(f"{path.name}, trial {label}") for label, part in parts]
    return Log(trials, ignored, unitless=frozenset(unitless))


def _heading(cell: str) -> tuple[str, str]:
    """`Time [ms]` -> `Time`, `ms`."""
    name, unit = _HEADING.fullmatch(cell.strip()[:200]).groups("")  # type: ignore[union-attr]
    return name, unit.strip()


def _find_header(
    lines: dict[str, list[list[str]]], path: Path, names: Names
) -> tuple[Layout, list[tuple[str, str, str]]]:
    """For each cell of the header: its text, its name after `--map`, and its unit."""
    for number, cuts in enumerate(zip(*lines.values(), strict=True), 1):
        for delimiter, cells in zip(lines, cuts, strict=True):
            header = [
                (cell.strip(), names.column(name), unit) for cell in cells for name, unit in [_heading(cell)]
            ]
            headings = [heading.casefold() for _, heading, _ in header]
            clock = next((headings.index(name) for name in _CLOCKS if name in headings), None)
            if clock is not None and any("." in heading for heading in headings):
                header[clock] = header[clock][0], "time", header[clock][2]
                width = 1 + max(i for i, cell in enumerate(cells) if cell.strip())
                return Layout(delimiter, number, width), header[:width]
    raise BadInput(
        f"{path}: found no header. It needs a column `time` and columns such as `JOINT.pos` or `BODY.x`, "
        "separated by commas, semicolons or tabs. Rename others as in --map stamp=time --map 'q_*=joint*.pos'"
    )


def _column(heading: str, names: Names) -> _Column | None:
    """None for one without meaning."""
    owner, _, quantity = heading.rpartition(".")
    quantity = SPELLED_OUT.get(quantity.casefold(), quantity.casefold())
    if not owner:
        units = _SECONDS if quantity == "time" else {}
        return _Column(quantity, units) if quantity in ("time", "trial") else None
    if quantity in JOINT and (name := names.target(owner) if quantity == "target" else names.joint(owner)):
        units = _joint_units(name, quantity, names)
    elif quantity in POSE + TWIST and (name := names.body(owner)):
        units = {"q": {}, "v": _rates(_LENGTHS), "w": _rates(_ANGLES)}.get(quantity[0], _LENGTHS)
    else:
        return None
    return _Column(f"{name}.{quantity}", units)


def _joint_units(name: str, quantity: str, names: Names) -> dict[str, float]:
    if (joint := names.joints.get(name) or names.joints.get(names.actuators[name])) is None:
        return _EFFORTS
    units = _ANGLES if joint.hinge else _LENGTHS
    if quantity != "target":
        return units if quantity == "pos" else _rates(units)
    if joint.servo is None:
        return _rates(units) | _EFFORTS | units
    # A control such as 0 to 255 is no angle or length.
    return units if np.allclose((joint.servo.ratio, joint.servo.offset), (1, 0)) else {}


def _rates(units: dict[str, float]) -> dict[str, float]:
    return {f"{unit}/s": factor for unit, factor in units.items()}


def _factor(unit: str, units: dict[str, float]) -> float:
    if unit and unit.casefold() not in units:
        raise unknown("unit for this column,", unit, units)
    return units.get(unit.casefold(), 1.0)
