"""The colours of a label or a pattern, by which a thing is known again from another side."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import DEEP_SHADOW, alike, alike_any
from dworld_cli.toolkit.perception.colours import well_lit
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import distance
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud

PLAIN = 0.88
"""A thing with this share of one colour has no label: the rest is the table's, bled in at its edges."""
FEWEST = 40
MOST_TONES = 8


def with_palettes(
    solids: Sequence[Solid], known: Sequence[Solid], cloud: PointCloud, table: float
) -> list[Solid]:
    """Points that lie on the table or on a neighbour too say nothing of a solid's colours."""
    if not solids:
        return []
    apart = np.array([distance(solid, cloud.points) for solid in (*solids, *known)])
    alone = ((apart < 2 * cloud.slack).sum(0) == 1) & (cloud.z > table + 2 * cloud.slack)
    return [
        solid.replace(palette=_palette(solid, cloud[alone & (np.abs(row) < cloud.slack)]))
        for solid, row in zip(solids, apart, strict=False)
    ]


def _palette(solid: Solid, skin: PointCloud) -> tuple[tuple[float, ...], ...]:
    rgb, tones = skin.rgb[:: 1 + len(skin) // 400], solid.tones()
    other = rgb[~alike_any(rgb, tones)]
    # Blur and compression make a small plain thing paler here and stronger there.
    grey = tones.mean(1, keepdims=True)
    near = np.concatenate([grey + strength * (tones - grey) for strength in (0.75, 1, 1.3)]).clip(0)
    telling = ~alike_any(other, np.r_[near, DEEP_SHADOW * near])
    if len(rgb) < FEWEST or telling.sum() < (1 - PLAIN) * len(rgb):
        return ()
    palette: list[tuple[float, ...]] = []
    while len(palette) < MOST_TONES and len(other) > 0.03 * len(rgb):
        palette.append(well_lit(other))
        other = other[~alike(other, palette[-1])]
    return tuple(palette)
