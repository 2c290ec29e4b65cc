from pathlib import Path
from typing import Annotated, Literal

import typer

from dworld_cli.cli.shell import Result, command, importer
from dworld_cli.cli.wording import next_step


@command("logs", group=importer)
def import_logs(
    record: Annotated[Path, typer.Argument(metavar="RECORD", help="The folder to make.")],
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="CSV files or LeRobot datasets.")],
    model: Annotated[Path, typer.Option(help="The MJCF file whose joints and bodies the logs name.")],
    units: Annotated[
        Literal["degrees", "percent", "radians"] | None,
        typer.Option(
            help="Of a LeRobot dataset's arm joints, if not plainly degrees; percent is -100 to 100."
        ),
    ] = None,
) -> Result:
    """Make a record from joint logs or tracked body poses, for `dworld refit`."""
    from dworld_cli.workflows import import_logs as stage

    done = stage.import_logs(record, model, logs, units)
    joints = sorted({joint for trial in done.trials for joint in trial.joints})
    bodies = sorted({body for trial in done.trials for body in trial.bodies})
    seconds = round(sum(trial.seconds for trial in done.trials), 3)
    lines = [f"Wrote {record}: {len(done.trials)} trials, {seconds:.1f} s, of {', '.join(joints + bodies)}"]
    if done.ignored:
        lines.append(f"Ignored columns: {', '.join(done.ignored)}")
    fields = {
        "record": record,
        "trials": len(done.trials),
        "seconds": seconds,
        "joints": joints,
        "bodies": bodies,
        "ignored_columns": done.ignored,
        "next": "refit",
    }
    return Result(fields, "\n".join([*lines, next_step("refit", record)]))
