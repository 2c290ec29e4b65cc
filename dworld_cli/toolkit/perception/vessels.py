"""Find open containers, whose inner walls are the concave surfaces that do belong to one body."""

from dataclasses import dataclass, replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception import shapes
from dworld_cli.toolkit.perception.facets import Facets
from dworld_cli.toolkit.perception.grouping import linked
from dworld_cli.toolkit.perception.solids import Solid, rotation_of, yawed
from dworld_cli.toolkit.perception.upright import footprint, span

WALL = 0.005
"""The thickness [m] that is assumed unless both sides are seen."""


@dataclass(frozen=True, eq=False)
class Vessel:
    """The inside of an upright container, in the world frame [m]."""

    centre: Array
    floor: float
    rim: float
    profile: Array
    """Round: the polynomial in `z - rim` that gives the radius. Rectangular: half length and half width."""
    yaw: float | None = None
    """None for a round one."""
    wall: float = WALL
    floor_seen: bool = False
    """Otherwise `floor` is only as far down as the views reach."""

    def radius(self, z: Array | float) -> Array:
        return np.polyval(self.profile, np.clip(z, self.floor, self.rim) - self.rim)

    def outside(self, points: Array) -> Array:
        """How far (..., 3) points lie outside the inner wall."""
        flat = points[..., :2] - self.centre
        if self.yaw is not None:
            return (np.abs(flat @ rotation_of(yawed(self.yaw))[:2, :2]) - self.profile).max(-1)
        slope = np.polyval(np.polyder(self.profile), np.clip(points[..., 2], self.floor, self.rim) - self.rim)
        return (np.linalg.norm(flat, axis=-1) - self.radius(points[..., 2])) / np.hypot(1, slope)

    def ring(self, z: float) -> Array:
        """(48, 3) points all round the middle of the wall."""
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        flat = np.stack([np.cos(angles), np.sin(angles)], 1)
        if self.yaw is None:
            flat = flat * (self.radius(z) + WALL / 4)
        else:
            flat = flat / np.abs(flat).max(1, keepdims=True) * (self.profile + WALL / 4)
            flat = flat @ rotation_of(yawed(self.yaw))[:2, :2].T
        return np.c_[self.centre + flat, np.full(48, z)]

    def solid(self, base: float) -> Solid:
        height = max(self.rim - base, 2 * WALL)
        deepest = float(np.clip(self.floor - base, 0.003, 0.8 * height))
        floor = deepest if self.floor_seen else min(deepest, WALL)
        solid = self._shell(base, height, floor).replace(pos=(*self.centre, base))
        return (
            solid if self.floor_seen else solid.doubting("floor", 0.002, deepest, "the floor is out of sight")
        )

    def _shell(self, base: float, height: float, floor: float) -> Solid:
        if self.yaw is not None:
            length, width = 2 * (self.profile + WALL)
            return shapes.tray(length, width, height, WALL, floor).replace(quat=yawed(self.yaw))
        foot, waist, radius = self.radius(base + height * np.array([0, shapes.WAIST, 1])) + self.wall
        foot = max(foot, 0.35 * radius)
        bulges = waist - (foot + shapes.WAIST * (radius - foot)) > 0.003
        return shapes.container(radius, height, foot, self.wall, floor, waist if bulges else None)


def find_vessels(facets: Facets) -> list[tuple[Vessel, list[int]]]:
    """Each container with the facets of its walls and floor."""
    normals, centres = facets.planes[:, :3], facets.samples.mean(1)
    ahead = normals @ centres.T + facets.planes[:, 3:] > 0
    sloped, turn = np.abs(normals[:, 2]) < 0.96, normals @ normals.T
    concave = (facets.borders >= 3) & ahead & ahead.T & np.outer(sloped, sloped)
    tops = np.array([span(facets.points_of([i])[:, 2])[1] for i in range(len(facets))])
    steep = np.abs(normals[:, 2]) < 0.35
    corners = concave & (np.abs(turn) < 0.3) & np.outer(steep, steep) & (np.abs(tops - tops[:, None]) < 0.01)
    guesses = [_round(facets, seed) for seed in linked(concave & (turn > 0.45)) if len(seed) > 1]
    guesses += [_rectangular(facets, i, tops) for i in _facing_walls(facets, corners, steep, tops)]
    found, free = [], np.ones(len(facets), bool)
    claims = [(vessel, _members(facets, vessel)) for vessel in guesses if vessel is not None]
    for vessel, members in sorted(claims, key=lambda claim: -facets.sizes[claim[1]].sum()):
        if members.any() and free[members].mean() > 0.7 and _stands_up(facets, vessel, members):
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
    elif vessel.floor < 0.012:
        # A floor this thin is lost in the table's noise.
        vessel = replace(vessel, floor=0.0, floor_seen=True)
    radial = ((points[:, :2] - vessel.centre) * normals[:, :2]).sum(1) / (across + 1e-9)
    wall, outer = np.abs(radial) > 0.4, radial > 0.4
    if vessel.yaw is not None or outer.sum() < 20:
        return vessel
    terms = np.c_[np.vander(points[:, 2] - vessel.rim, 3), outer][wall]
    centre, (*profile, thickness) = _revolved(points[wall], terms, vessel.centre, np.ones(wall.sum()))
    if not -WALL < thickness < 4 * WALL:
        return vessel
    return replace(
        vessel, centre=centre, profile=np.array(profile), wall=float(np.clip(thickness, 0.003, 0.012))
    )


