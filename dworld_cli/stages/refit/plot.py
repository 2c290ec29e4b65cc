"""Measured against predicted, before and after a refit."""

import io
import math
import warnings

from dworld_cli.stages.refit.problem import Curve

PANELS = 6


def plot(before: list[Curve], after: list[Curve], title: str) -> bytes:
    """A PNG of the first few curves."""
    from matplotlib.figure import Figure

    pairs = list(zip(before, after, strict=True))[:PANELS]
    columns = min(3, max(1, len(pairs)))
    rows = max(1, math.ceil(len(pairs) / columns))
    figure = Figure(figsize=(4.4 * columns, 2.9 * rows + 0.7))
    figure.subplots_adjust(0.19 / columns, 0.2 / rows, 0.985, 1 - 0.24 / rows, wspace=0.25, hspace=0.45)
    figure.suptitle(title, parse_math=False)
    for i, (old, new) in enumerate(pairs):
        axes = figure.add_subplot(rows, columns, i + 1, xlabel="time [s]", ylabel=new.unit)
        axes.set_title(new.title[:52], fontsize=10, parse_math=False)
        axes.plot(new.time, new.measured, color="black", linewidth=2, label="measured")
        axes.plot(old.time, old.predicted, color="tab:orange", linestyle="--", label="before")
        axes.plot(new.time, new.predicted, color="tab:cyan", label="after")
        if i == 0:
            axes.legend(fontsize=9)
    image = io.BytesIO()
    # A name in a script that the font lacks is drawn as boxes, which needs no warning.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(image, format="png", dpi=90)
    return image.getvalue()
