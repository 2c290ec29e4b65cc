from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dworld_cli.cli.operator import Operator, Yes
from dworld_cli.cli.shell import ROBOT, Result, RobotModel, command, say
from dworld_cli.formats.errors import BadInput

if TYPE_CHECKING:
    from dworld_cli.workflows.calibrate import Calibrated


@command("calibrate", ROBOT)
def calibrate(
    out: Annotated[Path, typer.Option(metavar="FILE.json", help="The robot file to write, for --robot.")],
    robot: Annotated[
        str,
        typer.Option(metavar="NAME|PROFILE|URL", help="A served robot, or one for the simulator to play."),
    ] = "default",
    robot_model: RobotModel = None,
    flaw: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A simulated robot's error: camera_m, camera_deg, offset_deg, reversed, backlash_deg.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Draws a simulated robot's flaws.")] = 0,
    yes: Yes = False,
) -> Result:
    """Find camera poses and joint signs and zeros from depth images of the arm over a clear table."""
    from dworld_cli.formats.robot import Flaws
    from dworld_cli.formats.settings import parse_assignments
    from dworld_cli.workflows import calibrate as stage

    if out.suffix.lower() != ".json":
        raise BadInput(f"--out: {out} must end in .json")
    if out.exists():
        raise BadInput(f"--out: {out} exists; choose another name, or delete it first")
    if not out.absolute().parent.is_dir():
        raise BadInput(f"--out: there is no folder {out.parent}")
    flaws, operator = parse_assignments(Flaws, flaw or [], "flaw", "--flaw"), Operator()
    with operator.signals():
        opened = stage.connect(robot, robot_model, seed, flaws)
        result = stage.calibrate(opened, operator.consent(yes), say, lambda: operator.stop)
    if result.good:
        result.robot.file.save(out)
    fields = _fields(result) | {"robot": out if result.good else None}
    return Result(fields, _text(fields, stage.TOLERANCE_M), result.good)


def _fields(result: "Calibrated") -> dict[str, Any]:
    import numpy as np

    from dworld_cli.robot import geometry

    calibration, cameras = result.robot.file.calibration, {}
    for name, pose in calibration.cameras.items():
        before = result.before.mount(name)
        cameras[name] = dict(pose) | {
            "moved_m": round(float(np.linalg.norm(np.subtract(pose.pos, before.pos))), 4),
            "turned_deg": round(float(np.degrees(geometry.angle_between(pose.quat, before.quat))), 2),
        }
    return {
        "cameras": cameras,
        "uncalibrated_cameras": [name for name in result.robot.profile.cameras if name not in cameras],
        "joints": {name: dict(encoder) for name, encoder in calibration.joints.items()},
        "loose_zeros": result.loose,
        "poses": result.poses,
        "unseen_poses": len(result.errors_m),
        "error_m": round(result.error_m, 5),
        "explained": round(result.explained, 3),
    }


def _text(fields: dict[str, Any], tolerance_m: float) -> str:
    lines = [
        f"camera {name}: {camera['moved_m'] * 1e3:.0f} mm and {camera['turned_deg']:.1f} degrees "
        "from where it was given"
        for name, camera in fields["cameras"].items()
    ]
    lines += [f"camera {name}: has no depth, and stays as given" for name in fields["uncalibrated_cameras"]]
    lines += [
        f"joint {name}: offset {joint['offset']:+.4f}" + ", reversed" * (joint["sign"] < 0)
        for name, joint in fields["joints"].items()
    ]
    lines += [
        f"joint {name}: the images barely show its zero, which may still be a few degrees off"
        for name in fields["loose_zeros"]
    ]
    lines.append(
        f"in {fields['unseen_poses']} poses that the fit did not use, the tool is "
        f"{fields['error_m'] * 1e3:.1f} mm from where the depth shows it, and "
        f"{fields['explained']:.0%} of the depth above the table fits the model"
    )
    failed = f"not good to {tolerance_m * 1e3:.0f} mm, so nothing was written; check the model, the camera, and the joints for play"
    return "\n".join([*lines, f"wrote {fields['robot']}: give it as --robot" if fields["robot"] else failed])
