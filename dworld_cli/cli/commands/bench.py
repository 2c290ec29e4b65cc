import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dworld_cli.cli.shell import DATA, Result, command, say
from dworld_cli.cli.staging import table
from dworld_cli.cli.starting import options_from

if TYPE_CHECKING:
    from dworld_cli.bench.scores import Score


def _option(text: str, metavar: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, **more)


_SAME = "As for `episode`."


@command("bench", DATA)
def bench(
    tasks: Annotated[
        list[str] | None, _option("Repeat for more. Default: every task of the scenes.", "TEXT", "--task")
    ] = None,
    scenes: Annotated[
        list[str] | None, _option("Repeat for more. Default: the task's, or all.", "NAME|FILE.xml", "--scene")
    ] = None,
    seeds: Annotated[str, _option("A range, or a list such as 1,5,10-12.", "A-B")] = "1000-1019",
    conditions: Annotated[
        list[str] | None,
        _option("open-loop, reconstruction, revision or default. Default: all four.", "NAME", "--condition"),
    ] = None,
    out: Annotated[
        Path | None,
        _option("Records and results; name it again to resume. Default: records/bench<N>.", "DIR"),
    ] = None,
    jobs: Annotated[
        int | None, _option("Episodes at a time. Default: one for each core.", "N", min=1)
    ] = None,
    robot: Annotated[str | None, _option("A shipped profile or a profile's file.", "NAME|PROFILE")] = None,
    robot_model: Annotated[Path | None, _option(_SAME, "FILE.xml")] = None,
    model: Annotated[str | None, _option(_SAME, "NAME")] = None,
    sense: Annotated[str | None, _option(_SAME, "AGENT")] = None,
    plan: Annotated[str | None, _option(_SAME, "AGENT")] = None,
    settings: Annotated[list[str] | None, _option(_SAME, "NAME=VALUE", "--set")] = None,
) -> Result:
    """Run tasks x seeds x conditions on the simulated robot, and score them from its true state."""
    from dworld_cli.bench import figures, running, suite
    from dworld_cli.checks.fitting import cores

    given = {"robot": robot, "robot_model": robot_model, "model": model, "sense": sense, "plan": plan}
    shared = options_from({"task": "", "settings": settings or []} | {k: v for k, v in given.items() if v})
    cases = suite.cases(
        suite.scene_tasks(tasks or [], scenes or []), suite.parse_seeds(seeds), conditions or []
    )
    out = out or next(
        folder for n in itertools.count(1) if not (folder := Path(f"records/bench{n}")).exists()
    )
    say(f"{len(cases)} episodes; recording to {out}")
    scores = running.run(cases, shared, out, jobs or cores(), lambda score: say(_line(score)))
    results = figures.results(scores)
    rows = results["tasks"] + (results["suite"] if len(results["tasks"]) > len(results["suite"]) else [])
    return Result(results | {"out": str(out)}, f"{table(_HEADINGS, *map(_cells, rows))}\nrecords: {out}")


def _line(score: "Score") -> str:
    truth = {True: "solved", False: "NOT SOLVED", None: "no judge"}[score.solved]
    ending = "" if score.claimed else f": {score.reason[:300]}"
    return (
        f"{score.task} [{score.scene}] {score.condition} seed {score.seed}: {truth}, {score.status}{ending}"
    )


_HEADINGS = (
    "task", "condition", "solved", "95 %", "claimed", "false", "reconstr.", "plans",
    "motion", "wall", "CPU", "modelled",
)  # fmt: skip


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    judged = row["judged"]
    return (
        f"{row['task']} [{row['scene']}]" if "task" in row else "all",
        row["condition"],
        f"{row['successes']}/{judged}" if judged else "no judge",
        "{:.0%}-{:.0%}".format(*row["success_interval"]) if judged else "",
        f"{row['claimed']}/{row['episodes']}",
        str(row["false_successes"]) if judged else "",
        f"{row['reconstructions']:.1f}",
        f"{row['planning_calls']:.1f}",
        *(f"{row[name]:.1f} s" for name in ("motion_s", "wall_s", "cpu_s")),
        f"{row['modelled_s'] / 60:.0f} min",
    )
