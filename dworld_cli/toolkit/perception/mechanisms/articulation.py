"""Render and compare along a joint: where views show a moving part, under one hypothesis of how it moves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.mechanism import JointHypothesis, JointKind, Mechanism, MovingPart, PartRole
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.geometry.solids import between
from dworld_cli.toolkit.perception.geometry.surface_samples import FACE, sample_surface
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.mechanisms import boxes

STEP_M = 0.003
"""Of the handle, between the values that are tried."""
NEAR_HANDLE_M = 0.08
"""A front's extent is a guess, so its samples count the less the farther they are from the handle."""
SHOWN = 0.05
AS_GOOD = 0.65
PIVOT_M = 0.02
"""The standard deviation of a guessed pivot."""
PRIOR = 0.01
"""The support that a pivot forfeits one standard deviation from the guess."""
ROUNDS, DRAWS = 5, 40


def motions(joint: JointHypothesis, values: Array) -> Array:
    """(N, 4, 4) in the part's frame."""
    found, ways = np.tile(np.eye(4), (len(values), 1, 1)), np.outer(values, joint.axis)
    if joint.kind is JointKind.HINGE:
        found[:, :3, :3] = geometry.turn_about(ways)
        ways = joint.pivot - found[:, :3, :3] @ joint.pivot
    found[:, :3, 3] = ways
    return found


def grip_point(part: MovingPart) -> Array:
    """In the part's frame: the middle of its handle, or the end of a knob's arm."""
    grip = boxes.around(boxes.about_z(part.twist), part.handle[0])
    if part.joint.role is not PartRole.KNOB:
        return grip.mean(0)
    ends = grip.mean(0) + np.outer(
        (-0.5, 0.5), np.ptp(grip, axis=0) * np.eye(3)[np.ptp(grip, axis=0)[:2].argmax()]
    )
    return ends[np.linalg.norm(ends - part.joint.pivot, axis=1).argmax()]


def tangent(part: MovingPart, joint: JointHypothesis) -> Array:
    """How the handle moves for a unit of the joint, from 0."""
    turns = joint.kind is JointKind.HINGE
    return np.cross(joint.axis, grip_point(part) - joint.pivot) if turns else np.array(joint.axis)


def lever(part: MovingPart, joint: JointHypothesis) -> float:
    return max(float(np.linalg.norm(tangent(part, joint))), 0.02)


@dataclass(frozen=True)
class JointReading:
    value: float
    shown: float
    """The weight of the samples that some view measures there. A whole side of the part has about 1."""
    empty: float
    """That of those which are seen through."""
    gain: float
    """In `shown - empty`, over the part at 0."""
    distinct: bool
    """Whether the views tell it from other values. They do not for a round knob."""

    @property
    def found(self) -> bool:
        return self.shown > max(SHOWN, 1.5 * self.empty) and self.distinct


