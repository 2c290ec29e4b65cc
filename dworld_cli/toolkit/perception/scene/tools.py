"""A prior on where a hand tool's weight is. Its head is mostly of metal, and its handle of wood or plastic."""

import cv2
import numpy as np

from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry.solids import Part, Solid

DENSER = 3.0
"""A head than its handle. Steel is ten times as dense as wood, and a mallet is all of one stuff."""
SLENDER = 2.5


def head_heavy(solid: Solid) -> Solid:
    """With its centre of mass nearer the head, if it lies as a slender box or rod with the rest at one end."""
    rods = [part for part in solid.parts if part.half.max() > SLENDER * np.median(part.half)]
    if len(solid.parts) < 2 or solid.sites or not rods:
        return solid
    handle = max(rods, key=lambda part: part.half.max())
    head = [part for part in solid.parts if part is not handle]
    areas, middles = [_footprint(solid, part) for part in head], [part.corners().mean(0) for part in head]
    offset = np.average(middles, 0, areas) - handle.pos
    lying = np.ptp(solid.corners()[:, 2]) < handle.half.max()
    if not lying or np.linalg.norm(offset) < handle.half.max() * 2 / 3:
        return solid
    share = DENSER * sum(areas) / (DENSER * sum(areas) + _footprint(solid, handle))
    return solid.replace(balance=handle.pos + share * offset)


def _footprint(solid: Solid, part: Part) -> float:
    """[m^2] It stands for the volume, since the views may show no more of a head than its top."""
    outline = (part.corners() @ rotation(solid.quat).T)[:, :2].astype(np.float32)
    return float(cv2.contourArea(cv2.convexHull(outline)))
