"""What Plan hands to the harness (Eq. 4), and what Sense says of a finished task."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from dworld_cli.formats import limits
from dworld_cli.formats.document import Document, Model, Quat, Share, Vec3
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Pose, Viewpoint

Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
ACTION_PERIODS, LONGEST_ACTION = 10, 50
"""In control periods."""
Next = Literal["continue", "reconstruct", "done"]


class Target(Model):
    """A tool frame in the world: z points out of the gripper, and the fingers close along y."""

    pos: Vec3
    quat: Quat
    closure: Share
    """0 is open and 1 is closed."""
    posture: dict[str, float] = Field(default={}, exclude_if=lambda joints: not joints)
    """For a redundant arm: joints [rad or m] from which inverse kinematics sets out, in place of the last ones."""


class Action(Model):
    """A fifth of a second, or longer where the joints need it. An arm that is not named holds still."""

    arms: dict[str, Target] = {}
    capture: list[str] = []
    """Cameras to read once this action has ended and the robot has come to rest."""
    joints: dict[str, float] = Field(default={}, exclude_if=lambda joints: not joints)
    """In place of `arms`: targets by joint [rad or m], as a learned policy gives them."""
    periods: int = Field(
        default=ACTION_PERIODS, ge=1, le=LONGEST_ACTION, exclude_if=lambda n: n == ACTION_PERIODS
    )
    """For `joints`: how many control periods of 20 ms it lasts at least."""

    @model_validator(mode="after")
    def _timed_by_joints(self) -> Self:
        if self.periods != ACTION_PERIODS and not self.joints:
            raise ValueError("periods goes with joints")
        return self


class PolicyEnd(StrEnum):
    """Why a learned policy's turn is over."""

    REACHED = "reached"
    REFUSED = "refused"
    STOPPED = "stopped"
    SPENT = "spent"


class Aim(StrEnum):
    LOOK = "look"
    SURVEY = "survey"
    """A look at the space that the robot is about to pass through. Its views are for the gate, not for Sense."""
    PROBE = "probe"
    ACT = "act"
    POLICY = "policy"
    """A learned policy's own actions."""
    HOME = "home"
    """Back to where a policy starts, touching nothing."""


class Purpose(Model):
    """What a chunk is for. One with the purpose of an earlier chunk is a retry of it."""

    aim: Aim
    skill: str = ""
    body: str = ""
    step: int | None = None
    """Which of the task's steps it serves, from 0."""
    left: int = 0
    """How many more chunks its skill has planned."""


class Manoeuvre(StrEnum):
    GRASP = "grasp"
    TWO_ARM_LIFT = "two_arm_lift"
    PINCH = "pinch"
    FOLD = "fold"
    STROKE = "stroke"
    PROBE = "probe"


class Attempt(Model):
    """A manoeuvre that can be done in several ways. Each chunk that repeats it begins with another."""

    manoeuvre: Manoeuvre
    body: str


class Chunk(Model):
    label: str = ""
    actions: list[Action] = Field(default=[], max_length=limits.ACTIONS)
    expect: list[Predicate] = []
    moves: list[str] = []
    """Bodies that the chunk moves; the robot may touch them."""
    touches: list[str] = []
    """Bodies that the robot touches and that stay where they are."""
    may_touch: list[str] = []
    """For a probe: bodies that the robot may or may not touch or move."""
    confidence: Share = 0.5
    """How likely the expectations are to hold on the real robot. It gates nothing."""
    next: Next = "continue"
    purpose: Purpose | None = None
    """Built-in Plan's own account. It gates nothing."""
    attempt: Attempt | None = Field(default=None, exclude_if=lambda attempt: attempt is None)
    """A built-in skill's, likewise."""

    @model_validator(mode="after")
    def _one_kind_of_action(self) -> Self:
        if any(action.joints for action in self.actions) and any(action.arms for action in self.actions):
            raise ValueError("a chunk's actions give either arms or joints")
        return self

    @property
    def declared(self) -> list[str]:
        """Every body that the robot may touch."""
        return [*self.moves, *self.touches, *self.may_touch]

    @property
    def only_looks(self) -> bool:
        """By its purpose, or else because it expects nothing and is no probe."""
        return (
            self.purpose.aim in (Aim.LOOK, Aim.SURVEY, Aim.HOME)
            if self.purpose
            else not (self.expect or self.may_touch)
        )

    @property
    def surveys(self) -> bool:
        return self.has_aim(Aim.SURVEY)

    def has_aim(self, aim: Aim) -> bool:
        return self.purpose is not None and self.purpose.aim is aim


