"""Point-to-plane correspondences between depth and a posed robot, with their derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.toolkit.calibration.depth_samples import ABOVE_TABLE, ON_TABLE, Sighting, skin_of
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.linkage import Linkage

PER_CAMERA = 8
"""The unknowns are each joint's zero, then for each camera a shift, a turn, and depth's scale and offset."""
SUSPECT_M, SUSPECT_TRUST = 0.007, 0.2
"""A suspect reading counts within this distance of the model, and then for this much of another."""


@dataclass(frozen=True, eq=False)
class Correspondences:
    """One sighting's points above the table, against the model."""

    points: Array
    """(N, 3) in the world."""
    kept: Array
    """(N,) their indices in the sighting."""
    distances: Array
    """(N,) to the nearest point of the skin that faces the camera."""
    rows: Array
    errors: Array
    spreads: Array
    """With the table's points: derivatives, errors along the normals [m], and the distances to weigh by."""
    trust: Array
    """A factor on the weight of each of those."""


def _visible(points: Array, normals: Array, camera: Array, spacing: float) -> Array:
    """Indices of the points that a camera sees. Hidden ones would draw a fit inside the robot."""
    towards = camera[:3, 3] - points
    facing = np.flatnonzero(np.einsum("ij,ij->i", normals, towards) > 0)
    ranges = np.linalg.norm(towards[facing], axis=1)
    cells = np.floor(towards[facing] / ranges[:, None] * np.median(ranges) / (1.5 * spacing)).astype(int)
    _, cell = np.unique(cells @ (1, 2**20, 2**40), return_inverse=True)
    nearest = np.full(len(facing), np.inf)
    np.minimum.at(nearest, cell, ranges)
    return facing[ranges < nearest[cell] + 2 * spacing]


