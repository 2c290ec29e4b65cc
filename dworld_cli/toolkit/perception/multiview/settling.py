"""Make a twin agree with itself: nothing overlaps, nothing falls, and a slot's floor is under what it holds."""

from collections.abc import Callable, Collection, Mapping, Sequence

import mujoco
import numpy as np

from dworld_cli.formats.twin import Twin
from dworld_cli.toolkit.perception.multiview.reading import solids_in
from dworld_cli.toolkit.perception.solids import Solid
from dworld_cli.twin.distance import shape_distance
from dworld_cli.twin.world import World

SECONDS = 0.4
STILL, FALLEN = 0.0006, 0.006
"""A body that moves less than the first [m] stays as fitted; past the second it has left its points."""
UNSUPPORTED = "fixed in place, since what holds it up was not seen"


def settled(write: Callable[[Sequence[Solid]], Twin], solids: Sequence[Solid]) -> Twin:
    """The twin that `write` makes of the named solids, in the poses in which they come to rest."""
    while True:
        twin = write(solids)
        world = World(twin)
        data, loose = world.posed(), [solid for solid in solids if solid.free]
        for _ in range(4):
            # Stopping now and then lets an overlap ease apart without throwing anything.
            data.qvel[:] = 0
            mujoco.mj_step(world.model, data, round(SECONDS / 4 / world.model.opt.timestep))
        rest, moved = world.state(data.qpos).bodies, {}
        for solid in loose:
            after = solid.replace(pos=rest[solid.name].pos, quat=rest[solid.name].quat)
            moved[solid.name] = np.linalg.norm(after.corners() - solid.corners(), axis=1).max()
        fallen = [solid for solid in loose if moved[solid.name] > FALLEN]
        if not fallen:
            poses = {name: rest[name] for name in moved if moved[name] > STILL}
            return twin.replace(state=twin.state.replace(bodies=twin.state.bodies | poses))
        # The least known goes first, as it may be what pushed the others.
        worst = max(fallen, key=lambda solid: (solid.category == "object", -solid.corners()[:, 2].min()))
        solids = [
            solid.replace(free=False, note=UNSUPPORTED) if solid is worst else solid for solid in solids
        ]


def contents(world: World, bodies: Mapping[str, Solid]) -> list[tuple[str, str, float]]:
    """Each thing with a free body in one of its cavities, that body, and its height over the floor [m]."""
    data, found = world.posed(), []
    for owner, thing in world.twin.things.items():
        for cavity in thing.cavities:
            site, pose = world.model.site(cavity), data.site(cavity)
            floor = -site.size[2 if site.type[0] == mujoco.mjtGeom.mjGEOM_BOX else 1]
            for name in sorted((world.free.keys() & bodies.keys()) - {owner}):
                local = (bodies[name].corners() - pose.xpos) @ pose.xmat.reshape(3, 3)
                over = shape_distance(site.type[0], site.size, local.mean(0) * [1, 1, 0]) < 0
                if over and local[:, 2].min() < -floor and local[:, 2].max() > floor:
                    found.append((owner, name, float(local[:, 2].min() - floor)))
    return found


def reconciled(twin: Twin, resting: Collection[str]) -> Twin:
    """With the unseen sizes that its state contradicts: a lever's travel, and the support under one of
    the bodies that are seen `resting` in a slot."""
    changes = {}
    for name, parameter in twin.parameters.items():
        for joint, value in twin.state.joints.items():
            if [b.field for b in parameter.bindings] == [
                f"joint.{joint}.range[1]"
            ] and value > parameter.value:
                changes[name] = value, f"{joint} is seen that far down"
    world = World(twin)
    for owner, name, height in contents(world, solids_in(world, world.posed())):
        support = twin.parameters.get(f"{owner}.support")
        if support and abs(height) > 0.001 and name in resting:
            changes[f"{owner}.support"] = support.value + height, f"{name} is seen standing at that height"
    changed = {
        name: twin.parameters[name].at(round(value, 6)).replace(provenance="estimated", evidence=why)
        for name, (value, why) in changes.items()
    }
    return twin.replace(parameters=twin.parameters | changed)
