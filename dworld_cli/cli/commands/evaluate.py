from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from dworld_cli.cli import learning
from dworld_cli.cli.progress import progress_bar
from dworld_cli.cli.shell import DATA, Folder, Result, command, option, say
from dworld_cli.cli.wording import table

if TYPE_CHECKING:
    from dworld_cli.workflows.policies.evaluation import PolicyRun


@command("evaluate", DATA)
def evaluate(
    record: Folder,
    policy: Annotated[str, option(learning.POLICY, "POLICY", show_default=False)],
    episodes: Annotated[int, option("How many starts to try.", "N", min=1, max=100_000)] = 20,
    out: Annotated[
        Path | None,
        option("For the figures, the plot and the videos. Default: records/evaluation<N>.", "DIR"),
    ] = None,
    videos: Annotated[int, option("Of the successes, and as many of the failures.", "N", min=0)] = 2,
    task: learning.Task = None,
    goal: learning.Goals = None,
    robot: learning.RobotName = None,
    robot_model: learning.RobotMjcf = None,
    base: learning.Base = "",
    camera: learning.Cameras = None,
    width: learning.Width = None,
    policy_option: learning.PolicyOption = None,
    vary: learning.Vary = None,
    seed: learning.Seed = None,
) -> Result:
    """Run a learned policy in the twin, over varied starts, and say what the gate would refuse."""
    from dworld_cli.formats.records.journal import Record
    from dworld_cli.formats.storage import folders
    from dworld_cli.workflows import export
    from dworld_cli.workflows.policies import evaluation, imaging

    setup, variation = learning.policy_setup(policy, policy_option), learning.variation(vary)
    subject, _ = export.subject_of(
        Record(record), learning.placement(robot, robot_model, base), with_robot=True
    )
    cameras = imaging.chosen_cameras(subject.machine, subject.cameras, camera or (), width)
    scene = export.practice_scene(subject, learning.goals(task, goal))
    with folders.named_or_numbered(out, "evaluation") as out, progress_bar("evaluating") as update:

        def report(run: "PolicyRun") -> None:
            say(f"episode {run.episode}: {run.ending}; {run.chunks} chunks, {len(run.refusals)} refused")
            update(run.episode + 1, episodes)

        results = evaluation.evaluate(
            scene, setup, out, episodes, cameras, variation, seed or 0, videos, report
        )
    return Result(results | {"out": out}, f"{_table(results)}\nresults, plot and videos: {out}")


def _table(results: dict[str, Any]) -> str:
    def share(name: str) -> tuple[str, str]:
        found = results[name]
        return f"{found['count']}/{results['episodes']}", "95 %: {:.0%}-{:.0%}".format(*found["interval"])

    checks = ", ".join(f"{check} {count}" for check, count in results["refused_by"].items())
    return table(
        ("success", *share("success")),
        ("success with no chunk refused", *share("success_unrefused")),
        ("chunks that the gate would refuse", f"{results['refused_chunks']}/{results['chunks']}", checks),
    )
