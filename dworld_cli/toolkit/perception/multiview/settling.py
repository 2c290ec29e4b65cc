"""Bring a twin to rest, so that nothing in it overlaps or falls."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import mujoco
import numpy as np

from dworld_cli.formats.records.twin import Pose, State, Twin
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception.multiview.categories import CATEGORIES
from dworld_cli.toolkit.perception.multiview.tidying import gap_between
from dworld_cli.toolkit.perception.reading import solids_in
from dworld_cli.toolkit.perception.solids import Solid
from dworld_cli.twin.world import World

ROUNDS, ROUND_S, LAST_S = 12, 0.1, 0.8
STILL, FALLEN = 0.0006, 0.006
"""A body that moves less than the first [m] stays as fitted; past the second it has left its points."""
SLIPPED = 3 * FALLEN
"""A well-known or leaning body may settle this far [m] and stay free."""
UNSUPPORTED = "fixed in place, since what holds it up was not seen"


def _come_to_rest(world: World, held: Collection[str]) -> State:
    model, data = world.model, world.posed()
    for name in held:
        data.xfrc_applied[world.body(name), :3] = (
            -model.opt.gravity * model.body_subtreemass[world.body(name)]
        )
    for _ in range(ROUNDS):
        # Stopping now and then lets an overlap ease apart without throwing anything.
        data.qvel[:], before = 0, data.qpos.copy()
        mujoco.mj_step(model, data, round(ROUND_S / model.opt.timestep))
        if np.abs(data.qpos - before).max(initial=0) < 1e-4:
            break
    # What is about to topple starts slowly.
    mujoco.mj_step(model, data, round(LAST_S / model.opt.timestep))
    return world.state(data.qpos)


def _let_go(twin: Twin, held: Collection[str]) -> tuple[dict[str, Pose], dict[str, float]]:
    """Where the free bodies come to rest, and how far that is for each that is not held [m]."""
    world = World(twin)
    rest, bodies = _come_to_rest(world, held).bodies, solids_in(world, world.posed())
    moved = {}
    for name in sorted((rest.keys() & bodies.keys()) - set(held)):
        after = bodies[name].replace(pos=rest[name].pos, quat=rest[name].quat)
        moved[name] = float(np.linalg.norm(after.corners() - bodies[name].corners(), axis=1).max())
    return rest, moved


def _steadyings(twin: Twin, solid: Solid, others: Collection[Solid]) -> Iterator[dict[str, float]]:
    """Values that may keep a leaning solid up: its weight towards its low end, and then more friction too."""
    rise, weights = rotation(solid.quat)[2, :2], [dict[str, float]()]
    axis = int(np.abs(rise).argmax())
    if balance := twin.parameters.get(key := f"{solid.name}.balance_{'xy'[axis]}"):
        lowest = balance.range[int(rise[axis] < 0)]
        weights = [{key: round(balance.value + share * (lowest - balance.value), 6)} for share in (0.65, 1)]
    touching = [other.name for other in others if gap_between(solid, other) < FALLEN]
    frictions = [key for name in touching if (key := f"{name}.friction") in twin.parameters]
    yield from filter(None, weights)
    yield from (each | {key: twin.parameters[key].range[1] for key in frictions} for each in weights)


def _steadied(twin: Twin, moved: Mapping[str, float], held: Collection[str]) -> Twin:
    """The real bodies stay as they lean, so where the twin's slip, a value that no camera sees is wrong."""
    world = World(twin)
    bodies = solids_in(world, world.posed())
    for name in (name for name in moved if moved[name] > FALLEN and bodies[name].leans):
        least, best = min(moved[name] / 2, SLIPPED), dict[str, float]()
        for values in _steadyings(twin, bodies[name], bodies.values()):
            if (slip := _let_go(twin.with_values(values), held)[1][name]) < least:
                least, best = slip, values
            if slip < FALLEN:
                break
        why = f"{name} is seen leaning, and would slip with the value before"
        found = {key: twin.parameters[key].at(value).replace(evidence=why) for key, value in best.items()}
        twin = twin.replace(parameters=twin.parameters | found) if found else twin
    return twin


def settled(
    write: Callable[[Sequence[Solid]], Twin], solids: Sequence[Solid], held: Collection[str] = ()
) -> Twin:
    """The twin that `write` makes of the named solids, with all but the bodies `held` come to rest."""
    while True:
        rest, moved = _let_go(twin := write(solids), held)
        if max(moved.values(), default=0) > FALLEN and (steadier := _steadied(twin, moved, held)) is not twin:
            rest, moved = _let_go(twin := steadier, held)
        fallen = [solid for solid in solids if moved.get(solid.name, 0) > FALLEN]
        if not fallen:
            poses = {name: rest[name] for name in moved if moved[name] > STILL}
            return twin.replace(state=twin.state.replace(bodies=twin.state.bodies | poses))
        # The least known goes first, as it may be what pushed the others.
        worst = max(
            fallen, key=lambda solid: (not CATEGORIES[solid.category].whole, -solid.corners()[:, 2].min())
        )
        if (CATEGORIES[worst.category].whole or worst.leans) and moved[worst.name] < SLIPPED:
            return twin.replace(
                state=twin.state.replace(bodies=twin.state.bodies | {name: rest[name] for name in moved})
            )
        solids = [
            solid.replace(free=False, note=UNSUPPORTED) if solid is worst else solid for solid in solids
        ]
