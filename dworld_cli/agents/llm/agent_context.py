"""What one agent has during one call: the situation, its workspace, and whoever answers for it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from dworld_cli.agents.llm.backends.model_backend import ModelBackend, seconds_left
from dworld_cli.agents.llm.sandbox import workspace
from dworld_cli.agents.llm.sandbox.run import CommandResult, ResourceLimits, run
from dworld_cli.agents.llm.transcript import AGENTS
from dworld_cli.checks.situation import Situation
from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput, Stopped
from dworld_cli.formats.records.journal import JOURNAL, SETUP
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.settings import Settings

GIVEN = "given"
"""The folder beside the workspaces in which the harness leaves files. It never writes in a workspace."""
NOTES, NOTES_CHARACTERS = "notes.md", 6000


@dataclass(frozen=True)
class AgentContext:
    name: str
    """`sense`, `plan`, or a sub-agent's."""
    situation: Situation
    backend: ModelBackend
    variables: dict[str, str] = field(default_factory=dict)
    """For the environment of its commands."""
    dismissed: threading.Event = field(default_factory=threading.Event)
    """Set when the call ends, so that work in other threads asks the model nothing more."""
    consult: Callable[[str], str] | None = None
    """Puts a question to Sense."""
    split: Callable[[list[str]], tuple[Twin, str]] | None = None
    """Runs a sub-agent for each assignment; returns their merged twin and a report."""

    @property
    def folder(self) -> Path:
        """The record's."""
        return self.situation.record.folder

    @property
    def settings(self) -> Settings:
        return self.situation.settings

    def place(self, name: str) -> Path:
        """A folder under the record's `agents`. A record from elsewhere could link it to anywhere."""
        path = self.folder.resolve() / AGENTS / name
        if path.resolve() != path:
            raise BadInput(f"{path}: is behind a link; an agent's folder must lie in its record")
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot make {path}: {error.strerror}") from error
        return path

    def seconds_left(self) -> float:
        if self.dismissed.is_set():
            raise Stopped(Status.STOPPED, f"{self.name}'s work is no longer needed")
        return seconds_left(self.backend, self.situation.record, self.settings)

    def run(self, command: str) -> CommandResult:
        """It may read what the journal lists, and nothing else that someone has put in the record."""
        folder = self.folder.resolve()
        listed = [file.name for entry in self.situation.entries for file in entry.files.values()]
        readable = [folder / name for name in (SETUP, JOURNAL, "assets", *listed)]
        readable += [self.place(name) for name in (GIVEN, "sense", "plan")]
        seconds = min(self.settings.command_timeout_s, self.seconds_left())
        variables = {"DWORLD_RECORD": str(folder), **self.variables}
        return run(command, self.place(self.name), ResourceLimits(seconds=seconds), readable, variables)

    def read(self, name: str, limit: int = limits.JSON_BYTES) -> bytes:
        """A file in this agent's workspace or in one beside it."""
        own = self.place(self.name)
        return workspace.read(own, name, limit, within=own.parent)

    def read_twin(self, name: str) -> Twin:
        twin = Twin.parse(self.read(name), name)
        assets = Path(name).parent / "assets"
        return twin.with_assets(
            {
                asset: self.read(str(assets / stored), limits.ASSET_BYTES)
                for asset, stored in twin.assets.items()
            }
        )

    def notes(self, agent: str) -> str:
        """The end of an agent's notes; empty if it keeps none."""
        try:
            return self.read(f"../{agent}/{NOTES}").decode(errors="replace")[-NOTES_CHARACTERS:].strip()
        except BadInput:
            return ""
