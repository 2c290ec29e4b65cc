from pathlib import Path
from typing import Annotated

import typer

from dworld_cli.cli.shell import LOOP, Folder, Out, Result, command
from dworld_cli.cli.staging import opened, staged
from dworld_cli.cli.wording import table
from dworld_cli.formats.errors import BadInput


@command("sense", LOOP)
def sense(
    folder: Folder,
    check: Annotated[
        bool, typer.Option("--check", help="Judge whether the task is done; exit 1 if not.")
    ] = False,
    source: Annotated[
        Path | None,
        typer.Option("--from", "--twin", metavar="FILE", help="Take this twin and do not call Sense."),
    ] = None,
    out: Out = None,
) -> Result:
    """Write the twin from the observations, with a picture of how well it matches."""
    from dworld_cli.formats.records.twin import Twin
    from dworld_cli.formats.storage import files
    from dworld_cli.stages import sense as stage
    from dworld_cli.toolkit.picture import comparison

    if check and source:
        raise BadInput("--check judges the current twin's task and takes no --from")
    with opened(folder, out) as session:
        if check:
            completion = stage.check(session)
            return staged(folder, session, completion, ok=completion.verdict == "confirmed")
        twin, physics = stage.sense(session, Twin.load(source), source) if source else stage.sense(session)
        drawn = (session.record.folder / session.record.entries[-1].files["twin"].name).with_suffix(".png")
        files.write_bytes(drawn, comparison(twin, session.situation.observation.depth_views))
        picture = out / "twin.png" if out else drawn
        rows = [
            (
                body,
                " x ".join(f"{side * 1e3:.0f}" for side in report.size),
                "unseen" if report.depth_residual is None else f"{report.depth_residual * 1e3:.1f}",
            )
            for body, report in physics.bodies.items()
        ]
        notes = [f"{name}: {thing.note}" for name, thing in twin.things.items() if thing.note]
        header = "body", "size [mm]", "depth residual [mm]"
        lines = "\n".join([table(header, *rows), *notes, f"picture: {picture}"])
        return staged(folder, session, physics, lines, picture=str(picture))
