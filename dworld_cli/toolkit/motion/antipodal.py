"""Antipodal grasp sampling (Nguyen, 1988) on a body's colliding geoms, for two parallel pads.

Lines are laid through every piece of the body. Where one enters and leaves through faces that oppose each
other, the pads can close along it: across the whole body, or across one wall, neck or handle of it.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import Gripper
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion.poses import UP
from dworld_cli.twin import polytopes
from dworld_cli.twin.polytopes import Polytopes

CONE_RAD = 0.45
"""The friction cone: how far a face may be turned from a pad."""
SPARE_M = 0.012
"""Between each open finger and the body, where there is room."""
LEAST_SPARE_M, TIGHT_M = 0.002, 0.0065
"""With less than the second, the error of a twin and of an arm may put a finger on top of the body."""
FINGER_M = 0.014
"""No finger fits into a narrower gap."""
BITES_M = (0.034, 0.017, 0.008)
"""How far past the body's near edge the tool goes."""
FLOORS_M = (0.005, 0.0025)
"""Between the finger tips and what the body stands on."""
PAD_M = 0.006
"""Half the width of a pad."""
GIVE_M = 0.002
"""A surface this near to a pad's first contact bears on it too."""
MOST_LINES = 120


@dataclass(frozen=True, eq=False)
class AntipodalGrasps:
    """One in each row, in the world."""

    centres: Array
    closings: Array
    approaches: Array
    widths: Array
    risks: Array
    """Of slipping or missing: 0 for broad flat faces over the centre of mass, about 1 for a doubtful grasp."""


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def _distinct(places: Array, cell: float, *directions: Array) -> Array:
    """The first row of those that share a cell and about the same directions, in their order."""
    keys = np.round(np.hstack([places / cell, *(8 * each for each in directions)])).astype(np.int64)
    return np.sort(np.unique(keys @ (1009 ** np.arange(keys.shape[1])), return_index=True)[1])


