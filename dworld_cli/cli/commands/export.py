from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dworld_cli.cli import learning
from dworld_cli.cli.progress import progress_bar
from dworld_cli.cli.shell import DATA, Folder, Result, command
from dworld_cli.formats.errors import BadInput


@command("export", DATA)
def export(
    record: Folder,
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    format: Annotated[
        Literal["mjcf", "gltf", "video", "gym", "lerobot"],
        typer.Option(
            case_sensitive=False,
            help="A MuJoCo scene, glTF for Blender, a video, a Gymnasium environment or a LeRobot data set.",
        ),
    ] = "mjcf",
    task: learning.Task = None,
    goal: learning.Goals = None,
    robot: learning.RobotName = None,
    robot_model: learning.RobotMjcf = None,
    base: learning.Base = "",
    episodes: Annotated[
        int | None,
        learning.policies(
            "Demonstrations in the twin. Default: what the robot did.", "N", min=1, max=100_000
        ),
    ] = None,
    camera: learning.Cameras = None,
    width: learning.Width = None,
    policy_option: learning.PolicyOption = None,
    vary: learning.Vary = None,
    noise: Annotated[
        float | None,
        learning.policies(
            "How far the arm strays from a demonstration, for a policy to learn the way back.", "METRES"
        ),
    ] = None,
    seed: learning.Seed = None,
    jobs: Annotated[
        int | None, learning.policies("Demonstrations at a time. Default: one for each core.", "N", min=1)
    ] = None,
    ray: Annotated[
        str | None, learning.policies("Run on a Ray cluster: its address, or auto.", "ADDRESS")
    ] = None,
) -> Result:
    """Write the twin for other programs: the latest refit if there is one, else the current twin."""
    from dworld_cli.formats.records.journal import Record
    from dworld_cli.workflows import export as stage

    goals, placement = learning.goals(task, goal), learning.placement(robot, robot_model, base)
    drawing: dict[str, object] = {"vary": vary, "noise": noise, "seed": seed, "jobs": jobs, "ray": ray}
    if format != "lerobot":
        imaging: dict[str, object] = {
            "episodes": episodes,
            "camera": camera,
            "width": width,
            "policy-option": policy_option,
        }
        _refuse(imaging | drawing, "--format lerobot")
        with progress_bar(f"writing {format}"):
            done = stage.export(Record(record), out, format, placement, goals)
        which = {"refit": "the refitted twin", "current": "the current twin"}[done.twin]
        chunks = f", with {done.chunks} recorded chunk{'s' * (done.chunks > 1)}," if done.chunks else ""
        return Result(asdict(done), f"Wrote {which}{chunks} to {done.path}")

    from dworld_cli.bench import running
    from dworld_cli.formats.policy import Conventions
    from dworld_cli.formats.settings import parse_assignments
    from dworld_cli.workflows.policies import demonstrations
    from dworld_cli.workflows.policies import imaging as images

    conventions = parse_assignments(Conventions, policy_option or [], "option", "--policy-option")
    variation = learning.variation(vary)
    subject, _ = stage.subject_of(Record(record), placement, with_robot=True)
    cameras = images.chosen_cameras(subject.machine, subject.cameras, camera or (), width)
    with progress_bar("writing episodes") as update:
        if episodes is None:
            _refuse(drawing | {"task": task, "goal": goal}, "--episodes")
            written = demonstrations.write_recorded(subject.record, out, cameras, conventions)
        else:
            spread: Any = partial(running.on_ray, address=ray) if ray else running.on_cores
            written = demonstrations.write_demonstrations(
                stage.practice_scene(subject, goals),
                out,
                episodes,
                cameras,
                conventions,
                variation,
                seed or 0,
                partial(spread, most=jobs),
                partial(update, total=episodes),
                noise or 0.0,
            )
    failed = written.attempts - written.episodes
    text = f"{out} has {written.episodes} episode{'s' * (written.episodes > 1)}, {written.frames} frames"
    text += f"; the planner failed in {failed} other draw{'s' * (failed > 1)}" * bool(failed)
    return Result({"path": out, **asdict(written)}, text)


def _refuse(options: dict[str, object], needed: str) -> None:
    for name in (name for name, value in options.items() if value not in (None, [])):
        raise BadInput(f"--{name} goes with {needed}")
