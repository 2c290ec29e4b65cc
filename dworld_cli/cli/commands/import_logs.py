from pathlib import Path
from typing import Annotated, Literal

import typer

from dworld_cli.cli.shell import Result, command, importer, option
from dworld_cli.cli.wording import next_step


@command("logs", group=importer)
def import_logs(
    record: Annotated[Path, typer.Argument(metavar="RECORD", help="The folder to make.")],
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="CSV files or LeRobot datasets.")],
    model: Annotated[Path, typer.Option(help="The MJCF file whose joints and bodies the logs name.")],
    units: Annotated[
        list[str] | None,
        option(
            "Where a log leaves doubt: degrees, radians, metres or millimetres, alone or as NAME=UNIT; for "
            "LeRobot also percent, fraction and width, and for CSV time=ms. Repeatable.",
            "UNIT",
        ),
    ] = None,
    renames: Annotated[
        list[str] | None,
        option(
            "Rename a joint, body or column, as in 'arm_*=left/*' or 'q*=joint*.pos'; with nothing after =, drop it. Repeatable.",
            "LOG=MODEL",
            "--map",
        ),
    ] = None,
    hold: Annotated[
        list[str] | None,
        option("Where joints that are not logged stood, or a keyframe's name. Repeatable.", "JOINT=POSITION"),
    ] = None,
    up: Annotated[
        Literal["z", "y", "x", "-z", "-y"] | None,
        typer.Option(help="The up axis of tracked poses, where the physics leaves doubt."),
    ] = None,
    quaternion: Annotated[
        Literal["wxyz", "xyzw"] | None,
        typer.Option(help="The order of the values in the columns qw, qx, qy and qz, likewise."),
    ] = None,
) -> Result:
    """Make a record from joint logs or tracked body poses, for `dworld refit`."""
    from dworld_cli.checks.identification.pose_conventions import QuaternionOrder
    from dworld_cli.formats.importers.log_names import UpAxis
    from dworld_cli.workflows import import_logs as stage

    conventions = UpAxis(up) if up else None, QuaternionOrder(quaternion) if quaternion else None
    done = stage.import_logs(
        record, model, logs, stage.LogOptions(units or (), renames or (), hold or (), *conventions)
    )
    joints = sorted({joint for trial in done.trials for joint in trial.joints})
    bodies = sorted({body for trial in done.trials for body in trial.bodies})
    seconds = round(sum(trial.seconds for trial in done.trials), 3)
    lines = [f"Wrote {record}: {len(done.trials)} trials, {seconds:.1f} s, of {', '.join(joints + bodies)}"]
    if done.ignored:
        lines.append(f"Ignored columns: {', '.join(done.ignored)}")
    lines += [f"Note: {note}." for note in done.notes]
    fields = {
        "record": record,
        "trials": len(done.trials),
        "seconds": seconds,
        "joints": joints,
        "bodies": bodies,
        "ignored_columns": done.ignored,
        "notes": done.notes,
        "next": "refit",
    }
    return Result(fields, "\n".join([*lines, next_step("refit", record)]))
