"""What successful episodes have taught: bodies, recipes and skills. Every change is a new version."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from dworld_cli.formats.document import Document, Model
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.storage.folders import holding
from dworld_cli.formats.storage.home import home

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]{1,80}$")]


class Value(Model):
    value: float
    interval: tuple[float, float]
    unit: str = ""
    provenance: Literal["measured", "seen", "assumed"]
    """Identified by a refit to the robot's motion; estimated from the cameras; or a prior."""
    evidence: str = ""


class Body(Model):
    category: str
    colour: str = ""
    values: dict[str, Value]
    """By the parameter's name without the body's: `thickness`."""
    mjcf: str
    """The body alone, as last recorded."""
    episodes: list[str]


class Recipe(Model):
    task: str
    goal: list[Predicate]
    chunks: list[str]
    """The labels of the chunks that did it."""
    steps: str = ""
    """The same goal in words that the built-in planner knows, where there are such."""
    episodes: list[str]


class Script(Model):
    """A script that a model wrote. The harness keeps it as text; only an agent's sandbox runs it."""

    role: Literal["sense", "plan"]
    task: str
    script: str
    episodes: list[str]


class Library(Document):
    kind: Literal["library"] = "library"
    version: int = 0
    change: str = ""
    """What made this version."""
    bodies: dict[Name, Body] = {}
    recipes: dict[Name, Recipe] = {}
    skills: dict[Name, Script] = {}

    @property
    def empty(self) -> bool:
        return not (self.bodies or self.recipes or self.skills)


def folder() -> Path:
    return home() / "library"


def load_library(version: int | Literal["latest"] = "latest") -> Library:
    """Version 0 is the empty library."""
    newest = max((int(path.stem) for path in folder().glob("*.json") if path.stem.isdecimal()), default=0)
    version = newest if version == "latest" else version
    if version > newest:
        raise BadInput(f"{folder()}: the library has versions 0 to {newest}, and no version {version}")
    return Library.load(_file(version)) if version else Library()


def save_version(library: Library, change: str) -> Library:
    """Call it inside `changing`."""
    saved = library.replace(version=library.version + 1, change=change)
    saved.save(_file(saved.version))
    return saved


@contextmanager
def changing() -> Iterator[Library]:
    """The latest version, while no other command can add one."""
    with holding(folder(), wait_s=math.inf):
        yield load_library()


def _file(version: int) -> Path:
    return folder() / f"{version:04d}.json"
