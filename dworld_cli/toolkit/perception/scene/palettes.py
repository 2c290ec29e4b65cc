"""The colours of a label or a pattern, by which a thing is known again from another side."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import DEEP_SHADOW, alike, alike_any
from dworld_cli.toolkit.perception.colours import well_lit, word
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import distance
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud

PLAIN = 0.88
"""A thing with this share of one colour has no label: the rest is the table's, bled in at its edges."""
FEWEST = 40
MOST_TONES = 8
NEUTRAL = "black", "grey", "white"
PLATE_M = 0.035
TWO_TONE = 0.2
"""The least share of a second colour that a description would mention."""


def with_palettes(
    solids: Sequence[Solid], known: Sequence[Solid], cloud: PointCloud, table: float
) -> list[Solid]:
    """Points that lie on the table or on a neighbour too say nothing of a solid's colours."""
    if not solids:
        return []
    apart = np.array([distance(solid, cloud.points) for solid in (*solids, *known)])
    alone = ((apart < 2 * cloud.slack).sum(0) == 1) & (cloud.z > table + 2 * cloud.slack)
    skins = (cloud[alone & (np.abs(row) < cloud.slack)] for row in apart)
    return [_painted(solid, skin) for solid, skin in zip(solids, skins, strict=False)]


def _painted(solid: Solid, skin: PointCloud) -> Solid:
    """A vessel goes by the colour of its outside, although the cameras see more of its white inside."""
    solid, main = solid.replace(palette=_palette(solid, skin)), word(solid.rgb)
    outside = skin.rgb[np.vecdot(skin.normals[:, :2], skin.points[:, :2] - solid.pos[:2]) > 0]
    # What shows of a plate's outside has the table's colour bled into it.
    deep = solid.sites and np.ptp(solid.corners()[:, 2]) > PLATE_M
    if not (deep and main in NEUTRAL and len(outside) > 2 * FEWEST):
        return solid
    words = [word(rgb) for rgb in outside[:: 1 + len(outside) // 300]]
    for hue, count in Counter(each for each in words if each not in NEUTRAL).most_common(1):
        if solid.palette and count > TWO_TONE * len(words):
            return solid.replace(colour=hue if 2 * count > len(words) else f"{hue} {main}")
    # No shade turns that much of a white thing black.
    dark = main == "white" and words.count("black") > 1.5 * TWO_TONE * len(words)
    return solid.replace(colour="black white") if dark else solid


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