@dataclass(frozen=True, eq=False)
class PartTracker:
    mechanism: Mechanism
    part: MovingPart
    joint: JointHypothesis
    images: Sequence[RangeImage]

    @cached_property
    def _skin(self) -> tuple[Array, Array, Array]:
        """Points, normals and weights. Those of the handle, and those of the panel, each sum to 2 over both sides."""
        groups = [(self.part.handle[: self.part.grips], boxes.about_z(self.part.twist)[:3, :3], 120)]
        groups += [([self.joint.panel], np.eye(3), 400)] if self.joint.panel else []
        columns = []
        for pieces, turn, count in groups:
            parts = [between(piece) for piece in pieces]
            samples = sample_surface(parts, count)
            samples = samples[samples.kind == FACE]
            points = samples.on(parts) @ turn.T
            weights = 0.15 + np.exp(-np.sum((points - grip_point(self.part)) ** 2, 1) / NEAR_HANDLE_M**2 / 2)
            weights = weights if self.joint.panel else np.ones(len(points))
            columns.append(
                (points, samples.normals[:, 0] @ turn.T, 2 * weights / weights.sum() / len(groups))
            )
        points, normals, weights = map(np.concatenate, zip(*columns, strict=True))
        return points, normals, weights

    def support(self, local: Array) -> Array:
        return np.asarray(np.subtract(*self._compared(local)))

    def _compared(self, local: Array) -> tuple[Array, Array]:
        """For (N, 4, 4) motions: `JointReading.shown` and `.empty`."""
        poses = boxes.frame_of(self.mechanism) @ boxes.frame_of(self.part) @ local
        turns, (own, facing, weights) = poses[:, :3, :3].mT, self._skin
        points, normals = own @ turns + poses[:, None, :3, 3], facing @ turns
        shown, empty = np.zeros((2, *points.shape[:2]))
        for image in self.images:
            pixel, depths = image.cells(points)
            depths, towards = np.minimum(depths, 9), image.origin - points
            cosines = np.vecdot(towards, normals) / np.linalg.norm(towards, axis=-1)
            sigma = 0.002 + 1.5 * image.noise(depths)
            gaps = np.nan_to_num((image.depth[pixel] - depths) * np.maximum(cosines, 0.4) / sigma, nan=9)
            square = np.vecdot(image.normals[pixel], normals) > 0.4
            shown = np.maximum(shown, np.exp(-(gaps**2) / 2) * (cosines > 0.2) * square)
            empty = np.maximum(empty, (image.nearest[pixel] > depths + 3 * sigma) & (cosines > 0))
        return shown * (1 - empty) @ weights, empty @ weights

    def read(self, expected: float, low: float, high: float) -> JointReading:
        """The best value in a range. Of several that fit alike, as a cross's do, the nearest to `expected`."""
        step = max(STEP_M / lever(self.part, self.joint), (high - low) / 70)
        values = np.r_[np.arange(low, high + step, step), 0]
        *scores, at_zero = self.support(motions(self.joint, values))
        padded = np.r_[-np.inf, scores, -np.inf]
        peaks = np.flatnonzero((scores >= padded[:-2]) & (scores >= padded[2:]))
        slack = (1 - AS_GOOD) * abs(max(scores)) * (self.joint.role is PartRole.KNOB)
        best = min(peaks[padded[1 + peaks] >= max(scores) - slack], key=lambda i: abs(values[i] - expected))
        near = values[best] + np.linspace(-1.5, 1.5, 13) * step
        fine = self.support(motions(self.joint, near))
        shares = np.maximum(fine - fine.max() + 0.1 * abs(fine.max()), 0) + 1e-9
        (shown,), (empty,) = self._compared(motions(self.joint, near[[fine.argmax()]]))
        distinct = bool(min(scores) < 0.75 * fine.max()) or self.joint.panel is not None
        return JointReading(float(shares @ near / shares.sum()), shown, empty, fine.max() - at_zero, distinct)

    def with_pivot(self, seen: JointReading) -> tuple[JointHypothesis, JointReading]:
        """The cross-entropy method on a hinge's place and angle, from a reading. The guess is a Gaussian prior."""
        if self.joint.centred:
            return self.joint, seen
        across, radius = np.eye(3)[np.abs(self.joint.axis) < 0.5], lever(self.part, self.joint)
        # A hinge lies in its panel, wherever along that it is, and a knob's stem has been seen.
        thin = (
            across[:, np.ptp(self.joint.panel, axis=0).argmin()] > 0 if self.joint.panel else np.ones(2, bool)
        )
        sigmas, rng = np.where(thin, PIVOT_M / 3, PIVOT_M), np.random.default_rng(0)
        best, spread = np.zeros(3), np.eye(3) * (PIVOT_M / 2) ** 2
        mean = best
        for _ in range(ROUNDS):
            shifts = np.vstack([best, rng.multivariate_normal(mean, spread, DRAWS)])
            tried, moves = motions(self.joint, seen.value + shifts[:, 2] / radius), shifts[:, :2] @ across
            tried[:, :3, 3] += moves - np.matvec(tried[:, :3, :3], moves)
            costs = PRIOR * np.sum((shifts[:, :2] / sigmas) ** 2, axis=1) - self.support(tried)
            elite = shifts[np.argsort(costs)[: DRAWS // 5]]
            best, mean, spread = elite[0], elite.mean(0), 1.5 * np.cov(elite.T) + 1e-7 * np.eye(3)
        joint = self.joint.replace(pivot=geometry.vec3(self.joint.pivot + best[:2] @ across))
        angle = float(seen.value + best[2] / radius)
        (shown,), (empty,) = self._compared(motions(joint, np.array([angle])))
        return joint, replace(seen, value=angle, shown=shown, empty=empty)
