"""A LeRobot dataset's joint logs: `action` is the target, and `observation.state` the measured joint."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from dworld_cli.formats import limits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import validated
from dworld_cli.formats.errors import BadInput, naming
from dworld_cli.formats.importers.lerobot_units import MotorColumn, conversions
from dworld_cli.formats.importers.log_names import SPELLED_OUT, Log, Names
from dworld_cli.formats.records.logs import Trial
from dworld_cli.formats.storage import files

ACTION, STATE = "action", "observation.state"
_COLUMNS = [ACTION, STATE, "timestamp", "episode_index"]
_NOT_POSITIONS = {"vel", "eff", "effort", "torque", "tau", "current", "load", "force", "temp", "temperature"}


class _Feature(BaseModel):
    names: list[str] | list[list[str]] | dict[str, list[str]] | None = None


class _Features(BaseModel):
    action: _Feature
    state: _Feature = Field(alias="observation.state")


class _Info(BaseModel):
    robot_type: str | None = None
    features: _Features


def read_lerobot(folder: Path, names: Names, units: Sequence[str] = ()) -> Log:
    """One trial for each episode, of format v2 or v3. `units` are as for `--units`."""
    source = folder / "meta" / "info.json"
    if not source.is_file():
        raise BadInput(f"{folder}: a folder must be a LeRobot dataset, and this one has no meta/info.json")
    info = validated(_Info, files.read_text(source), source)
    table = _frames(folder)
    found: dict[str, dict[str, MotorColumn]] = {ACTION: {}, STATE: {}}
    ignored = []
    for feature, channels in found.items():
        with naming(f"{source}: field features.{feature}.names"):
            described = info.features.action if feature == ACTION else info.features.state
            for label, values in zip(
                _labels(described, table[feature].shape[1]), table[feature].T, strict=True
            ):
                if not (joint := (motor := _motor(label)) and names.joint(motor)):
                    ignored.append(label)
                elif joint in channels:
                    raise BadInput(f"{channels[joint].label} and {label} both stand for the joint {joint}")
                else:
                    channels[joint] = MotorColumn(motor, joint, names.joints[joint], values)
    columns = {}
    with naming(folder):
        for joint in sorted(found[ACTION].keys() - found[STATE].keys()):
            raise BadInput(f"{ACTION} has the joint {joint}, and {STATE} does not")
        scales, notes = conversions(list(found[STATE].values()), info.robot_type or "", units)
        for joint, scale in scales.items():
            columns[f"{joint}.pos"] = scale(found[STATE][joint].values)
            if action := found[ACTION].get(joint):
                if action.model.servo is None:
                    raise BadInput(
                        f"its actions are positions, and the model has no position servo on {joint}"
                    )
                columns[f"{joint}.target"] = action.model.servo.control(scale(action.values))
    episodes, name = table["episode_index"][:, 0], folder.absolute().name
    whole = Trial(
        name, np.arange(len(episodes)), table["timestamp"][:, 0].astype(float), dict(sorted(columns.items()))
    )
    parts = zip(np.unique(episodes), whole.grouped(episodes), strict=True)
    trials = [Trial(f"{name}, episode {n:.0f}", np.arange(len(t.time)), t.time, t.columns) for n, t in parts]
    return Log(trials, ignored, notes)


def _motor(label: str) -> str:
    """The motor whose position an entry is; empty for its velocity, effort and the like."""
    motor, ending = re.fullmatch(r"(.*?)(?:[._]([^._]*))?", label, re.DOTALL).groups("")  # type: ignore[union-attr]
    ending = SPELLED_OUT.get(ending.casefold(), ending.casefold())
    return "" if ending in _NOT_POSITIONS else motor if ending == "pos" else label


def _frames(folder: Path) -> dict[str, Array]:
    """(rows, width) for each column."""
    import pyarrow
    import pyarrow.parquet

    if not (paths := sorted(folder.glob("data/**/*.parquet"))):
        raise BadInput(f"{folder}: has no data/*/*.parquet files")
    table: dict[str, Array] = {}
    try:
        total = done = 0
        for path in paths:
            total += pyarrow.parquet.read_metadata(path).num_rows
            limits.require(total, limits.LOG_ROWS, f"{folder}: rows")
        for path in paths:
            file, first = pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False), done
            for batch in file.iter_batches(2**14, columns=_COLUMNS, use_threads=False):
                for name in _COLUMNS:
                    values = _matrix(batch[name])
                    for row in np.argwhere(~np.isfinite(values))[:1, 0]:
                        raise BadInput(
                            f"{path}: row {done - first + row}: column {name}: not a finite number"
                        )
                    if name not in table:
                        table[name] = np.empty((total, values.shape[1]), values.dtype)
                    if values.shape[1] != table[name].shape[1]:
                        raise BadInput(f"{path}: column {name}: has another width than in {paths[0]}")
                    table[name][done : done + len(batch)] = values
                done += len(batch)
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, TypeError) as error:
        raise BadInput(f"{path}: not a whole Parquet file of frames: {error}") from error
    if not table:
        raise BadInput(f"{folder}: has no frames")
    return table


def _matrix(column: Any) -> Array:
    if hasattr(column, "value_lengths") and len(column.value_lengths().unique()) > 1:
        raise ValueError("its rows differ in length")
    flat = column.flatten() if hasattr(column, "value_lengths") else column
    numbers = flat.to_numpy(zero_copy_only=False)
    return np.array(numbers, np.promote_types(numbers.dtype, np.float32)).reshape(len(column), -1)


def _labels(feature: _Feature, width: int) -> list[str]:
    """Entries without names go by their numbers, which `--map` can rename."""
    listed = feature.names or [str(i) for i in range(width)]
    labels = [
        str(n) for part in (listed.values() if isinstance(listed, dict) else listed) for n in np.ravel(part)
    ]
    if len(labels) != width:
        raise BadInput("does not match the data's width")
    return labels
