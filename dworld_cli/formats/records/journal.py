"""An episode's folder: what it was started with, an append-only journal, and the files that it lists."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, Self, TypeVar

from pydantic import Field, model_validator

from dworld_cli.formats import limits
from dworld_cli.formats.document import Document, Model
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.policy import PolicySetup
from dworld_cli.formats.records.outcomes import StageOutcome, Status
from dworld_cli.formats.settings import Settings, StoredSettings
from dworld_cli.formats.storage import files
from dworld_cli.formats.storage.folders import LOCK, holding, remove_if_empty
from dworld_cli.formats.storage.memo import Memo

if TYPE_CHECKING:
    from dworld_cli.formats.records.motion_trail import Trail

JOURNAL, SETUP, TRAIL = "journal.json", "episode.json", "running.jsonl"
RESERVED = re.compile(r"(journal|episode)\.json|running\.jsonl|preview\.jpg|\d{3,}-.*|\..*|assets|agents")
"""The names that a record's folder may come to hold."""
_STARTING = ".starting"
"""Marks a folder from before its first file until it has a journal."""
_FIRST_FILES = re.compile(
    r"episode\.json|000-\w+\.(json|h5)|assets(/[0-9a-f]{16})?|.*\.partial|\.starting|\.lock"
)

Stage = Literal[
    "observe", "sense", "check", "plan", "revise", "gate", "intent", "splice", "execute", "operator",
    "stop", "scan", "refit", "log",
]  # fmt: skip
OFFLINE = ("scan", "refit")
"""The stages that may come at any time, and are no part of a round."""


class Setup(Document):
    """Fixed when the folder is started. It holds nothing of the simulator's scene or seed."""

    kind: Literal["episode"] = "episode"
    source: Literal["robot", "rgbd", "logs"] = "robot"
    task: str = ""
    names: dict[Annotated[str, Field(pattern=r"\w")], list[str]] = {}
    """The bodies that the user means by words of the task."""
    link: str = ""
    """Where the robot is: `sim:HANDLE` or a URL."""
    sense: str = "builtin"
    plan: str = "builtin"
    policy: PolicySetup | None = None
    """A learned policy that goes before Plan."""
    settings: StoredSettings = Settings()


def parse_names(assignments: list[str]) -> dict[str, list[str]]:
    """From `WORD=BODY` texts."""
    names: dict[str, list[str]] = {}
    for assignment in assignments:
        word, _, body = (part.strip() for part in assignment.partition("="))
        if not (body and any(map(str.isalnum, word))):
            raise BadInput(f"the name {assignment!r}: expected WORD=BODY, such as mug=blue_cup")
        names.setdefault(word, []).append(body)
    return names


class File(Model):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    hash: str


class Entry(Model):
    stage: Stage
    outcome: StageOutcome | Status = StageOutcome.NONE
    """What the next step depends on; for `stop`, the episode's status."""
    detail: str = ""
    files: dict[str, File] = {}
    """By role: `observation`, `twin`, `decision`, `candidate`, `verdict`, `motion` and so on."""
    seconds: float = 0.0
    motion_s: float = 0.0

    @model_validator(mode="after")
    def _outcome_fits(self) -> Self:
        if self.outcome not in list(Status if self.stage == "stop" else StageOutcome):
            raise ValueError(f"'{self.outcome}' is no outcome of {self.stage}")
        return self

    @property
    def calls_plan(self) -> bool:
        """Whether it is a planning call, which a listed chunk does without."""
        return self.stage == "plan" and self.outcome != StageOutcome.LISTED

    @property
    def splices(self) -> bool:
        """Whether it lets a further chunk into the motion of the intent before it."""
        return self.stage == "splice" and self.outcome == StageOutcome.PASSED


class Journal(Document):
    kind: Literal["journal"] = "journal"
    entries: list[Entry] = []


class Stored(Protocol):
    def encode(self) -> bytes: ...

    @classmethod
    def parse(cls, content: bytes, source: Path, /) -> Self: ...


S = TypeVar("S", bound=Stored)


