"""Statements about a simulated outcome. Each has a signed margin that is positive when it holds."""

from typing import Annotated, Literal

from pydantic import Field

from dworld_cli.formats.document import Model, Positive, Vec3


class _Predicate(Model):
    when: Literal["end", "always", "ever"] = "end"
    """At the chunk's end, after every action, or after at least one."""


class _Range(_Predicate):
    min: float = -1e6
    max: float = 1e6


class Position(_Range):
    """One world coordinate [m] of a body's centre or of an arm's tool."""

    kind: Literal["position"] = "position"
    subject: str
    axis: Literal["x", "y", "z"]


class Near(_Predicate):
    """A body's centre or an arm's tool is within a distance [m] of a point."""

    kind: Literal["near"] = "near"
    subject: str
    point: Vec3
    within: Positive


class Away(_Predicate):
    """A body's centre or an arm's tool is at least a distance [m] from a point, measured horizontally."""

    kind: Literal["away"] = "away"
    subject: str
    point: Vec3
    by: Positive


class Closure(_Range):
    """A gripper's closure: 0 is open and 1 is closed."""

    kind: Literal["closure"] = "closure"
    arm: str


class Joint(_Range):
    """The value of one of the twin's joints."""

    kind: Literal["joint"] = "joint"
    joint: str


class On(_Predicate):
    """A body touches its support, with its centre over it."""

    kind: Literal["on"] = "on"
    body: str
    support: str


class Inside(_Predicate):
    """A body reaches well into a cavity. `container` is the cavity's site, or a thing that has cavities."""

    kind: Literal["inside"] = "inside"
    body: str
    container: str


class Held(_Predicate):
    """An arm touches a body that reaches between its fingers, and those are held open."""

    kind: Literal["held"] = "held"
    body: str
    arm: str


class Apart(_Predicate):
    """The surfaces of two bodies, or of a body and an arm, are at least a distance [m] apart."""

    kind: Literal["apart"] = "apart"
    body: str
    other: str
    by: Positive = 0.002


class Beside(_Predicate):
    """The surfaces of two bodies are at most a distance [m] apart."""

    kind: Literal["beside"] = "beside"
    body: str
    other: str
    within: Positive = 0.02


class Side(_Predicate):
    """Seen from above, a body's centre lies within 45 degrees of a direction from another's."""

    kind: Literal["side"] = "side"
    body: str
    other: str
    direction: Vec3
    aside: Positive | None = None
    """If given, also within this distance of the line that runs that way through the other's centre [m]."""


class Between(_Predicate):
    """Seen from above, a body's centre lies between those of `other` and `second`."""

    kind: Literal["between"] = "between"
    body: str
    other: str
    second: str


class Upright(_Predicate):
    """An axis of a body points up, to within an angle [rad]."""

    kind: Literal["upright"] = "upright"
    body: str
    axis: Vec3 = (0.0, 0.0, 1.0)
    within: Positive = 0.2


class Folded(_Predicate):
    """A cloth lies folded in half: seen from above, its edges meet to within a distance [m]."""

    kind: Literal["folded"] = "folded"
    body: str
    within: Positive = 0.02


Predicate = Annotated[
    Position
    | Near
    | Away
    | Closure
    | Joint
    | On
    | Inside
    | Held
    | Apart
    | Beside
    | Side
    | Between
    | Upright
    | Folded,
    Field(discriminator="kind"),
]
