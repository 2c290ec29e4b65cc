"""A later twin, from the one before and the views since."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from dworld_cli.checks.residuals.colour_similarity import alike_any
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception.fitting import sizing
from dworld_cli.toolkit.perception.fitting.pose_hypotheses import PoseHypothesis
from dworld_cli.toolkit.perception.fitting.refinement import agreement
from dworld_cli.toolkit.perception.geometry.solids import Solid
from dworld_cli.toolkit.perception.geometry.surface_samples import distance, gap_between
from dworld_cli.toolkit.perception.geometry.upright import span
from dworld_cli.toolkit.perception.mapping.foreground import foreground
from dworld_cli.toolkit.perception.mapping.point_cloud import fuse, joined_to
from dworld_cli.toolkit.perception.mapping.range_image import RangeImage, range_images
from dworld_cli.toolkit.perception.mapping.table import Table
from dworld_cli.toolkit.perception.pipeline import find_bodies, table_of
from dworld_cli.toolkit.perception.scene.categories import lacks_lever
from dworld_cli.toolkit.perception.scene.contents import contents, reconciled
from dworld_cli.toolkit.perception.scene.merge_twins import grafted
from dworld_cli.toolkit.perception.scene.naming import named
from dworld_cli.toolkit.perception.scene.reading import solids_in, table_height
from dworld_cli.toolkit.perception.scene.static_stability import UNSUPPORTED, settled
from dworld_cli.toolkit.perception.scene.writer import write_twin
from dworld_cli.toolkit.perception.tracking import locate
from dworld_cli.twin.attachment import IN_GRIP_M
from dworld_cli.twin.world import World

FEWEST = 20
"""Points that make an object."""
STRAY = 0.008
"""A point that is farther than this [m] from every body is not explained."""


def rebuild_twin(
    views: Sequence[View],
    before: Twin,
    held: Collection[str] = (),
    grips: Sequence[Array] = (),
    given: Collection[str] = (),
    single: bool = False,
) -> Twin:
    """`before`, with its bodies where the views show them, or fitted anew where they show them better;
    without those that are gone, and with those that are new. The robot touches the bodies `held`, and at
    the (4, 4) tools `grips` something keeps its fingers from closing. The fixed bodies `given` are not doubted.
    `single` is as for `build_twin`."""
    located, top, gripping = locate(before, views, grips=grips), table_height(before), len(grips) > 0
    places = np.reshape(grips, (-1, 4, 4))[:, :3, 3]
    found = {name for name, finding in located.findings.items() if finding.found}
    twin = reconciled(before.replace(state=located.state, viewpoints=[]), found - set(held))
    world, images = World(twin), range_images(views, top)
    bodies, table = solids_in(world, world.posed()), table_of(views, twin)
    masks = [foreground(image, table) for image in images]
    cloud = fuse(images, masks)
    apart = {name: distance(solid, cloud.points) for name, solid in bodies.items()}
    stray = np.min([cloud.z - top, *apart.values()], axis=0) > np.maximum(STRAY, cloud.slack + 0.002)
    own = {
        name: (apart[name] < 2 * STRAY) & alike_any(cloud.rgb, np.array([s.rgb, *s.palette]))
        for name, s in bodies.items()
    }

    def outgrown(name: str) -> bool:
        more = np.any([own[part] for part in world.family(name) if part in bodies], axis=0)
        more |= (apart[name] < 2 * STRAY) & lacks_lever(twin.things.get(name))
        return int(np.count_nonzero(more & stray)) > FEWEST

    dropped = {
        name for name in world.free.keys() & bodies.keys() if located.findings[name].verdict == "missing"
    }
    # What has slipped in the hand is still in it. Written anew, it would be fixed in mid-air.
    slipped = {
        name
        for name in (dropped & set(held) if gripping else ())
        if own[name].sum() > FEWEST or distance(bodies[name], places).min() < IN_GRIP_M
    }
    for name in set(held) & bodies.keys() if gripping else ():
        same = alike_any(cloud.rgb, bodies[name].tones())
        own[name][same] |= own[name].any() and joined_to(cloud[own[name]], cloud[same], 2 * STRAY)
    dropped -= slipped
    # What is held, or is in a cavity, or has something in its own, does not show well enough for a new fit.
    in_use = {*held, *(name for pair in contents(world, bodies) if pair[1] not in dropped for name in pair)}
    loose = (world.free.keys() & bodies.keys()) - in_use - dropped
    looked_at = {viewpoint.subject for viewpoint in before.viewpoints}
    doubted = {n for n in loose & found if n in looked_at or in_doubt(twin, n)}
    renewed = _with_partners(twin, doubted | set(filter(outgrown, loose)), bodies)
    # What leant on something unseen was fixed, and these views may show its support. So may a vessel's.
    renewed = renewed & loose | {
        n
        for n, t in twin.things.items()
        if t.note == UNSUPPORTED and n in bodies and (bodies[n].leans or t.cavities)
    }
    gone = dropped | _fixed_and_gone(twin, world, {n: s for n, s in bodies.items() if n not in given}, images)
    while True:
        dropped = gone | renewed
        kept = {name: s for name, s in bodies.items() if not any(name in world.family(d) for d in dropped)}
        rest = np.ones(len(cloud), bool)
        for name in kept.keys() - {"table"}:
            rest &= (apart[name] > cloud.slack) & ~own[name]
        others = [solid for name, solid in kept.items() if name != "table"]
        fitted = find_bodies(images, masks, cloud[rest], top, others, single=single)
        fitted = {solid: body for solid, body in fitted.items() if not any(_tops(solid, o) for o in others)}
        solids = named(list(fitted), twin, {name: bodies[name] for name in dropped}, [*kept, *world.cloths])
        # A glimpse must not undo what fuller views had made out.
        if not (worse := {name for name in renewed if _was_better(twin, name, solids)}):
            break
        renewed -= _with_partners(twin, worse, bodies)

    def written(each: Sequence[Solid]) -> Twin:
        return grafted(twin, dropped, write_twin(Table(), each), [solid.name for solid in each])

    new, held = dict(zip(solids, fitted.values(), strict=True)), set(held) - dropped
    for grip in places:
        load, doubles = _in_the_fingers(grip, [bodies[name] for name in held & bodies.keys()], list(new))
        new, held = {solid: body for solid, body in new.items() if solid not in doubles}, held | load
    standing = settled(written, new, held)
    return _with_learned(standing, twin, dropped)


def _tops(sheet: Solid, body: Solid) -> bool:
    """Whether it is the body's top in another colour, as a book's pages are: thin, and ending where that does."""
    own, other = (span(each.corners(), 0) for each in (sheet, body))
    other[0, 2] = other[1, 2]
    return bool(np.abs(own - other).max() < 0.75 * STRAY)


def _in_the_fingers(grip: Array, held: Sequence[Solid], new: Sequence[Solid]) -> tuple[set[str], list[Solid]]:
    """The name of the one thing that they hold, which needs no other support, and the new shapes that repeat it."""
    kept, there = ([s for s in own if distance(s, grip[None])[0] < IN_GRIP_M] for own in (held, new))
    if (load := max(kept or there, key=lambda solid: solid.reach, default=None)) is None:
        return set(), []
    return {load.name}, [
        s for s in new if s is not load and (s in there or gap_between(s, load) < -STRAY / 4)
    ]


def _hidden_sizes(twin: Twin, name: str) -> int:
    return sum(map(sizing.hidden, (p for key, p in twin.parameters.items() if key.startswith(f"{name}."))))


def in_doubt(twin: Twin, name: str) -> bool:
    return _hidden_sizes(twin, name) > 0


def _was_better(twin: Twin, name: str, solids: Sequence[Solid]) -> bool:
    """Whether a body that was fitted anew has lost its kind, its lever or one of its ends."""
    thing, successor = twin.things.get(name), next((solid for solid in solids if solid.name == name), None)
    if thing is None or successor is None:
        # A plain box or object that has become something else has been recognised.
        return thing is None or not (thing.category in ("box", "object") or in_doubt(twin, name))
    hidden = sum(map(sizing.hidden, successor.dimensions))
    gains_lever = bool(successor.children) - bool(thing.controls)
    return gains_lever < 0 or (gains_lever == 0 and hidden > _hidden_sizes(twin, name))


def _with_partners(twin: Twin, names: set[str], bodies: Mapping[str, Solid]) -> set[str]:
    """A rack is fitted around its slices, so the two are fitted anew together."""
    racks = [name for name, thing in twin.things.items() if thing.category == "rack" and name in bodies]
    partners = set(names)
    for rack in racks:
        group = {
            n for n, s in bodies.items() if s.free and distance(bodies[rack], np.array([s.pos]))[0] < 0.004
        }
        partners |= group if group & names else set()
    return partners


def _fixed_and_gone(
    twin: Twin, world: World, bodies: Mapping[str, Solid], images: Sequence[RangeImage]
) -> set[str]:
    fixed = [
        n
        for n, thing in twin.things.items()
        if n in bodies and n not in world.free and thing.category != "table"
    ]
    return {
        name
        for name in fixed
        if PoseHypothesis(bodies[name], agreement(bodies[name], images), 1).contradicted
    }


def _with_learned(twin: Twin, before: Twin, renewed: Collection[str]) -> Twin:
    """A body that was fitted anew keeps what contact had taught of it and a camera cannot see."""
    parameters = dict(twin.parameters)
    for name, old in before.parameters.items():
        new = parameters.get(name)
        learned = name.partition(".")[0] in renewed and old.provenance in ("fitted", "library")
        if new and learned and (new.provenance == "prior" or new.range[0] <= old.value <= new.range[1]):
            parameters[name] = new.at(old.value).replace(provenance=old.provenance, evidence=old.evidence)
    return twin.replace(parameters=parameters)
