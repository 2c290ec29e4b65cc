import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dworld_cli.cli.progress import progress_bar
from dworld_cli.cli.shell import DATA, Result, command, option, say
from dworld_cli.cli.starting import options_from
from dworld_cli.cli.wording import table
from dworld_cli.formats.errors import BadInput

if TYPE_CHECKING:
    from dworld_cli.bench.scores import EpisodeScore


_SAME = "As for `episode`."


@command("bench", DATA)
def bench(
    tasks: Annotated[
        list[str] | None, option("Repeat for more. Default: every task of the scenes.", "TEXT", "--task")
    ] = None,
    scenes: Annotated[
        list[str] | None, option("Repeat for more. Default: the task's, or all.", "NAME|FILE.xml", "--scene")
    ] = None,
    goal: Annotated[
        str | None, option("Judge one task in your own scene by these predicates.", "JSON|FILE.json")
    ] = None,
    names: Annotated[list[str] | None, option(_SAME, "WORD=BODY", "--name")] = None,
    seeds: Annotated[str, option("A range, or a list such as 1,5,10-12.", "A-B")] = "1000-1019",
    conditions: Annotated[
        list[str] | None,
        option("open-loop, reconstruction, revision or default. Default: all four.", "NAME", "--condition"),
    ] = None,
    out: Annotated[
        Path | None,
        option("Records and results; name it again to resume. Default: records/bench<N>.", "DIR"),
    ] = None,
    jobs: Annotated[int | None, option("Episodes at a time. Default: one for each core.", "N", min=1)] = None,
    ray: Annotated[str | None, option("Run on a Ray cluster: its address, or auto.", "ADDRESS")] = None,
    scan: Annotated[
        bool,
        typer.Option("--scan", help="Also hold each episode's joint intervals against the truth (slow)."),
    ] = False,
    robot: Annotated[str | None, option("A shipped profile or a profile's file.", "NAME|PROFILE")] = None,
    robot_model: Annotated[Path | None, option(_SAME, "FILE.xml")] = None,
    model: Annotated[str | None, option(_SAME, "NAME")] = None,
    sense: Annotated[str | None, option(_SAME, "AGENT")] = None,
    plan: Annotated[str | None, option(_SAME, "AGENT")] = None,
    settings: Annotated[list[str] | None, option(_SAME, "NAME=VALUE", "--set")] = None,
) -> Result:
    """Run tasks x seeds x conditions on the simulated robot, and score them from its true state."""
    from dworld_cli.bench import figures, plots, running, suite
    from dworld_cli.formats.exports.environment import read_goal
    from dworld_cli.formats.storage import files, folders

    if goal and len(tasks or []) != 1:
        raise BadInput("--goal judges one task: give --task once")
    judged_by = read_goal(goal) if goal else []
    given = {
        "name": names,
        "robot": robot,
        "robot_model": robot_model,
        "model": model,
        "sense": sense,
        "plan": plan,
    }
    shared = options_from({"task": "", "settings": settings or []} | {k: v for k, v in given.items() if v})
    cases = suite.cases(
        suite.scene_tasks(tasks or [], scenes or []), suite.parse_seeds(seeds), conditions or []
    )
    spread = partial(running.on_ray, address=ray, most=jobs) if ray else partial(running.on_cores, most=jobs)
    with folders.named_or_numbered(out, "bench") as out, progress_bar("episodes") as update:
        say(f"episodes: {len(cases)}; recording to {out}")
        scores = running.run(
            cases, shared, out, spread, scan, lambda score: say(_line(score)), update, judged_by
        )
    results = figures.results(scores)
    rows = results["tasks"] + (results["suite"] if len(results["tasks"]) > len(results["suite"]) else [])
    files.write_bytes(out / "results.json", json.dumps(results, indent=1).encode())
    files.write_bytes(out / "results.png", plots.plot(rows))
    tables = [
        table(tuple(cells(rows[0])), *(tuple(cells(row).values()) for row in rows))
        for cells in (_outcomes, _forces, _twins)
    ]
    return Result(results | {"out": str(out)}, "\n\n".join([*tables, f"records, results and plot: {out}"]))


def _line(score: "EpisodeScore") -> str:
    truth = {True: "solved", False: "NOT SOLVED", None: "no judge"}[score.solved]
    ending = "" if score.claimed else f": {score.reason[:300]}"
    return (
        f"{score.task} [{score.scene}] {score.condition} seed {score.seed}: {truth}, {score.status}{ending}"
    )


def _names(row: dict[str, Any]) -> dict[str, str]:
    return {
        "task": f"{row['task']} [{row['scene']}]" if "task" in row else "all",
        "condition": row["condition"],
    }


def _outcomes(row: dict[str, Any]) -> dict[str, str]:
    judged = row["judged"]
    return _names(row) | {
        "solved": f"{row['successes']}/{judged}" if judged else "no judge",
        "95 %": "{:.0%}-{:.0%}".format(*row["success_interval"]) if judged else "-",
        "claimed": f"{row['claimed']}/{row['episodes']}",
        "false": str(row["false_successes"]) if judged else "-",
        **{name: f"{row[f'{name.lower()}_s']:.1f} s" for name in ("motion", "wall", "CPU")},
        "modelled": f"{row['modelled_s'] / 60:.0f} min",
    }


def _forces(row: dict[str, Any]) -> dict[str, str]:
    return _names(row) | {
        "undeclared hits": str(row["hits"]),
        "most on one": str(row["most_hits"]),
        "peak": f"{row['peak_force_n']:.0f} N",
        "spike": f"{row['spike_force_n']:.0f} N",
        "over cap": f"{row['over_cap']}/{row['episodes']}",
        "left": f"{row['load_left_n']:.0f} N",
    }


def _twins(row: dict[str, Any]) -> dict[str, str]:
    def share(name: str) -> str:
        return "-" if row[name] is None else f"{row[name]:.0%}"

    revised = f"{row['revised']}: {share('revised_error_before')} to {share('revised_error_after')}"
    return _names(row) | {
        "failed chunks": f"{row['failed_chunks']}/{row['chunks']}",
        "reconstr.": f"{row['reconstructions']:.1f}",
        "plans": f"{row['planning_calls']:.1f}",
        "error": share("parameter_error"),
        "revised": revised if row["revised"] else "0",
        "axes": f"{row['axis_error_degrees']:.1f} deg {row['axis_error_m'] * 1e3:.0f} mm"
        if row["joints"]
        else "-",
        "covered": f"{row['intervals_covering']}/{row['intervals']}" if row["scans"] else "no --scan",
        "width": share("mattered_width"),
    }
