"""From the names in a log to the joints, actuators and bodies of a model."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records.logs import JOINT, POSE, TWIST, ServoMapping, Trial

_ROLES = {"main", "follower", "arm"}
"""Words that LeRobot puts before a motor's name to say which arm it is of."""
SPELLED_OUT = {"position": "pos", "velocity": "vel"}


class UpAxis(StrEnum):
    Z = "z"
    Y = "y"
    X = "x"
    MINUS_Z = "-z"
    MINUS_Y = "-y"


@dataclass(frozen=True)
class Log:
    """What a reader found in one file or dataset."""

    trials: list[Trial]
    ignored: list[str]
    """Headings of the columns that mean nothing to dworld."""
    notes: list[str] = field(default_factory=list)
    """What was converted or left out."""
    up: UpAxis = UpAxis.Z
    """The usual one in this format."""
    unitless: frozenset[str] = frozenset()
    """The columns for which neither the log nor an option gives a unit."""


@dataclass(frozen=True)
class LoggableJoint:
    hinge: bool
    range: tuple[float, float] | None
    servo: ServoMapping | None


@dataclass(frozen=True)
class Names:
    """What a model offers to log. Each method gives the model's name for the log's, or None to leave it out."""

    joints: dict[str, LoggableJoint]
    """Hinges and slides."""
    actuators: dict[str, str]
    """With the first joint that each moves, if that has a name."""
    bodies: list[str]
    """Those with a free joint."""
    renames: Sequence[tuple[str, str]] = ()
    """Of `--map`: the log's name and the model's, each with at most one `*`."""

    def joint(self, name: str) -> str | None:
        """An actuator's name stands for its joint."""
        found = self._spelled(name, "joint", self.joints, [a for a, joint in self.actuators.items() if joint])
        return found if found is None or found in self.joints else self.actuators[found]

    def target(self, name: str) -> str | None:
        return self._spelled(name, "joint", self.joints, self.actuators)

    def body(self, name: str) -> str | None:
        return self._spelled(name, "free body", self.bodies)

    def column(self, heading: str) -> str:
        """The heading after those renames that give a whole column, such as `q_*=joint*.pos` or `stamp=time`."""
        return _renamed(heading, [pair for pair in self.renames if _is_column(pair[1])])

    def _spelled(self, name: str, what: str, *groups: Collection[str]) -> str | None:
        if not (name := _renamed(name, [pair for pair in self.renames if not _is_column(pair[1])])):
            return None
        for key in (str, str.casefold, _words, lambda text: sorted(set(_words(text)) - _ROLES)):
            for group in groups:
                if len(alike := [other for other in group if key(other) == key(name)]) == 1:
                    return alike[0]
        valid = {other for group in groups for other in group}
        raise BadInput(
            f"{unknown(what, name, valid)}. Rename it with --map {name}=NAME, or drop it with --map {name}="
        )


def _is_column(name: str) -> bool:
    owner, _, quantity = name.rpartition(".")
    return quantity in (JOINT + POSE + TWIST + ("*",) if owner else ("time", "trial"))


def _renamed(name: str, renames: Sequence[tuple[str, str]]) -> str:
    for old, new in renames:
        if match := re.fullmatch("(.*)".join(map(re.escape, old.split("*", 1))), name, re.IGNORECASE):
            return new.replace("*", match[1], 1) if match.groups() else new
    return name


def _words(name: str) -> list[str]:
    """`left/Joint_1` -> left, joint, 1."""
    return re.findall(r"[^\W\d_]+|\d+(?:[\W_]\d+)*", name.casefold())


def renames_of(options: Sequence[str]) -> list[tuple[str, str]]:
    """The two sides of each `--map`."""
    for option in options:
        if not option.partition("=")[0].strip() or "=" not in option:
            raise BadInput(f"--map {option}: expected LOG_NAME=MODEL_NAME")
    return [(old.strip(), new.strip()) for old, _, new in (option.partition("=") for option in options)]
