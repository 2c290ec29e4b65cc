"""A LeRobot dataset's joint logs: `action` is the target, and `observation.state` the measured joint."""

import math
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from dworld_cli.formats import files, limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import validated
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.records.logs import Names, Trial, spelled

Units = Literal["degrees", "percent", "radians"]
_FEATURES = {"action": "target", "observation.state": "pos"}
_SERVO_STEP = 360 / 4095
"""One encoder step of an SO arm's servo, in degrees."""


class _Feature(BaseModel):
    names: list[str] | list[list[str]] | dict[str, list[str]] | None = None


class _Info(BaseModel):
    features: dict[str, _Feature]


def read_lerobot(folder: Path, names: Names, units: Units | None) -> list[Trial]:
    """One trial for each episode. With no `units`, the arm's joints must look like degrees."""
    source = folder / "meta" / "info.json"
    if not source.is_file():
        raise BadInput(f"{folder}: a folder must be a LeRobot dataset, and this one has no meta/info.json")
    info = validated(_Info, files.read_text(source), source)
    table = _frames(folder)
    columns: dict[str, Array] = {}
    for feature, quantity in _FEATURES.items():
        joints = _joints(info, feature, names, source)
        if table[feature].shape[1:] != (len(joints),):
            raise BadInput(f"{source}: field features.{feature}.names: does not match the data's width")
        columns |= {f"{joint}.{quantity}": table[feature][:, i] for i, joint in enumerate(joints)}
    if units is None:
        _require_degrees({name: values for name, values in columns.items() if not _is_gripper(name)}, folder)
    columns = {name: _in_si(name, columns[name], units or "degrees", names) for name in sorted(columns)}
    trials = []
    for episode in np.unique(table["episode_index"]):
        own = np.flatnonzero(table["episode_index"] == episode)
        parts = {name: values[own] for name, values in columns.items()}
        label = f"{folder.absolute().name}, episode {episode:.0f}"
        trials.append(Trial(label, np.arange(len(own)), table["timestamp"][own], parts))
    return trials


def _frames(folder: Path) -> dict[str, Array]:
    import pyarrow
    import pyarrow.parquet

    parts: dict[str, list[Array]] = {name: [] for name in (*_FEATURES, "timestamp", "episode_index")}
    if not (paths := sorted(folder.glob("data/**/*.parquet"))):
        raise BadInput(f"{folder}: has no data/*/*.parquet files")
    rows = 0
    for path in paths:
        try:
            file = pyarrow.parquet.ParquetFile(path)
            limits.require(rows := rows + file.metadata.num_rows, limits.LOG_ROWS, f"{folder}: rows")
            table = file.read(columns=list(parts))
            for name, found in parts.items():
                found.append(np.array(table[name].to_pylist(), float))
                for row in np.argwhere(~np.isfinite(found[-1]))[:1, 0]:
                    raise BadInput(f"{path}: row {row}: column {name}: not a finite number")
                if found[-1].shape[1:] != found[0].shape[1:]:
                    raise BadInput(f"{path}: column {name}: has another width than in {paths[0]}")
        except (pyarrow.ArrowException, OSError, KeyError, ValueError, TypeError) as error:
            raise BadInput(f"{path}: not a whole Parquet file of frames: {error}") from error
    return {name: np.concatenate(found) for name, found in parts.items()}


def _joints(info: _Info, feature: str, names: Names, source: Path) -> list[str]:
    listed = info.features.get(feature, _Feature()).names
    if not listed:
        raise BadInput(f"{source}: field features.{feature}.names: missing")
    flat = np.concatenate(
        [np.ravel(part) for part in (listed.values() if isinstance(listed, dict) else listed)]
    )
    with naming(f"{source}: field features.{feature}.names"):
        return [spelled(name.removesuffix(".pos"), "joint", names.joints) for name in flat.tolist()]


def _is_gripper(column: str) -> bool:
    return column.rpartition(".")[0].casefold().endswith("gripper")


def _require_degrees(columns: dict[str, Array], folder: Path) -> None:
    """A dataset does not state its units, and LeRobot records degrees or -100 to 100 by a setting."""
    largest = max((float(np.abs(values).max()) for values in columns.values()), default=math.inf)
    doubt = ""
    if largest < 2 * math.pi:
        doubt = "no joint passes 6.3, as with radians"
    elif largest == 100:
        doubt = "the joints stop at exactly 100, as with percent of their range"
    elif largest < 100:
        for name, values in columns.items():
            gaps = np.diff(np.unique(values))
            step = float(np.quantile(gaps, 0.2)) if len(gaps) > 20 and name.endswith(".pos") else 0.0
            on_grid = step > 0.03 and np.mean(np.abs(gaps / step - np.rint(gaps / step)) < 0.05) > 0.9
            if on_grid and abs(step / _SERVO_STEP - max(1, round(step / _SERVO_STEP))) > 0.02:
                doubt = (
                    f"{name} moves in steps of {step:.4f}, and a servo's step is {_SERVO_STEP:.4f} degrees"
                )
    if doubt:
        raise BadInput(f"{folder}: may not be in degrees: {doubt}. Give --units degrees, percent or radians")


def _in_si(column: str, values: Array, units: Units, names: Names) -> Array:
    if units == "radians":
        return values
    if units == "degrees" and not _is_gripper(column):
        return np.radians(values)
    low, high = names.joints[joint := column.rpartition(".")[0]]
    if low == high:
        raise BadInput(
            f"the model's joint {joint} needs a range, since the dataset gives it as a share of that"
        )
    return low + (high - low) * (values / 100 if _is_gripper(column) else (values + 100) / 200)
