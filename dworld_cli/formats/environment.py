"""An exported environment: its task, the belief that it draws from, and the recorded actions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt

from dworld_cli.formats import arrays
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Document, Model
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.settings import Settings


class Goal(Model):
    goal: list[Predicate] = Field(min_length=1)


class Environment(Document):
    """Stands beside `twin.json`, whose state is the start, and `robot.json`."""

    kind: Literal["environment"] = "environment"
    task: str = ""
    goal: list[Predicate] = Field(min_length=1)
    belief: dict[str, tuple[float, float]]
    """The interval from which each parameter is drawn."""
    joints: list[float]
    """The robot at the start, in the order of its profile."""
    targets: list[float]
    steps: PositiveInt
    """After which an episode is truncated."""
    settings: Settings = Settings()


@dataclass(frozen=True, eq=False)
class Demonstration:
    targets: Array
    """(T, joints) as the robot was sent them, one row each control period."""

    def encode(self) -> bytes:
        return arrays.pack("demonstration", Model(), {"targets": self.targets})

    @classmethod
    def parse(cls, content: bytes, source: Path) -> Self:
        return cls(arrays.unpack(content, "demonstration", Model, source)[1].take("targets", None, None))
