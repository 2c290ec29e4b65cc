"""Camera mounts and joint zeros that lay the model's skin on the measured depth, and the table at z = 0."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import mujoco
import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import Calibration, Encoder
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PREFIX, Robot
from dworld_cli.toolkit.calibrating.sightings import ABOVE_TABLE, Sighting, Skin

CAMERA_M, CAMERA_RAD, OFFSET_RAD, OFFSET_M = 0.1, 0.35, 0.06, 0.002
"""How far the starting values are believed to be off."""
FAR = (0.1, 0.08, 0.06, 0.05, 0.04, 0.03, 0.03, 0.02, 0.02)
ROUGH = (0.02, 0.015, 0.015, 0.01, 0.007, 0.005)
FINE = (0.01, 0.007, 0.005, 0.004, 0.003, 0.003)
"""Step by step, the distance [m] at which a point starts to count as something other than the robot."""
INDEPENDENT_POINTS = 25
"""In an image. Neighbouring pixels share their errors, so hundreds of them weigh no more than this."""
EXPLAINED_M = 0.012
CLEARLY_BETTER, GOOD_FIT = 4.0, 9.0
"""In cost; the second is for one image."""


@dataclass(frozen=True, eq=False)
class Estimate:
    mounts: dict[str, Array]
    """(4, 4) for each depth camera, on its body."""
    signs: Array
    offsets: Array

    @classmethod
    def of(cls, robot: Robot) -> "Estimate":
        names = [name for name, camera in robot.profile.cameras.items() if camera.depth]
        return cls(
            {name: geometry.pose_matrix(robot.mount(name)) for name in names}, robot.signs, robot.offsets
        )

    def joints(self, raw: Array) -> Array:
        return raw * self.signs + self.offsets

    def applied(self, robot: Robot, simulated: str) -> Robot:
        encoders = zip(robot.joints, self.signs, self.offsets, strict=True)
        calibration = Calibration(
            cameras={name: geometry.as_pose(mount) for name, mount in self.mounts.items()},
            joints={
                name: Encoder(sign=1 if s > 0 else -1, offset=round(o, 5) + 0.0) for name, s, o in encoders
            },
            simulated=simulated,
        )
        return Robot(robot.file.replace(calibration=calibration))


@dataclass(frozen=True, eq=False)
class Match:
    """One sighting's points above the table, against the model."""

    points: Array
    """(N, 3) in the world."""
    distances: Array
    """(N,) to the nearest point of the skin that faces the camera."""
    rows: Array
    errors: Array
    spreads: Array
    """With the table's points: derivatives, errors along the normals [m], and the distances to weigh by."""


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


