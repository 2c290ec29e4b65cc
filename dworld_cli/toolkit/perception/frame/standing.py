"""Make a fitted scene stand still. The real one does, so whatever falls has support that was not seen."""

from collections.abc import Sequence
from itertools import compress

import cv2
import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.geometry import quaternion, rotation
from dworld_cli.toolkit.perception.convex import Convex
from dworld_cli.toolkit.perception.frame.bodies import Body, solid_of, support
from dworld_cli.toolkit.perception.frame.foreground import Foreground
from dworld_cli.toolkit.perception.planes import inset
from dworld_cli.toolkit.perception.solids import Part, Solid, box_corners
from dworld_cli.toolkit.perception.table import Table
from dworld_cli.toolkit.perception.writer import names_of, write_twin
from dworld_cli.twin.scene import scene_spec

FALLEN = 0.005
"""A body that moves more than this [m] is no longer where the views show it."""
STILL = 0.0004
"""[m] in a second."""
TICK = 0.05
PROP_RADIUS = 0.003
SHIM = 0.012
"""The longest prop [m] that only makes up for errors of the fit."""
ROUNDS = 10
SLIPPED = "it does not stay where it was seen: what holds it there is missing from the twin"


class _Drop:
    """The solids, let go from their fitted poses."""

    def __init__(self, solids: Sequence[Solid], table: Table) -> None:
        self.model = scene_spec(write_twin(table.under(solids), solids)).compile()
        self.data = mujoco.MjData(self.model)
        mujoco.mj_forward(self.model, self.data)
        self.ids = [self.model.body(name).id for name in names_of(solids)]
        local = [solid.local(solid.corners()) for solid in solids]
        self._corners = np.array([box_corners(points.min(0), points.max(0)) for points in local])
        self._start, self._solids = self.corners(), solids

    def corners(self) -> Array:
        frames = self.data.xmat[self.ids].reshape(-1, 3, 3)
        return self.data.xpos[self.ids, None] + self._corners @ frames.transpose(0, 2, 1)

    def solids(self) -> list[Solid]:
        """Where they are now."""
        poses = zip(
            self._solids, self.data.xpos[self.ids], self.data.xquat[self.ids], self.moved(), strict=True
        )
        return [
            solid.replace(pos=pos, quat=quat, note=SLIPPED if moved > 2 * FALLEN else solid.note)
            for solid, pos, quat, moved in poses
        ]

    def wedged(self) -> set[str]:
        """The geoms that lie well inside another."""
        contacts = self.data.contact
        return {self.model.geom(geom).name for geom in contacts.geom[contacts.dist < -0.002].ravel()}

    def tick(self) -> Array:
        mujoco.mj_step(self.model, self.data, round(TICK / self.model.opt.timestep))
        return self.moved()

    def moved(self) -> Array:
        """How far each solid has moved since the start [m]."""
        return np.linalg.norm(self.corners() - self._start, axis=2).max(1)

    def settle(self, seconds: float, watched: Array) -> Array:
        """Run until all has been still for a second. Returns the `watched` solids that fall or never stop."""
        rest, calm, moving = self.corners(), 0, np.zeros_like(watched)
        for tick in range(round(seconds / TICK)):
            if (fallen := watched & (self.tick() > FALLEN)).any():
                return fallen | watched & (self.tick() > FALLEN)
            calm += 1
            if (stirred := np.abs(self.corners() - rest).max((1, 2)) > STILL).any():
                rest, calm, moving = self.corners(), 0, stirred
                if tick % 12 == 11:  # Stops a can from rocking for ever.
                    self.data.qvel[:] = 0
            # A slow topple shows as speed long before it shows as distance.
            if calm * TICK >= 1 or (calm >= 3 and np.abs(self.data.qvel).max() < 1e-4):
                return np.zeros_like(watched)
        return watched & moving


