"""How well a cloth is folded, measured from above: where it lies double, and how large it has become."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from dworld_cli.formats.arrays import Array
from dworld_cli.toolkit.perception.cloth.patches import CELL, FEWEST, ClothPatch
from dworld_cli.twin.cloth import Material, rectangle_of

HALF_SLACK_M = 0.04
"""A footprint whose sides are farther than this from the half's is no fold in half, not even a bad one."""
DOUBLE = 1.6
"""In layers: the height past which there are two."""
SHARP = 0.2
"""The most noise, in layers, with which they can be counted."""
RAMP_M = 0.02
GUARD_M = 0.005
"""A layer that overhangs begins to sink only this far past the edge under it."""
EAR = 1.5
"""A corner that is turned over has gone this much farther than the triangle that it leaves bare is deep."""


@dataclass(frozen=True, eq=False)
class Fold:
    axis: int
    """The material's side that is halved."""
    crease: Array
    """(3,) the middle of the crease, on what the cloth lies on."""
    axes: Array
    """(2, 3) from the crease to the hems, and along the crease."""
    gap: float
    """The farthest that an edge of one half may be from the other's, by what is seen [m]."""

    def vertices(self, material: Material) -> Array:
        """(N, 3) of that cloth, folded with its upper half short by the gap."""
        along, across = material.coordinates[:, self.axis], material.coordinates[:, 1 - self.axis]
        half, upper = material.sides[self.axis] / 2, np.sign(along.round(4))
        reach = np.abs(along) * (1 - upper * self.gap / 2 / half)
        heights = material.thickness * (1 + upper / 2)
        return self.crease + np.c_[reach, across] @ self.axes + np.outer(heights, (0, 0, 1))


def measured(patch: ClothPatch, material: Material) -> Fold | None:
    """None unless the patch is two layers of about half the material."""
    if len((patch := _trimmed(patch, material.thickness)).cloud) < FEWEST:
        return None
    centre, axes, sides = rectangle_of(patch.outline)
    fits = [
        (np.abs(sides[order] - material.sides[[axis, 1 - axis]] / (2, 1)).max(), axis, order)
        for axis in range(2)
        for order in ([0, 1], [1, 0])
    ]
    misfit, axis, order = min(fits)
    if not material.planar or misfit > HALF_SLACK_M:
        return None
    axes, half = axes[order], sides[order] / 2
    places, layers = _layers(patch, material.thickness)
    places, outline = (places - centre) @ axes.T, (patch.outline - centre) @ axes.T
    ends = [layers[sign * places[:, 0] > 0.4 * half[0]] for sign in (-1, 1)]
    if not (DOUBLE < np.median(layers) < 2 * DOUBLE and all(map(len, ends))):
        return None
    # A crease is a loop, which stands at least as high as two hems.
    if np.percentile(ends[1], 70) > np.percentile(ends[0], 70):
        axes, places, outline = -axes, -places, -outline
    ahead = places[:, 0] > -0.3 * half[0]
    if (plateau := np.median(layers[ahead])) < DOUBLE:
        return None
    # Depth overshoots at an edge.
    inner = layers[(places[:, 0] > 0) & (np.abs(places) < half - 2 * CELL).all(1)]
    ruck = (np.percentile(np.r_[inner, plateau], 99) - plateau) * material.thickness
    gaps = (
        _farthest(outline[outline[:, 0] > -0.3 * half[0]], places[layers > 0.9 * plateau]) + GUARD_M,
        EAR * _missing_corner(places[layers > 0.8 * plateau]),
        # What the footprint has more than half, one layer lacks.
        4 * half[0] - CELL - material.sides[axis],
        # A third layer is a piece that is turned over, of which blur hides half.
        2 * CELL * np.sqrt(2 * np.count_nonzero(inner > plateau + 0.4)),
        # A ruck takes up twice its height.
        2 * ruck,
    )
    axes = np.c_[axes, (0, 0)]
    return Fold(
        axis,
        np.r_[centre, patch.top] - half[0] * axes[0],
        axes,
        float(min(max(gaps), material.sides[axis] / 2)),
    )


def sharp(patch: ClothPatch, thickness: float) -> bool:
    """Whether a camera was near enough to tell one layer from two."""
    return bool(np.percentile(patch.cloud.noise, 10) < SHARP * thickness)


def viewing_distance(vertices: Array) -> float:
    """The least [m] from which a wrist camera sees all of a cloth past its own fingers."""
    return max(0.3, 1.9 * float(rectangle_of(vertices)[2][0]))


def _farthest(points: Array, others: Array) -> float:
    return float(KDTree(others).query(points)[0].max())


def _missing_corner(places: Array) -> float:
    """How far the places stay from those two corners of the rectangle around them that lie towards +x."""
    corners = cv2.boxPoints(cv2.minAreaRect(places.astype(np.float32)))
    return _farthest(corners[np.argsort(corners[:, 0])[2:]], places)


def _trimmed(patch: ClothPatch, thickness: float) -> ClothPatch:
    """Without the ramps that depth puts around an edge, which pass for cloth on a table of its colour.

    They are lower than a layer, or else come from a distant camera where a near one sees better.
    """
    cloud = patch.cloud[patch.cloud.z > patch.top + 0.7 * thickness]
    if len(best := cloud[cloud.noise <= 1.5 * cloud.noise.min(initial=1.0)]):
        apart = KDTree(best.points[:, :2]).query(cloud.points[:, :2])[0]
        cloud = cloud[(apart == 0) | (apart > RAMP_M)]
    return replace(patch, cloud=cloud)


def _layers(patch: ClothPatch, thickness: float) -> tuple[Array, Array]:
    """(N, 2) places that a camera saw sharply enough to count layers, and (N,) their heights in layers."""
    cloud = patch.cloud[
        patch.cloud.noise < max(SHARP * thickness, 1.01 * np.percentile(patch.cloud.noise, 10))
    ]
    places = cloud.points[:, :2]
    heights = np.median(cloud.z[KDTree(places).query(places, min(5, len(places)))[1]], axis=1)
    return places, (heights - patch.top) / thickness