class Fitter:
    def __init__(self, robot: Robot, skin: Skin) -> None:
        self.robot, self.skin, self.start = robot, skin, Estimate.of(robot)
        model, self.cameras = robot.model, list(self.start.mounts)
        self._data, self._joints = mujoco.MjData(model), model.dof_jntid[robot.rig.dofs]
        self._hinged = model.jnt_type[self._joints] == mujoco.mjtJoint.mjJNT_HINGE
        self.moves = np.equal.outer(np.arange(model.nbody), model.jnt_bodyid[self._joints]).astype(float)
        """(bodies, joints) 1 where a joint moves a body."""
        for body, parent in enumerate(model.body_parentid):
            self.moves[body] += self.moves[parent] * (body > 0)
        mounts = {name: robot.mount(name).body for name in self.cameras}
        self._carriers = {name: model.body(PREFIX + body).id if body else 0 for name, body in mounts.items()}
        zeros = np.where(self._hinged, OFFSET_RAD, OFFSET_M)
        # Parallel fingers are too small to see well, and their stops give their zero anyway.
        zeros[robot.grippers[~self._hinged[robot.grippers]]] = 1e-7
        self._doubt = np.r_[zeros, np.tile([CAMERA_M] * 3 + [CAMERA_RAD] * 3, len(self.cameras))]

    def placed(self, joints: Array, count: int | None = None) -> tuple[Array, Array]:
        """The skin's first points and their normals, in the world."""
        data, skin = self._data, self.skin
        self.robot.rig.place(data.qpos, joints)
        mujoco.mj_kinematics(self.robot.model, data)
        axes = data.xmat[skin.bodies[:count]].reshape(-1, 3, 3)
        points = data.xpos[skin.bodies[:count]] + np.einsum("nij,nj->ni", axes, skin.points[:count])
        return points, np.einsum("nij,nj->ni", axes, skin.normals[:count])

    def _camera(self, estimate: Estimate, name: str) -> Array:
        carrier = self._carriers[name]
        return geometry.matrix(self._data.xpos[carrier], self._data.xmat[carrier]) @ estimate.mounts[name]

    def match(self, estimate: Estimate, seen: Sighting, thinning: int = 1) -> Match:
        sparse = min(thinning, 3)
        skin, normals = self.placed(estimate.joints(seen.raw), len(self.skin.points) // sparse)
        pose, data = self._camera(estimate, seen.camera), self._data
        above, table = (points @ pose[:3, :3].T + pose[:3, 3] for points in (seen.above, seen.table))
        # Walls and people farther off are not taken for the robot.
        above = above[np.all((above > skin.min(0) - 0.35) & (above < skin.max(0) + 0.35), 1)]
        above, table = above[:ABOVE_TABLE:thinning], table[::thinning]
        spacing = self.skin.spacing * np.sqrt(sparse)
        facing = _visible(skin, normals, pose, spacing)
        tree = KDTree(skin[facing], balanced_tree=False, compact_nodes=False)
        distances, nearest = tree.query(above, eps=0.1)
        nearest = facing[nearest]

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
        rows = np.zeros((len(points), len(self._doubt)))
        relative = self.moves[self._carriers[seen.camera]] - self.moves[bodies]
        rows[:, : len(axes)] = np.where(self._hinged, turning, along @ axes.T) * relative
        first = len(axes) + 6 * self.cameras.index(seen.camera)
        rows[:, first : first + 3] = along @ pose[:3, :3]
        rows[:, first + 3 : first + 6] = np.cross(points - pose[:3, 3], along) @ pose[:3, :3]
        spreads = np.r_[np.maximum(np.abs(errors[: len(above)]), distances / 2), np.abs(errors[len(above) :])]
        return Match(above, distances, rows, errors, spreads)

    def _departure(self, estimate: Estimate, origin: Estimate) -> Array:
        parts = [estimate.offsets - origin.offsets]
        for name, mount in estimate.mounts.items():
            back = np.linalg.inv(mount) @ origin.mounts[name]
            parts += [-back[:3, 3], geometry.turn_between(back[:3, :3], np.eye(3))]
        return np.concatenate(parts)

    def _stepped(self, estimate: Estimate, step: Array) -> Estimate:
        count = len(estimate.offsets)
        mounts = {
            name: estimate.mounts[name] @ geometry.matrix(move[:3], geometry.turn_about(move[3:]))
            for name, move in zip(self.cameras, step[count:].reshape(-1, 6), strict=True)
        }
        return Estimate(mounts, estimate.signs, estimate.offsets + step[:count])

    def refined(
        self,
        estimate: Estimate,
        sightings: Sequence[Sighting],
        scales: Sequence[float],
        thinning: int = 1,
        doubt: Array | None = None,
    ) -> Estimate:
        """Gauss-Newton on point-to-plane distances. With `doubt`, it is held that near to `estimate`."""
        origin, prior = (self.start, self._doubt**-2) if doubt is None else (estimate, doubt**-2)
        for scale in scales:
            normal, pull = np.diag(prior), prior * self._departure(estimate, origin)
            for match in (self.match(estimate, seen, thinning) for seen in sightings):
                share = INDEPENDENT_POINTS * thinning / ABOVE_TABLE
                weights = share / (scale / 2) ** 2 / (1 + np.square(match.spreads / scale / 2)) ** 2
                normal += match.rows.T @ (match.rows * weights[:, None])
                pull += match.rows.T @ (match.errors * weights)
            step = -np.linalg.solve(normal, pull)
            # Where a joint's zero and a mount nearly make up for each other, a full step would overshoot.
            estimate = self._stepped(
                estimate, step / max(1, np.abs(step[: len(estimate.offsets)]).max() / 0.02)
            )
        return estimate

    def _levelled(self, estimate: Estimate, sightings: Sequence[Sighting]) -> Estimate:
        """Each camera turned and raised so that the table, as it first saw it, lies at z = 0."""
        mounts = dict(estimate.mounts)
        for seen in reversed(sightings):
            if seen.plane is None:
                continue
            self.placed(estimate.joints(seen.raw), 0)
            pose = self._camera(estimate, seen.camera)
            axis = np.cross(pose[:3, :3] @ seen.plane[:3], (0, 0, 1))
            angle = np.arctan2(np.linalg.norm(axis), pose[2, :3] @ seen.plane[:3])
            turn = geometry.turn_about(axis / (np.linalg.norm(axis) + 1e-12) * angle)
            level = geometry.matrix((*pose[:2, 3], seen.plane[3]), turn @ pose[:3, :3])
            mounts[seen.camera] = estimate.mounts[seen.camera] @ np.linalg.inv(pose) @ level
        return replace(estimate, mounts=mounts)

    def _scored(
        self, estimate: Estimate, sightings: Sequence[Sighting], lost: bool
    ) -> tuple[float, Estimate]:
        """A rough fit from `estimate`, and its cost. Cameras that are `lost` start as given."""
        if lost:
            estimate = self._levelled(replace(estimate, mounts=self.start.mounts), sightings)
            # From afar the joints would bend to any side, so the cameras come first.
            cameras_only = np.r_[np.full(len(estimate.offsets), 1e-7), self._doubt[len(estimate.offsets) :]]
            estimate = self.refined(estimate, sightings, FAR, 4, cameras_only)
        estimate = self.refined(estimate, sightings, ROUGH, 5)
        spreads = [self.match(estimate, seen, 2).spreads for seen in sightings]
        misfit = sum(INDEPENDENT_POINTS * np.mean(np.log1p(np.square(s / 0.004))) for s in spreads if len(s))
        return misfit + np.sum(np.square(self._departure(estimate, self.start) / self._doubt)) / 2, estimate

    def signed(
        self,
        estimate: Estimate,
        sightings: Sequence[Sighting],
        columns: Sequence[int],
        lost: bool = False,
        wariness: float = 1.5,
    ) -> tuple[Estimate, list[int]]:
        """Reverse one of these joints after another, for as long as that clearly fits better.

        Also returns those that fit about as well either way.
        """
        cost, best = self._scored(estimate, sightings, lost)
        tried = {tuple(best.signs): (cost, best)}
        while True:
            # With few joints and images, every combination is cheap, and two wrong signs can hide each other.
            most = len(columns) if 2 ** len(columns) * len(sightings) <= 64 else 1
            groups = (list(g) for size in range(most) for g in itertools.combinations(columns, size + 1))
            for group in [*groups, *self._mirrors(best, sightings[0], columns)]:
                signs, offsets = best.signs.copy(), best.offsets.copy()
                signs[group], offsets[group] = -signs[group], 0
                if tuple(signs) not in tried:
                    tried[tuple(signs)] = self._scored(Estimate(best.mounts, signs, offsets), sightings, lost)
            lowest, other = min(tried.values(), key=lambda trial: trial[0])
            if lowest > cost - CLEARLY_BETTER:
                break
            cost, best = lowest, other
        # What even the best fit leaves unexplained could as well favour the wrong signs.
        margin = CLEARLY_BETTER + wariness * max(0.0, lowest - GOOD_FIT * len(sightings))
        rivals = np.array([signs for signs, trial in tried.items() if trial[0] < cost + margin])
        return best, np.flatnonzero((rivals != best.signs).any(0)).tolist()

    def _mirrors(self, estimate: Estimate, seen: Sighting, columns: Sequence[int]) -> Iterator[list[int]]:
        """The joints that, reversed together, mirror an arm in its own plane. A table cannot tell."""
        self.placed(joints := estimate.joints(seen.raw), 0)
        data, rig = self._data, self.robot.rig
        for arm in self.robot.arms:
            across = np.cross((0, 0, 1), data.site_xpos[rig.tools[arm]] - data.xpos[rig.shoulders[arm]])
            sideways = np.abs(data.xaxis[self._joints] @ across) < 0.5 * np.linalg.norm(across)
            yield [
                c for c in self.robot.columns(arm) if c in columns and sideways[c] and abs(joints[c]) < 0.5
            ]

    def tool_error(self, estimate: Estimate, sightings: Sequence[Sighting]) -> float:
        """[m] between where `estimate` puts the tools and where the images of one pose show them."""
        doubt = np.r_[
            np.minimum(self._doubt[: len(estimate.offsets)], 0.02), np.full(6 * len(self.cameras), 1e-7)
        ]
        alone = self.refined(estimate, sightings, FINE, doubt=doubt)
        tools = self.robot.tools(np.array([each.joints(sightings[0].raw) for each in (estimate, alone)]))[0]
        return float(np.linalg.norm(tools[0] - tools[1], axis=-1).max())
