"""The built-in segmenter: hollows and convex pieces from the shape of the depth."""

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.mapping.range_image import FEWEST, RangeImage
from dworld_cli.toolkit.perception.segmentation.convexity import convex_groups
from dworld_cli.toolkit.perception.segmentation.facets import facets_of
from dworld_cli.toolkit.perception.segmentation.patches import Patch
from dworld_cli.toolkit.perception.segmentation.vessels import find_vessels


def segment_by_shape(image: RangeImage, mask: Array) -> list[Patch]:
    if not len(facets := facets_of(image, mask)):
        return []
    vessels = find_vessels(facets)
    patches = [Patch(image, facets.pixels_of(members), vessel) for vessel, members in vessels]
    taken = {i for _, members in vessels for i in members}
    groups = convex_groups(facets, [i for i in range(len(facets)) if i not in taken])
    for members in sorted(groups, key=lambda members: -facets.sizes[members].sum()):
        patches.append(Patch(image, facets.pixels_of(members)))
    # What is too rough to have facets is still there.
    rough = Patch(image, np.flatnonzero(mask & (facets.labels < 0)))
    return [patch for patch in patches if len(patch.pixels) >= FEWEST] + rough.lumps(rough.pixels >= 0)
