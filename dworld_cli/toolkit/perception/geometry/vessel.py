"""The shape of an open container while it is being fitted."""

from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception.geometry import shapes, upright
from dworld_cli.toolkit.perception.geometry.solids import Solid, yawed

WALL = 0.005
"""Assumed thickness [m]: a depth camera does not resolve it."""


def recess(radius: float) -> float:
    """How deep [m] a hollow may be and yet be no container, as in a can's lid or the bottom of a mug."""
    return 0.015 if radius < 0.045 else 0.01


@dataclass(frozen=True, eq=False)
class Vessel:
    """The inside of a container [m], in coordinates in which it is upright."""

    centre: Array
    floor: float
    rim: float
    profile: Array
    """Round: the polynomial in `z - rim` that gives the radius. Rectangular: half length and half width."""
    yaw: float | None = None
    """None for a round one."""
    floor_seen: bool = False
    """Otherwise `floor` is only as far down as the views reach."""
    axes: Array | None = None
    """(3, 3) those coordinates' axes as columns, for a tilted one; otherwise they are the world's."""
    wall: float = WALL
    taper: float = 0.0
    """By how much the walls of a rectangular one lean outwards [rad]. Its `profile` is at half its height."""

    def radius(self, z: Array | float) -> Array:
        return np.polyval(self.profile, np.clip(z, self.floor, self.rim) - self.rim)

    def outside(self, points: Array) -> Array:
        """How far (..., 3) points lie outside the inner wall."""
        flat = points[..., :2] - self.centre
        if self.yaw is not None:
            return (np.abs(flat @ rotation(yawed(self.yaw))[:2, :2]) - self.profile).max(-1)
        slope = np.polyval(np.polyder(self.profile), np.clip(points[..., 2], self.floor, self.rim) - self.rim)
        return (np.linalg.norm(flat, axis=-1) - self.radius(points[..., 2])) / np.hypot(1, slope)

    def ring(self, z: float) -> Array:
        """(48, 3) points all round the middle of the wall."""
        flat = upright.ring(48)[:, :2]
        if self.yaw is None:
            flat = flat * (self.radius(z) + WALL / 4)
        else:
            flat = flat / np.abs(flat).max(1, keepdims=True) * (self.profile + WALL / 4)
            flat = flat @ rotation(yawed(self.yaw))[:2, :2].T
        return np.c_[self.centre + flat, np.full(48, z)]

    def solid(self, base: float, like: "Vessel | None" = None) -> Solid:
        """With as many parts as the solid of `like` has, so that a fit can go from one to the other."""
        height = max(self.rim - base, 2 * WALL)
        deepest = float(np.clip(self.floor - base, 0.003, 0.8 * height))
        floor = deepest if self.floor_seen else min(deepest, WALL)
        solid = self._shell(base, height, floor, (like or self)._bulges(base)).replace(
            pos=(*self.centre, base)
        )
        if self.axes is not None:
            solid = solid.replace(
                pos=self.axes @ solid.pos, quat=quaternion(self.axes @ rotation(solid.quat))
            )
        if self.floor_seen:
            return solid
        return solid.doubting("floor", 0.002, deepest, "the floor is out of sight")

    def _radii(self, base: float) -> Array:
        """Outside, at its foot, its waist and its rim."""
        levels = base + max(self.rim - base, 2 * WALL) * np.array([0, shapes.WAIST, 1])
        # Below what was seen, a wall that narrows goes on narrowing.
        narrowing = max(
            (self.radius(self.rim) - self.radius(self.floor)) / max(self.rim - self.floor, WALL), 0
        )
        radii = self.radius(levels) + WALL - narrowing * np.maximum(self.floor - levels, 0)
        if self.axes is not None and narrowing > 0.1:
            # A bowl that leans at rest has a round bottom.
            radii[0] = min(radii[0], 0.5 * radii[2])
        return np.maximum(radii, 0.35 * radii[2])

    def _bulges(self, base: float) -> bool:
        if self.yaw is not None:
            return False
        foot, waist, radius = self._radii(base)
        return bool(waist - (foot + shapes.WAIST * (radius - foot)) > 0.004)

    def _shell(self, base: float, height: float, floor: float, bulges: bool) -> Solid:
        if self.yaw is not None:
            length, width = 2 * (self.profile + self.wall)
            return shapes.tray(length, width, height, self.wall, floor, self.taper).replace(
                quat=yawed(self.yaw)
            )
        foot, waist, radius = self._radii(base)
        return shapes.container(radius, height, foot, WALL, floor, waist if bulges else None)
