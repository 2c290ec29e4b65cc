"""What a refit found, and where a record keeps what its offline stages found."""

from typing import Literal

from dworld_cli.formats.document import Document, Model
from dworld_cli.formats.records.journal import Entry, Record
from dworld_cli.formats.records.reports import JointScan, Scan
from dworld_cli.formats.records.twin import Twin

Verdict = Literal["identified", "at its bound", "only in combination", "not identified"]


class Fitted(Model):
    before: float
    after: float
    interval: tuple[float, float]
    """About two standard errors each way, with the other parameters free."""
    unit: str = ""
    verdict: Verdict


class Score(Model):
    """One error, before and after, on the data that was fitted or on data that the fit did not see."""

    measure: str
    held_out: bool
    count: int
    """Chunks, trials or windows behind it."""
    before: float | None
    """Null if the simulation diverged."""
    after: float | None


class Refit(Document):
    kind: Literal["refit"] = "refit"
    structure: str
    """Of the twin that was refitted."""
    improved: bool
    """False when nothing better was found, and the twin's values were kept."""
    parameters: dict[str, Fitted]
    scores: list[Score]
    evaluations: int
    notes: list[str] = []
    misfit: str | None = None
    """If even the best values do not explain the data: the error that is left, and the likely cause."""


def scan_in(record: Record, entry: Entry) -> Scan | JointScan | None:
    """The entry's scan, of either kind."""
    if "joint" in entry.files:
        return record.read(entry.files["joint"], JointScan)
    return record.read(entry.files["scan"], Scan) if "scan" in entry.files else None


def latest_refit(record: Record) -> tuple[Refit, Twin] | None:
    """The last refit and its twin, unless the scene has been reconstructed since."""
    if (entry := record.latest("refit")) is None:
        return None
    report = record.read(entry.files["refit"], Refit)
    if report.structure != record.current("twin", Twin).structure:
        return None
    return report, record.read(entry.files["refitted"], Twin)


def best_twin(record: Record) -> tuple[Twin, Literal["refit", "current"]]:
    """The refitted twin if there is one, with any later state and revisions; else the current one."""
    current = record.current("twin", Twin)
    if (found := latest_refit(record)) is None:
        return current, "current"
    _, refitted = found
    last = max(i for i, entry in enumerate(record.entries) if "refit" in entry.files)
    fitted_from = next(entry.files["twin"] for entry in record.entries[last::-1] if "twin" in entry.files)
    then = record.read(fitted_from, Twin).values
    since = {name: p for name, p in current.parameters.items() if p.value != then.get(name)}
    return refitted.replace(state=current.state, parameters=refitted.parameters | since), "refit"
