"""The options that `export`, `evaluate` and `episode` share for learned policies."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from dworld_cli.cli.shell import option

if TYPE_CHECKING:
    from dworld_cli.formats.exports.environment import Variation
    from dworld_cli.formats.policy import PolicySetup
    from dworld_cli.workflows.export import Placement

POLICY = "A learned policy: an openpi server's ws://HOST:PORT, or package.module:factory."

_scene = partial(option, show_default=False, rich_help_panel="The task, and a robot for an imported scene")
Task = Annotated[str | None, _scene("What the robot should do, in words. Default: the record's.", "TEXT")]
Goals = Annotated[
    list[str] | None,
    _scene("A task in words, predicates as JSON, or a JSON file of them. Repeatable.", "GOAL"),
]
RobotName = Annotated[str | None, _scene("A robot's name or profile.", "NAME|PROFILE")]
RobotMjcf = Annotated[Path | None, _scene("That robot's MJCF file, such as a refitted one.", "FILE.xml")]
Base = Annotated[str, _scene("Where that robot stands, in metres and radians.", "X,Y,Z,YAW")]

policies = partial(option, show_default=False, rich_help_panel="Learned policies")
Cameras = Annotated[list[str] | None, policies("Repeat for more. Default: all of the robot's.", "NAME")]
Width = Annotated[int | None, policies("Of the images. Default: each camera's own.", "PIXELS")]
Vary = Annotated[list[str] | None, policies("How far episodes differ, such as shift_m=0.1.", "NAME=VALUE")]
Seed = Annotated[int | None, policies("Draws the episodes. Default: 0.", "N", min=0, max=2**63 - 1)]
PolicyOption = Annotated[list[str] | None, policies("Such as fps=50 or units=si. Repeatable.", "NAME=VALUE")]


def placement(robot: str | None, model: Path | None, base: str) -> "Placement | None":
    from dworld_cli.workflows.export import Placement

    return Placement(robot or "default", model, base) if robot or model or base else None


def goals(task: str | None, goal: list[str] | None) -> list[str]:
    return [*([] if task is None else [task]), *(goal or ())]


def variation(assignments: list[str] | None) -> "Variation":
    from dworld_cli.formats.exports.environment import Variation
    from dworld_cli.formats.settings import parse_assignments

    return parse_assignments(Variation, assignments or [], "variation", "--vary")


def policy_setup(address: str, assignments: list[str] | None) -> "PolicySetup":
    from dworld_cli.formats.policy import PolicyOptions, PolicySetup
    from dworld_cli.formats.settings import parse_assignments

    options = parse_assignments(PolicyOptions, assignments or [], "option", "--policy-option")
    return PolicySetup(address=address, options=options)
