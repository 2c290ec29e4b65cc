"""The interface of a skill, and the registry: every module here is one skill, and declares it as `SKILL`."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.identification.consistency import Values
from dworld_cli.formats.document import Vec3
from dworld_cli.formats.errors import BadInput, Ungrounded, unknown
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.toolkit.language.syntax import Turn
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.twin.world import World

NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__))


@dataclass(frozen=True)
class Step:
    """One skill, applied to bodies of the twin."""

    skill: str
    object: str
    target: str = ""
    origin: Vec3 = (0.0, 0.0, 0.0)
    """Where the object's centre was before the robot first moved it."""
    arms: tuple[str, ...] = ()
    """If the task names an arm: that one, and then the others."""
    cavity: str = ""
    """If the task names one of the target's cavities: its site."""
    other: str = ""
    """If the object goes between the target and another body: that one."""
    direction: Vec3 | None = None
    """If it goes to one side of the target: that way."""
    point: Vec3 | None = None
    """If it goes to a place on the table: that place."""
    value: float | None = None
    """If it is a jointed part: where its joint goes [m or rad]."""
    turn: Turn | None = None
    """If it is a knob: how far, and which way."""
    passing: bool = False
    """Whether a later step undoes it, so that its goal need not hold at the end."""
    hands: int | None = None
    """If the task says with how many arms: that number."""
    untraceable: bool = False
    """Whether it has been carried out, and the twin has since lost one of its bodies, or fixed its object."""

    def require_suited(self, world: World) -> None:
        if self.object in world.cloths and not named(self.skill).takes_cloth:
            raise BadInput(
                f"{self.object} is cloth, which the built-in planner can only pick up, fold, put aside, "
                "or put on or in something. "
                "For anything else, give --model NAME to plan with a language model."
            )

    def require_loose(self, world: World) -> None:
        if self.object not in world.free and self.object not in world.cloths:
            raise Ungrounded(f"{self.object} is fixed in the twin and cannot be moved")


class GoalWriter(Protocol):
    def __call__(self, world: World, step: Step) -> list[Predicate]:
        """What holds once the step is done. Raises Ungrounded if these bodies cannot do it."""


class Planner(Protocol):
    def __call__(self, search: Search, start: ChunkStart, step: Step) -> list[GateTrial]:
        """Consecutive chunks that passed the gate, from any state. Raises `search.no_plan(...)`."""


class Prober(Protocol):
    def __call__(
        self, search: Search, start: ChunkStart, step: Step, twins: Sequence[Values]
    ) -> Iterator[GateTrial]:
        """Chunks whose outcome may tell the sampled twins apart."""


@dataclass(frozen=True)
class Skill:
    goal: GoalWriter
    plan: Planner
    viewpoint: Callable[[ChunkStart, Step], Viewpoint] | None = None
    """From where the result shows, if not from the side of the nearest arm."""
    unfinished: Callable[[Search, Step], bool] = lambda search, step: False
    """Whether work remains although the goal holds."""
    hidden: Callable[[World, Step], list[str]] = lambda world, step: []
    """The parameters that it depends on and that no camera shows."""
    probes: Prober | None = None
    clearings: Callable[[ChunkStart, Step], list[Step]] = lambda start, step: []
    """Steps, each of which may clear its way if it has no plan."""
    keeps_hold: bool = False
    """It ends with the object in the gripper."""
    in_place: bool = False
    """It works a part of something, and so keeps its place among the task's steps."""
    takes_cloth: bool = False


def named(name: str) -> Skill:
    if name not in NAMES:
        raise unknown("skill", name, NAMES)
    skill: Skill = importlib.import_module(f"{__name__}.{name}").SKILL
    return skill


def summary(name: str) -> str:
    """What a skill does: its module's docstring, on one line."""
    return " ".join((importlib.import_module(f"{__name__}.{name}").__doc__ or "").split())
