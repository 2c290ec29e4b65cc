from pathlib import Path
from typing import Annotated

import typer

from dworld_cli.cli.shell import Folder, Result, command, importer
from dworld_cli.cli.wording import next_step


@command("rgbd", group=importer)
def import_rgbd(
    record: Folder,
    rgb: Annotated[list[Path], typer.Option(help="Colour image, PNG or JPEG. Repeat it for each view.")],
    depth: Annotated[list[Path], typer.Option(help="Depth aligned to it: a 16-bit PNG or a float .npy.")],
    camera: Annotated[
        list[Path],
        typer.Option(
            help="The calibration, as JSON, YAML, OpenCV XML, .npz or a bare matrix; one may serve all."
        ),
    ],
    pose: Annotated[
        list[Path] | None, typer.Option(help="4x4 camera-to-world matrix in metres. Several views need them.")
    ] = None,
    depth_unit: Annotated[
        float | None,
        typer.Option(help="Metres in one count of depth, such as 0.001. Overrides the camera file."),
    ] = None,
    frame: Annotated[
        list[int] | None, typer.Option(help="The image's number in a BOP file, if its name does not say.")
    ] = None,
    rectified: Annotated[
        bool | None,
        typer.Option(
            "--rectified/--raw",
            help="Whether the lens is out of the images already, if the depth leaves doubt.",
            show_default=False,
        ),
    ] = None,
    aligned: Annotated[
        bool,
        typer.Option("--aligned", help="Take colour and depth as aligned though their edges do not match."),
    ] = False,
    section: Annotated[
        list[str] | None, typer.Option(help="Which camera of a file that holds several, such as cam0.")
    ] = None,
    true_scale: Annotated[
        bool,
        typer.Option(
            "--true-scale", help="Take the depth unit though it makes the table or its things very large."
        ),
    ] = False,
) -> Result:
    """Start a record from RGB-D frames of a table. `dworld sense` then makes the twin."""
    from dworld_cli.formats.observation import Observation
    from dworld_cli.workflows import import_rgbd as stage

    notes: dict[str, None] = {}
    made = stage.import_rgbd(
        record,
        rgb,
        depth,
        camera,
        pose or (),
        depth_unit,
        frame or (),
        rectified,
        aligned,
        section or (),
        true_scale,
        notes.setdefault,
    )
    views, lines = [], []
    for view in made.current("observation", Observation).views:
        size, valid = [view.camera.width, view.camera.height], float((view.depth > 0).mean())
        pose, height = view.camera_to_world.tolist(), view.origin[2]
        views.append({"name": view.name, "size": size, "valid": valid, "camera_to_world": pose})
        lines.append(
            f"{view.name}: {size[0]}x{size[1]}, {valid:.0%} with depth, {height:.2f} m above the table"
        )
    lines += [*(f"Note: {note}." for note in notes), next_step("sense", record)]
    return Result(
        {"record": str(record), "views": views, "notes": list(notes), "next": "sense"}, "\n".join(lines)
    )