def _weights(errors: Array) -> Array:
    return 1 / (1 + (errors / (3 * np.median(np.abs(errors)) + 1e-5)) ** 2)


def _facing_walls(facets: Facets, corners: Array, steep: Array, tops: Array) -> list[int]:
    """Upright facets that may be the inside of a tray: in a corner, or behind a wall that is as high."""
    normals, centres = facets.planes[:, :3], facets.samples.mean(1)
    gap = normals @ centres.T + facets.planes[:, 3:]
    opposite = (normals @ normals.T > 0.95) & (gap > 0.03) & (np.abs(tops - tops[:, None]) < 0.006)
    return np.flatnonzero(steep & (corners | opposite).any(1) & (facets.sizes > 40)).tolist()


def _rectangular(facets: Facets, wall: int, tops: Array) -> Vessel | None:
    """The rectangle of the rim that runs on from the top of one wall."""
    surface, rim = facets.foreground.surface, tops[wall]
    blobs = surface.components(facets.foreground.mask & (surface.points[..., 2] < rim + 0.01))
    at_rim = np.abs(surface.points[..., 2] - rim) < 0.01
    own = blobs.flat[facets.pixels[wall]]
    points = surface.points[at_rim & (blobs == np.bincount(own).argmax()) & (blobs > 0)]
    if len(points) < 30:
        return None
    centre, size, yaw = footprint(points)
    floor = span(facets.points_of([wall])[:, 2])[0]
    if size[1] < 8 * WALL or rim - floor < 2 * WALL:
        return None
    return Vessel(centre, floor, rim, size / 2 - WALL, yaw)


def _members(facets: Facets, vessel: Vessel) -> Array:
    samples, tolerance = facets.samples, facets.tolerances[:, None]
    outside, z = vessel.outside(samples), samples[..., 2]
    # A depth camera swells a thin wall, so its outside may stand well off.
    outward = vessel.outside(samples + 0.01 * facets.planes[:, None, :3]) - outside > 0.006
    on_wall = (outside > -1.5 * tolerance) & (outside < np.where(outward, 3.5, 2) * WALL + tolerance)
    on_floor = (outside < 0) & (z < vessel.floor + 2 * tolerance)
    within = (z < vessel.rim + 2 * tolerance) & ((z > vessel.floor - 2 * WALL) | (outside < -WALL))
    # The near wall's outside shows lower down than the far wall's inside does.
    within |= (z < vessel.rim) & (np.abs(facets.planes[:, 2:3]) < 0.7) & on_wall
    return ((on_wall | on_floor) & within).mean(1) > 0.7


def _stands_up(facets: Facets, vessel: Vessel, members: Array) -> bool:
    """Whether the views bear it out: a rim all round, nothing seen through it, and a hollow within."""
    surface, tolerance = facets.foreground.surface, facets.tolerances[members].mean()
    wall = vessel.ring(vessel.rim - min(0.008, (vessel.rim - vessel.floor) / 2))
    points = facets.points_of(np.flatnonzero(members))
    high = points[points[:, 2] > vessel.rim - 0.012]
    high = high[:: 1 + len(high) // 600]
    if not len(high):
        return False
    spacing = np.linalg.norm(wall - np.roll(wall, 1, axis=0), axis=1).max()
    seen = np.linalg.norm(wall[:, None] - high, axis=2).min(1) < 0.008 + spacing / 2
    top = vessel.ring(vessel.rim)
    mouth = top.mean(0) + np.array([0.3, 0.6])[:, None, None] * (top - top.mean(0))
    hollow = (surface.clearance(mouth) > tolerance).mean()
    return bool(seen.mean() > 0.55 and (surface.clearance(wall) > 0.015).mean() < 0.15 and hollow > 0.25)
