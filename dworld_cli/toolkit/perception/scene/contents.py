"""What lies in a twin's cavities, and what that says of the sizes that no camera sees."""

from collections.abc import Collection, Mapping

import mujoco
import numpy as np

from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.scene.reading import solids_in
from dworld_cli.twin.distance import corners, shape_distance
from dworld_cli.twin.world import World


def contents(world: World, bodies: Mapping[str, Solid]) -> list[tuple[str, str]]:
    """Each thing with a free body in one of its cavities, and that body."""
    data, found = world.posed(), []
    for owner, thing in world.twin.things.items():
        for cavity in thing.cavities:
            site, pose = world.model.site(cavity), data.site(cavity)
            floor = -site.size[2 if site.type[0] == mujoco.mjtGeom.mjGEOM_BOX else 1]
            for name in sorted((world.free.keys() & bodies.keys()) - {owner}):
                local = (bodies[name].corners() - pose.xpos) @ pose.xmat.reshape(3, 3)
                over = shape_distance(site.type[0], site.size, local.mean(0) * [1, 1, 0]) < 0
                if over and local[:, 2].min() < -floor and local[:, 2].max() > floor:
                    found.append((owner, name))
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
    data = world.posed()
    bodies = solids_in(world, data)
    for owner, name in contents(world, bodies):
        support = twin.parameters.get(f"{owner}.support")
        fields = [binding.field.split(".") for binding in support.bindings] if support else []
        plates = [world.model.geom(element).id for kind, element, *_ in fields if kind == "geom"]
        if support and plates and name in resting:
            top = corners(world.model, data, np.array(plates))[:, 2].max()
            if abs(gap := float(bodies[name].corners()[:, 2].min() - top)) > 0.001:
                changes[f"{owner}.support"] = support.value + gap, f"{name} is seen standing at that height"
    changed = {
        name: twin.parameters[name].at(round(value, 6)).replace(provenance="estimated", evidence=why)
        for name, (value, why) in changes.items()
    }
    return twin.replace(parameters=twin.parameters | changed)
