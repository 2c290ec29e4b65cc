"""The benchmark in one picture."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from dworld_cli.bench.suite import CONDITIONS
from dworld_cli.toolkit.figures import png

COLOURS = dict(zip(CONDITIONS, ("#999999", "#e69f00", "#56b4e9", "#0072b2"), strict=True))


def plot(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """A PNG of success, modelled time and failed chunks. A row with no task is the whole suite's."""
    from matplotlib.figure import Figure

    def title(row: Mapping[str, Any]) -> str:
        return f"{row['task']} [{row['scene']}]" if "task" in row else "all"

    titles = list(dict.fromkeys(map(title, rows)))
    conditions = list(dict.fromkeys(row["condition"] for row in rows))
    figure = Figure(
        figsize=(12, min(60, 1.4 + len(titles) * (0.3 + 0.13 * len(conditions)))), layout="constrained"
    )
    success, time, chunks = figure.subplots(1, 3, sharey=True)
    for i, condition in enumerate(conditions):
        height = 0.8 / len(conditions)
        style = {"height": height, "color": COLOURS[condition]}
        for n, row in enumerate(row for row in rows if row["condition"] == condition):
            y = titles.index(title(row)) - 0.4 + (i + 0.5) * height
            time.barh(y, row["modelled_s"] / 60, label=None if n else condition, **style)
            chunks.barh(y, row["failed_chunks"] / row["episodes"], **style)
            if row["judged"]:
                success.barh(y, 100 * row["successes"] / row["judged"], **style)
                success.plot([100 * end for end in row["success_interval"]], [y, y], "k", linewidth=0.8)
    success.set(xlabel="solved [%], with 95 % Wilson interval", xlim=(0, 101), ylim=(len(titles) - 0.5, -0.5))
    success.set_yticks(
        range(len(titles)), [textwrap.fill(text[:90], 34) for text in titles], parse_math=False
    )
    time.set(xlabel="modelled time of an episode [min]")
    chunks.set(xlabel="failed chunks in an episode", xlim=(0, None))
    figure.legend(loc="outside upper center", ncols=len(conditions), frameon=False)
    return png(figure)
