"""Motion logs as CSV, the way spreadsheets and scripts save them."""

import math
import re
from pathlib import Path

import numpy as np

from dworld_cli.formats.errors import BadInput, naming, unknown
from dworld_cli.formats.importers import motive
from dworld_cli.formats.importers.csv_table import Layout, first_lines, read_cells
from dworld_cli.formats.importers.log_names import Log, Names
from dworld_cli.formats.records.logs import JOINT, POSE, TWIST, Trial

_DEGREE = math.pi / 180
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_LENGTHS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_ANGLES = {"rad": 1.0, "radians": 1.0, "deg": _DEGREE, "degrees": _DEGREE, "°": _DEGREE}
_EFFORTS = {"n": 1.0, "nm": 1.0, "n m": 1.0}
_HEADING = re.compile(r"#?\s*(.*?)\s*(?:[\[(]([^\[(]*)[\])])?", re.DOTALL)


def read_csv(path: Path, names: Names) -> Log:
    """One trial for each label in the column `trial`."""
    lines = first_lines(path)
    if export := motive.find_export(lines):
        return motive.read_motive(path, *export, names)
    layout, header = _find_header(lines, path)
    places, factors, ignored = {}, {}, []
    for i, heading in enumerate(header):
        with naming(f"{path}: row {layout.header_row}: column {heading.strip()!r}"):
            column = _column(heading, names)
            if column and column[0] in places:
                raise BadInput(f"there are two columns {column[0]}")
        if column:
            places[column[0]], factors[column[0]] = i, column[1]
        elif heading.strip():
            ignored.append(heading.strip())
    cells = read_cells(path, layout, places, label="trial")
    values = dict(sorted(cells.numbers.items()))
    for name, factor in factors.items():
        values[name] *= factor
    time, numbers = values.pop("time"), values.pop("trial", None)
    whole = Trial(path.name, cells.rows, time, values)
    if numbers is None:
        return Log([whole], ignored)
    if "" in cells.labels:
        raise BadInput(f"{path}: row {cells.rows[numbers == cells.labels['']][0]}: column trial is empty")
    parts = zip(cells.labels, whole.grouped(numbers), strict=True)
    return Log([part.named(f"{path.name}, trial {label}") for label, part in parts], ignored)


def _heading(cell: str) -> tuple[str, str]:
    """`Time [ms]` -> `Time`, `ms`."""
    name, unit = _HEADING.fullmatch(cell.strip()[:200]).groups("")  # type: ignore[union-attr]
    return name, unit.strip()


def _find_header(lines: dict[str, list[list[str]]], path: Path) -> tuple[Layout, list[str]]:
    for number, cuts in enumerate(zip(*lines.values(), strict=True), 1):
        for delimiter, cells in zip(lines, cuts, strict=True):
            headings = [_heading(cell)[0] for cell in cells]
            if "time" in map(str.casefold, headings) and any("." in heading for heading in headings):
                width = 1 + max(i for i, cell in enumerate(cells) if cell.strip())
                return Layout(delimiter, number, width), cells[:width]
    raise BadInput(
        f"{path}: found no header. It needs a column `time` and columns such as `JOINT.pos` or `BODY.x`, "
        "separated by commas, semicolons or tabs"
    )


def _column(cell: str, names: Names) -> tuple[str, float] | None:
    """The column's name as the model spells it and its factor to SI units; None for one without meaning."""
    heading, unit = _heading(cell)
    owner, _, quantity = heading.rpartition(".")
    quantity = quantity.casefold()
    if not owner:
        return (
            (quantity, _factor(unit, _SECONDS if quantity == "time" else {}))
            if quantity in ("time", "trial")
            else None
        )
    if quantity in JOINT and (name := names.target(owner) if quantity == "target" else names.joint(owner)):
        units = _joint_units(name, quantity, names)
    elif quantity in POSE + TWIST and (name := names.body(owner)):
        units = {"q": {}, "v": _rates(_LENGTHS), "w": _rates(_ANGLES)}.get(quantity[0], _LENGTHS)
    else:
        return None
    return f"{name}.{quantity}", _factor(unit, units)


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
