"""Where a policy succeeds and fails, by where each of the task's bodies started."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

MOST_PANELS = 4
_STYLES = {
    "success": {"marker": "o", "color": "#2166ac"},
    "success, with a chunk that the gate refuses": {"marker": "^", "color": "#e69f00"},
    "failure": {"marker": "x", "color": "#ca2a20"},
}


def start_plot(outcomes: Sequence[tuple[Mapping[str, Sequence[float]], bool, bool]]) -> bytes:
    """A PNG. Each outcome is the bodies' starting places, whether it succeeded, and whether a chunk was refused."""
    bodies = list(outcomes[0][0])[:MOST_PANELS]
    figure = Figure(figsize=(max(6.5, 4 * len(bodies)), 4.4), layout="constrained")
    kinds = np.array([int(refused) if success else 2 for _, success, refused in outcomes])
    for panel, body in zip(
        figure.subplots(1, len(bodies) or 1, squeeze=False)[0], bodies or [""], strict=True
    ):
        if body:
            places = 100 * np.array([start[body][:2] for start, *_ in outcomes])
            panel.set(xlabel="x [cm]", ylabel="y [cm]", aspect="equal", adjustable="datalim")
        else:
            places = np.c_[np.arange(len(kinds)), np.zeros(len(kinds))]
            panel.set(xlabel="episode", yticks=[])
        for kind, (label, style) in enumerate(_STYLES.items()):
            panel.plot(*places[kinds == kind].T, linestyle="", label=label, **style)
        panel.set_title(f"where {body} started" if body else "the task has no loose body", parse_math=False)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()
