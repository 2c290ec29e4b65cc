from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dworld_cli.cli.operator import Operator, Yes, at_terminal
from dworld_cli.cli.progress import progress_bar
from dworld_cli.cli.shell import ROBOT, Result, RobotModel, command
from dworld_cli.formats.errors import BadInput

if TYPE_CHECKING:
    from dworld_cli.formats.robot import Calibration
    from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
    from dworld_cli.workflows.calibrate import Calibrated
    from dworld_cli.workflows.calibrate_offline import OfflineResult


@command("calibrate", ROBOT)
def calibrate(
    out: Annotated[Path, typer.Option(metavar="FILE.json", help="The robot file to write, for --robot.")],
    frames: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FRAME]...",
            help="Folders with depth.png, camera.json and joints.json. With these, nothing moves.",
            show_default=False,
        ),
    ] = None,
    robot: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|PROFILE|URL",
            help="A served robot, one for the simulator to play, or the one in the frames. "
            "Default: `default`; with frames, --robot-model alone.",
        ),
    ] = None,
    robot_model: RobotModel = None,
    joints_file: Annotated[
        str, typer.Option(metavar="NAME", help="The file in each frame's folder that has its `joints`.")
    ] = "joints.json",
    depth_unit: Annotated[
        float | None,
        typer.Option(help="Metres in one count of the frames' depth. Overrides the camera file."),
    ] = None,
    flaw: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A simulated robot's error: camera_m, camera_deg, depth_scale, offset_deg, "
            "reversed, backlash_deg.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Draws a simulated robot's flaws.")] = 0,
    yes: Yes = False,
) -> Result:
    """Find camera poses, depth corrections, and joint signs and zeros from depth images of the arm."""
    if out.suffix.lower() != ".json":
        raise BadInput(f"--out: {out} must end in .json")
    if out.exists():
        raise BadInput(f"--out: {out} exists; choose another name, or delete it first")
    if not out.absolute().parent.is_dir():
        raise BadInput(f"--out: there is no folder {out.parent}")
    if frames:
        if flaw:
            raise BadInput("--flaw is for a simulated robot, not recorded frames")
        from dworld_cli.workflows.calibrate_offline import calibrate_offline

        with progress_bar("calibrating"):
            return _offline(calibrate_offline(frames, robot, robot_model, joints_file, depth_unit), out)
    if depth_unit is not None:
        raise BadInput("--depth-unit is for recorded frames; a robot's driver states its own")
    from dworld_cli.formats.robot import Flaws
    from dworld_cli.formats.settings import parse_assignments
    from dworld_cli.workflows import calibrate as stage

    flaws, operator = parse_assignments(Flaws, flaw or [], "flaw", "--flaw"), Operator()
    with operator.signals(), progress_bar("calibrating", animated=not at_terminal()) as update:
        opened = stage.connect(robot or "default", robot_model, seed, flaws)
        result = stage.calibrate(opened, operator.consent(yes), update, lambda: operator.stop)
    return _online(result, out, stage.TOLERANCE_M)


def _online(result: "Calibrated", out: Path, tolerance_m: float) -> Result:
    if result.good:
        result.robot.file.save(out)
    fields = _found(result.robot.file.calibration, result.given, result.loose)
    fields |= {
        "uncalibrated_cameras": [
            name for name in result.robot.profile.cameras if name not in fields["cameras"]
        ],
        "poses": result.poses,
        "unseen_poses": len(result.errors_m),
        "error_m": round(result.error_m, 5),
        "explained": round(result.explained, 3),
        "robot": out if result.good else None,
    }
    lines = [
        *_lines(fields),
        *(f"camera {name}: has no depth, and stays as given" for name in fields["uncalibrated_cameras"]),
        f"in {len(result.errors_m)} poses that the fit did not use, the tool is {result.error_m * 1e3:.1f} mm from "
        f"where the depth shows it, and {result.explained:.0%} of the depth above the table fits the model",
        f"wrote {out}: give it as --robot"
        if result.good
        else f"not good to {tolerance_m * 1e3:.0f} mm, so nothing was written; "
        "check the model, the camera, and the joints for play",
    ]
    return Result(fields, "\n".join(lines), result.good)


def _offline(result: "OfflineResult", out: Path) -> Result:
    import math

    if result.good:
        result.file.save(out)
    linkage, fit, typical = result.linkage, result.fit, result.typical
    gaps = {str(folder): frame.gap_m for folder, frame in zip(result.folders, fit.frames, strict=True)}
    fields = _found(fit.estimate.calibration(linkage.names), linkage.given, result.loose)
    fields |= {
        "unseen_signs": [linkage.names[column] for column in fit.unsigned],
        "frames": {folder: round(gap, 5) if math.isfinite(gap) else None for folder, gap in gaps.items()},
        "astray": result.astray,
        "unseen_poses": len(fit.unseen),
        "gap_m": round(typical.gap_m, 5) if math.isfinite(typical.gap_m) else None,
        "range_m": round(typical.range_m, 3),
        "robot": out if result.good else None,
    }
    lines = _lines(fields)
    lines += [
        f"joint {name}: the images do not show its sign, which stays" for name in fields["unseen_signs"]
    ]
    if fields["gap_m"] is not None:
        lines.append(
            f"in {len(fit.unseen)} frames that a first fit did not use, the model lies a median of "
            f"{typical.gap_m * 1e3:.1f} mm from the depth, at {typical.range_m:.2f} m"
        )
    if result.good:
        lines.append(f"wrote {out}" + ": give it as --robot" * (result.file.kind == "robot"))
    else:
        where = ", ".join(map(str, result.astray)) or "the frames that were kept for the check"
        lines.append(
            f"the model does not fit the depth in {where}, so nothing was written; check the model, the "
            "joints' order, the depth's unit, and that the arm was at rest"
        )
    return Result(fields, "\n".join(lines), result.good)


def _found(calibration: "Calibration", given: "HandEyeEstimate", loose: list[str]) -> dict[str, Any]:
    import numpy as np

    from dworld_cli.robot import geometry

    cameras = {}
    for name, mount in given.mounts.items():
        pose, before, depth = calibration.cameras[name], geometry.as_pose(mount), calibration.depths[name]
        cameras[name] = dict(pose) | {
            "moved_m": round(float(np.linalg.norm(np.subtract(pose.pos, before.pos))), 4),
            "turned_deg": round(float(np.degrees(geometry.angle_between(pose.quat, before.quat))), 2),
            "depth_scale": depth.scale,
            "depth_offset_m": depth.offset_m,
        }
    joints = {name: dict(encoder) for name, encoder in calibration.joints.items()}
    return {"cameras": cameras, "joints": joints, "loose_zeros": loose}


def _lines(fields: dict[str, Any]) -> list[str]:
    lines = [
        f"camera {name}: {camera['moved_m'] * 1e3:.0f} mm and {camera['turned_deg']:.1f} degrees from where it was "
        f"given; true depth is {camera['depth_scale']:.3f} times its reading {camera['depth_offset_m'] * 1e3:+.1f} mm"
        for name, camera in fields["cameras"].items()
    ]
    lines += [
        f"joint {name}: offset {joint['offset']:+.4f}" + ", reversed" * (joint["sign"] < 0)
        for name, joint in fields["joints"].items()
    ]
    return lines + [
        f"joint {name}: the images barely show its zero, which may still be a few degrees off"
        for name in fields["loose_zeros"]
    ]
