"""Make a fitted scene stand still. The real one does, so whatever falls has a support that was not seen.

The remedies, in order: values that no camera sees, props where no camera looks, and fixing it in place.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.geometry.solids import Solid, box_corners
from dworld_cli.toolkit.perception.geometry.surface_samples import gap_between
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.scene.arrangement import FittedBody
from dworld_cli.toolkit.perception.scene.merge_twins import fixed
from dworld_cli.toolkit.perception.scene.props import TRIES, cradling, propped
from dworld_cli.toolkit.perception.scene.reading import solids_in
from dworld_cli.twin.world import World

FALLEN = 0.005
"""A body that moves more than this [m] is no longer where the views show it."""
SLIPPED = 0.018
"""A vessel, or one whose edges pin its shape, may settle this far [m], as it does in a support that is drawn too loose."""
TUMBLED = 0.04
"""A body of an earlier twin, which tracking has placed less exactly, may settle this far [m]."""
STILL = 0.0004
"""[m] in a second."""
TICK_S, CREEP_S = 0.05, 4.0
UNSUPPORTED = "fixed in place, since what holds it up was not seen"


class _Drop:
    """A twin's free bodies, let go from their poses, but for those that the robot holds."""

    def __init__(self, twin: Twin, held: Collection[str]) -> None:
        self.world, self.held = World(twin), held
        self.model, self.data = self.world.model, self.world.posed()
        self.solids = solids_in(self.world, self.data)
        self.names = [name for name in self.world.free if name in self.solids and name not in held]
        for body in map(self.world.body, held):
            self.data.xfrc_applied[body, :3] = -self.model.opt.gravity * self.model.body_subtreemass[body]
        local = [self.solids[name].local(self.solids[name].corners()) for name in self.names]
        self._corners = np.reshape([box_corners(each.min(0), each.max(0)) for each in local], (-1, 8, 3))
        self._start = self.corners()

    def corners(self) -> Array:
        ids = [self.world.body(name) for name in self.names]
        return self.data.xpos[ids, None] + self._corners @ self.data.xmat[ids].reshape(-1, 3, 3).mT

    def moved(self) -> dict[str, float]:
        """How far each body has moved since the start [m]."""
        return dict(zip(self.names, np.linalg.norm(self.corners() - self._start, axis=2).max(1), strict=True))

    def wedged(self) -> set[str]:
        """The geoms that lie well inside another."""
        mujoco.mj_forward(self.model, self.data)
        geoms = self.data.contact.geom[self.data.contact.dist < -0.002]
        # A cloth's side of a contact is no geom.
        return {self.model.geom(geom).name for geom in geoms[geoms >= 0]}

    def settle(self, limits: Mapping[str, float], seconds: float = 3) -> list[str]:
        """Run until all is still. Returns the bodies that move past their limit [m], or never stop."""
        rest, calm, restless = self.corners(), 0, list[str]()
        for tick in range(round(seconds / TICK_S)):
            mujoco.mj_step(self.model, self.data, round(TICK_S / self.model.opt.timestep))
            if fallen := [name for name, far in self.moved().items() if not far < limits.get(name, np.inf)]:
                return fallen
            calm += 1
            if (stirred := np.abs(self.corners() - rest).max((1, 2), initial=0) > STILL).any():
                rest, calm, restless = self.corners(), 0, [self.names[i] for i in np.flatnonzero(stirred)]
                # Lets an overlap ease apart without throwing anything, and stops a can from rocking for ever.
                if tick < 2 or tick % 12 == 11:
                    self.data.qvel[:] = 0
            # A slow topple shows as speed long before it shows as distance.
            if calm * TICK_S >= 1 or (calm >= 3 and np.abs(self.data.qvel).max(initial=0) < 1e-4):
                return []
        return [name for name in restless if name in limits]

    def creeping(self) -> list[str]:
        """The bodies that are still on their way. A stack on props may take many seconds to start toppling."""
        propped = any("_prop" in self.model.geom(geom).name for geom in self.world.geoms)
        if propped and np.abs(self.data.qvel).max(initial=0) > 1e-4:
            mujoco.mj_step(self.model, self.data, round(CREEP_S / self.model.opt.timestep))
        return [name for name, far in self.moved().items() if not far < FALLEN / 2]

    def twin(self) -> Twin:
        """With the bodies where they are now."""
        twin, now = self.world.twin, self.world.state(self.data.qpos).bodies
        poses = {name: now[name] for name, far in self.moved().items() if far > STILL}
        return twin.replace(state=twin.state.replace(bodies=twin.state.bodies | poses))


