"""What the built-in Sense knows of a thing with moving parts, beyond the one joint each that its MJCF can hold."""

from enum import StrEnum

from pydantic import Field

from dworld_cli.formats.document import Model, Quat, Vec3

Bounds = tuple[Vec3, Vec3]
"""The least and the greatest corner of a box."""


class PartRole(StrEnum):
    DRAWER = "drawer"
    DOOR = "door"
    LID = "lid"
    KNOB = "knob"
    BUTTON = "button"


class JointKind(StrEnum):
    SLIDE = "slide"
    HINGE = "hinge"
    LOOSE = "loose"
    """It lifts off along its axis, and is then a free body."""


class JointHypothesis(Model):
    """One way in which a part may move, in the part's frame. A front is shut at 0."""

    role: PartRole
    kind: JointKind
    axis: Vec3
    pivot: Vec3 = (0.0, 0.0, 0.0)
    range: tuple[float, float]
    panel: Bounds | None = None
    """The board that carries the handle."""
    hollow: Bounds | None = None
    """The space that it shuts. A drawer's moves with it."""
    log_prior: float = 0.0
    centred: bool = False
    """Whether the pivot is the middle of a disc that was seen, which no small turn could place better."""


class MovingPart(Model):
    """Its frame lies in the face from which its handle stands out, along z."""

    name: str
    pos: Vec3
    quat: Quat
    """In the mechanism's frame."""
    handle: list[Bounds] = Field(min_length=1)
    """In the part's frame turned about z by `twist`. The first `grips` of them are to be held."""
    grips: int = 1
    twist: float = 0.0
    rgb: Vec3
    handle_rgb: Vec3
    hypotheses: list[JointHypothesis] = Field(min_length=1)
    chosen: int = Field(default=0, ge=0)
    """The one that the MJCF has."""
    position: float = 0.0
    """Of its joint, when Sense last wrote it."""
    found_open: bool = False
    """If so, where it is shut is a guess, and its range may come to begin a little after 0."""
    explored: bool = False
    """Whether a camera has looked into its hollow."""
    shelves: list[Bounds] = []
    latch: JointHypothesis | None = None
    """The joint of a handle that has to be pressed down before its door gives."""

    @property
    def joint(self) -> JointHypothesis:
        return self.hypotheses[min(self.chosen, len(self.hypotheses) - 1)]

    def with_joint(self, joint: JointHypothesis) -> "MovingPart":
        """In the chosen one's place."""
        return self.replace(hypotheses=[joint if each is self.joint else each for each in self.hypotheses])


class Mechanism(Model):
    category: str
    pos: Vec3
    quat: Quat
    bulk: list[Bounds]
    """What stands still, before the hollows are cut out of it."""
    rgb: Vec3
    palette: list[Vec3] = []
    """The colours that its other faces show."""
    parts: list[MovingPart]
