"""A record from a user's model and motion logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dworld_cli.checks.identification import log_validation
from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.importers.lerobot import Units, read_lerobot
from dworld_cli.formats.importers.log_csv import read_csv
from dworld_cli.formats.mjcf import load_spec, mjcf_errors
from dworld_cli.formats.records.journal import Record, Setup, require_unused
from dworld_cli.formats.records.logs import Logs, Trial
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.bundle import bundle


@dataclass(frozen=True)
class Imported:
    record: Record
    trials: list[Trial]
    ignored: list[str]
    """Headings of the columns that mean nothing to dworld."""


def import_logs(folder: Path, model: Path, sources: Sequence[Path], units: Units | None = None) -> Imported:
    """`sources` are CSV files and LeRobot datasets; `units` is that of a dataset's arm joints."""
    require_unused(folder)
    if units and not all(source.is_dir() for source in sources):
        raise BadInput("--units is for LeRobot datasets; in a CSV file, head a column like `elbow.pos [deg]`")
    spec = load_spec(model)
    with mjcf_errors(model):
        compiled = spec.compile()
        mjcf, assets = bundle(spec)
    names = log_validation.loggable(compiled)
    trials: list[Trial] = []
    ignored: set[str] = set()
    for source in sources:
        read, unused = (
            (read_lerobot(source, names, units), []) if source.is_dir() else read_csv(source, names)
        )
        if not any(trial.columns for trial in read):
            raise BadInput(f"{source}: has no column such as JOINT.pos or BODY.x")
        trials += [log_validation.checked(trial, compiled) for trial in read]
        ignored.update(unused)
        limits.require(sum(len(trial.time) for trial in trials), limits.LOG_ROWS, "rows in all logs")
    twin = Twin(mjcf=mjcf).with_assets(assets)
    record = Record.create(folder, Setup(source="logs"), "log", twin=twin, logs=Logs(trials))
    return Imported(record, trials, sorted(ignored))