class Change(Model):
    """One assignment of a revision."""

    field: str
    """A parameter's name; a path such as `geom.NAME.friction[0]`; `state.bodies.NAME` or `state.joints.NAME`."""
    value: float | Pose
    """A pose for `state.bodies.NAME`, and for `state.cloths.NAME`, whose middle goes there; otherwise a number."""
    reason: Sentence
    evidence: Sentence
    range: tuple[float, float] | None = None
    """For a parameter that the cameras have measured again: its new range, for which `reason` is the reason."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if self.range and (isinstance(self.value, Pose) or not self.range[0] <= self.value <= self.range[1]):
            raise ValueError(f"range {list(self.range)} needs a value that is a number within it")
        return self


class TaskReading(Model):
    """How the built-in planner has understood the task."""

    text: str = ""
    """Its steps in words, with the names of the bodies."""
    task: str = ""
    """The task in words that the grammar knows, if a model has restated it."""
    names: dict[Sentence, list[str]] = {}
    """The bodies that a recogniser or a model has found for the task's nouns."""
    given_up: str = ""
    """Why the built-in agents have handed the episode to a model's coding agents."""


class Decision(Document):
    kind: Literal["decision"] = "decision"
    chunk: Chunk | None
    """The part of the trajectory to commit. Null when Plan has found none; `notes` then says why."""
    later: list[Chunk] = Field(default=[], max_length=100)
    """The rest of the trajectory. Each chunk runs with no planning call while the continuation checks pass."""
    revisions: list[Change] = Field(default=[], max_length=100)
    goal: list[Predicate] = []
    """The task's predicates. Those with `when: always` are checked on every chunk, the others on `done`."""
    notes: str = ""
    reading: TaskReading | None = None
    """Built-in Plan's, which Sense's completion check then follows too."""
    policy_end: PolicyEnd | None = None
    """Of the decision with which Plan takes over."""
    inputs: dict[str, str] = {}
    """Hashes of the twin and the observation that it was made from. The harness fills them in."""

    @property
    def trajectory(self) -> list[Chunk]:
        return [self.chunk, *self.later] if self.chunk else []

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(chunk.next != "continue" for chunk in self.trajectory[:-1]) or (self.later and not self.chunk):
            raise ValueError("later chunks can only follow a chunk whose next is 'continue'")
        if self.trajectory and self.trajectory[-1].next == "done" and not self.goal:
            raise ValueError("a trajectory that ends in 'done' needs the task's predicates in goal")
        fields = [change.field for change in self.revisions]
        if repeated := {field for field in fields if fields.count(field) > 1}:
            raise ValueError(f"revisions assign {min(repeated)} more than once")
        return self


class Splice(Document):
    """A chunk that was gated while the one before it ran, to follow it without a pause."""

    kind: Literal["splice"] = "splice"
    tick: int = Field(ge=0)
    """The control period of the motion at which it was asked for, and at which its rollout begins."""
    chunk: Chunk


class Completion(Document):
    """Sense's judgment of a fresh observation."""

    kind: Literal["completion"] = "completion"
    verdict: Literal["confirmed", "objection", "unseen"]
    """`unseen`: the cameras do not show enough to tell. With no viewpoints, that ends the episode."""
    reasons: list[str] = Field(min_length=1)
    viewpoints: list[Viewpoint] = []
    inputs: dict[str, str] = {}