def standing(bodies: Sequence[Body], foregrounds: Sequence[Foreground], table: Table) -> list[Solid]:
    """The bodies' solids, propped where they need it, in the poses at which they come to rest."""
    if not bodies:
        return []
    fitted = [solid_of(body) for body in bodies]
    solids, tries = list(fitted), np.zeros(len(bodies), int)
    for round_ in range(ROUNDS):
        drop = _Drop(solids, table)
        if (freed := _without(solids, drop.wedged())) != solids:
            solids, drop = freed, _Drop(freed, table)
        fallen = np.flatnonzero(drop.settle(3, (tries < 3) & (round_ < ROUNDS - 1))).tolist()
        if not len(fallen):
            break
        for i in fallen:
            # What lies on a falling body may stand once that one does.
            if not any(_rests_on(bodies[i], bodies[j]) for j in fallen if j < i):
                others = [piece for j, body in enumerate(bodies) if j != i for piece in body.main]
                places = _footholds(bodies[i], others, foregrounds, float(table.pos[2]))
                solids[i], tries[i] = _propped(fitted[i], *places, tries[i]), tries[i] + 1
    # A scrap that nothing can hold is more likely a misreading than a thing.
    kept = (drop.moved() < FALLEN) | ~np.array([body.slight for body in bodies])
    return _at_rest(list(compress(drop.solids(), kept)), table)


def _at_rest(solids: list[Solid], table: Table) -> list[Solid]:
    """Let go afresh until nothing moves, as whoever loads the twin will."""
    for _ in range(5):
        if not (solids := [solid for solid in solids if solid.pos[2] > table.pos[2] - 0.02]):
            break
        drop = _Drop(solids, table)
        drop.settle(2, np.zeros(len(solids), bool))
        if drop.moved().max() < 2 * STILL:
            break
        solids = drop.solids()
    return solids


def _without(solids: list[Solid], wedged: set[str]) -> list[Solid]:
    """A guessed piece or prop that passes through a neighbour would rattle for ever."""
    freed = []
    for name, solid in zip(names_of(solids), solids, strict=True):
        guessed = [part for part in solid.parts if part.name.startswith(("piece", "prop"))]
        lost = [part for part in guessed if f"{name}_{part.name}" in wedged]
        freed.append(solid.replace(parts=tuple(p for p in solid.parts if p not in lost)) if lost else solid)
    return freed


def _rests_on(upper: Body, lower: Body) -> bool:
    return any(piece.distance(upper.main[0].skin).min() < 0.008 for piece in lower.main)


def _footholds(
    body: Body, others: Sequence[Convex], foregrounds: Sequence[Foreground], base: float
) -> tuple[Array, Array]:
    """(N, 3) points under a body where a prop would not be seen, and the drop from each to its support."""
    shape = body.main[0]
    flat = shape.centre[:2] + (shape.skin[::2, :2] - shape.centre[:2]) * 0.94
    underside = shape.columns(flat)[0]
    flat, underside = flat[np.isfinite(underside)], underside[np.isfinite(underside)]
    if not len(flat):
        return np.empty((0, 3)), np.empty(0)
    beside = 1.3 * PROP_RADIUS * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    floors = np.array([support(flat + step, underside + 0.002, others, base) for step in beside])
    tops, drops = np.c_[flat, underside], np.maximum(underside - floors[0], 0)
    along = tops - np.array([0.2, 0.5, 0.8])[:, None, None] * drops[:, None] * [0, 0, 1]
    seen = np.max([foreground.surface.clearance(along).max(0) for foreground in foregrounds], axis=0)
    firm = np.abs(floors - floors[0]).max(0) < 0.7 * PROP_RADIUS
    usable = firm & ((seen < 2 * body.evidence.tolerance) | (drops < SHIM / 2))
    return tops[usable], drops[usable]


def _propped(solid: Solid, tops: Array, drops: Array, tries: int) -> Solid:
    """With the shortest props that hold it. Later tries use longer ones, and move its centre of mass."""
    corners = solid.corners()
    middle = (corners.min(0) + corners.max(0)) / 2
    for longest in (SHIM / 3, SHIM, 3 * SHIM, np.inf)[(0, 1, 3)[tries] :]:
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
        props.append(Part("box", size, solid.local(pos), upright, f"prop{len(props)}"))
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
