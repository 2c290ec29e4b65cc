"""Starting an episode, as `episode`, the first `observe` and `mcp` share it."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from dworld_cli.cli import learning
from dworld_cli.cli.shell import Result, option, say
from dworld_cli.formats.errors import BadInput

if TYPE_CHECKING:
    from dworld_cli.robot.control.consent import Consent
    from dworld_cli.stages.session import Session
    from dworld_cli.stages.start import Options

Given = dict[str, Any]
"""The starting options that the user gave."""


NewRecord = Annotated[Path | None, option("The new record. Default: records/ep<N>.", "DIR")]
_option = functools.partial(option, show_default=False, rich_help_panel="Starting an episode")


_AGENT = "builtin, a litellm model, package.module:factory or replay:RECORD"
_OPTIONS = {
    "task": Annotated[str | None, _option("What the robot should do, in words.", "TEXT")],
    "name": Annotated[
        list[str] | None, _option("Which body a word of the task means, such as mug=blue_cup.", "WORD=BODY")
    ],
    "scene": Annotated[
        str | None,
        _option("The simulator's scene. By default the task picks a bundled one.", "NAME|FILE.xml"),
    ],
    "seed": Annotated[
        int | None, _option("Draws the simulator's scene, mismatch and noise. Default: 0.", "N")
    ],
    "robot": Annotated[
        str | None, _option("A shipped profile, a profile's file, or a served robot.", "NAME|PROFILE|URL")
    ],
    "robot_model": Annotated[
        Path | None, _option("The robot's MJCF, if not where its profile says.", "FILE.xml")
    ],
    "model": Annotated[
        str | None, _option("A litellm model for both roles. Default: $DWORLD_MODEL, else builtin.", "NAME")
    ],
    "sense": Annotated[str | None, _option(f"Sense alone: {_AGENT}.", "AGENT")],
    "plan": Annotated[str | None, _option(f"Plan alone: {_AGENT}.", "AGENT")],
    "policy": Annotated[str | None, _option(f"{learning.POLICY} Plan does what it leaves.", "POLICY")],
    "policy_option": Annotated[
        list[str] | None, _option("For it, such as fps=50. Repeatable.", "NAME=VALUE")
    ],
    "twin": Annotated[Path | None, _option("Start from this twin and not from Sense's.", "FILE")],
    "truth_out": Annotated[Path | None, _option("Where the simulator writes its true final state.", "FILE")],
    "settings": Annotated[
        list[str] | None, _option("Change a setting (see `dworld schema settings`).", "NAME=VALUE", "--set")
    ],
}


def with_starting_options(function: Callable[..., Result]) -> Callable[..., Result]:
    """Replace a command's first parameter, `given`, by the options above."""

    @functools.wraps(function)
    def gather(**options: Any) -> Result:
        given = {name: value for name in _OPTIONS if (value := options.pop(name)) not in (None, [])}
        return function(given, **options)

    signature = inspect.signature(function)
    own = list(signature.parameters.values())[1:]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _OPTIONS.items()
    ]
    gather.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return gather


def chosen_model(given: str | None) -> str:
    return given or os.environ.get("DWORLD_MODEL") or "builtin"


def options_from(given: Given) -> "Options":
    from dworld_cli.formats.records.journal import parse_names
    from dworld_cli.formats.settings import parse_settings
    from dworld_cli.stages.start import Options

    if "task" not in given:
        raise BadInput('a new episode needs --task, such as --task "toast bread"')
    if not 0 <= given.get("seed", 0) < 2**63:
        raise BadInput("--seed must be between 0 and 2^63")
    fields = dict(given)
    model = chosen_model(fields.pop("model", None))
    fields["names"] = parse_names(fields.pop("name", []))
    if "policy" in fields:
        fields["policy"] = learning.policy_setup(fields["policy"], fields.pop("policy_option", None))
    elif "policy_option" in fields:
        raise BadInput("--policy-option goes with --policy")
    return Options(
        **{"sense": model, "plan": model, **fields, "settings": parse_settings(given.get("settings", []))}
    )


def begin(folder: Path, given: Given, consent: "Consent | None" = None) -> "Session":
    from dworld_cli.stages.start import start

    options = options_from(given)
    session = start(folder, options, consent=consent)
    if session.scene:
        say(f"simulated robot in the scene {session.scene!r}, seed {options.seed}; recording to {folder}")
    else:
        say(f"robot {session.situation.machine.profile.name!r} at {options.robot}; recording to {folder}")
    return session


def refuse_options(given: Given, folder: Path, out: Path | None = None) -> None:
    if given := given | ({"out": out} if out else {}):
        names = ", ".join("--set" if name == "settings" else f"--{name.replace('_', '-')}" for name in given)
        raise BadInput(f"{folder} has been started already, and keeps what it was started with; drop {names}")
