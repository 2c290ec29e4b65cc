"""A record's entries, grouped into rounds, with what the agents said in each."""

from dataclasses import dataclass, field

from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.journal import OFFLINE, Entry, Record
from dworld_cli.formats.records.progress import progress
from dworld_cli.formats.records.twin import Twin


@dataclass(frozen=True)
class RoundEntry:
    index: int
    """In the journal."""
    entry: Entry
    detail: str
    words: list[str]
    """An agent's own."""


@dataclass(frozen=True)
class Round:
    number: int | None
    """None for work outside the loop: an import, or a scan or refit after the last round."""
    title: str
    steps: list[RoundEntry] = field(default_factory=list)


def rounds(record: Record) -> list[Round]:
    entries, numbers = record.entries, progress(record.setup, record.entries).rounds_of_entries
    last = max((i for i, entry in enumerate(entries) if entry.stage not in OFFLINE), default=-1)
    found: list[Round] = []
    for index, entry in enumerate(entries):
        number = numbers[index] if record.setup.source == "robot" and index <= last else None
        title = f"Round {number}" if number else "Import" if index <= last else "Afterwards"
        if not found or found[-1].title != title:
            found.append(Round(number, title))
        if detail := _detail(record, index):
            found[-1].steps.append(RoundEntry(index, entry, detail, _words(record, entry)))
    return found


def _detail(record: Record, index: int) -> str:
    """Empty for an intent that the next entry reports on."""
    entry = record.entries[index]
    if entry.stage == "intent":
        reported = any("motion" in following.files for following in record.during(index))
        return "" if reported else f"{entry.detail}; nothing was recorded of how far it got"
    return entry.detail or f"recorded {', '.join(entry.files)}"


def _words(record: Record, entry: Entry) -> list[str]:
    said = []
    if entry.stage == "sense":
        twin = record.read(entry.files["twin"], Twin)
        said = [twin.notes, *(f"{name}: {thing.note}" for name, thing in twin.things.items() if thing.note)]
    elif entry.stage == "plan" and (decision := record.read(entry.files["decision"], Decision)).chunk:
        said = [decision.notes, *(f"{c.field}: {c.reason} ({c.evidence})" for c in decision.revisions)]
    return [text for text in said if text.strip()]
