"""How the interval of each parameter changed as the measurements came in."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.identification.scan import scan
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.progress import progress
from dworld_cli.formats.records.refit import Refit, scan_in
from dworld_cli.formats.records.reports import JointScan, Scan
from dworld_cli.formats.records.twin import Twin

MOST_PARAMETERS, MOST_SCANS = 6, 5
"""Scanned for the page. Each scan replays every chunk since the reconstruction, for each value."""


@dataclass(frozen=True)
class Span:
    label: str
    low: float
    high: float
    value: float
    prior: bool = False


@dataclass(frozen=True)
class Narrowing:
    name: str
    unit: str
    spans: list[Span]

    def place(self, value: float) -> float:
        """In percent of the axis that the spans share."""
        ends = [end for span in self.spans for end in (span.low, span.high, span.value)]
        return 100 * (value - min(ends)) / (max(ends) - min(ends) or 1)


def narrowing(record: Record, scanning: bool) -> list[Narrowing]:
    """From the record's own scans and refits, and with `scanning` from new scans after its chunks."""
    names = _worth_scanning(Situation(record)) if scanning else []
    ran = [i for i, entry in enumerate(record.entries) if "execution" in entry.files]
    due = {ran[i] for i in np.linspace(0, len(ran) - 1, min(len(ran), MOST_SCANS)).round().astype(int)}
    spans: dict[str, list[Span]] = defaultdict(list)
    units: dict[str, str] = {}
    for index, number in enumerate(progress(record.setup, record.entries).rounds_of_entries):
        for name, unit, span in _spans(record, index, number, names if index in due else []):
            spans[name].append(span)
            units[name] = unit
    return [
        Narrowing(name, units[name], spans[name])
        for name in dict.fromkeys([*names, *spans])
        if not all(span.prior for span in spans[name])
    ]


def _spans(record: Record, index: int, number: int, names: list[str]) -> Iterator[tuple[str, str, Span]]:
    entry, situation = record.entries[index], Situation(record, index + 1)
    if entry.stage in ("sense", "log"):
        label = f"Sense, round {number}" if situation.robot else "as imported"
        for name, prior in situation.current.parameters.items():
            yield name, prior.unit, Span(label, *prior.range, prior.value, prior=True)
    reports: dict[str, Scan | JointScan] = {}
    if present := [name for name in names if name in situation.current.parameters]:
        reports[f"after round {number}"] = scan(situation, present)
    if recorded := scan_in(record, entry):
        reports[recorded.kind.replace("_", " ")] = recorded
    for label, report in reports.items():
        for name, found in report.parameters.items():
            yield name, found.unit, Span(label, *found.interval, found.value)
    if "refit" in entry.files:
        for name, fitted in record.read(entry.files["refit"], Refit).parameters.items():
            if name not in situation.current.parameters:
                yield name, fitted.unit, Span("as written", fitted.before, fitted.before, fitted.before, True)
            yield name, fitted.unit, Span("refit", *fitted.interval, fitted.after)


def _worth_scanning(situation: Situation) -> list[str]:
    """Revised parameters, then those of the bodies that were handled: measured ones first, widest first."""
    twins: list[Twin] = [ran.twin for ran in situation.history]
    handled = {body for ran in situation.history for body in ran.chunk.declared}
    ranks = {}
    for twin in twins:
        for name, parameter in twin.parameters.items():
            (low, high), fitted = parameter.range, parameter.provenance == "fitted"
            if low < high and (fitted or name.partition(".")[0] in handled):
                width = (high - low) / (abs(low) + abs(high)) if low * high > 0 else 0
                ranks[name] = (not fitted, parameter.provenance == "prior", -width)
    return sorted(ranks, key=ranks.__getitem__)[:MOST_PARAMETERS]
