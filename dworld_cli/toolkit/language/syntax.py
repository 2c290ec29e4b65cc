"""What a task says, before anything is known of the scene."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from dworld_cli.toolkit.language.lexicon import Rank


class Spatial(Enum):
    IN = auto()
    ON = auto()
    FROM = auto()
    """In or on."""
    HOLDING = auto()
    UNDER = auto()
    BESIDE = auto()
    BETWEEN = auto()
    SIDEWAYS = auto()
    MIDDLE = auto()
    NEAREST = auto()
    FARTHEST = auto()
    TO = auto()
    """In, on or beside, as suits the thing."""
    THERE = auto()
    """Where the last thing went."""


@dataclass(frozen=True)
class Relation:
    kind: Spatial
    anchors: tuple["Phrase", ...] = ()
    side: Rank | None = None
    """For `SIDEWAYS`."""
    negated: bool = False


@dataclass(frozen=True)
class Phrase:
    """A referring expression: "both small red blocks in the bowl"."""

    text: str = field(default="", compare=False)
    nouns: tuple[str, ...] = ()
    """The last is the head, in the singular. With none, it is the noun that was said last."""
    colours: tuple[str, ...] = ()
    other_than: tuple[str, ...] = ()
    """Colours that it does not have."""
    shapes: tuple[str, ...] = ()
    ranks: tuple[Rank, ...] = ()
    words: tuple[str, ...] = ()
    """Its adjectives and nouns as they were said, any ending of which may be a thing's name."""
    part: str = ""
    """A control or a cavity. The rest then describes the thing that has it."""
    part_ranks: tuple[Rank, ...] = ()
    relations: tuple[Relation, ...] = ()
    excepted: tuple["Phrase", ...] = ()
    plural: bool = False
    count: int | None = None
    definite: bool = True
    """No more things may fit than it counts."""
    bare: bool = field(default=False, compare=False)
    """It has no determiner of its own."""
    other: bool = False
    """It leaves out what the task has spoken of."""
    pronoun: bool = False

    def nested(self) -> Iterator["Phrase"]:
        """Itself, and every phrase in it."""
        yield self
        for inner in (*(anchor for each in self.relations for anchor in each.anchors), *self.excepted):
            yield from inner.nested()


@dataclass(frozen=True)
class Turn:
    angle: float
    """[rad] from where a knob first stood; anticlockwise, for one who faces it, is positive."""
    either_way: bool = False
    """The words leave the direction open."""
    or_to_its_stop: bool = False


ON, OFF = Turn(math.pi / 2, True, True), Turn(-0.75 * math.pi, True, True)
"""A valve opens anticlockwise, unless it turns only the other way. How far open it stands is not known."""


class Compound(Enum):
    """Commands whose skills depend on the scene."""

    MOVE = auto()
    TOWER = auto()
    REMOVE = auto()


@dataclass(frozen=True)
class Command:
    action: str | Compound
    """The name of a skill, or else a compound."""
    things: tuple[Phrase, ...]
    target: Phrase | None = None
    destination: Relation | None = None
    arm: str = ""
    """The name of an arm, or "other"."""
    among: Phrase | None = None
    """What a list of things was announced as: "three blocks: red, green, blue"."""
    hands: int | None = None
    """With how many arms."""
    turn: Turn | None = None

    def phrases(self) -> Iterator[Phrase]:
        anchors = self.destination.anchors if self.destination else ()
        for phrase in filter(None, (self.among, *self.things, self.target, *anchors)):
            yield from phrase.nested()


@dataclass(frozen=True)
class Clause:
    text: str
    readings: tuple[tuple[Command, ...], ...]
    """Each way in which the grammar allows it to be read. The scene decides."""
    waits: bool = False
    """Whether the task says that it comes after the clause before it."""
    foremost: bool = False
    """Whether it ends in "first"."""