class Record:
    """An open folder. Files are read on first use, and checked against the journal's hashes."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise BadInput(f"{folder}: no such record folder")
        # In the sandbox a record can be read, but its folder cannot be listed.
        if not (folder / JOURNAL).exists() and unbegun(folder):
            raise BadInput(f"{folder}: nothing has been recorded in it yet; start again in the same folder")
        self.folder = folder
        self.setup = Setup.load(folder / SETUP)
        self.entries = Journal.load(folder / JOURNAL).entries
        self._read: dict[str, Any] = {}
        self.memo = Memo()
        self._started = time.perf_counter()
        self._locked = False

    @classmethod
    def create(cls, folder: Path, setup: Setup, stage: Stage, detail: str = "", **stored: Stored) -> Self:
        """Start a folder with its first entry. The journal comes last: until then it counts as unused."""
        require_unused(folder)
        existed = folder.exists()
        with holding(folder):
            require_unused(folder)
            _clear(folder)
            try:
                files.write_bytes(folder / _STARTING, b"")
                setup.save(folder / SETUP)
                entry = Entry(stage=stage, detail=detail, files=_store(folder, 0, stored))
                Journal(entries=[entry]).save(folder / JOURNAL)
            except BaseException:
                if unbegun(folder):
                    _clear(folder)
                    (folder / LOCK).unlink(missing_ok=True)
                    if not existed:
                        remove_if_empty(folder)
                raise
            (folder / _STARTING).unlink()
        return cls(folder)

    def latest(self, role: str) -> Entry | None:
        """The last entry with a file in this role."""
        return next((entry for entry in reversed(self.entries) if role in entry.files), None)

    def during(self, intent: int) -> list[Entry]:
        """What follows an intent: its splices, and then its motion if that was recorded."""
        splices = list(takewhile(lambda entry: entry.stage == "splice", self.entries[intent + 1 :]))
        return splices + [e for e in self.entries[intent + 1 + len(splices) :][:1] if "motion" in e.files]

    def current(self, role: str, kind: type[S]) -> S:
        if (entry := self.latest(role)) is None:
            raise BadInput(f"{self.folder}: has no {role} yet")
        return self.read(entry.files[role], kind)

    def read(self, file: File, kind: type[S]) -> S:
        if file.name not in self._read:
            path = self.folder / file.name
            content = files.read_bytes(path, limits.ARRAY_BYTES)
            stored = kind.parse(content, path)
            if files.digest(content) != file.hash:
                raise BadInput(f"{path}: changed since it was recorded (field hash in {JOURNAL} differs)")
            self._read[file.name] = stored.located(self.folder) if isinstance(stored, Document) else stored
        return self._read[file.name]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder for one stage, and start that stage's clock."""
        if self._locked:
            self._started = time.perf_counter()
            yield
            return
        with holding(self.folder):
            self.entries = Journal.load(self.folder / JOURNAL).entries
            self._locked, self._started = True, time.perf_counter()
            try:
                if (self.folder / TRAIL).exists():
                    self._take_up()
                yield
            finally:
                self._locked = False

    @property
    def trail(self) -> "Trail":
        from dworld_cli.formats.records.motion_trail import Trail

        return Trail(self.folder / TRAIL)

    def _take_up(self) -> None:
        """List what a command that was killed in mid-chunk had heard from the robot."""
        last = max(index for index, entry in enumerate(self.entries) if entry.stage != "splice")
        if found := self.trail.motion(last):
            motion, seconds = found
            self.append("execute", StageOutcome.UNOBSERVED, motion.stopped, seconds, motion=motion)
        self.trail.remove()

    def append(
        self,
        stage: Stage,
        outcome: StageOutcome | Status = StageOutcome.NONE,
        detail: str = "",
        motion_s: float = 0.0,
        **stored: Stored,
    ) -> Entry:
        """Write each file under its role, then list them. Call it inside `writing`."""
        listed = _store(self.folder, len(self.entries), stored)
        self._read |= {file.name: stored[role] for role, file in listed.items()}
        started, self._started = self._started, time.perf_counter()
        seconds = round(self._started - started, 4)
        entry = Entry(
            stage=stage, outcome=outcome, detail=detail, files=listed, seconds=seconds, motion_s=motion_s
        )
        Journal(entries=[*self.entries, entry]).save(self.folder / JOURNAL)
        self.entries = [*self.entries, entry]
        if "motion" in stored:
            self.trail.remove()
        return entry


def _store(folder: Path, index: int, stored: dict[str, Stored]) -> dict[str, File]:
    listed = {}
    for role, item in stored.items():
        suffix = "json" if isinstance(item, Document) else "h5"
        path, content = folder / f"{index:03d}-{role}.{suffix}", item.encode()
        if isinstance(item, Document):
            item.save(path)
        else:
            files.write_bytes(path, content)
        listed[role] = File(name=path.name, hash=files.digest(content))
    return listed


def unbegun(folder: Path) -> bool:
    """Whether the folder holds only what a start leaves if it is killed before its first entry."""
    if (folder / _STARTING).exists():
        return all(_FIRST_FILES.fullmatch(path.relative_to(folder).as_posix()) for path in folder.rglob("*"))
    return all(path.name == LOCK or path.match(files.PARTIAL) for path in folder.iterdir())


def _clear(folder: Path) -> None:
    """Of an unbegun folder. In reverse order, files go before their folder and the mark after them."""
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.name != LOCK:
            (path.rmdir if path.is_dir() else path.unlink)()


def require_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and unbegun(folder)):
        raise BadInput(f"{folder}: already exists and is not an empty folder")
