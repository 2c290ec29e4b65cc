"""Taking in a closer look as a revision: the same bodies and shapes, with sizes and poses measured again."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.checks import revision
from dworld_cli.formats.errors import BadInput, Refused
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.twin import Parameter, Twin
from dworld_cli.toolkit.library_recall import own_parameters
from dworld_cli.toolkit.perception.scene.categories import is_rough
from dworld_cli.toolkit.perception.updating import rebuild_twin
from dworld_cli.twin.fields import element_of
from dworld_cli.twin.world import World

SAME_M = 0.001


class Structural(Refused):
    """No values of the twin's parameters describe what the views show."""


def only_sizes_wanted(twin: Twin) -> bool:
    """Whether Sense asks for views because of sizes that it could not see well, and doubts no body otherwise.

    Something unexplained on the table is then most often the rest of such a body.
    """
    subjects = {viewpoint.subject for viewpoint in twin.viewpoints} - {""}
    return bool(subjects) and all(
        _one_piece(twin, name) and not is_rough(twin.things[name]) for name in subjects
    )


def _one_piece(twin: Twin, name: str) -> bool:
    """An appliance, or a slice with the rack around it, is apt to come out of a new fit with other parts."""
    bindings = (b for parameter in own_parameters(twin, name).values() for b in parameter.bindings)
    return name in twin.state.bodies and all(element_of(b.field)[1] == name for b in bindings)


def remeasured(twin: Twin, views: Sequence[View]) -> list[Change]:
    """Revisions that put the bodies where the views show them, and refit those whose size was in doubt."""
    seen = rebuild_twin(views, twin)
    if odd := _kinds(seen) ^ _kinds(twin):
        raise Structural(f"the views and the twin differ in {', '.join(sorted(odd))}")
    evidence = f"fitted to {sum(view.counts is not None for view in views)} depth views"
    changes = [
        Change(field=field, value=new.value, range=new.range, reason=new.reason, evidence=evidence)
        for name, new in seen.parameters.items()
        if (field := _field(twin, name, new))
    ]
    try:
        misfits = _misshapen(World(revision.with_parameters(twin, changes)), World(seen))
    except BadInput as error:
        raise Structural(f"the twin cannot take the sizes that the views show: {error}") from error
    if misfits:
        raise Structural(f"no parameter gives {misfits[0]} the shape that the views show")
    return changes + [
        Change(field=revision.BODY + name, value=pose, reason="it was seen from nearer", evidence=evidence)
        for name, pose in seen.state.bodies.items()
        if pose != twin.state.bodies.get(name)
    ]


def _field(twin: Twin, name: str, new: Parameter) -> str | None:
    """What to assign so that the twin has `new`; None if it has it already, or knows better from contact."""
    # What was a slab's `thickness` may now be a bar's `width`.
    name = next((key for key, old in twin.parameters.items() if old.bindings == new.bindings), name)
    if (old := twin.parameters.get(name)) is None:
        # A box that turns out longer has a centre of mass in doubt, which is a plain field.
        return new.bindings[0].field if new.provenance == "prior" else None
    return name if new != old and old.provenance in ("estimated", "prior") else None


def _kinds(twin: Twin) -> set[str]:
    return {f"{name} ({thing.category})" for name, thing in twin.things.items()}


def _misshapen(one: World, other: World) -> list[str]:
    """The geoms that only one of the two has, or whose size or place on their body differs."""

    def shapes(world: World) -> dict[str, np.ndarray]:
        geoms = (world.model.geom(geom) for geom in world.geoms)
        return {geom.name: np.r_[geom.size, geom.pos] for geom in geoms}

    ours, theirs = shapes(one), shapes(other)
    shared = ours.keys() & theirs.keys()
    differing = {name for name in shared if np.abs(ours[name] - theirs[name]).max() > SAME_M}
    return sorted(differing | ours.keys() ^ theirs.keys())
