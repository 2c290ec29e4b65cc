"""Hand-eye calibration by articulated ICP: lay the model's skin on the measured depth, and the table at z = 0."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import DepthCorrection
from dworld_cli.robot import geometry
from dworld_cli.toolkit.calibration.correspondences import PER_CAMERA, SkinMatcher
from dworld_cli.toolkit.calibration.depth_samples import ABOVE_TABLE, Sighting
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
LOOSE_RAD = 0.01
"""A zero that the images leave with a larger standard deviation is reported as barely shown."""


class Fitter(SkinMatcher):
    """Gauss-Newton over the matcher's unknowns, with a Gaussian prior on each."""

    def __init__(self, linkage: Linkage, rng: np.random.Generator) -> None:
        super().__init__(linkage, rng)
        self.start = linkage.given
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
            own = [np.r_[seen.above, seen.table][:, 2] for seen in depths if seen.camera == name]
            ranges = np.concatenate([np.zeros(0), *own])
            bend = DEPTH_BEND * np.median(ranges) ** 2 if len(ranges) else 0
            parts.append(np.where(bend, [DEPTH_SCALE, DEPTH_OFFSET_M + bend], HELD))
        return np.concatenate(parts)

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
        for name, move in zip(self.cameras, step[count:].reshape(-1, PER_CAMERA), strict=True):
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
        return free[:count], held[count:].reshape(-1, PER_CAMERA)[:, :6]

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
