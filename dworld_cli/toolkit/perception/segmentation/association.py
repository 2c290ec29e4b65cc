"""Data association: which patches of different views show the same piece of the scene."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.point_cloud import PointCloud, concatenated
from dworld_cli.toolkit.perception.mapping.range_image import FEWEST
from dworld_cli.toolkit.perception.segmentation.convexity import EXPOSED, along_lines
from dworld_cli.toolkit.perception.segmentation.patches import Patch

REACH = 0.04
"""How far [m] the hidden side of one thing may reach towards another."""
SHARED = 0.3
"""The share of the smaller of two patches that must lie on the other."""


@dataclass(frozen=True, eq=False)
class Segment:
    patches: tuple[Patch, ...]
    """The one that shows it best comes first."""

    @cached_property
    def cloud(self) -> PointCloud:
        return concatenated([patch.cloud for patch in self.patches])

    @cached_property
    def area(self) -> float:
        """In the view that shows most of it [m^2]."""
        images = {patch.image for patch in self.patches}
        return max(sum(patch.area for patch in self.patches if patch.image is image) for image in images)

    @cached_property
    def bounds(self) -> Array:
        """(2, 3) least and greatest coordinates."""
        return span(self.cloud.points[:: 1 + len(self.cloud) // 1000])

    @cached_property
    def sample(self) -> Array:
        return np.random.default_rng(0).choice(self.cloud.points, 300)

    @property
    def whole(self) -> bool:
        return any(patch.whole for patch in self.patches)

    def where(self, chosen: Array) -> "Segment":
        """With those of its cloud's points, in the views that have enough of them."""
        each = np.split(chosen, np.cumsum([len(patch.pixels) for patch in self.patches])[:-1])
        pairs = zip(self.patches, each, strict=True)
        return Segment(tuple(patch.where(own) for patch, own in pairs if own.sum() >= FEWEST))

    def near(self, other: "Segment", reach: float) -> bool:
        return bool(
            (np.maximum(self.bounds[0] - other.bounds[1], other.bounds[0] - self.bounds[1]) < reach).all()
        )


def associated(patches: Iterable[Patch]) -> list[Segment]:
    """Sharp patches go first. A blurred one that spans things which a sharper view told apart is shared out."""
    segments: list[Segment] = []
    for patch in sorted(patches, key=lambda patch: (np.floor(np.log2(patch.cloud.sigma)), -patch.area)):
        alone = Segment((patch,))
        lying = {s: _lying_on(patch, s) for s in segments if s.near(alone, REACH)}
        same = [s for s, on in lying.items() if on.mean() > SHARED * min(1, s.area / patch.area)]
        same = same or [s for s in lying if _sides_of_one(s, alone)][:1]
        images = [image for segment in same for image in {each.image for each in segment.patches}]
        if len(set(images)) == len(images):
            segments = [s for s in segments if s not in same]
            segments.append(Segment((*(each for segment in same for each in segment.patches), patch)))
            continue
        main = max(same, key=lambda segment: lying[segment].sum())
        others = np.any([lying[segment] for segment in same if segment is not main], axis=0)
        if others.sum() < 0.25 * lying[main].sum():
            segments[segments.index(main)] = Segment((*main.patches, patch.where(lying[main] | ~others)))
        else:
            segments += [Segment((lump,)) for lump in patch.lumps(~(lying[main] | others))]
    return segments


def _lying_on(patch: Patch, segment: Segment) -> Array:
    """(N,) which of a patch's points the other views of a segment show as part of it."""
    on = np.zeros(len(patch.pixels), bool)
    for other in segment.patches:
        if other.image is not patch.image:
            mask = np.zeros(other.image.depth.shape, bool)
            mask[other.cells] = True
            pixel, depths = other.image.cells(patch.points)
            on |= mask[pixel] & (np.abs(other.image.depth[pixel] - depths) < _apart(patch, other))
    return on


def _apart(patch: Patch, other: Patch) -> float:
    """How far apart [m] two views may put the same point."""
    return sum(2 * each.cloud.sigma + each.image.pose_error_at(each.points[0]) for each in (patch, other))


def _sides_of_one(ours: Segment, theirs: Segment) -> bool:
    """Whether pieces that no view shows together meet along an edge, and are convex as one."""
    if {patch.image for patch in ours.patches} & {patch.image for patch in theirs.patches}:
        return False
    gaps = np.linalg.norm(ours.sample[:, None] - theirs.sample, axis=2).min(1)
    # The back of a thing may show low down, where the rest of it is out of the picture.
    back = (
        np.linalg.norm(theirs.cloud.normals.mean(0)[:2]) > 0.9
        or np.linalg.norm(ours.cloud.normals.mean(0)[:2]) > 0.9
    )
    return np.sum(gaps < (REACH if back else REACH / 4)) >= 5 and not seen_between(ours, theirs)


def seen_between(ours: Segment, theirs: Segment, share: float = EXPOSED / 3) -> bool:
    """Whether their views see past the lines from one to the other, as they cannot within one convex body."""
    between, images = (
        along_lines(ours.sample, theirs.sample[::-1]),
        {p.image for p in ours.patches + theirs.patches},
    )
    clear = np.max([image.clearance(between).max(0) for image in images], axis=0)
    return bool(np.mean(clear > _apart(ours.patches[0], theirs.patches[0])) >= share)
