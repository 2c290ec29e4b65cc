"""Find open containers, whose inner walls are the concave surfaces that do belong to one body."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.facets import Facets, interior
from dworld_cli.toolkit.perception.grouping import linked
from dworld_cli.toolkit.perception.hollow import WALL, Vessel
from dworld_cli.toolkit.perception.planes import patches
from dworld_cli.toolkit.perception.table import levelling
from dworld_cli.toolkit.perception.upright import circle, directions, footprint, span, top_of


def find_vessels(facets: Facets) -> list[tuple[Vessel, list[int]]]:
    """Each container with the facets of its walls and floor."""
    curved = facets.concave(np.radians(63))
    sloped, free = np.abs(facets.planes[:, 2]) < 0.96, np.ones(len(facets), bool)
    guesses = [_round(facets, seed) for seed in linked(curved & np.outer(sloped, sloped)) if len(seed) > 1]
    found = _claimed(facets, [*guesses, *_from_rims(facets)], free)
    for seed in linked(curved & np.outer(free, free)):
        if len(seed) > 3 and (axes := _rim_axes(facets, seed)) is not None:
            turned = facets.along(axes)
            walls = [i for i in seed if abs(turned.planes[i, 2]) < 0.96]
            # A shallow one would as likely be a dent, or a glint that the camera misread.
            if walls and (guess := _round(turned, walls)) and guess.rim - guess.floor > 5 * WALL:
                found += [
                    (replace(vessel, axes=axes), own) for vessel, own in _claimed(turned, [guess], free)
                ]
    return found


def _rim_axes(facets: Facets, seed: list[int]) -> Array | None:
    """Axes with z square to the plane that lies on most of the outline of a hollow, unless that is level."""
    pixels, inside = facets.pixels_of(seed), np.isin(facets.labels, seed)
    outline = facets.points_of(seed)[~interior(inside).flat[pixels]]
    facing = facets.sizes[seed] @ facets.planes[seed, :3]
    ups = directions(3000)
    ups = ups[(ups[:, 2] > -0.1) & (ups @ facing > 0.3 * np.linalg.norm(facing))]
    if not len(ups):
        return None
    heights = outline[:: 1 + len(outline) // 200] @ ups.T
    up = ups[(heights > span(heights, 3)[1] - 2 * facets.tolerances[seed[0]]).sum(0).argmax()]
    return levelling(up) if up[2] < 0.995 else None


def _claimed(facets: Facets, guesses: list[Vessel | None], free: Array) -> list[tuple[Vessel, list[int]]]:
    """The guesses that hold, largest first. Their facets are struck from `free`."""
    found = []
    claims = [(vessel, _members(facets, vessel)) for vessel in guesses if vessel is not None]
    for vessel, members in sorted(claims, key=lambda claim: -facets.sizes[claim[1]].sum()):
        if members.any() and free[members].mean() > 0.7 and _borne_out(facets, vessel, members):
            members |= _members(facets, _refitted(facets, vessel, np.flatnonzero(members & free).tolist()))
            own = np.flatnonzero(members & free).tolist()
            found.append((_refitted(facets, vessel, own), own))
            free &= ~members
    return found


def _round(facets: Facets, seed: list[int]) -> Vessel | None:
    points = facets.points_of(seed)
    normals = facets.foreground.surface.normals.reshape(-1, 3)[facets.pixels_of(seed)]
    # Seen from above, every normal of a round wall points at its axis.
    across, weights = normals[:, 1::-1] * [1, -1], np.ones(len(points))
    targets = (across * points[:, :2]).sum(1)
    for _ in range(4):
        centre = np.linalg.lstsq(across * weights[:, None], targets * weights)[0]
        weights = _weights(across @ centre - targets)
    floor, rim = span(points[:, 2], 0.5)
    if rim - floor < 2 * WALL:
        return None
    centre, profile = _revolved(points, np.vander(points[:, 2] - rim, 3), centre, weights)
    vessel = Vessel(centre, floor, rim, profile)
    fits = np.median(np.abs(vessel.outside(points))) < facets.tolerances[seed[0]]
    return vessel if fits and 0.018 < vessel.radius(rim) < 0.25 else None


def _revolved(points: Array, terms: Array, centre: Array, weights: Array) -> tuple[Array, Array]:
    """The upright axis and the coefficients with which `terms` give each point's distance from it."""
    for _ in range(6):
        reach = np.linalg.norm(points[:, :2] - centre, axis=1)
        jacobian = np.c_[(points[:, :2] - centre) / (reach[:, None] + 1e-9), terms]
        solution = np.linalg.lstsq(jacobian * weights[:, None], reach * weights)[0]
        centre, weights = centre + solution[:2], _weights(jacobian @ solution - reach)
    return centre, solution[2:]


def _refitted(facets: Facets, vessel: Vessel, members: list[int]) -> Vessel:
    """With what its near wall and its floor add to the inside of the far wall."""
    points = facets.points_of(members)
    normals = facets.foreground.surface.normals.reshape(-1, 3)[facets.pixels_of(members)]
    across = np.linalg.norm(points[:, :2] - vessel.centre, axis=1)
    level = (normals[:, 2] > 0.93) & (points[:, 2] < vessel.floor + 0.01) & (vessel.outside(points) < 0)
    if level.sum() > 10:
        vessel = replace(vessel, floor=float(np.median(points[level, 2])), floor_seen=True)
    elif 0 < vessel.floor < 0.012:
        # A floor this thin is lost in the table's noise.
        vessel = replace(vessel, floor=0.0, floor_seen=True)
    radial = ((points[:, :2] - vessel.centre) * normals[:, :2]).sum(1) / (across + 1e-9)
    wall, outer = np.abs(radial) > 0.4, radial > 0.4
    if vessel.yaw is not None or outer.sum() < 20:
        return vessel
    # The outside is moved in by the wall's thickness, which one view cannot tell from a shift of the axis.
    points[outer, :2] -= WALL * normals[outer, :2]
    terms = np.vander(points[wall, 2] - vessel.rim, 3)
    centre, profile = _revolved(points[wall], terms, vessel.centre, np.ones(wall.sum()))
    return replace(vessel, centre=centre, profile=profile)


