"""Find a known solid among points: a few ways to lay it into them, and how well each one fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation, turn_about
from dworld_cli.toolkit.perception.fitting.refinement import Agreement, agreement
from dworld_cli.toolkit.perception.geometry import upright
from dworld_cli.toolkit.perception.geometry.shapes import STAVES
from dworld_cli.toolkit.perception.geometry.solids import Solid, Vector, yawed
from dworld_cli.toolkit.perception.geometry.surface_samples import SurfaceSamples, distance
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.mapping.table import levelling
from dworld_cli.twin.attachment import IN_GRIP_M

ENOUGH_AREA = 2e-4
"""Seeing this much of a large body [m^2], or a tenth of a small one, is seeing it."""
WIDEST_GRIP_M = 0.16
TURNS = np.array(
    [
        np.eye(3)[list(order)] * signs
        for order in permutations(range(3))
        for signs in product((1, -1), repeat=3)
    ]
)
TURNS = TURNS[np.linalg.det(TURNS) > 0]


@dataclass(frozen=True, eq=False)
class PoseHypothesis:
    solid: Solid
    seen: Agreement
    covered: float
    """The share of the points of its colour there that lie on its surface."""
    outline: float = 0.0
    """See `Refinement`; 0 unless it was refined."""
    expected: bool = False
    """Whether it is about where the body was believed to be, which takes less evidence."""

    @property
    def merit(self) -> float:
        return self.seen.share * self.covered * min(self.amount, 1)

    @property
    def score(self) -> float:
        """With its edges, which tell a pose from one that has slid along a face."""
        return self.merit + 0.3 * self.outline

    @property
    def amount(self) -> float:
        """How much of it shows, where 1 is enough."""
        return self.seen.shown / min(ENOUGH_AREA, 0.1 * self.seen.whole)

    @property
    def good(self) -> bool:
        # Staves only come near the curve of a bowl, and the far side of a rough shape was guessed.
        least = 0.6 if len(self.solid.parts) > STAVES or self.solid.roughness else 0.75
        # Of a body that is mostly hidden, the one face that shows may be the one that is drawn worst.
        if self.expected and self.covered > 0.9 and self.seen.shown + self.seen.against < self.seen.whole / 4:
            least = 0.3
        return self.amount >= 1 and self.seen.share > least and self.covered > min(least, 0.7)

    @property
    def contradicted(self) -> bool:
        return self.seen.share < 0.6 and self.seen.against > min(ENOUGH_AREA, 0.1 * self.seen.whole) / 2


def judged(
    solid: Solid,
    piece: PointCloud,
    images: Sequence[RangeImage],
    samples: SurfaceSamples,
    beside: Sequence[Vector],
) -> PoseHypothesis:
    covered = (
        np.mean(np.abs(distance(solid, piece.points)) < piece.slack + solid.roughness) if len(piece) else 1.0
    )
    return PoseHypothesis(solid, agreement(solid, images, samples, beside), float(covered))


def tippings(solid: Solid) -> Iterator[Solid]:
    """Poses after it has swung or tipped over an edge: about its middle, or a vessel about its rim."""
    turn, corners = rotation(solid.quat), solid.corners()
    hinges = [(corners.mean(0), axis) for axis in turn.T]
    for x, y, _ in upright.ring(8) if len(solid.parts) > STAVES else ():
        hinges.append((corners[(corners @ turn @ (x, y, 1)).argmax()], turn @ (-y, x, 0)))
    for (pivot, axis), angle in product(hinges, np.radians([-36, -24, -12, 12, 24, 36])):
        yield _swung(solid, pivot, angle * axis)


def pivotings(solid: Solid, tool: Array) -> Iterator[Solid]:
    """Poses after it has turned between the pads of a (4, 4) tool, about the line on which they close."""
    return (_swung(solid, tool[:3, 3], angle * tool[:3, 1]) for angle in np.radians(np.arange(-90, 91, 6)))


def between_the_pads(solid: Solid, tool: Array) -> Solid:
    """Shifted along the closing line, until the piece there is midway. The fingers know that better than a camera."""
    along = np.arange(-WIDEST_GRIP_M, WIDEST_GRIP_M, 0.001) / 2
    inside = distance(solid, tool[:3, 3] + along[:, None] * tool[:3, 1]) < 0
    runs = np.flatnonzero(np.diff(np.r_[False, inside, False])).reshape(-1, 2)
    off = min((along[first:last].mean() for first, last in runs), key=abs, default=0.0)
    return solid.replace(pos=solid.pos - off * tool[:3, 1]) if abs(off) < IN_GRIP_M else solid


def _swung(solid: Solid, pivot: Array, turn: Array) -> Solid:
    swing = turn_about(turn)
    return solid.replace(
        pos=pivot + swing @ (solid.pos - pivot), quat=quaternion(swing @ rotation(solid.quat))
    )


def frames_of(piece: PointCloud) -> list[Array]:
    """Axes that the points suggest: upright ones, and those of their largest flat face."""
    bases = [np.eye(3), levelling(upright.main_normals(piece.normals, 1)[0])]
    return [base @ rotation(yawed(upright.footprint(piece.points @ base)[2])) for base in bases]


def layings(solid: Solid, piece: PointCloud, camera: Array, toppled: bool = False) -> Iterator[Solid]:
    """Poses in which the solid's box holds the points, against the faces that look at the camera.

    One of several parts is laid upright, or else only `toppled`.
    """
    own, was = upright.span(solid.local(solid.corners()), 0), rotation(solid.quat)
    turns = [was]
    for tilted, frame in enumerate(frames_of(piece)):
        options = sorted(frame @ TURNS, key=lambda turn: -np.trace(was.T @ turn))
        if len(solid.parts) > 1:
            # A tall thing does not land on its head, however well its two ends match.
            options = [turn for turn in options if turn[2, 2] > -0.9 or np.ptp(own, axis=0).argmin() == 2]
            turns += [turn for turn in options if (turn[2, 2] > 0.9 and not tilted) != toppled]
        else:
            # Half turns leave such a shape as it is, so take the one nearest to how it stood.
            turns += {tuple(np.abs(frame.T @ turn).argmax(0)): turn for turn in reversed(options)}.values()
    for turn in turns:
        low, high = upright.span(piece.points @ turn, 3)
        spare = np.ptp(own, axis=0) - (high - low)
        if spare.min() > -0.006 - 6 * piece.sigma:
            centred, towards = (low + high - own.sum(0)) / 2, np.sign(camera @ turn - (low + high) / 2)
            vertical = np.abs(turn[2]) == np.abs(turn[2]).max()
            for flush in (vertical, vertical | (spare > 0.004))[
                : 1 + (spare[~vertical].max(initial=0) > 0.004)
            ]:
                yield solid.replace(pos=turn @ (centred - flush * towards * spare / 2), quat=quaternion(turn))
