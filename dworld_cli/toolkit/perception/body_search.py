"""Where the views show one free body: where it was believed to be, or else among the points of its colour."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike_any
from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.fitting.pose_hypotheses import (
    PoseHypothesis,
    between_the_pads,
    judged,
    layings,
    pivotings,
    tippings,
)
from dworld_cli.toolkit.perception.fitting.refinement import FREE, STANDING, agreement, refine
from dworld_cli.toolkit.perception.geometry.shapes import STAVES
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import (
    distance,
    gap_between,
    sample_surface,
    skin_of,
    top_under,
)
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, clumps
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, best_images
from dworld_cli.toolkit.perception.scene.reading import COVER, levelled
from dworld_cli.twin.attachment import IN_GRIP_M

SAME_M = 0.002
"""A smaller change is within the error of a camera's pose."""
CONVINCING = 1.19
"""The score of a placing that ends the search."""
PINNED = 0.7
"""The share of a body's edges that the images must show for a small move to be believed."""
EXPECTED_M = 0.03
MOST_PIVOT_RAD = 2.0
"""A load may swing down in the fingers, and does not turn over."""
SINKS_M = 0.01
"""How far a body may lie below a support's visible surface, as in a basket's lining."""


@dataclass(frozen=True)
class BodyFinding:
    verdict: Literal["seen", "moved", "missing", "hidden", "felt"]
    """Where the twin has it; elsewhere; not there and found nowhere; the views cannot tell; in the fingers."""
    shift: float
    """From where the twin has it [m, or rad for a hinge]."""
    reason: str
    misshapen: bool = False
    """Of a missing one: most of its colour that shows there lies on it, so it may only be drawn too large."""

    @property
    def found(self) -> bool:
        return self.verdict in ("seen", "moved", "felt")


def _beside(piece: PointCloud, other: Solid) -> bool:
    on = (np.abs(distance(other, piece.points)) < piece.slack + 0.008) & alike_any(piece.rgb, other.tones())
    return other.free and bool(on.mean() > 0.8)


