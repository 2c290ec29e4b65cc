"""Measured against predicted, before and after a refit."""

import math

import numpy as np

from dworld_cli.toolkit.figures import png
from dworld_cli.workflows.refit.problem import Assessment

HELD_OUT, FITTED = 6, 3
"""Panels of each share."""


def plot(before: dict[bool, Assessment], after: dict[bool, Assessment]) -> bytes:
    """A PNG of the first held-out curves, and of the fitted ones that changed most."""
    from matplotlib.figure import Figure

    shares = {held: list(zip(before[held].curves, after[held].curves, strict=True)) for held in after}
    changed = sorted(
        shares[False],
        key=lambda pair: (
            -np.nan_to_num(np.abs(pair[0].predicted - pair[1].predicted).mean())
            / (np.ptp(pair[1].measured) + 1)
        ),
    )
    pairs = [(*pair, "held out") for pair in shares.get(True, [])[:HELD_OUT]]
    pairs += [(*pair, "fitted") for pair in changed[: FITTED + -len(pairs) % 3]]
    columns = min(3, max(1, len(pairs)))
    rows = max(1, math.ceil(len(pairs) / columns))
    figure = Figure(figsize=(4.4 * columns, 2.9 * rows))
    figure.subplots_adjust(0.19 / columns, 0.2 / rows, 0.985, 1 - 0.12 / rows, wspace=0.25, hspace=0.45)
    for i, (old, new, share) in enumerate(pairs):
        axes = figure.add_subplot(rows, columns, i + 1, xlabel="time [s]", ylabel=new.unit)
        axes.set_title(f"{new.title[:42]} ({share})", fontsize=10, parse_math=False)
        axes.plot(new.time, new.measured, color="black", linewidth=2, label="measured")
        axes.plot(old.time, old.predicted, color="tab:orange", linestyle="--", label="before")
        axes.plot(new.time, new.predicted, color="tab:cyan", label="after")
        if i == 0:
            axes.legend(fontsize=9)
    return png(figure)
