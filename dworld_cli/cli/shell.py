"""What every command shares: registration, `--json`, exit codes and safe printing."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
import typer.core

from dworld_cli import __version__
from dworld_cli.cli import streams
from dworld_cli.formats.errors import DworldError, OutsideFailure

LOOP, OFFLINE, DATA, ROBOT = "The loop", "Offline stages", "Data and worlds", "Robots and agents"
_FIRST = ["episode", "observe", "sense", "plan", "revise", "gate", "execute"]


class _TopLevel(typer.core.TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A mistake in the options is JSON too, if that was asked for."""
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            if as_json:
                _print_failure(error.format_message(), error.exit_code)
            raise

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """In the order of use. Drawing it with rich would double its time."""
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        for panel in (LOOP, OFFLINE, DATA, ROBOT):
            names = [
                name
                for name in dict.fromkeys([*_FIRST, *self.commands])
                if vars(self.commands[name])["rich_help_panel"] == panel
            ]
            with formatter.section(panel):
                formatter.write_dl([(name, str(self.commands[name].help).splitlines()[0]) for name in names])
        with formatter.section("Options"):
            formatter.write_dl(
                [row for option in self.get_params(ctx) if (row := option.get_help_record(ctx))]
            )


app = typer.Typer(
    cls=_TopLevel, invoke_without_command=True, add_completion=False, pretty_exceptions_enable=False
)
importer = typer.Typer(no_args_is_help=True, help="Make a record from your own data.")
app.add_typer(importer, name="import", rich_help_panel=DATA)

Folder = Annotated[Path, typer.Argument(metavar="RECORD", help="The episode's folder.", show_default=False)]
Out = Annotated[
    Path | None, typer.Option(help="Write the result into this folder and leave the record as it is.")
]


def option(text: str, metavar: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, **more)


RobotModel = Annotated[
    Path | None, option("The robot's MJCF or URDF, if not where its profile says.", "FILE.xml")
]
_Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Result:
    """What a command has to say: `fields` under `--json`, otherwise `text`."""

    fields: dict[str, Any]
    text: str
    ok: bool = True
    """False when a check said no: exit code 1."""


def plain(text: str) -> str:
    """Spell out control characters, so that text from a task or a model cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def say(text: str) -> None:
    """Progress, on standard error."""
    streams.write_progress(plain(text))


def _print_failure(message: str, code: int) -> None:
    with suppress(OutsideFailure):
        streams.write_result(json.dumps({"error": message, "exit_code": code}))


def command(
    name: str, panel: str | None = None, group: typer.Typer = app
) -> Callable[[Callable[..., Result]], None]:
    """Register a function as a command, with `--json` and the exit codes added."""

    def register(function: Callable[..., Result]) -> None:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            try:
                result = function(**options)
                if output := json.dumps(result.fields, default=str) if as_json else plain(result.text):
                    streams.write_result(output)
            except (DworldError, OSError) as error:
                code = error.exit_code if isinstance(error, DworldError) else OutsideFailure.exit_code
                say(f"dworld: {error}")
                if as_json:
                    _print_failure(str(error), code)
                raise typer.Exit(code) from None
            raise typer.Exit(0 if result.ok else 1)

        signature = inspect.signature(function)
        flag = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_Json)
        run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), flag])  # type: ignore[attr-defined]
        run.__annotations__ = function.__annotations__ | {"as_json": _Json}
        group.command(name, rich_help_panel=panel)(run)

    return register


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dworld {__version__}", flush=True)
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Plan in a MuJoCo twin, gate every motion, and revise the twin from what the robot measures.

    Try: dworld episode --task "toast bread"
    """
    if context.invoked_subcommand is None:
        say(context.get_help())
        raise typer.Exit(2)