def _weights(errors: Array) -> Array:
    return 1 / (1 + (errors / (3 * np.median(np.abs(errors)) + 1e-5)) ** 2)


def _from_rims(facets: Facets) -> Iterator[Vessel]:
    """Rectangles and circles around the rims that run on from the top of each upright or narrow facet."""
    surface, mask = facets.foreground.surface, facets.foreground.mask
    normals, centres = facets.planes[:, :3], facets.samples.mean(1)
    low, high = np.array([span(facets.points_of([i])[:, 2]) for i in range(len(facets))]).T
    steep, inner = np.abs(normals[:, 2]) < 0.35, interior(facets.labels).ravel()
    narrow = np.array([inner[pixels].mean() < 0.3 for pixels in facets.pixels])
    tried = np.zeros(mask.shape, bool)
    for i in np.argsort(-facets.sizes * (1 + steep)):
        if not (steep[i] or narrow[i]) or facets.sizes[i] < 30:
            continue
        band = mask & (np.abs(surface.points[..., 2] - high[i]) < 0.005 + facets.tolerances[i])
        # A rim is thin, and comes back in pieces.
        runs = patches(band)
        own = np.isin(runs, runs.flat[facets.pixels[i]]) & band
        if own.sum() < 20 or tried[own].mean() > 0.8:
            continue
        tried |= own
        rims = [own]
        # Walls that the camera sees edge on may not come back at all, and leave only the opposite one.
        gaps = np.abs((centres - centres[i]) @ normals[i])
        parallel = steep & steep[i] & (np.abs(normals @ normals[i]) > 0.95) & (np.abs(high - high[i]) < 0.008)
        for j in np.flatnonzero(parallel & (gaps > 0.03) & (gaps < 0.4)):
            if (other := np.isin(runs, runs.flat[facets.pixels[j]]) & band & ~own).any():
                rims.append(own | other)
        for rim in rims:
            points = surface.points[rim].astype(float)
            centre, size, yaw = footprint(points)
            top, floor = top_of(points), min(low[i], high[i] - 2 * WALL)
            if size[1] > 8 * WALL and top > 2 * WALL:
                yield Vessel(centre, floor, top, size / 2 - WALL, yaw)
                if size[1] > 0.85 * size[0]:
                    centre, radius = circle(points[:, :2])
                    yield Vessel(centre, floor, top, np.array([0, 0, radius - WALL / 2]))


def _members(facets: Facets, vessel: Vessel) -> Array:
    samples, tolerance = facets.samples, facets.tolerances[:, None]
    outside, z = vessel.outside(samples), samples[..., 2]
    # A depth camera swells a thin wall, so its outside may stand well off.
    outward = vessel.outside(samples + 0.01 * facets.planes[:, None, :3]) - outside > 0.006
    on_wall = (outside > -1.5 * tolerance) & (outside < np.where(outward, 3.5, 2) * WALL + tolerance)
    # The far wall alone gives the radius only roughly, so the near one may also fall short.
    on_wall |= (
        outward & (outside < 0) & (outside > -4 * WALL) & (z.max(1, keepdims=True) > vessel.rim - 0.025)
    )
    on_floor = (outside < 0) & (z < vessel.floor + 2 * tolerance)
    within = (z < vessel.rim + 2 * tolerance) & ((z > vessel.floor - 2 * WALL) | (outside < -WALL))
    # The near wall's outside shows lower down than the far wall's inside does.
    within |= (z < vessel.rim) & (np.abs(facets.planes[:, 2:3]) < 0.7) & on_wall
    return ((on_wall | on_floor) & within).mean(1) > 0.7


def _borne_out(facets: Facets, vessel: Vessel, members: Array) -> bool:
    """Whether the view shows a thin rim most of the way round, nothing through the wall, and a hollow."""
    surface, tolerance = facets.foreground.surface, facets.tolerances[members].mean()
    wall = vessel.ring(vessel.rim - min(0.008, (vessel.rim - vessel.floor) / 2))
    # Deeper than the recess in a can's lid or the bottom of a mug.
    inside = vessel.ring(vessel.rim - 0.01)
    inside = inside.mean(0) + np.array([0.3, 0.6])[:, None, None] * (inside - inside.mean(0))
    if (surface.clearance(inside) > tolerance / 2).sum() <= 0.25 * np.isfinite(
        surface.locate(inside)[2]
    ).sum():
        return False
    if (surface.clearance(wall) > 0.01 + 2 * tolerance).mean() > 0.15:
        return False
    touching = members | (facets.borders[members].sum(0) > 0.5 * facets.borders.sum(0))
    points = facets.points_of(np.flatnonzero(touching))
    high = points[np.abs(points[:, 2] - vessel.rim) < 0.012]
    high = high[:: 1 + len(high) // 600]
    if not len(high) or np.mean(np.abs(vessel.outside(high) - WALL / 2) > 2 * WALL + tolerance) > 0.3:
        return False
    spacing = np.linalg.norm(wall - np.roll(wall, 1, axis=0), axis=1).max()
    seen = np.linalg.norm(wall[:, None] - high, axis=2).min(1) < 0.008 + spacing / 2
    in_picture = np.isfinite(surface.locate(wall)[2])
    return bool(seen.mean() > max(0.5 * in_picture.mean(), 0.25))
