"""A record from a user's model and motion logs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dworld_cli.checks.identification import log_validation, missing_data
from dworld_cli.checks.identification.log_validation import FEWEST_ROWS, Notes
from dworld_cli.checks.identification.pose_conventions import PoseConvention, QuaternionOrder, convention_of
from dworld_cli.formats import limits
from dworld_cli.formats.errors import naming
from dworld_cli.formats.importers.lerobot import read_lerobot
from dworld_cli.formats.importers.log_csv import read_csv
from dworld_cli.formats.importers.log_names import Log, UpAxis, renames_of
from dworld_cli.formats.mjcf import load_spec, mjcf_errors
from dworld_cli.formats.records.journal import Record, Setup, require_unused
from dworld_cli.formats.records.logs import Logs, Trial
from dworld_cli.formats.records.twin import Twin
from dworld_cli.twin.bundle import bundle
from dworld_cli.twin.log_replay.transmissions import Transmissions


@dataclass(frozen=True)
class LogOptions:
    """What the logs cannot say of themselves, as the command's options give it."""

    units: Sequence[str] = ()
    renames: Sequence[str] = ()
    holds: Sequence[str] = ()
    up: UpAxis | None = None
    quaternion: QuaternionOrder | None = None


@dataclass(frozen=True)
class Imported:
    record: Record
    trials: list[Trial]
    ignored: list[str]
    """Headings of the columns that mean nothing to dworld."""
    notes: list[str]
    """What was converted, assumed or left out."""


def import_logs(
    folder: Path, model: Path, sources: Sequence[Path], options: LogOptions | None = None
) -> Imported:
    """`sources` are CSV files and LeRobot datasets."""
    require_unused(folder)
    options = options or LogOptions()
    twin, transmissions = model_as_twin(model)
    names = log_validation.loggable(transmissions, renames_of(options.renames))
    held = missing_data.held_joints(transmissions.model, options.holds)
    trials: list[Trial] = []
    ignored: set[str] = set()
    notes: Notes = {}
    for source in sources:
        log = (read_lerobot if source.is_dir() else read_csv)(source, names, options.units)
        log = replace(log, trials=[replace(trial, held=held) for trial in log.trials])
        trials += _usable(source, log, transmissions, options, notes)
        ignored.update(log.ignored)
        limits.require(sum(len(trial.time) for trial in trials), limits.LOG_ROWS, "rows in all logs")
    missing_data.require_a_pose(transmissions, trials)
    record = Record.create(folder, Setup(source="logs"), "log", twin=twin, logs=Logs(trials))
    return Imported(record, trials, sorted(ignored), [*notes, *missing_data.remarks(transmissions, trials)])


def model_as_twin(model: Path) -> tuple[Twin, Transmissions]:
    spec = load_spec(model)
    with mjcf_errors(model):
        compiled = spec.compile()
        mjcf, assets = bundle(spec, compiled)
    return Twin(mjcf=mjcf).with_assets(assets), Transmissions(compiled)


def _usable(
    source: Path, log: Log, transmissions: Transmissions, options: LogOptions, notes: Notes
) -> list[Trial]:
    """The log's trials, checked and in the model's conventions."""
    notes |= dict.fromkeys(log.notes)
    short = [trial for trial in log.trials if len(trial.time) < FEWEST_ROWS]
    if len(short) == len(log.trials):
        raise short[0].error(0, f"a trial needs at least {FEWEST_ROWS} rows")
    if short:
        more = f" and {len(short) - 1} more" * (len(short) > 1)
        notes[f"left out {short[0].source}{more}, with fewer than {FEWEST_ROWS} rows"] = None
    trials = [
        log_validation.checked(trial, transmissions, notes, log.unitless, source.is_dir())
        for trial in log.trials
        if len(trial.time) >= FEWEST_ROWS
    ]
    unitless = all(f"{body}.x" in log.unitless for body in trials[0].bodies)
    with naming(source):
        convention = convention_of(trials, transmissions, log.up, options.up, options.quaternion, unitless)
    if str(convention) != str(PoseConvention()):
        notes[f"{source.name}: poses read as with {convention}"] = None
    trials = [convention.applied(trial) for trial in trials]
    for trial in trials:
        log_validation.require_possible_speeds(trial)
    return [log_validation.with_usual_twists(trial, notes) for trial in trials]
