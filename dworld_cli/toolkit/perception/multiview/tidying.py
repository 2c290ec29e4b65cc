"""From shapes that were fitted one by one to objects that stand on each other and leave no points out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception import shapes, upright
from dworld_cli.toolkit.perception.multiview import marks
from dworld_cli.toolkit.perception.multiview.categories import CATEGORIES, categorised
from dworld_cli.toolkit.perception.multiview.cloud import Cloud, clumps
from dworld_cli.toolkit.perception.multiview.fits import covers
from dworld_cli.toolkit.perception.multiview.fits.simple import SLAB, Fitted
from dworld_cli.toolkit.perception.multiview.matching import agreement
from dworld_cli.toolkit.perception.multiview.palettes import with_palettes
from dworld_cli.toolkit.perception.multiview.sights import Sight
from dworld_cli.toolkit.perception.solids import Solid

STRAY = 0.008
"""Points farther than this [m] from every solid get boxes of their own."""
OVERLAP = 0.003
"""Less than this [m] is eased apart when the twin settles."""
HOLLOW = ("rack", "container", "tray", "slotted", "ring", "walls", "handled")


def tidied(
    found: Sequence[Fitted], cloud: Cloud, sights: Sequence[Sight], table: float, known: Sequence[Solid]
) -> list[Solid]:
    """`known` solids stay as they are, and the others may stand on them."""
    found = _recognised(_supported(found, known, sights, table))
    found = [f for f in found if _sure(f) or all(gap_between(f.solid, other) > -OVERLAP for other in known)]
    solids = _with_strays([fitted.solid for fitted in _joined(found)], cloud, table)
    solids = [_with_thickness(_as_rest_of(solid, known)) for solid in solids]
    return with_palettes(solids, known, cloud, table)


def _as_rest_of(solid: Solid, known: Sequence[Solid]) -> Solid:
    """A piece that touches a known solid of many parts, in its colour, is more of it and is fixed."""
    for other in known:
        inside = (
            len(solid.parts) == 1 and CATEGORIES[solid.category].whole and len(other.parts) > shapes.STAVES
        )
        same = len(other.parts) > 1 and alike(np.array(solid.rgb), other.rgb)
        if same and not inside and gap_between(solid, other) < STRAY:
            return solid.replace(category="object", free=False, note=f"seems to be part of {other.name}")
    return solid


def lowered(fitted: Fitted, base: float) -> Fitted:
    """With its base at another height. A box or a can keeps its top where it is."""
    solid, axis = fitted.solid, rotation(fitted.solid.quat)[:, 2]
    drop = float(solid.corners()[:, 2].min()) - base
    if fitted.shape not in ("box", "cylinder") or fitted.size("height") + drop < upright.THINNEST:
        return fitted.moved(pos=np.subtract(solid.pos, [0, 0, drop]))
    *others, height = solid.dimensions
    more = drop / axis[2]
    height = replace(
        height, value=height.value + more, range=(height.range[0] + more, height.range[1] + more)
    )
    parts = getattr(shapes, fitted.shape)(*(d.value for d in others), height.value).parts
    return fitted.moved(parts=parts, pos=solid.pos - more * axis, dimensions=(*others, height))


def top_under(solid: Solid, others: Sequence[Solid], table: float) -> float:
    """The height of the highest surface under the middle part of a solid's base."""
    corners = solid.corners()
    foot = (
        np.mean(corners, axis=0)
        + 0.6 * np.r_[corners - corners.mean(0), [[0, 0, 0]]][:: 1 + len(corners) // 12]
    )
    heights = np.arange(min(corners[:, 2].min() + 0.01, corners[:, 2].mean()), table, -0.001)
    probes = np.concatenate(
        [np.c_[foot[:, :2], np.full(len(foot), z)] for z in heights] or [np.empty((0, 3))]
    )
    best = table
    for other in others:
        if math.dist(solid.pos[:2], other.pos[:2]) > solid.reach + other.reach:
            continue
        distances = marks.distance(other, probes)
        if (distances < 0).any():
            first = (distances < 0).argmax()
            best = max(best, float(probes[first, 2] - distances[first]))
    return best


def _supported(
    found: Sequence[Fitted], known: Sequence[Solid], sights: Sequence[Sight], table: float
) -> list[Fitted]:
    """From the lowest up, each reaches down to what is under it, unless the views show air there."""
    placed: list[Fitted] = []
    for fitted in sorted(found, key=lambda f: (f.shape not in HOLLOW, f.solid.corners()[:, 2].max())):
        if fitted.shape in ("box", "cylinder", "ball") and rotation(fitted.solid.quat)[2, 2] > 0.97:
            base = top_under(fitted.solid, [*known, *(other.solid for other in placed)], table)
            longer, drop = lowered(fitted, base), fitted.solid.pos[2] - base
            seen = agreement(longer.solid, sights) if drop > STRAY else None
            fitted = fitted if seen and seen.empty > 0.3 * seen.shown else longer
        placed.append(fitted)
    return placed


def _recognised(found: Sequence[Fitted]) -> list[Fitted]:
    """A slab in a rack is known by that, whatever its colour; beside it, others need the same colour."""
    found = [replace(f, solid=categorised(f.solid, f.shape, any_colour=f.racked)) for f in found]
    racked = [fitted.solid for fitted in found if fitted.racked]
    for i, fitted in enumerate(found):
        peers = [solid.rgb for solid in racked if solid.category == fitted.solid.category]
        if peers and not fitted.racked and not alike(np.array(peers), fitted.solid.rgb).any():
            found[i] = fitted.moved(category="box")
    return found


def _sure(fitted: Fitted) -> bool:
    """Whether it is plainly a whole object."""
    whole = CATEGORIES[fitted.solid.category].whole
    return fitted.shape in HOLLOW or fitted.racked or (whole and fitted.outline > 0.7)


def gap_between(one: Solid, other: Solid) -> float:
    """Roughly, and negative for an overlap [m]."""
    a, b = one.corners(), other.corners()
    if (apart := max((a.min(0) - b.max(0)).max(), (b.min(0) - a.max(0)).max())) > 0.01:
        return float(apart)
    gaps = []
    for first, second in ((one, other), (other, one)):
        skin = marks.marks_of(first.parts, 200).on(first.parts) @ rotation(first.quat).T + first.pos
        gaps.append(marks.distance(second, skin).min())
    return float(min(gaps))


def _joined(found: Sequence[Fitted]) -> list[Fitted]:
    """Pieces that overlap, or touch and have one colour, are one object, as a bottle and its neck are."""
    found = sorted(
        found, key=lambda fitted: (not _sure(fitted), -sum(p.volume() for p in fitted.solid.parts))
    )
    for main, piece in combinations(found, 2):
        if _sure(piece):
            continue
        gap, same = gap_between(main.solid, piece.solid), alike(np.array(piece.solid.rgb), main.solid.rgb)
        rest = [fitted for fitted in found if fitted not in (main, piece)]
        if _sure(main) and gap < -OVERLAP:
            return _joined([*rest, main])
        if not _sure(main) and (gap < -OVERLAP or (gap < 0.002 and same)):
            return _joined([*rest, Fitted("other", _united(main.solid, piece.solid))])
    return list(found)


def _united(main: Solid, piece: Solid) -> Solid:
    turn = rotation(main.quat).T @ rotation(piece.quat)
    more = [
        replace(
            part,
            pos=turn @ part.pos + main.local(np.asarray(piece.pos)),
            quat=quaternion(turn @ rotation(part.quat)),
            name=f"part{i}",
            rgb=piece.rgb,
        )
        for i, part in enumerate(piece.parts, len(main.parts))
    ]
    return main.replace(category="object", parts=(*main.parts, *more))


def _with_strays(solids: list[Solid], cloud: Cloud, table: float) -> list[Solid]:
    """What no shape explains is still in the robot's way."""
    distances = np.array([*(marks.distance(solid, cloud.points) for solid in solids), cloud.z - table])
    stray = np.flatnonzero(distances.min(0) > np.maximum(STRAY, 0.002 + 3 * cloud.noise))
    hosts = [i for i, solid in enumerate(solids) if not CATEGORIES[solid.category].whole]
    solids = list(solids)
    for members in clumps(cloud[stray], covers.FEWEST, 0.008):
        piece, gaps = cloud[stray[members]], distances[:, stray[members]].min(1)
        host = min(hosts, key=lambda i: gaps[i], default=None)
        if host is not None and gaps[host] < 0.02:
            solids[host] = covers.with_cover(solids[host], piece)
            continue
        cover = covers.fit_cover(piece, table).solid
        if any(gap_between(cover, solid) < 0 for solid in solids):
            cover = covers.fit_cover(piece, float(piece.z.min())).solid
        solids.append(cover)
    return solids


def _with_thickness(solid: Solid) -> Solid:
    """A slab's least size is its `thickness`."""
    sizes = sorted(
        (d for d in solid.dimensions if d.name in ("length", "width", "height")), key=lambda d: d.value
    )
    if len(solid.parts) > 1 or len(sizes) < 3 or sizes[0].value > 1.4 * SLAB * sizes[1].value:
        return solid
    renamed = tuple(replace(d, name="thickness") if d is sizes[0] else d for d in solid.dimensions)
    return solid.replace(dimensions=renamed)
