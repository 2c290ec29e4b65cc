"""What a template is given and what it proposes, and the one score by which proposals are ranked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.fitting.evidence import Evidence
from dworld_cli.toolkit.perception.geometry.convex import Convex, pieces_of, support
from dworld_cli.toolkit.perception.geometry.solids import Solid, Vector
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, joined_to
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage
from dworld_cli.toolkit.perception.segmentation.association import Segment
from dworld_cli.toolkit.perception.segmentation.patches import HANDLE

SHARP = 0.75
"""A shape with this share of its edges in the images is borne out by them."""
CONVINCING = 0.9
"""With this share, no other is looked for."""
CLOSE = 0.12
"""So is one whose `Evidence.cost` is less than this."""
EDGE_WORTH = 0.6
"""What a wholly matched outline takes off the score, over what chance matches in a print."""
CHANCE = 0.45
WHOLE = -0.3
"""The price of a shape whose template has made out a whole thing, across segments. If it fits, the search ends."""


@dataclass(frozen=True, eq=False)
class Hypothesis:
    kind: str
    """One of the shapes that the categories list."""
    shape: Convex | Solid
    """A convex one may still be lengthened to its support, or drawn back from a neighbour."""
    evidence: Evidence
    rgb: Vector
    price: float = 0.0
    """The template's prior, in units of `Evidence.cost`."""
    outline: float = 0.0
    """See `Refinement`; 0 for a shape that was not fitted to edges."""
    errors: Array | None = None
    """(3,) the standard deviation [m] of a convex shape's size along each of its axes, where edges gave one."""

    @cached_property
    def pieces(self) -> list[Convex]:
        return [self.shape] if isinstance(self.shape, Convex) else pieces_of(self.shape)

    @cached_property
    def cost(self) -> float:
        return self.evidence.cost(*self.pieces)

    @property
    def score(self) -> float:
        """The lower the better."""
        return self.cost + self.price - EDGE_WORTH * max(self.outline - CHANCE, 0) * (not self.partial)

    @property
    def partial(self) -> bool:
        """Whether its edges are those of a part only: noise cannot keep a large thing from fitting better."""
        return (
            isinstance(self.shape, Convex)
            and self.evidence.segment.area > 2 * HANDLE
            and self.cost > 2 * CLOSE
        )

    @property
    def sure(self) -> bool:
        """Whether it is plainly a whole thing of its kind."""
        if isinstance(self.shape, Solid):
            return True
        # A few noisy points fit anything.
        close = self.cost < CLOSE and self.evidence.segment.area > HANDLE / 2
        return self.shape.kind != "hull" and (close or (self.pinned and self.cost < 3 * CLOSE))

    @property
    def conclusive(self) -> bool:
        """Whether no other shape need be tried."""
        return (self.outline > CONVINCING and self.cost < 2 * CLOSE) or self.cost < -self.price >= -WHOLE

    @property
    def pinned(self) -> bool:
        """Whether the images' edges bear it out."""
        return self.outline > SHARP and not self.partial

    def rests_on(self, segment: Segment, table: float) -> bool:
        """Whether it is a vessel that stands off the table, on a segment that starts lower."""
        if not (isinstance(self.shape, Solid) and self.shape.sites):
            return False
        (low, high), (bottom, top) = span(self.shape.corners(), 0), segment.bounds
        # The middle of one is within the other.
        over = (np.abs(low + high - bottom - top) < np.maximum(high - low, top - bottom))[:2].all()
        return bool(over and max(table, bottom[2]) < low[2] - 0.006 < top[2] < (low[2] + high[2]) / 2)


@dataclass(frozen=True, eq=False)
class Subject:
    """One segment, with what is around it."""

    evidence: Evidence
    images: Sequence[RangeImage]
    """Every view, for a shape that reaches beyond the segment."""
    around: PointCloud
    """The fused points that no shape explains yet."""
    found: Sequence[Hypothesis]
    """The shapes of the segments that reach higher."""
    alone: bool
    """Whether it is too far from all others to lean or lie on one."""
    known: Sequence[Solid] = ()
    """What the twin has already, and so has no points."""

    @property
    def table(self) -> float:
        return self.evidence.base

    def ground(self, place: Array, below: float) -> float:
        """The height of the table at a (2,) place, or of a known solid that is there `below` a height."""
        pieces = [piece for solid in self.known for piece in pieces_of(solid)]
        return float(support(place[None], below, pieces, self.table)[0])

    @cached_property
    def top(self) -> PointCloud:
        """Its points at the height of the highest."""
        cloud = self.evidence.cloud
        return cloud[cloud.z > np.percentile(cloud.z, 98) - 0.003 - 2.5 * cloud.sigma]

    @cached_property
    def level(self) -> PointCloud:
        """All the points at that height that hang together with those, in whatever segment."""
        around = self.around[np.abs(self.around.z - np.median(self.top.z)) < 0.003 + 2 * self.around.noise]
        return around[joined_to(self.top, around, 0.008)] if len(around) else around


Template = Callable[[Subject], Iterable[Hypothesis]]
