"""Bounding boxes of geoms, and a quick proof that two of them are apart."""

from dataclasses import dataclass
from typing import Any, Self

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array


@dataclass(frozen=True, eq=False)
class Boxes:
    middle: Array
    """(..., 3)"""
    axes: Array
    """(..., 3, 3), one in each column."""
    half: Array
    """(..., 3)"""

    @classmethod
    def around(cls, model: mujoco.MjModel, geoms: Array, pos: Array, axes: Array, margin: float) -> Self:
        """For geoms at (..., geoms, 3) with (..., geoms, 9) axes, grown by their own margins and by this one."""
        axes, own = axes.reshape(*pos.shape, 3), model.geom_aabb[geoms]
        half = own[:, 3:] + model.geom_margin[geoms, None] + margin
        return cls(pos + _times(axes, own[:, :3]), axes, np.broadcast_to(half, pos.shape))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.middle[index], self.axes[index], self.half[index])

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def swept(self) -> Self:
        """Along the first axis, each grown to hold the one before it too."""
        back = self[np.maximum(np.arange(len(self.middle)) - 1, 0)]
        inverse = self.axes.swapaxes(-1, -2)
        half = np.abs(_times(inverse, back.middle - self.middle)) + _times(
            np.abs(inverse @ back.axes), back.half
        )
        return type(self)(self.middle, self.axes, np.maximum(self.half, half))

    def extents(self) -> tuple[Array, Array]:
        """The low and high corners in the world."""
        reach = _times(np.abs(self.axes), self.half)
        return self.middle - reach, self.middle + reach

    def apart(self, other: Self) -> Array:
        """Pair by pair, whether a face of one has all of the other outside it."""
        inverse, offset = self.axes.swapaxes(-1, -2), other.middle - self.middle
        turn = np.abs(inverse @ other.axes)
        outside = np.abs(_times(inverse, offset)) > self.half + _times(turn, other.half)
        theirs = np.abs(_times(other.axes.swapaxes(-1, -2), offset))
        return _any(outside | (theirs > other.half + _times(turn.swapaxes(-1, -2), self.half)))


def overlap(low: Array, high: Array, other_low: Array, other_high: Array) -> Array:
    """Of extents (..., 3)."""
    return ~_any((low > other_high) | (high < other_low))


# Written out, as NumPy is slow to reduce along a short last axis.
def _times(matrices: Array, vectors: Array) -> Array:
    x, y, z = (matrices[..., i] * vectors[..., i, None] for i in range(3))
    return x + y + z


def _any(flags: Array) -> Array:
    return flags[..., 0] | flags[..., 1] | flags[..., 2]