def settled(
    write: Callable[[Sequence[Solid]], Twin], bodies: Mapping[Solid, FittedBody], held: Collection[str] = ()
) -> Twin:
    """The twin that `write` makes of the named solids, at rest but for the bodies `held`."""
    fitted = {solid.name: solid for solid in bodies}
    of = {solid.name: body for solid, body in bodies.items()}
    solids, tries, values = dict(fitted), Counter[str](), dict[str, float]()
    limits = {
        name: SLIPPED if body.fitted.pinned or fitted[name].sites else FALLEN for name, body in of.items()
    }
    kept: set[str] = set()
    while True:
        drop = _Drop(_steadied(write(list(solids.values())), values), held)
        if (freed := _without(solids, drop.wedged())) != solids:
            solids = freed
            continue
        # A body of the twin before keeps its shape. If it leans, it may need other values to stay so.
        leaning = {name for name in drop.names if name not in of and drop.solids[name].leans} - kept
        if not (fallen := drop.settle(limits | dict.fromkeys(leaning, SLIPPED))):
            return anchored(drop.world.twin, held, drop)
        if slipping := sorted(leaning.intersection(fallen)):
            values |= _steadying(drop, slipping[0])
            kept.add(slipping[0])
            continue
        for name in _lowest(fallen, fitted):
            body, tries[name] = of[name], tries[name] + 1
            if tries[name] == 1 and (nest := _nest_of(fitted[name], fitted.values())):
                solids[nest.name] = cradling(nest, fitted[name], body)
            elif tries[name] == 1 and fitted[name].leans and (better := _steadying(drop, name)):
                values |= better
            elif tries[name] <= TRIES:
                others = [*drop.solids.keys() - {name, "table"}]
                solids[name] = propped(
                    fitted[name], body, [drop.solids[n] for n in sorted(others)], tries[name] - 1
                )
            elif body.slight:
                # A scrap that nothing can hold is more likely a misreading than a thing.
                del solids[name]
            else:
                solids[name] = fitted[name].replace(free=False, note=UNSUPPORTED)


def anchored(twin: Twin, held: Collection[str] = (), drop: _Drop | None = None) -> Twin:
    """At rest. What falls, as when a neighbour was drawn anew, or never stops is fixed where the views had it.

    `drop` is the twin after it has been let go, if that is at hand.
    """
    for _ in range(len(twin.state.bodies) + 1):
        if drop is None:
            drop = _Drop(twin, held)
            drop.settle({})
        first, fallen = drop, [name for name, far in drop.moved().items() if not far < TUMBLED]
        # Let go afresh until nothing moves, as whoever loads the twin will.
        for _ in range(0 if fallen else 4):
            if max(drop.moved().values(), default=0) < 2 * STILL:
                break
            drop = _Drop(drop.twin(), held)
            drop.settle({}, 2)
        rested = drop.twin()
        if not (fallen := fallen or drop.creeping()):
            return rested
        twin, drop = fixed(twin, _lowest(fallen, first.solids), UNSUPPORTED), None
    return twin


def _lowest(fallen: Sequence[str], solids: Mapping[str, Solid]) -> Sequence[str]:
    """What lies on a falling body may stand once that one does."""
    lowest = [n for n in fallen if not any(_rests_on(solids[n], solids[m]) for m in fallen if m != n)]
    return lowest or fallen


def _without(solids: dict[str, Solid], wedged: set[str]) -> dict[str, Solid]:
    """A guessed piece or prop that passes through a neighbour would rattle for ever."""
    freed = {}
    for name, solid in solids.items():
        lost = [part for part in solid.parts if part.guessed and f"{name}_{part.name}" in wedged]
        freed[name] = solid.replace(parts=tuple(p for p in solid.parts if p not in lost)) if lost else solid
    return freed


def _rests_on(upper: Solid, lower: Solid) -> bool:
    return upper.corners()[:, 2].min() > lower.corners()[:, 2].min() and gap_between(upper, lower) < 0.008


def _nest_of(solid: Solid, others: Collection[Solid]) -> Solid | None:
    """The vessel in whose mouth a wider one sits."""
    foot = solid.corners()[:, 2].min()
    for other in (other for other in others if solid.sites and other.sites and other.reach < solid.reach):
        low, high = span(other.corners(), 0)
        if low[2] < foot < high[2] and ((low < solid.pos) & (solid.pos < high))[:2].all():
            return other
    return None


def _steadying(drop: _Drop, name: str) -> dict[str, float]:
    """The first values that keep a leaning body up, if any do."""
    for values in _steadyings(drop.world.twin, drop.solids[name], drop.solids.values()):
        if not _Drop(drop.world.twin.with_values(values), drop.held).settle({name: SLIPPED}):
            return values
    return {}


def _steadyings(twin: Twin, solid: Solid, others: Collection[Solid]) -> Iterator[dict[str, float]]:
    """Its weight towards its low end, and then more friction too."""
    rise, weights = rotation(solid.quat)[2, :2], [dict[str, float]()]
    axis = int(np.abs(rise).argmax())
    if balance := twin.parameters.get(key := f"{solid.name}.balance_{'xy'[axis]}"):
        lowest = balance.range[int(rise[axis] < 0)]
        weights = [{key: round(balance.value + share * (lowest - balance.value), 6)} for share in (0.65, 1)]
    touching = [other.name for other in others if gap_between(solid, other) < FALLEN]
    frictions = [key for name in touching if (key := f"{name}.friction") in twin.parameters]
    yield from filter(None, weights)
    yield weights[-1] | {key: twin.parameters[key].range[1] for key in frictions}


def _steadied(twin: Twin, values: Mapping[str, float]) -> Twin:
    why = "a body is seen leaning, and would slip with the value before"
    known = values.keys() & twin.parameters.keys()
    found = {key: twin.parameters[key].at(values[key]).replace(evidence=why) for key in known}
    return twin.replace(parameters=twin.parameters | found) if found else twin
