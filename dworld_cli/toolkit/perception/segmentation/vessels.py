"""Find open containers, whose inner walls are the concave surfaces that do belong to one body."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.geometry.upright import circle, directions, footprint, span, top_of
from dworld_cli.toolkit.perception.geometry.vessel import WALL, Vessel, recess
from dworld_cli.toolkit.perception.mapping.planes import fit_plane, patches
from dworld_cli.toolkit.perception.mapping.table import levelling
from dworld_cli.toolkit.perception.segmentation.convexity import connected
from dworld_cli.toolkit.perception.segmentation.facets import Facets, interior


def find_vessels(facets: Facets) -> list[tuple[Vessel, list[int]]]:
    """Each container with the facets of its walls and floor."""
    curved = facets.concave(np.radians(63))
    sloped, free = np.abs(facets.planes[:, 2]) < 0.96, np.ones(len(facets), bool)
    upright = [_round(facets, seed) for seed in connected(curved & np.outer(sloped, sloped)) if len(seed) > 1]
    # Each guess comes with the facets in the coordinates in which it is upright.
    guesses = [(facets, vessel) for vessel in (*upright, *_from_rims(facets)) if vessel]
    for seed in connected(curved):
        if len(seed) > 1 and (axes := _rim_axes(facets, seed)) is not None:
            turned = facets.along(axes)
            walls = [i for i in seed if abs(turned.planes[i, 2]) < 0.96]
            # A shallow or tiny one would as likely be a dent, or a glint that the camera misread.
            guess = _round(turned, walls) if walls else None
            if guess and min(guess.rim - guess.floor, float(guess.radius(guess.rim))) > 5 * WALL:
                guesses.append((turned, replace(guess, axes=axes)))
    claims, found = [(frame, vessel, _members(frame, vessel)) for frame, vessel in guesses], []
    claims.sort(key=lambda claim: -facets.sizes[claim[2]].sum() * (1.1 if claim[1].axes is None else 1))
    for frame, vessel, members in claims:
        if members.any() and free[members].mean() > 0.7 and _borne_out(frame, vessel, members):
            members |= _members(frame, _refitted(frame, vessel, np.flatnonzero(members & free).tolist()))
            own = np.flatnonzero(members & free).tolist()
            found.append((_refitted(frame, vessel, own), own))
            free &= ~members
    return found


def _rim_axes(facets: Facets, seed: list[int]) -> Array | None:
    """Axes with z square to the plane that lies on most of the outline of a hollow, unless that is level."""
    # The outside of the near wall has the rest of the rim.
    around = np.flatnonzero(facets.borders[seed].sum(0) * (facets.sizes < facets.sizes[seed].sum()))
    pixels = facets.pixels_of(np.union1d(around, seed))
    outline = facets.image.points.reshape(-1, 3)[pixels[~interior(facets.labels).flat[pixels]]]
    facing = facets.sizes[seed] @ facets.planes[seed, :3]
    normals = facets.image.normals.reshape(-1, 3)[facets.pixels_of(seed)]
    spread, spines = np.linalg.eigh(normals.T @ normals / len(normals))
    # The normals of a straight wall lie in a plane, which gives its axis better than the rim does.
    if spread[0] < 0.2 * spread[1] and spread[1] > 0.03 and abs(spines[:, 0] @ facing) < 0.2 * len(normals):
        up = spines[:, 0] * np.sign(spines[:, 0] @ (facets.image.view.origin - outline[0]))
        return levelling(up.astype(float)) if -0.1 < up[2] < 0.995 else None
    ups = directions(3000)
    ups = ups[(ups[:, 2] > -0.1) & (ups @ facing > 0.3 * np.linalg.norm(facing))]
    if not len(ups):
        return None
    heights = outline[:: 1 + len(outline) // 200] @ ups.T
    up = ups[(heights > span(heights, 3)[1] - 2 * facets.tolerances[seed[0]]).sum(0).argmax()]
    for _ in range(3):
        heights = outline @ up
        normal = fit_plane(outline[heights > span(heights, 3)[1] - 2.5 * facets.tolerances[seed[0]]])[:3]
        up = normal * np.sign(normal @ up) if abs(normal @ up) > 0.95 else up
    return levelling(up) if up[2] < 0.995 else None


def _round(facets: Facets, seed: list[int]) -> Vessel | None:
    points = facets.points_of(seed)
    normals = facets.image.normals.reshape(-1, 3)[facets.pixels_of(seed)]
    # Seen from above, every normal of a round wall points at its axis.
    across, weights = normals[:, 1::-1] * [1, -1], np.ones(len(points))
    targets = (across * points[:, :2]).sum(1)
    for _ in range(4):
        centre = np.linalg.lstsq(across * weights[:, None], targets * weights)[0]
        weights = _weights(across @ centre - targets)
    floor, rim = span(points[:, 2], 0.5)
    if rim - floor < 2 * WALL:
        return None
    centre, profile = revolved(points, np.vander(points[:, 2] - rim, 3), centre, weights)
    vessel = Vessel(centre, floor, rim, profile)
    fits = np.median(np.abs(vessel.outside(points))) < facets.tolerances[seed[0]]
    return vessel if fits and 0.018 < vessel.radius(rim) < 0.25 else None


def revolved(points: Array, terms: Array, centre: Array, weights: Array) -> tuple[Array, Array]:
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
    normals = facets.image.normals.reshape(-1, 3)[facets.pixels_of(members)]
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
    centre, profile = revolved(points[wall], terms, vessel.centre, np.ones(wall.sum()))
    return replace(vessel, centre=centre, profile=profile)


def _weights(errors: Array) -> Array:
    return 1 / (1 + (errors / (3 * np.median(np.abs(errors)) + 1e-5)) ** 2)


def _from_rims(facets: Facets) -> Iterator[Vessel]:
    """Rectangles and circles around the rims that run on from the top of each upright or narrow facet."""
    surface, mask = facets.image, facets.mask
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
        apart = np.linalg.norm(centres - centres[i], axis=1)
        length = np.linalg.norm(np.ptp(facets.samples[i, :, :2], axis=0))
        opposite = parallel & (gaps > 0.03) & (gaps < 3 * length) & (apart < np.hypot(gaps, length / 2))
        for j in sorted(np.flatnonzero(opposite), key=lambda j: gaps[j])[:2]:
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
    facing = (vessel.outside(samples + 0.01 * facets.planes[:, None, :3]) - outside) / 0.01
    outward = facing > 0.6
    on_wall = (outside > -1.5 * tolerance) & (outside < np.where(outward, 3.5, 2) * WALL + tolerance)
    # A guess from one wall or from the rim is rough, so a wall that reaches the rim may also fall short.
    tall = z.max(1, keepdims=True) > vessel.rim - 0.025
    on_wall |= tall & (np.abs(facing) > 0.6) & (outside < 0) & (outside > -np.where(outward, 4, 2.5) * WALL)
    on_floor = (outside < 0) & (z < vessel.floor + 2 * tolerance)
    within = (z < vessel.rim + 2 * tolerance) & ((z > vessel.floor - 2 * WALL) | (outside < -WALL))
    # The near wall's outside runs on below what shows of the inside. What starts down there is a support.
    runs_on = (z.max(1, keepdims=True) > vessel.floor - WALL) & (np.abs(facets.planes[:, 2:3]) < 0.7)
    within |= (z < vessel.rim) & runs_on & on_wall
    return ((on_wall | on_floor) & within).mean(1) > 0.7


def _borne_out(facets: Facets, vessel: Vessel, members: Array) -> bool:
    """Whether the view shows a thin rim most of the way round, nothing through the wall, and a hollow."""
    surface, tolerance = facets.image, facets.tolerances[members].mean()
    wall = vessel.ring(vessel.rim - min(0.008, (vessel.rim - vessel.floor) / 2))
    inside = vessel.ring(vessel.rim - recess(float(vessel.profile[-1])))
    inside = inside.mean(0) + np.array([0.3, 0.6])[:, None, None] * (inside - inside.mean(0))
    empty = surface.clearance(inside) > tolerance / 2
    if empty.sum() <= 0.25 * np.isfinite(surface.locate(inside)[2]).sum():
        return False
    # Lower down too, so that a rim that is guessed a little high or wide does not fail it.
    lower = vessel.ring(max(vessel.rim - 0.016, (vessel.rim + vessel.floor) / 2))
    through = np.minimum(surface.clearance(wall), surface.clearance(lower)) > 0.01 + 2 * tolerance
    spacing = np.linalg.norm(wall - np.roll(wall, 1, axis=0), axis=1)
    if np.average(through, weights=spacing) > 0.15:
        return False
    touching = members | (facets.borders[members].sum(0) > 0.5 * facets.borders.sum(0))
    points = facets.points_of(np.flatnonzero(touching))
    high = points[np.abs(points[:, 2] - vessel.rim) < 0.012]
    high = high[:: 1 + len(high) // 600]
    if not len(high) or np.mean(np.abs(vessel.outside(high) - WALL / 2) > 2 * WALL + tolerance) > 0.3:
        return False
    seen = np.linalg.norm(wall[:, None] - high, axis=2).min(1) < 0.008 + spacing / 2
    in_picture = np.isfinite(surface.locate(wall)[2])
    return bool(np.average(seen, weights=spacing) > max(0.5 * in_picture.mean(), 0.25))