class AntipodalSampler:
    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        geoms: Array,
        gripper: Gripper,
        pivot: Array,
        load: float,
        facing: float,
        lowest: float = -np.inf,
    ) -> None:
        """Grasps near the plumb line of `pivot` are best, the more so the greater its `load` [N].

        Round things are tried from every twelfth of a half turn, counted from the azimuth `facing`. The tool
        stays above the height `lowest`.
        """
        self._shape, self._gripper, self._pivot, self._load = (
            Polytopes(model, data, geoms),
            gripper,
            pivot,
            load,
        )
        self.vertices = polytopes.vertices(model, data, geoms)
        self._floor = max(self.vertices[:, 2].min(), lowest - gripper.reach_m)
        points, closings = self._seeds(model, data, geoms, facing)
        points, closings, widths = self._chords(points, closings)
        # A seed is only roughly square to the faces that it meets.
        reach = np.tile(widths / 2 + GIVE_M, 2)[:, None]
        inwards = np.vstack([-closings, closings])
        normals = self._shape.cast(np.tile(points, (2, 1)) - inwards * reach, inwards, reach[:, 0])[1]
        one, other = np.split(normals, 2)
        opposed = np.vecdot(one, other) < -np.cos(2 * CONE_RAD)
        points, square = points[opposed], _unit(one - other)[opposed]
        # On a round or facetted surface the seed's own direction is the better one.
        square = np.where(np.vecdot(square, closings[opposed])[:, None] > 0.9995, closings[opposed], square)
        nearly_level = np.abs(square[:, 2]) < CONE_RAD / 2
        square[nearly_level] = _unit(square[nearly_level] * (1, 1, 0))
        points, closings, widths = self._chords(points, square)
        closings = closings * np.sign(closings @ (0.71, 0.53, 0.46))[:, None]
        rows = _distinct(points, 0.012, closings)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_LINES)).astype(int)]
        self._lines = points[rows], closings[rows], widths[rows]

    def _seeds(
        self, model: mujoco.MjModel, data: mujoco.MjData, geoms: Array, facing: float
    ) -> tuple[Array, Array]:
        """Lines through each piece's long axis, along its own axes; and level ones through what may be round."""
        angles = facing + np.arange(12) * np.pi / 12
        ring = np.c_[np.cos(angles), np.sin(angles), np.zeros(12)]
        halves = model.geom_aabb[geoms, 3:]
        curved = model.geom_type[geoms] != mujoco.mjtGeom.mjGEOM_BOX.value
        bulky = np.argsort(-halves.prod(1) * curved, kind="stable")[: min(4, curved.sum())]
        bundles = [(self._pivot[None], ring)] if len(geoms) > 1 else []
        for i, (geom, half) in enumerate(zip(geoms, halves, strict=True)):
            axes = data.geom_xmat[geom].reshape(3, 3).T
            long = axes[half.argmax()]
            shares = np.array([0, -0.45, 0.45, -0.8, 0.8] if half.max() > 0.025 else [0])
            points = data.geom_xpos[geom] + np.outer(shares * half.max(), long)
            across = [_unit(np.cross(long, UP))[None]] if curved[i] and abs(long[2]) < 0.9 else []
            bundles.append((points, np.vstack([*across, axes, *([ring] if i in bulky else [])])))
        return (
            np.vstack([points.repeat(len(ways), 0) for points, ways in bundles]),
            np.vstack([np.tile(ways, (len(points), 1)) for points, ways in bundles]),
        )

    def _chords(self, points: Array, closings: Array) -> tuple[Array, Array, Array]:
        """Middles, directions and lengths of what fits the gripper: the wall at each point, and the whole."""
        enter, leave = self._shape.spans(points, closings)
        low = high = np.zeros(len(points))
        for _ in range(4):
            joined = (enter < high + FINGER_M) & (leave > low - FINGER_M)
            low, high = np.where(joined, enter, np.inf).min(0), np.where(joined, leave, -np.inf).max(0)
        low, high = np.r_[low, enter.min(0)], np.r_[high, leave.max(0)]
        rows = np.flatnonzero((high > low) & (high - low < self._gripper.opening_m))
        points, closings, low, high = (
            points[rows % len(points)],
            closings[rows % len(points)],
            low[rows],
            high[rows],
        )
        return points + closings * (low + high)[:, None] / 2, closings, high - low

    def at(
        self, pitches: Sequence[float], skews: Sequence[float] = (0.0,), levelling: float = 0.0
    ) -> AntipodalGrasps:
        """With each line turned by `skews` about the vertical, and the hand by `pitches` about the line, from
        the steepest approach. With `levelling`, only sloping lines, each brought that much nearer to level."""
        lines = self._levelled(levelling) if levelling else self._lines
        points, closings, widths = (np.concatenate([each] * len(pitches) * len(skews)) for each in lines)
        turns = np.tile(np.repeat(skews, len(lines[0])), len(pitches))
        closings = np.matvec(geometry.turn_about(np.outer(turns, UP)), closings) if any(skews) else closings
        down = np.where(np.abs(closings[:, 2:]) > 0.99, (1.0, 0, 0), -UP)
        steepest = _unit(down - closings * np.vecdot(down, closings)[:, None])
        angles = np.repeat(pitches, len(lines[0]) * len(skews))[:, None]
        approaches = steepest * np.cos(angles) + np.cross(closings, steepest) * np.sin(angles)
        sideways = np.cross(closings, approaches)
        balanced = points + sideways * np.vecdot(self._pivot - points, sideways)[:, None]
        rows = np.tile(np.flatnonzero(approaches[:, 2] < 0.1), 2)
        points = np.vstack([balanced[rows[: len(rows) // 2]], points[rows[: len(rows) // 2]]])
        centres, seated, bites = self._seated(points, closings[rows], approaches[rows], widths[rows])
        rows = rows[seated]
        kept = _distinct(centres, 0.003, closings[rows], approaches[rows])
        rows = rows[kept]
        return self._closed(centres[kept], closings[rows], approaches[rows], widths[rows], bites[kept])

    def _levelled(self, most: float) -> tuple[Array, Array, Array]:
        sloping = (np.abs(self._lines[1][:, 2]) > 0.1) & (np.abs(self._lines[1][:, 2]) < 0.9)
        points, closings, widths = (each[sloping] for each in self._lines)
        slopes = np.arcsin(closings[:, 2:])
        slopes -= slopes.clip(-most, most)
        return points, np.c_[_unit(closings[:, :2]) * np.cos(slopes), np.sin(slopes)], widths

    def _seated(
        self, points: Array, closings: Array, approaches: Array, widths: Array
    ) -> tuple[Array, Array, Array]:
        """The points drawn back to each bite, and off the floor: new points, their rows, and their bites."""
        inset = closings * np.maximum(widths / 2 - GIVE_M, 0)[:, None]
        origins = np.vstack([points, points + inset, points - inset])
        leave = self._shape.spans(origins, np.tile(-approaches, (3, 1)))[1]
        behind = leave.max(0).reshape(3, -1).max(0).clip(0)
        above = points[:, 2] + approaches[:, 2] * self._gripper.reach_m - self._floor
        steep = np.maximum(-approaches[:, 2], 0.3)
        roomy, tight = (np.maximum(floor - above, 0) / steep for floor in FLOORS_M)
        backs = np.concatenate([*(np.maximum(behind - bite, roomy) for bite in BITES_M), roomy, tight])
        rows = np.tile(np.arange(len(points)), len(BITES_M) + 2)
        return points[rows] - approaches[rows] * backs[:, None], rows, behind[rows] - backs

    def _closed(
        self, centres: Array, closings: Array, approaches: Array, widths: Array, bites: Array
    ) -> AntipodalGrasps:
        """Close both pads, each a few rays, and keep the grasps whose contacts lie in the friction cone."""
        tip, sideways = self._gripper.reach_m - GIVE_M, np.cross(closings, approaches)
        pad = np.array([(0, 0), (0, tip), *itertools.product((-PAD_M, PAD_M), (-PAD_M, tip))])
        spread = pad[:, :1, None] * sideways + pad[:, 1:, None] * approaches
        half, shape = widths / 2 + SPARE_M, (2, len(pad), len(centres))
        inwards = np.broadcast_to(np.stack([-closings, closings])[:, None], (*shape, 3))
        origins = centres + spread - inwards * half[:, None]
        lengths, normals = self._shape.cast(
            origins.reshape(-1, 3), inwards.reshape(-1, 3), np.broadcast_to(2 * half, shape).ravel()
        )
        lengths, facing = lengths.reshape(shape), -np.vecdot(normals.reshape(*shape, 3), inwards)
        first = lengths.min(1)
        bearing = lengths < first[:, None] + GIVE_M
        skew = np.arccos(np.where(bearing, facing, 0).max(1).min(0).clip(0, 1))
        widths = 2 * half - first.sum(0)
        spare = (self._gripper.opening_m - widths) / 2
        rows = np.flatnonzero((first > 0).all(0) & (widths > 0) & (skew < CONE_RAD) & (spare > LEAST_SPARE_M))
        centres = centres[rows] + closings[rows] * (first[1, rows] - first[0, rows])[:, None] / 2
        lever = self._pivot - centres
        # The pads resist least a twist about the line on which they close.
        twist = np.abs(np.vecdot(np.cross(lever, UP), closings[rows]))
        arm, grip = np.linalg.norm(lever[:, :2], axis=1), 2 * self._gripper.force_n * PAD_M
        risks = (
            np.maximum(skew[rows] - 0.07, 0) * (1.5 + 2 * self._load / self._gripper.force_n) / CONE_RAD
            + (1 - bearing[..., rows].mean((0, 1))) * 0.4
            + np.maximum(1 - spare[rows] / SPARE_M, 0) ** 2
            + np.maximum(1 - spare[rows] / TIGHT_M, 0) * 3
            + np.maximum(1 - bites[rows] / BITES_M[0], 0) ** 2 * 0.3
            + np.maximum(bites[rows] - BITES_M[0], 0) * 4
            + (twist + arm / 3) * (5 + self._load / grip)
            + np.maximum(lever[:, 2], 0) * 3
        )
        return AntipodalGrasps(centres, closings[rows], approaches[rows], widths[rows], risks)
