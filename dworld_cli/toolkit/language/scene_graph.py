"""A scene graph: what words can refer to in a twin, and what lies in or on what."""

import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import mujoco
import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.twin import Thing
from dworld_cli.toolkit.motion import free_placement, poses
from dworld_cli.toolkit.perception import colours
from dworld_cli.twin import polytopes
from dworld_cli.twin.world import World

RESTING_M = 0.008
"""The widest gap that a twin leaves between a body and what it rests on."""
EXPOSURES = (0.8, 1.25)
"""How far light changes a surface's brightness. It leaves the hue alone, so pink never passes for red."""
_BOX = mujoco.mjtGeom.mjGEOM_BOX
_COMPASS = np.array([poses.turned(np.array([1.0, 0, 0]), i * np.pi / 8) for i in range(16)])


@dataclass(frozen=True, eq=False)
class Item:
    name: str
    thing: Thing
    points: Array
    """(N, 3) that bound it."""
    centre: Array
    sides: Array
    """Of its bounding box, the shortest first [m]."""
    loose: bool
    shades: frozenset[str]
    """The words that its colour may get in another light."""
    tints: frozenset[str]
    """Those for every colour that it has."""
    is_part: bool = False
    inside: frozenset[str] = frozenset()
    on: frozenset[str] = frozenset()
    called: tuple[tuple[str, ...], ...] = ()
    """The words of the names that it has been given, which overrule its category."""
    formerly: tuple[str, ...] = ()
    """Its names in earlier twins."""
    guesses: tuple[str, ...] = ()
    """The category that each twin gave it, if they disagree."""

    def votes(self, categories: Collection[str]) -> int:
        """By how many of those guesses it is of these categories rather than of another."""
        return sum(1 if guess in categories else -1 for guess in self.guesses)

    @property
    def is_table(self) -> bool:
        return self.thing.category == "table"

    @property
    def bottom(self) -> float:
        return float(self.points[:, 2].min())

    @property
    def height(self) -> float:
        return float(np.ptp(self.points[:, 2]))

    @property
    def width(self) -> float:
        """The least, seen from above."""
        return float(np.ptp(self.points @ _COMPASS.T, axis=0).min())

    @property
    def size(self) -> float:
        """The side of a cube as large as its bounding box."""
        return float(np.cbrt(np.prod(np.maximum(self.sides, 0.002))))

    def covers(self, point: Array) -> bool:
        """Seen from above."""
        return bool(np.all(((self.points - point) @ _COMPASS.T).max(0) >= 0))

    def gap(self, other: "Item") -> float:
        """Between the two outlines seen from above, or less than 0 if they overlap."""
        return float(((other.points @ _COMPASS.T).min(0) - (self.points @ _COMPASS.T).max(0)).max())


def words_of(name: str) -> tuple[str, ...]:
    """Those of a body's name or a category, without the number that tells it from its like."""
    return tuple(re.findall(r"[^\W\d_]+", name.lower()))


def items(world: World, qpos: Array | None = None) -> dict[str, Item]:
    data = world.posed(qpos)
    found = {item.name: item for item in _described(world, data)}
    whole = [item for item in found.values() if not item.is_part and not item.is_table]
    tables = frozenset(name for name, item in found.items() if item.is_table)
    inside, on = ({name: set[str]() for name in found} for _ in range(2))
    for upper, lower in itertools.permutations(whole, 2):
        if upper.gap(lower) < 0 or lower.thing.shuts or lower.name in world.twin.mechanisms:
            if _lies_in(world, data, upper, lower):
                inside[upper.name].add(lower.name)
            if _rests_on(world, data, upper, lower):
                on[upper.name].add(lower.name)
    for item in whole:
        within, upon = frozenset(inside[item.name]), frozenset(on[item.name])
        if item.thing.shuts and not item.loose:
            within, upon = frozenset(), frozenset([world.top_level(item.name)])
        found[item.name] = replace(item, inside=within, on=upon if upon or within else tables)
    return found


def _described(world: World, data: mujoco.MjData) -> Iterator[Item]:
    things, model = dict(world.twin.things), world.model
    with suppress(Ungrounded):
        table = free_placement.table_of(world)
        things[table] = things.get(table, Thing()).replace(category="table")
    for name in dict.fromkeys([*things, *world.seen_as]):
        geoms = world.own_geoms(name) if name in world.bodies else np.zeros(0, int)
        if name not in things and name not in world.cloths and not len(geoms):
            continue
        thing = things.get(name, Thing(category=""))
        if thing.category == "bowl" and any(model.site(site).type[0] == _BOX for site in thing.cavities):
            # Sense calls any open vessel a bowl. People do not, if it has corners.
            thing = thing.replace(category="bin")
        painted = [model.geom_rgba[geom, :3] for geom in geoms[np.argsort(-model.geom_rbound[geoms])]]
        own = [rgb for rgb in painted if colours.word(rgb) in thing.colour.split()][:1]
        # The box around a mesh may be much larger than the mesh.
        points = (
            polytopes.vertices(model, data, geoms) if len(geoms) else predicates.points_of(world, data, name)
        )
        yield Item(
            name,
            thing,
            points,
            predicates.centre(world, data, name),
            np.sort(np.ptp(points @ data.xmat[world.seen_as[name]].reshape(3, 3), axis=0)),
            loose=name in world.free or name in world.cloths,
            shades=frozenset(colours.word(np.minimum(rgb * e, 1)) for rgb in own for e in EXPOSURES),
            tints=frozenset(map(colours.word, [*painted, *thing.palette])).union(words_of(thing.colour)),
            is_part=name not in things and world.top_level(name) != name,
        )


def _lies_in(world: World, data: mujoco.MjData, item: Item, holder: Item) -> bool:
    if not item.loose or item.size > 1.5 * holder.size or item.bottom < holder.bottom - RESTING_M:
        return False
    if holder.thing.cavities:
        return max(predicates.depth_in(world, data, item.name, site) for site in holder.thing.cavities) > 0
    # A rack has no cavity, and yet a slice stands in it.
    sunk = holder.bottom + holder.height - item.bottom > RESTING_M
    return sunk and not holder.thing.shuts and holder.covers(item.centre) and holder.width > item.width


def _rests_on(world: World, data: mujoco.MjData, item: Item, support: Item) -> bool:
    raised = item.bottom - support.bottom
    at_its_top = raised > support.height - min(RESTING_M, support.height / 3)
    on_its_floor = raised > 0.001 and support.covers(item.centre) and support.width > item.width
    # A bowl on a smaller one sinks into its mouth.
    on_its_rim = (
        raised > 0.001 and support.covers(item.centre) and item.centre[2] > support.bottom + support.height
    )
    if (
        not (at_its_top or on_its_floor or (on_its_rim and item.width > support.width))
        or {item.name, support.name} <= world.cloths.keys()
    ):
        return False
    return predicates.gap(world, data, item.name, support.name, 2 * RESTING_M) < RESTING_M


def load(scene: dict[str, Item], name: str) -> list[Item]:
    """What lies on top of a body, or on top of that, the highest first. Not what it has inside."""
    under, found = {name}, []
    for item in sorted(scene.values(), key=lambda item: item.bottom):
        if item.loose and item.on & under - item.inside:
            under.add(item.name)
            found.append(item)
    return found[::-1]
