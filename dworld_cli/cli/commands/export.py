from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from dworld_cli.cli.shell import DATA, Folder, Result, command


@command("export", DATA)
def export(
    record: Folder,
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    format: Annotated[
        Literal["mjcf", "gltf", "video", "gym"],
        typer.Option(
            case_sensitive=False,
            help="A MuJoCo scene, glTF for Blender, a video, or a Gymnasium environment.",
        ),
    ] = "mjcf",
    goal: Annotated[
        list[str] | None,
        typer.Option(
            help="For gym: a task in words, predicates as JSON, or a JSON file of them. Repeatable."
        ),
    ] = None,
    robot: Annotated[
        str | None, typer.Option(help="For an imported scene: a robot's name or profile.")
    ] = None,
    robot_model: Annotated[
        Path | None, typer.Option(help="That robot's MJCF file, such as a refitted one.")
    ] = None,
    base: Annotated[
        str, typer.Option(metavar="X,Y,Z,YAW", help="Where that robot stands, in metres and radians.")
    ] = "",
) -> Result:
    """Write the twin for other programs: the latest refit if there is one, else the current twin."""
    from dworld_cli.formats.records.journal import Record
    from dworld_cli.workflows import export as stage

    placement = (
        stage.Placement(robot or "default", robot_model, base) if robot or robot_model or base else None
    )
    done = stage.export(Record(record), out, format, placement, goal or ())
    which = {"refit": "the refitted twin", "current": "the current twin"}[done.twin]
    chunks = f", with {done.chunks} recorded chunk{'s' * (done.chunks > 1)}," if done.chunks else ""
    return Result(asdict(done), f"Wrote {which}{chunks} to {done.path}")
