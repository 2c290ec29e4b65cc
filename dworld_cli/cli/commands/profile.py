import shlex
from pathlib import Path
from typing import Annotated

import typer

from dworld_cli.cli.shell import ROBOT, Result, command, option


@command("profile", ROBOT)
def profile(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="The robot's MJCF or URDF, with its gripper.", show_default=False
        ),
    ],
    out: Annotated[
        Path | None,
        option("The profile to write, with a PNG beside it. By default, the model's name here.", "FILE.json"),
    ] = None,
    table_z: Annotated[
        float | None,
        option("The table top's height in the model. By default, the robot's underside.", "METRES"),
    ] = None,
) -> Result:
    """Draft a robot's profile from its model, and draw it."""
    from dworld_cli.workflows.profile import write_profile

    out = out or Path(f"{model.stem}.json")
    drafted, picture = write_profile(model, out, table_z).profile, out.with_suffix(".png")
    lines = []
    for name, arm in drafted.arms.items():
        (near, far), gripper = arm.span_m or (0, 0), arm.gripper
        lines.append(
            f"{name}: {len(arm.joints)} joints; {gripper.joint} opens its "
            f"{'jaw' if gripper.fixed_jaw else 'fingers'} by {gripper.opening_m * 1e3:.0f} mm; "
            f"it grasps from above at {near:.2f} to {far:.2f} m from its base"
        )
    held = [
        joint for arm in drafted.arms.values() for joint, ratio in arm.gripper.followers.items() if not ratio
    ]
    lines += [f"held at zero: {', '.join(held)}"] if held else []
    lines += [
        f"wrote {out} and {picture}",
        "a model cannot tell these, so set them for a real robot:",
        "  cameras: one RGB-D camera is assumed, across the table",
        f"  base: the table top is taken to be at the model's z = {0.0 - drafted.base.pos[2]:g} m",
        f"  compensates_gravity: assumed {str(drafted.compensates_gravity).lower()}",
        f'next: dworld episode --robot {shlex.quote(str(out))} --task "put the blue block in the bowl"',
    ]
    arms = {name: arm.model_dump(mode="json") for name, arm in drafted.arms.items()}
    return Result({"profile": str(out), "picture": str(picture), "arms": arms}, "\n".join(lines))
