"""A can or a carton with a label, which its colours would cut into pieces. It is known by its shape alone."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import DEEP_SHADOW, alike
from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception import shapes, upright
from dworld_cli.toolkit.perception.multiview import marks
from dworld_cli.toolkit.perception.multiview.cloud import Cloud, joined_to
from dworld_cli.toolkit.perception.multiview.fits.simple import Fitted, fit_box
from dworld_cli.toolkit.perception.multiview.palettes import PLAIN, with_palettes
from dworld_cli.toolkit.perception.multiview.sights import Sight
from dworld_cli.toolkit.perception.solids import Solid

WIDEST = 0.11
FEWEST = 40


def fit_printed(
    top: Cloud, around: Cloud, sights: Sequence[Sight], table: float
) -> tuple[Fitted, Array] | None:
    """One that stands by itself on the table under `top`, and which points of `around` are its own."""
    own = np.linalg.norm(around.points[:, :2] - top.points[:, :2].mean(0), axis=1) < WIDEST
    own[own] = joined_to(top, around[own], 0.008)
    whole, rgb = around[own], top.colour()
    if len(whole) < FEWEST or np.ptp(whole.points[:, :2], axis=0).max() > WIDEST:
        return None
    same, low = alike(whole.rgb, rgb), whole.z < (whole.z.max() + table) / 2
    shaded = same | alike(whole.rgb, DEEP_SHADOW * np.array(rgb))
    # Two things in a stack have their colours one above the other.
    if shaded.mean() > PLAIN or low.sum() < FEWEST / 4 or shaded[low].mean() < 0.1:
        return None

    def misfit(solid: Solid) -> float:
        return float(np.mean(np.abs(marks.distance(solid, whole.points)) / whole.slack))

    box = upright.fit_box(whole.points, table)
    height = 2 * box.parts[0].size[2]
    centre, radius = upright.circle(whole.points[whole.z < table + 0.85 * height, :2])
    can = shapes.cylinder(radius, height).replace(pos=(*centre, table))
    # A flat face lies on a huge circle.
    seen_width = float(np.ptp(box.local(whole.points)[:, :2], axis=0).max())
    if 0 < 2 * radius < 1.2 * seen_width and misfit(can) <= min(0.5, 0.7 * misfit(box)):
        return Fitted("cylinder", can.replace(rgb=rgb), 1.0), own
    # Blocks side by side fill a box too, but they share no top, and a stack's top colour is not at its foot.
    lid = upright.footprint(top.points)[1] + 2 * np.median(whole.slack)
    foot = whole.z < table + height / 4
    if (
        misfit(box) > 0.5
        or (lid < np.multiply(2, box.parts[0].size[:2])).any()
        or same[foot].sum() < FEWEST / 2
    ):
        return None
    return fit_box(with_palettes([box.replace(rgb=rgb)], (), whole, table)[0], sights), own
