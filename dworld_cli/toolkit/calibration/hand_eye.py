"""Hand-eye calibration by articulated ICP: lay the model's skin on the measured depth, and the table at z = 0."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import mujoco
import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import DepthCorrection
from dworld_cli.robot import geometry
from dworld_cli.toolkit.calibration.depth_samples import ABOVE_TABLE, ON_TABLE, Sighting, skin_of
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.linkage import Linkage

CAMERA_M, CAMERA_RAD, OFFSET_RAD, OFFSET_M = 0.1, 0.35, 0.06, 0.002
DEPTH_SCALE = 0.03
"""How far the starting values are believed to be off."""
DEPTH_OFFSET_M, DEPTH_BEND = 0.002, 0.0125
"""Likewise for depth's offset, plus this much [1/m] per z^2: a stereo error's tangent meets z = 0 that far off."""
HELD = 1e-7
"""The doubt about a value that is not fitted."""
PLAY = 0.12
"""By how much a joint differs from its encoder in one image, as a share of the doubt about its zero."""
FAR = (0.1, 0.08, 0.06, 0.05, 0.04, 0.03, 0.03, 0.02, 0.02)
ROUGH = (0.02, 0.015, 0.015, 0.01, 0.007, 0.005)
FINE = (0.01, 0.007, 0.005, 0.004, 0.003, 0.003)
"""Step by step, the distance [m] at which a point starts to count as something other than the robot."""
NOISIEST_M = 0.01
INDEPENDENT_POINTS = 25
"""In an image. Neighbouring pixels share their errors, so hundreds of them weigh no more than this."""
EXPLAINED_M = 0.012
SUSPECT_M, SUSPECT_TRUST = 0.007, 0.2
"""A suspect reading counts within this distance of the model, and then for this much of another."""
LOOSE_RAD = 0.01
"""A zero that the images leave with a larger standard deviation is reported as barely shown."""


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


class Fitter:
    """Its unknowns are each joint's zero, then for each camera a shift, a turn, and depth's scale and offset."""

    def __init__(self, linkage: Linkage, rng: np.random.Generator) -> None:
        self.linkage, self.skin, self.start = linkage, skin_of(linkage, rng), linkage.given
        model, self.cameras = linkage.model, list(self.start.mounts)
        self._data, self._joints, self._carriers = mujoco.MjData(model), linkage.joints, linkage.carriers
        self._hinged = model.jnt_type[self._joints] == mujoco.mjtJoint.mjJNT_HINGE
        self.moves = np.equal.outer(np.arange(model.nbody), model.jnt_bodyid[self._joints]).astype(float)
        """(bodies, joints) 1 where a joint moves a body."""
        for body, parent in enumerate(model.body_parentid):
            self.moves[body] += self.moves[parent] * (body > 0)
        self.riding = [name for name in self.cameras if len(self.carrying(name))]
        """The cameras that an arm carries."""
        self.zero_doubt = zeros = np.where(self._hinged, OFFSET_RAD, OFFSET_M)
        # Parallel fingers are too small to see well, and their stops give their zero anyway.
        zeros[~self._hinged & ~np.isin(np.arange(len(zeros)), linkage.arm_columns)] = HELD
        self._doubt = self.doubt(zeros, mounts=True)

    def with_mounts(self, mounts: dict[str, Array]) -> Self:
        """One that believes in these mounts in place of the given ones."""
        other = copy.copy(self)
        other.start = replace(self.start, mounts=mounts)
        return other

    def with_zeros_held(self) -> Self:
        """One that leaves the joints' zeros as they are given."""
        other = copy.copy(self)
        other.zero_doubt, other._doubt = np.full(len(self._joints), HELD), self.doubt(mounts=True)
        return other

    def doubt(
        self, zeros: Array | float = HELD, mounts: bool = False, depths: Sequence[Sighting] = ()
    ) -> Array:
        """The prior standard deviation of each unknown. What is not named is held.

        Depth's correction is free for the cameras that have sightings in `depths`.
        """
        parts = [np.broadcast_to(zeros, len(self._joints))]
        for name in self.cameras:
            parts.append(np.repeat([CAMERA_M, CAMERA_RAD] if mounts else [HELD, HELD], 3))
            ranges = [
                z for seen in depths if seen.camera == name for z in np.r_[seen.above, seen.table][::50, 2]
            ]
            parts.append(
                np.array(
                    [DEPTH_SCALE, DEPTH_OFFSET_M + DEPTH_BEND * np.median(ranges) ** 2]
                    if ranges
                    else [HELD, HELD]
                )
            )
        return np.concatenate(parts)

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
        rows = np.zeros((len(points), len(self._doubt)))
        relative = self.moves[self._carriers[seen.camera]] - self.moves[bodies]
        rows[:, : len(axes)] = np.where(self._hinged, turning, along @ axes.T) * relative
        first = len(axes) + 8 * self.cameras.index(seen.camera)
        rows[:, first : first + 3] = along @ pose[:3, :3]
        rows[:, first + 3 : first + 6] = np.cross(points - pose[:3, 3], along) @ pose[:3, :3]
        read = np.vstack([seen.above[kept], seen.table[:ON_TABLE:thinning]])
        rows[:, first + 6] = np.sum(rows[:, first : first + 3] * read, 1)
        rows[:, first + 7] = rows[:, first + 6] / read[:, 2]
        spreads = np.r_[np.maximum(np.abs(errors[: len(above)]), distances / 2), np.abs(errors[len(above) :])]
        return Correspondences(above, kept, distances, rows, errors, spreads, trust)

    def _departure(self, estimate: HandEyeEstimate, origin: HandEyeEstimate) -> Array:
        parts = [estimate.offsets - origin.offsets]
        for name, mount in estimate.mounts.items():
            back = np.linalg.inv(mount) @ origin.mounts[name]
            parts += [-back[:3, 3], geometry.turn_between(back[:3, :3], np.eye(3))]
            now, then = estimate.depth(name), origin.depth(name)
            parts.append(np.array([now.scale - then.scale, now.offset_m - then.offset_m]))
        return np.concatenate(parts)

    def _stepped(self, estimate: HandEyeEstimate, step: Array) -> HandEyeEstimate:
        count = len(estimate.offsets)
        mounts, depths = {}, {}
        for name, move in zip(self.cameras, step[count:].reshape(-1, 8), strict=True):
            mounts[name] = estimate.mounts[name] @ geometry.matrix(move[:3], geometry.turn_about(move[3:6]))
            scale, offset = estimate.depth(name).scale + move[6], estimate.depth(name).offset_m + move[7]
            depths[name] = DepthCorrection(
                scale=np.clip(scale, 0.8, 1.2), offset_m=np.clip(offset, -0.05, 0.05)
            )
        return HandEyeEstimate(mounts, estimate.signs, estimate.offsets + step[:count], depths)

    def _equations(
        self,
        estimate: HandEyeEstimate,
        sightings: Sequence[Sighting],
        scale: float,
        thinning: int,
        play: bool,
    ) -> tuple[Array, Array]:
        """With `play`, the joints are free to differ a little in each image of a wrist camera."""
        count, total = len(self.zero_doubt), np.zeros((len(self._doubt), len(self._doubt) + 1))
        for seen in sightings:
            match, share = self.match(estimate, seen, thinning), INDEPENDENT_POINTS * thinning / ABOVE_TABLE
            if not len(match.errors):
                continue
            # A scale below the image's own noise would fit whichever ripples happen to lie on the model.
            width = max(scale, min(3 * np.median(np.abs(match.errors)), NOISIEST_M))
            weights = match.trust * share / (width / 2) ** 2 / (1 + np.square(match.spreads / width / 2)) ** 2
            own = match.rows.T @ (np.c_[match.rows, match.errors] * weights[:, None])
            if play and seen.camera in self.riding:
                held = own[:count, :count] + np.diag((PLAY * self.zero_doubt) ** -2)
                own -= own[:, :count] @ np.linalg.solve(held, own[:count])
            total += own
        return total[:, :-1], total[:, -1]

    def spreads(self, estimate: HandEyeEstimate, sightings: Sequence[Sighting]) -> tuple[Array, Array]:
        """The standard deviations that the images leave in the zeros (joints,) and the mounts (cameras, 6).

        A mount turns along with the zero of the joint next to it, so for the mounts those zeros are held.
        """
        normal = self._equations(estimate, sightings, FINE[-1], 1, True)[0] + np.diag(self._doubt**-2)
        count, neighbours = len(estimate.offsets), np.zeros(len(normal))
        neighbours[[arm[0] for arm in self.linkage.arms] + [self.carrying(c)[-1] for c in self.riding]] = (
            HELD**-2
        )
        free, held = (
            np.sqrt(np.diag(np.linalg.inv(normal + np.diag(d)))) for d in (0 * neighbours, neighbours)
        )
        return free[:count], held[count:].reshape(-1, 8)[:, :6]

    def refined(
        self,
        estimate: HandEyeEstimate,
        sightings: Sequence[Sighting],
        scales: Sequence[float],
        thinning: int = 1,
        doubt: Array | None = None,
        depths: bool = False,
    ) -> HandEyeEstimate:
        """Gauss-Newton on point-to-plane distances. With `doubt`, it is held that near to `estimate`.

        Depth is corrected only if `depths`, once all else is close: from afar it would absorb other errors.
        """
        usual = self.doubt(self.zero_doubt, mounts=True, depths=sightings if depths else ())
        origin, prior = (self.start, usual**-2) if doubt is None else (estimate, doubt**-2)
        for scale in scales:
            normal, pull = self._equations(estimate, sightings, scale, thinning, play=doubt is None)
            step = -np.linalg.solve(normal + np.diag(prior), pull + prior * self._departure(estimate, origin))
            # Where a joint's zero and a mount nearly make up for each other, a full step would overshoot.
            estimate = self._stepped(
                estimate, step / max(1, np.abs(step[: len(estimate.offsets)]).max() / 0.02)
            )
        return estimate

    def _levelled(self, estimate: HandEyeEstimate, sightings: Sequence[Sighting]) -> HandEyeEstimate:
        """Each camera turned and raised so that the table, as it first saw it, lies at z = 0."""
        mounts = dict(estimate.mounts)
        for seen in reversed(sightings):
            if seen.plane is None:
                continue
            pose = self.camera(estimate, seen)
            axis = np.cross(pose[:3, :3] @ seen.plane[:3], (0, 0, 1))
            angle = np.arctan2(np.linalg.norm(axis), pose[2, :3] @ seen.plane[:3])
            turn = geometry.turn_about(axis / (np.linalg.norm(axis) + 1e-12) * angle)
            level = geometry.matrix((*pose[:2, 3], seen.plane[3]), turn @ pose[:3, :3])
            mounts[seen.camera] = estimate.mounts[seen.camera] @ np.linalg.inv(pose) @ level
        return replace(estimate, mounts=mounts)

    def placing_cameras(self, sightings: Sequence[Sighting], estimate: HandEyeEstimate) -> HandEyeEstimate:
        """From their given poses."""
        return self.approached(
            sightings, self._levelled(replace(estimate, mounts=self.start.mounts), sightings)
        )

    def approached(self, sightings: Sequence[Sighting], estimate: HandEyeEstimate) -> HandEyeEstimate:
        """The cameras, from afar. The joints would bend to any side, so they are held."""
        return self.refined(estimate, sightings, FAR, 4, self.doubt(mounts=True))

    def turning(
        self, columns: Sequence[int], sightings: Sequence[Sighting], estimate: HandEyeEstimate
    ) -> HandEyeEstimate:
        """Only the zeros of these joints, from afar."""
        doubt = np.where(np.isin(np.arange(len(self._doubt)), columns), self._doubt, HELD)
        return self.refined(estimate, sightings, FAR, 4, doubt)

    def scored(
        self, estimate: HandEyeEstimate, sightings: Sequence[Sighting]
    ) -> tuple[float, HandEyeEstimate]:
        """A rough fit from `estimate`, after its cost."""
        estimate = self.refined(estimate, sightings, ROUGH, 5)
        departure = np.sum(np.square(self._departure(estimate, self.start) / self._doubt)) / 2
        return self.misfit(estimate, sightings) + departure, estimate

    def misfit(self, estimate: HandEyeEstimate, sightings: Sequence[Sighting]) -> float:
        """A negative log likelihood. An image in which nothing is near the robot counts as all astray."""
        matches = (self.match(estimate, seen, 2).spreads for seen in sightings)
        spreads = (each if len(each) else np.array([FAR[0]]) for each in matches)
        return sum(INDEPENDENT_POINTS * np.mean(np.log1p(np.square(each / 0.004))) for each in spreads)

    def tool_error(self, estimate: HandEyeEstimate, sightings: Sequence[Sighting], unseen: Array) -> float:
        """[m] between where `estimate` puts the tools and where the images of one pose show them.

        The joints that `unseen` marks are held: one image would move them by its noise alone.
        """
        doubt = self.doubt(np.where(unseen, HELD, np.minimum(self.zero_doubt, 0.02)))
        both = estimate, self.refined(estimate, sightings, FINE, doubt=doubt)
        linkage, raw = self.linkage, sightings[0].raw
        tools = [linkage.posed(each.joints(raw), self._data).site_xpos[linkage.tools] for each in both]
        # A wrist camera measures from one pose what the tool reaches from another, and each has its error.
        poses = 2 if len(self.riding) == len(self.cameras) else 1
        return float(np.sqrt(poses) * np.linalg.norm(tools[0] - tools[1], axis=-1).max())
