"""Props under a body that falls, where no camera would see them. They stand in for support that was not seen."""

from collections.abc import Sequence

import cv2
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception.geometry.convex import Convex, pieces_of, support
from dworld_cli.toolkit.perception.geometry.solids import Part, Solid
from dworld_cli.toolkit.perception.mapping.planes import inset
from dworld_cli.toolkit.perception.scene.arrangement import FittedBody

TRIES = 3
PROP_RADIUS = 0.003
LONGEST = 0.15
SHIM = 0.012
"""The longest prop [m] that only makes up for errors of the fit."""


def propped(solid: Solid, body: FittedBody, others: Sequence[Solid], tries: int) -> Solid:
    """`solid` is the body's own. Later tries use longer props, and move its centre of mass."""
    near = [
        other
        for other in others
        if np.linalg.norm(np.subtract(other.pos, solid.pos)) < other.reach + solid.reach
    ]
    pieces = [piece for other in near for piece in pieces_of(other)]
    places = [_footholds(shape, body, pieces) for shape in (body.main[0], *body.extras)]
    tops, drops = map(np.concatenate, zip(*places, strict=True))
    return _propped(solid, tops, drops, tries)


def cradling(nest: Solid, load: Solid, body: FittedBody) -> Solid:
    """With a seat for the vessel in its mouth, whose `body` this is. Props on that one would be carried off."""
    axes, foot = rotation(load.quat), body.main[0]
    radius, thickness = float(np.median(foot.size)) / 2, SHIM / 2
    under = load.pos - axes[:, 2] * thickness / 2
    turn = quaternion(rotation(nest.quat).T @ axes)
    seat = Part("cylinder", (radius, thickness / 2), nest.local(under), turn, "prop0", guessed=True)
    return nest.replace(parts=(*nest.parts, seat), note="its prop stands in for support that was not seen")


def _footholds(shape: Convex, body: FittedBody, others: Sequence[Convex]) -> tuple[Array, Array]:
    """(N, 3) points under a shape where a prop would not be seen, and the drop from each to its support."""
    base = body.evidence.base
    flat = shape.centre[:2] + (shape.skin[::2, :2] - shape.centre[:2]) * 0.94
    underside = shape.columns(flat)[0]
    flat, underside = flat[np.isfinite(underside)], underside[np.isfinite(underside)]
    if not len(flat):
        return np.empty((0, 3)), np.empty(0)
    beside = 1.3 * PROP_RADIUS * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    floors = np.array([support(flat + step, underside + 0.002, others, base) for step in beside])
    tops, drops = np.c_[flat, underside], np.maximum(underside - floors[0], 0)
    along = tops - np.array([0.2, 0.5, 0.8])[:, None, None] * drops[:, None] * [0, 0, 1]
    seen = np.max([image.clearance(along).max(0) for image in body.evidence.images], axis=0)
    firm = np.abs(floors - floors[0]).max(0) < 0.7 * PROP_RADIUS
    usable = firm & ((seen < 2 * body.evidence.tolerance) | (drops < SHIM / 2))
    return tops[usable], drops[usable]


def _propped(solid: Solid, tops: Array, drops: Array, tries: int) -> Solid:
    """With the shortest props that hold it."""
    corners = solid.corners()
    middle = (corners.min(0) + corners.max(0)) / 2
    for longest in (SHIM / 3, SHIM, 3 * SHIM, LONGEST)[(0, 1, 3)[tries] :]:
        chosen = _spread_out(tops[:, :2], np.flatnonzero(drops < longest))
        outline = tops[chosen, None, :2]
        if stable := len(chosen) > 2 and inset(outline, middle[:2]) > 0.005 * (1 + tries):
            break
    if not len(chosen):
        return solid
    upright = quaternion(rotation(solid.quat).T)
    props: list[Part] = []
    for top, drop in zip(tops[chosen], drops[chosen], strict=True):
        # Reaching a little into the body, so that the shortest is still a proper box.
        size, pos = (PROP_RADIUS, PROP_RADIUS, drop / 2 + 0.001), top + np.array([0, 0, 0.001 - drop / 2])
        props.append(Part("box", size, solid.local(pos), upright, f"prop{len(props)}", guessed=True))
    note = f"its props, up to {1e3 * drops[chosen].max():.0f} mm long, stand in for support that was not seen"
    if not stable or tries == 2:
        over = np.append(outline.mean((0, 1)), (middle[2] + tops[chosen, 2].mean()) / 2)
        solid, note = solid.replace(balance=solid.local(over)), f"{note}; its weight is put over them"
    return solid.replace(parts=(*solid.parts, *props), note=note)


def _spread_out(flat: Array, among: Array) -> Array:
    """Up to five of the (N, 2) places `among` that enclose the most, in the order of their outline."""
    if len(among) < 3:
        return among
    ring = among[cv2.convexHull(flat[among].astype(np.float32), returnPoints=False).ravel().astype(int)]
    while len(ring) > 3:
        (ax, ay), (bx, by) = ((flat[np.roll(ring, step)] - flat[ring]).T for step in (1, -1))
        corners = np.abs(ax * by - ay * bx) / 2
        if len(ring) <= 5 and corners.min() > 0.1 * cv2.contourArea(flat[ring].astype(np.float32)):
            break
        ring = np.delete(ring, corners.argmin())
    return ring
