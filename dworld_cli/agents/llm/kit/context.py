"""The record that a command in the sandbox is about."""

import itertools
import os
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.document import revalidated
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin

D = TypeVar("D", Twin, Decision)


def given(name: str, kind: type[D]) -> D | None:
    """A file that the harness has left for the agents."""
    path = Path(os.environ["DWORLD_RECORD"], "agents", "given", f"{name}.json")
    return kind.load(path) if path.exists() else None


class ShellCommand:
    """What the kit's functions share while one command runs. Each command is a process of its own."""

    def __init__(self) -> None:
        self.images = itertools.count(1)
        """Numbers the images that it shows."""

    @cached_property
    def situation(self) -> Situation:
        record = Record(Path(os.environ["DWORLD_RECORD"]))
        if os.environ.get("DWORLD_ON_DRAFT") and (draft := given("draft", Twin)):
            from dworld_cli.agents.llm.speculative_planning import OnDraft

            return OnDraft(record, draft)
        return Situation(record)


COMMAND = ShellCommand()


def now() -> Situation:
    return COMMAND.situation


def save(document: Twin | Decision) -> None:
    """Write twin.json or decision.json in your workspace. The command then returns its check as well."""
    revalidated(document, Twin if isinstance(document, Twin) else Decision)
    document.save(Path.home() / f"{document.kind}.json")
    print(f"[saved {document.kind}.json]")
