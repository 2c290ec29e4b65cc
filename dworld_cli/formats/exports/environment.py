"""An exported environment: its task, the belief that it draws from, and the recorded actions."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt

from dworld_cli.formats import arrays
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Document, Model, validated
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.robot import Camera
from dworld_cli.formats.settings import Settings
from dworld_cli.formats.storage import files


class Goal(Model):
    goal: list[Predicate] = Field(min_length=1)


def read_goal(text: str) -> list[Predicate]:
    """From `--goal`: a predicate or a list of them, as JSON or in a file whose name ends in .json."""
    source: object = "--goal"
    if text.casefold().endswith(".json"):
        source, text = text, files.read_text(Path(text))
    written = files.parse_json(text, source)
    return validated(
        Goal, json.dumps({"goal": written if isinstance(written, list) else [written]}), source
    ).goal


class Environment(Document):
    """Stands beside `twin.json`, whose state is the start, and `robot.json`."""

    kind: Literal["environment"] = "environment"
    task: str = ""
    names: dict[str, list[str]] = {}
    """The bodies that words of the task mean, where geometry cannot tell."""
    goal: list[Predicate] = Field(min_length=1)
    belief: dict[str, tuple[float, float]]
    """The interval from which each parameter is drawn."""
    joints: list[float]
    """The robot at the start, in the order of its profile."""
    targets: list[float]
    steps: PositiveInt
    """After which an episode is truncated."""
    settings: Settings = Settings()
    cameras: dict[str, Camera] = {}
    """As they were calibrated and as they reported their lenses. By default the profile's."""


class Variation(Model):
    """How far each episode in a twin is drawn from the twin as it is. Every draw is uniform."""

    parameters: bool = True
    """Whether sizes, masses and frictions are drawn from the measured belief."""
    shift_m: float = Field(default=0.05, ge=0, le=1)
    """How far each loose thing is moved along x and along y."""
    turn_rad: float = Field(default=0.5, ge=0, le=3.15)
    """How far it is turned about the vertical."""
    joints_rad: float = Field(default=0.03, ge=0, le=1)
    """How far each joint of the robot starts from its place."""
    light: float = Field(default=0.25, ge=0, le=0.9)
    """The share by which each camera's brightness changes. Its colour changes by a fifth of that."""
    camera_m: float = Field(default=0.005, ge=0, le=0.5)
    """How far each camera is moved along each axis."""
    camera_rad: float = Field(default=0.015, ge=0, le=1)
    """How far it is turned about each."""

    @classmethod
    def none(cls) -> Self:
        return cls(parameters=False, shift_m=0, turn_rad=0, joints_rad=0, light=0, camera_m=0, camera_rad=0)


@dataclass(frozen=True, eq=False)
class Demonstration:
    targets: Array
    """(T, joints) as the robot was sent them, one row each control period."""

    def encode(self) -> bytes:
        return arrays.pack("demonstration", Model(), {"targets": self.targets})

    @classmethod
    def parse(cls, content: bytes, source: Path) -> Self:
        return cls(arrays.unpack(content, "demonstration", Model, source)[1].take("targets", None, None))
