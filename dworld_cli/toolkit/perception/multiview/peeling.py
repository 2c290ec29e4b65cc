"""Find the objects in a cloud from the top down.

Cameras above a table nearly always see an object's top. So the highest points of one colour give an outline,
the shape under it is fitted, and the points that it explains are taken away, until none are left.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import DEEP_SHADOW, alike
from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception import upright
from dworld_cli.toolkit.perception.multiview import marks
from dworld_cli.toolkit.perception.multiview.cloud import Cloud, clumps, components
from dworld_cli.toolkit.perception.multiview.fits import covers, simple
from dworld_cli.toolkit.perception.multiview.fits.pierced import fit_pierced
from dworld_cli.toolkit.perception.multiview.fits.printed import fit_printed
from dworld_cli.toolkit.perception.multiview.fits.simple import SLAB, Fitted, explained
from dworld_cli.toolkit.perception.multiview.fits.slotted import fit_slotted
from dworld_cli.toolkit.perception.multiview.matching import agreement
from dworld_cli.toolkit.perception.multiview.sights import Sight, best_sights
from dworld_cli.toolkit.perception.multiview.tidying import lowered, tidied
from dworld_cli.toolkit.perception.solids import Solid, yawed

FEWEST = 20
"""Points that make an object."""
MOST_PEELS = 120


def find_solids(
    cloud: Cloud, sights: Sequence[Sight], table: float, known: Sequence[Solid] = ()
) -> list[Solid]:
    """The objects whose points are in the cloud. They may stand on `known` ones, which have none in it."""
    return tidied(_peeled(cloud, sights, table), cloud, sights, table, known)


def _peeled(cloud: Cloud, sights: Sequence[Sight], table: float) -> list[Fitted]:
    found: list[Fitted] = []
    for _ in range(MOST_PEELS):
        if not (large := clumps(cloud, FEWEST // 2, 0.007)):
            break
        cloud = cloud[np.concatenate(large)]
        members = _highest_piece(cloud)
        piece = cloud[members]
        if _is_something(piece, found, table):
            seen_by = best_sights(sights, piece.points[:: 1 + len(piece) // 100]) or sights
            if slabs := [i for i, other in enumerate(found) if _holds(piece, other)]:
                members |= _rest_of_rack(cloud, piece, [found[i].solid for i in slabs])
                found = _racked(found, cloud[members], seen_by, table)
            elif pierced := fit_pierced(_top(piece), cloud, sights, table):
                taken = marks.distance(pierced.solid, cloud.points) < cloud.slack + 0.002
                # It may be a neighbour of the same height, and then the piece has its turn next.
                members = taken if taken.sum() > FEWEST else members
                found.append(pierced)
            elif printed := fit_printed(_top(piece), cloud, seen_by, table):
                members |= printed[1]
                found.append(printed[0])
            else:
                fitted = _fitted(piece, cloud, seen_by, table)
                rgb = np.array(fitted.solid.rgb)
                same = alike(cloud.rgb, rgb) | alike(cloud.rgb, DEEP_SHADOW * rgb)
                own = np.where(same, cloud.slack, _foreign_slack(fitted, cloud))
                taken = marks.distance(fitted.solid, cloud.points) < own
                members = taken if taken[members].mean() > 0.05 else members
                found.append(fitted)
        cloud = cloud[~members]
    return found


def _foreign_slack(fitted: Fitted, cloud: Cloud) -> Array:
    """How near a point of another colour must be to count as print on the object. A rack is that near."""
    if _is_slab(fitted):
        return cloud.slack * (cloud.z > fitted.solid.pos[2] + 0.75 * fitted.size("height"))
    return cloud.slack * (1 if fitted.shape == "slotted" else 0.5)


def _highest_piece(cloud: Cloud) -> Array:
    """Which points hang together with the highest ones and have their colour."""
    peak = cloud.points[np.argsort(cloud.z)[-3]]
    highest = (cloud.z > peak[2] - 0.006) & (np.linalg.norm(cloud.points - peak, axis=1) < 0.02)
    members = alike(cloud.rgb, cloud[highest].colour())
    if not (members & highest).any():
        return highest
    labels = components(cloud.points[members], 0.004 + cloud.sigma)
    members[members] = labels == np.bincount(labels[highest[members]]).argmax()
    return members


def _is_something(piece: Cloud, found: Sequence[Fitted], table: float) -> bool:
    """Not noise on the table, and not the fringe of what was already found."""
    clear = piece.z - table > 0.001 + 2.5 * piece.noise
    for other in found:
        clear &= marks.distance(other.solid, piece.points) > (
            0.002 if _is_slab(other) else piece.slack + 0.002
        )
    return bool(clear.sum() >= FEWEST and clear.mean() > 0.2)


def _top(piece: Cloud) -> Cloud:
    """The points at the height of the highest."""
    return piece[piece.z > np.percentile(piece.z, 98) - 0.003 - 2.5 * piece.sigma]


def _across_holes(piece: Cloud, around: Cloud) -> Cloud:
    """With the points of its colour that holes in the depth part from it, as they do a thin wall."""
    same = around[alike(around.rgb, piece.colour())]
    labels = components(np.r_[piece.points[:1], same.points], 0.012)
    return max(same[labels[1:] == labels[0]], piece, key=len)


def _with_sides(piece: Cloud, around: Cloud, table: float) -> Cloud:
    """A close view from straight above shows a lid, apart from the sides that only a distant one shows."""
    if piece.z.min() < table + 0.015 or np.ptp(piece.z) > 0.015 or len(piece) < 10 * FEWEST:
        return piece
    lid = upright.fit_box(piece.points, table)
    beyond = (np.abs(lid.local(around.points)[:, :2]) - lid.parts[0].size[:2]).max(1)
    under = (beyond < around.slack) & (around.z <= piece.z.max())
    same = under & alike(around.rgb, piece.colour())
    sides = same & (around.z < piece.z.min()) & (around.noise > 2 * piece.sigma)
    grounded = sides.sum() >= FEWEST and around.z[sides].min() < table + 0.012
    return around[same] if grounded and same.sum() > 0.95 * under.sum() else piece


def _fitted(piece: Cloud, around: Cloud, sights: Sequence[Sight], table: float) -> Fitted:
    piece = _with_sides(piece, around, table)
    top, rgb = _top(piece), piece.colour()
    lowest = float(np.percentile(piece.z, 1))
    base = table if lowest < table + 0.008 + 4 * piece.sigma else min(lowest, float(top.z.min()) - 0.005)
    for whole in (_across_holes(piece, around), piece):
        foot = table if whole.z.min() < table + 0.03 else base
        if container := simple.fit_container(whole, _top(whole), foot, sights):
            return container
    top = top[clumps(top, 1, 0.006 + piece.sigma)[0]]
    # A prism's sides tell its outline too, and they are seen where a narrow top is not.
    lid = upright.fit_box(top.points, base)
    under = (np.abs(lid.local(piece.points)[:, :2]) < np.add(lid.parts[0].size[:2], 0.003)).all(1)
    column = piece[under & (piece.z < top.z.max() + 0.001)]
    if len(column) < FEWEST // 2:
        column = top
    if (lowest := float(np.percentile(column.z, 1))) > base + 0.012 + 4 * piece.sigma:
        base = min(lowest, float(top.z.min()) - 0.005)
    start = upright.fit_box(column.points[column.z > (base + top.z.mean()) / 2 - 0.005], base).replace(
        rgb=rgb
    )
    box = Fitted("box", start)
    if box.size("width") < SLAB * min(box.size("length"), top.z.mean() - table):
        box = simple.fit_slab(start, sights, base + 0.4 * box.size("height"))
    else:
        box = simple.fit_box(start, sights)
    if slotted := fit_slotted(lowered(box, table), around, sights):
        return slotted
    options = [box]
    if simple.roundness(column.points) > 0.35 and start.parts[0].size[0] < 2.2 * start.parts[0].size[1]:
        options.append(
            simple.fit_cylinder(upright.fit_cylinder(column.points, base).replace(rgb=rgb), sights)
        )
        if box.outline < 0.9:
            # Noise rounds a small square off, and its yaw may then be anything.
            turned = start.replace(quat=quaternion(rotation(start.quat) @ rotation(yawed(np.pi / 4))))
            options.append(simple.fit_box(turned, sights))
    if ball := simple.fit_ball(piece, table, sights):
        options.append(ball)
    if max(option.outline for option in options) < 0.85 and not _is_slab(box):
        options += [tilted] if (tilted := simple.fit_tilted(piece, sights)).outline > 0.8 else []
        options += [lying] if (lying := simple.fit_lying(piece, sights)) and lying.outline > 0.7 else []
    best = max(options, key=lambda option: _merit(option, piece, sights))
    seen = agreement(best.solid, sights)
    if seen.empty < 0.15 * seen.shown and (explained(best.solid, piece).mean() > 0.8 or best.outline > 0.6):
        return best
    hull = Fitted("other", upright.fit_hull(piece.points, min(base, float(piece.z.min()))).replace(rgb=rgb))
    around_hull = agreement(hull.solid, sights)
    if around_hull.empty < 0.15 * around_hull.shown:
        return hull
    return best if seen.empty < 0.3 * seen.shown else covers.fit_cover(piece, base)


def _merit(option: Fitted, piece: Cloud, sights: Sequence[Sight]) -> float:
    off = np.abs(marks.distance(option.solid, piece.points)) / piece.slack
    # A round shape has fewer edges to miss.
    merit = option.outline - {"ball": 0.1, "cylinder": 0.03, "roller": 0.03}.get(option.shape, 0)
    return merit + agreement(option.solid, sights).share - float(np.minimum(off, 1.5).mean())


def _is_slab(fitted: Fitted) -> bool:
    """Whether it is thin and stands on its edge."""
    return fitted.shape == "box" and fitted.size("width") < SLAB * min(
        fitted.size("length"), fitted.size("height") + 0.03
    )


def _holds(piece: Cloud, other: Fitted) -> bool:
    """Whether a piece lies against the lower part of a slab."""
    if not _is_slab(other) or piece.z.max() > other.solid.corners()[:, 2].max() - 0.01:
        return False
    local, half = other.solid.local(piece.points), other.solid.parts[0].size
    near = (np.abs(local[:, :2]) < np.add(half[:2], 0.012)).all(1)
    return bool(near.sum() >= FEWEST // 2 and piece.z.max() < other.solid.pos[2] + 1.7 * half[2])


def _rest_of_rack(cloud: Cloud, piece: Cloud, slabs: Sequence[Solid]) -> Array:
    """Points right by the slabs, and those of the rack's colour a little farther off."""
    apart = np.min([(np.abs(s.local(cloud.points)) - s.parts[0].size)[:, :2].max(1) for s in slabs], axis=0)
    members = (apart < 0.015) | (alike(cloud.rgb, piece.colour()) & (apart < 0.05))
    for clump in clumps(cloud, 1):
        if (apart[clump] < 0.05).all():
            members[clump] = True
    return members & (cloud.z < piece.z.max() + 0.003)


def _racked(found: list[Fitted], rack: Cloud, sights: Sequence[Sight], table: float) -> list[Fitted]:
    """With a rack, and with the slabs in it standing on its floor."""
    held = [fitted for fitted in found if _holds(rack, fitted)]
    if not held or any(fitted.shape == "rack" and explained(fitted.solid, rack).any() for fitted in found):
        return found
    level = rack.z[(rack.up > 0.8) & (rack.z < table + 0.02)]
    floor = float(np.median(level)) if len(level) > FEWEST else table + 0.006
    floor = max(floor, table + upright.THINNEST)
    slabs = []
    for slab in held:
        seen_to = max(slab.solid.pos[2], floor + 0.004)
        slab = lowered(slab, floor)
        height = slab.size("height")
        span = height - (seen_to - floor), height + floor - table
        slabs.append(
            replace(
                slab, racked=True, solid=slab.solid.doubting("height", *span, "the rack hides its lower edge")
            )
        )
    holder = covers.fit_rack(rack, [slab.solid for slab in slabs], sights, table)
    return [*(fitted for fitted in found if fitted not in held), holder, *slabs]