class BodySearch:
    """For one free body, among `others` on a table of that height."""

    def __init__(
        self,
        solid: Solid,
        images: Sequence[RangeImage],
        others: Sequence[Solid],
        table: float,
        hand: Array | None,
    ) -> None:
        self.solid, self.images, self.others, self.table = solid, images, others, table
        self.samples, self.hand = sample_surface(solid.parts, 400), hand
        self.beside = [other.rgb for other in others if other.free and gap_between(solid, other) < 0.005]

    def among(self, cloud: PointCloud) -> tuple[BodyFinding, Solid]:
        """`cloud` holds the points that no other body accounts for."""
        solid, middle = self.solid, self.solid.corners().mean(0)
        own = alike_any(cloud.rgb, np.array([solid.rgb, *solid.palette]))
        cloud = cloud[own & (cloud.z > self.table + 0.001 + 2 * cloud.noise)]
        pieces = [cloud[members[:: 1 + len(members) // 600]] for members in clumps(cloud, 15, 0.007)]
        pieces.sort(key=lambda piece: np.linalg.norm(piece.points.mean(0) - middle))
        here = [piece for piece in pieces if (distance(solid, piece.points) < piece.slack).mean() > 0.05]
        # What shows of a like body that is drawn a little off is not this one, gone there.
        pieces = [
            piece for piece in pieces if piece in here or not any(_beside(piece, o) for o in self.others)
        ]
        nearby = max(here, key=len, default=cloud[np.arange(0)])
        believed = judged(solid, nearby, self.images, self.samples, self.beside)
        best = self._polished(solid, nearby) if here or believed.amount > 0.3 else believed
        if self.hand is not None:
            best = self._bettered(best, nearby, pivotings(solid, self.hand))
        plausible = best.good or (believed.seen.share > 0.75 and believed.amount > 0.3)
        for piece in (here if plausible else pieces)[:5]:
            if best.good and best.expected and piece not in here:
                break
            camera = min(self.images, key=lambda image: image.noise_at(piece.points[0])).origin
            best = self._bettered(best, piece, layings(solid, piece, camera))
            if not best.good and 1 < len(solid.parts) < STAVES / 2:
                best = self._bettered(best, piece, layings(solid, piece, camera, toppled=True))
        close = [piece for piece in pieces[:1] if distance(solid, piece.points).min() < 0.02]
        if (here or close) and not (best.good or believed.good):
            # Its points alone do not give its pose where only an end of it shows.
            best = self._bettered(best, nearby if here else close[0], tippings(solid))
        # Where nothing speaks against its place, a glimpse of its colour elsewhere is of something else.
        if not (believed.contradicted or best.expected) and best.seen.shown < best.seen.whole / 8:
            best = believed
        # Unless its edges pin it, only a clear gain is a move. A load has no rest to stay at.
        gain = 0.1 if self.hand is None else 0.02
        better = best.merit > believed.merit + gain or (best.outline > PINNED and not solid.roughness)
        # More of its colour beside it, as of a like bowl that it lies in, takes nothing from a plain view of it.
        plain = believed.seen.share > 0.85 and believed.seen.shown > believed.seen.whole / 3
        if (believed.good and not (best.good and better)) or (plain and not best.good):
            return BodyFinding("seen", 0, evidence_for(believed)), solid
        if not best.good and believed.contradicted:
            reason = f"found nowhere; where the twin has it, {evidence_for(believed)}"
            misshapen = believed.amount > 1 and believed.covered > 0.7 and believed.seen.share > 0.3
            return BodyFinding("missing", 0, reason, misshapen), solid
        if not best.good:
            return BodyFinding("hidden", 0, f"too little of it shows: {evidence_for(believed)}"), solid
        shift = float(np.linalg.norm(best.solid.corners().mean(0) - middle))
        image = min(self.images, key=lambda image: image.noise_at(middle))
        if apart(solid, best.solid) < SAME_M + image.noise_at(middle) / 2:
            return BodyFinding("seen", shift, evidence_for(best)), solid
        # A support's height is no surer than the views that gave it, so a gap within their error is none.
        error = float(image.view.margin(np.linalg.norm(middle - image.origin)))
        error += max(
            (other.roughness for other in self.others if gap_between(best.solid, other) < 0.01), default=0
        )
        found = (
            self._rested(best.solid, SAME_M + error)
            if best.solid.corners()[:, 2].min() > self.table + 0.01
            else best.solid
        )
        found = found if self.hand is None else between_the_pads(found, self.hand)
        return BodyFinding(
            "moved", shift, f"{1e3 * shift:.0f} mm from the twin's place; {evidence_for(best)}"
        ), found

    def _bettered(self, best: PoseHypothesis, piece: PointCloud, poses: Iterable[Solid]) -> PoseHypothesis:
        if best.score > CONVINCING:
            return best
        starts = [self._over_table(start) for start in poses]
        tried = sorted(
            (judged(start, piece, self.images, self.samples, self.beside) for start in starts),
            key=lambda p: -p.merit,
        )
        for start in tried[:3]:
            if start.merit > 0.2 and best.score <= CONVINCING:
                option = self._polished(start.solid, piece)
                better = option.good and (not best.good or option.score > best.score + 0.05)
                # A load that is turned out of the cameras' sight contradicts little, and explains little too.
                better &= self.hand is None or option.seen.shown >= best.seen.shown
                best = option if better and self._possible(option.solid) else best
        return best

    def _possible(self, solid: Solid) -> bool:
        if self.hand is not None:
            turned = geometry.angle_between(np.array(solid.quat), np.array(self.solid.quat))
            if turned > MOST_PIVOT_RAD or distance(solid, self.hand[None, :3, 3])[0] > IN_GRIP_M:
                return False
        return not self._in_a_wall(solid)

    def _in_a_wall(self, solid: Solid) -> bool:
        """What a neighbour's shape leaves out, as a handle or roughness, looks like a body that is sunk into it.
        So does a neighbour of about its size that is itself seen there."""
        skin = skin_of(solid, 60) + np.array([0, 0, SINKS_M])
        core = (skin.mean(0) + np.linspace(0.3, 0.9, 3)[:, None, None] * (skin - skin.mean(0))).reshape(-1, 3)
        return any(
            np.mean(distance(o, core) < 0) > (0.1 if o.roughness > COVER else 0.5)
            and (
                o.roughness > COVER
                or o.reach > 2 * solid.reach
                or PoseHypothesis(o, agreement(o, self.images), 1).good
            )
            for o in self.others
        )

    def _over_table(self, solid: Solid) -> Solid:
        """A body whose top is out of sight is laid too low."""
        if (sunk := self.table - solid.corners()[:, 2].min()) <= 0:
            return solid
        return self._rested(solid.replace(pos=np.add(solid.pos, [0, 0, sunk])), 0.02)

    def _rested(self, solid: Solid, within: float) -> Solid:
        # What a body leans on is under its middle, and not under its lowest corner.
        floor = self.table if solid.leans else top_under(solid, self.others, self.table)
        gap = float(solid.corners()[:, 2].min()) - floor
        return solid.replace(pos=np.subtract(solid.pos, [0, 0, gap])) if abs(gap) < within else solid

    def _polished(self, start: Solid, piece: PointCloud) -> PoseHypothesis:
        """Flat on its support, unless it is held or the views clearly show it tilted or off it."""
        seen_by = best_images(self.images, start.corners(), 3) or self.images

        def fitted(solid: Solid, motions: np.ndarray) -> PoseHypothesis:
            match = refine(solid, seen_by, motions=motions, samples=self.samples)
            placed = self._over_table(self._rested(levelled(match.solid, SAME_M / 2), SAME_M))
            expected = len(piece) > 0 and math.dist(placed.pos, self.solid.pos) < EXPECTED_M
            found = judged(placed, piece, self.images, self.samples, self.beside)
            return replace(found, outline=match.outline, expected=expected)

        free = fitted(start, FREE)
        if self.hand is not None:
            return free
        flat = fitted(self._rested(levelled(free.solid, 0.008), 0.008), STANDING)
        gain = (
            free.merit
            - flat.merit
            + (free.outline - flat.outline) * (free.outline > PINNED and len(start.parts) == 1)
        )
        return free if gain > 0.1 else flat


def apart(one: Solid, other: Solid) -> float:
    """How far two poses of a solid put its surface apart [m]; nothing for a can turned on its axis."""
    return float(np.percentile(np.abs(distance(one, skin_of(other, 100))), 98))


def evidence_for(placing: PoseHypothesis) -> str:
    seen = placing.seen
    return (
        f"{1e4 * seen.shown:.1f} cm^2 agree in depth and colour, "
        f"{1e4 * seen.empty:.1f} are empty and {1e4 * seen.miscoloured:.1f} have another colour"
    )