class SkinMatcher:
    def __init__(self, linkage: Linkage, rng: np.random.Generator) -> None:
        self.linkage, self.skin = linkage, skin_of(linkage, rng)
        model, self.cameras = linkage.model, list(linkage.carriers)
        self._data, self._joints, self._carriers = mujoco.MjData(model), linkage.joints, linkage.carriers
        self._hinged = model.jnt_type[self._joints] == mujoco.mjtJoint.mjJNT_HINGE
        self.moves = np.equal.outer(np.arange(model.nbody), model.jnt_bodyid[self._joints]).astype(float)
        """(bodies, joints) 1 where a joint moves a body."""
        for body, parent in enumerate(model.body_parentid):
            self.moves[body] += self.moves[parent] * (body > 0)
        self.riding = [name for name in self.cameras if len(self.carrying(name))]
        """The cameras that an arm carries."""

    def placed(self, joints: Array, count: int | None = None) -> tuple[Array, Array]:
        """The skin's first points and their normals, in the world."""
        data, skin = self.linkage.posed(joints, self._data), self.skin
        axes = data.xmat[skin.bodies[:count]].reshape(-1, 3, 3)
        points = data.xpos[skin.bodies[:count]] + np.einsum("nij,nj->ni", axes, skin.points[:count])
        return points, np.einsum("nij,nj->ni", axes, skin.normals[:count])

    def levers(self, joints: Array) -> Array:
        """(joints,) how far the skin moves at most, for one unit of each joint."""
        points, data = self.placed(joints, 1500)[0], self._data
        arms = np.cross(data.xaxis[self._joints], points[:, None] - data.xanchor[self._joints])
        reach = np.where(self._hinged, np.linalg.norm(arms, axis=-1), 1)
        return (reach * self.moves[self.skin.bodies[:1500]]).max(0)

    def carrying(self, camera: str) -> Array:
        """The columns of the joints that move a camera, from the base on."""
        return np.flatnonzero(self.moves[self._carriers[camera]])

    def fixed(self, sightings: Sequence[Sighting]) -> list[Sighting]:
        return [seen for seen in sightings if seen.camera not in self.riding]

    def axes_at_zero(self, columns: Array) -> tuple[Array, Array, Array]:
        """These joints' axes and anchors in the world, and which of them are hinges."""
        self.placed(np.zeros(len(self._joints)), 0)
        joints = self._joints[columns]
        return self._data.xaxis[joints], self._data.xanchor[joints], self._hinged[columns]

    def carrier(self, camera: str) -> Array:
        """(4, 4) the camera's body, as last placed."""
        body = self._carriers[camera]
        return geometry.matrix(self._data.xpos[body], self._data.xmat[body])

    def _camera(self, estimate: HandEyeEstimate, name: str) -> Array:
        return self.carrier(name) @ estimate.mounts[name]

    def camera(self, estimate: HandEyeEstimate, seen: Sighting) -> Array:
        """(4, 4) from where a sighting was taken."""
        self.placed(estimate.joints(seen.raw), 0)
        return self._camera(estimate, seen.camera)

    def match(self, estimate: HandEyeEstimate, seen: Sighting, thinning: int = 1) -> Correspondences:
        sparse = min(thinning, 3)
        skin, normals = self.placed(estimate.joints(seen.raw), len(self.skin.points) // sparse)
        pose, data = self._camera(estimate, seen.camera), self._data
        above, table = (
            estimate.corrected(seen.camera, points) @ pose[:3, :3].T + pose[:3, 3]
            for points in (seen.above, seen.table[:ON_TABLE])
        )
        # Walls and people farther off are not taken for the robot.
        near = np.all((above > skin.min(0) - 0.35) & (above < skin.max(0) + 0.35), 1)
        kept = np.flatnonzero(near)[:ABOVE_TABLE:thinning]
        above, table = above[kept], table[::thinning]
        spacing = self.skin.spacing * np.sqrt(sparse)
        facing = _visible(skin, normals, pose, spacing)
        tree = KDTree(skin[facing], balanced_tree=False, compact_nodes=False)
        distances, nearest = tree.query(above, eps=0.1)
        suspect = np.zeros(len(kept), bool) if seen.suspect is None else seen.suspect[kept]
        true = ~suspect | (distances < SUSPECT_M)
        trust = np.r_[np.where(suspect[true], SUSPECT_TRUST, 1), np.ones(len(table))]
        above, kept, distances, nearest = above[true], kept[true], distances[true], facing[nearest[true]]

        points = np.vstack([above, table])
        along = np.vstack([normals[nearest], np.tile((0, 0, 1), (len(table), 1))])
        # Beside the skin, the way to its nearest point says more than the normal there.
        aside = np.linalg.norm(np.cross(above - skin[nearest], normals[nearest]), axis=1)
        far = np.flatnonzero(aside > 1.2 * spacing)
        along[far] = (above - skin[nearest])[far] / distances[far, None]
        errors = np.sum(along * np.vstack([above - skin[nearest], table]), 1)
        bodies = np.r_[self.skin.bodies[nearest], np.zeros(len(table), int)]

        axes, anchors = data.xaxis[self._joints], data.xanchor[self._joints]
        turning = np.cross(points, along) @ axes.T - along @ np.cross(axes, anchors).T
        rows = np.zeros((len(points), len(axes) + PER_CAMERA * len(self.cameras)))
        relative = self.moves[self._carriers[seen.camera]] - self.moves[bodies]
        rows[:, : len(axes)] = np.where(self._hinged, turning, along @ axes.T) * relative
        first = len(axes) + PER_CAMERA * self.cameras.index(seen.camera)
        rows[:, first : first + 3] = along @ pose[:3, :3]
        rows[:, first + 3 : first + 6] = np.cross(points - pose[:3, 3], along) @ pose[:3, :3]
        read = np.vstack([seen.above[kept], seen.table[:ON_TABLE:thinning]])
        rows[:, first + 6] = np.sum(rows[:, first : first + 3] * read, 1)
        rows[:, first + 7] = rows[:, first + 6] / read[:, 2]
        spreads = np.r_[np.maximum(np.abs(errors[: len(above)]), distances / 2), np.abs(errors[len(above) :])]
        return Correspondences(above, kept, distances, rows, errors, spreads, trust)
