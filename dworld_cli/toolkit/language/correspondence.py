"""Data association across an episode's twins: which body is the one that an earlier twin had."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.journal import Entry
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.language import scene_graph
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.twin.world import World

SAME_PLACE_M = 0.04


def renamed(situation: Situation) -> dict[str, str]:
    """The present name of each body that a reconstruction has given another.

    That is the new body at the place where the old one was last, or else the only new one of its kind and colour.
    A name that two bodies have had stands for the one that had it when the robot set to work.
    """
    names: dict[str, str] = {}
    lost: dict[str, Item] = {}
    before: Twin | None = None
    outset = len(_before_the_work(situation))
    for index, entry in enumerate(situation.entries):
        if not (file := entry.files.get("twin")):
            continue
        twin = situation.record.read(file, Twin)
        if before and before.things.keys() != twin.things.keys():
            then, now = scene_graph.items(World(before)), scene_graph.items(World(twin))
            lost = {name: item for name, item in (lost | then).items() if name not in now}
            new = [item for name, item in now.items() if name not in then]
            for old in list(lost.values()):
                if successor := _successor(old, new):
                    new.remove(successor)
                    del lost[old.name]
                    names = {k: successor.name if v == old.name else v for k, v in names.items()}
                    names.setdefault(old.name, successor.name)
            if index < outset:
                names = {name: successor for name, successor in names.items() if name not in now}
        before = twin
    return names


def _before_the_work(situation: Situation) -> list[Entry]:
    executed = iter(situation.history)

    def only_looks(entry: Entry) -> bool:
        return "execution" not in entry.files or next(executed).chunk.only_looks

    return list(takewhile(only_looks, situation.entries))


def _successor(old: Item, new: list[Item]) -> Item | None:
    coloured = [item for item in new if item.tints & (old.tints | old.shades)]
    # A thing that was seen only in part has its centre elsewhere once it is seen whole.
    there = [
        item
        for item in coloured
        if np.linalg.norm(item.centre - old.centre) < SAME_PLACE_M
        or (
            item.covers(old.centre)
            and item.bottom < old.centre[2] < item.bottom + item.height
            and not item.thing.cavities
        )
    ]
    # A colour between two words may get either.
    there = there or [
        item
        for item in new
        if np.linalg.norm(item.centre - old.centre) < SAME_PLACE_M / 2
        and abs(item.size - old.size) < old.size / 4
    ]
    alike = [
        item
        for item in coloured
        if item.thing.category == old.thing.category and old.size / 2 < item.size < 2 * old.size
    ]
    if there:
        return min(there, key=lambda item: abs(item.size - old.size))
    return alike[0] if len(alike) == 1 else None


def guesses(situation: Situation, names: dict[str, str]) -> dict[str, tuple[str, ...]]:
    """For each body on whose category the twins disagreed before the robot set to work: what each of them said."""
    said: dict[str, list[str]] = {}
    for entry in _before_the_work(situation):
        if entry.stage == "sense" and "twin" in entry.files:
            for name, thing in situation.record.read(entry.files["twin"], Twin).things.items():
                if thing.category != "object":
                    said.setdefault(names.get(name, name), []).append(thing.category)
    return {name: tuple(categories) for name, categories in said.items() if len(set(categories)) > 1}


def at_the_outset(
    situation: Situation, now: dict[str, Item], names: dict[str, str]
) -> tuple[dict[str, Item], set[str]]:
    """The scene as it was before the robot first touched it, which is what a task describes.

    Its bodies have their present `names`. Those that were seen only later are added, and also returned,
    but for those that came to light behind a door or under a lid: they were there all along.
    """
    first = next((each for each in situation.history if not each.chunk.only_looks), None)
    if first is None:
        return now, set()
    scene = {}
    for item in scene_graph.items(World(first.twin)).values():
        name = names.get(item.name, item.name)
        inside, on = (frozenset(names.get(each, each) for each in group) for group in (item.inside, item.on))
        scene[name] = replace(item, name=name, inside=inside, on=on)
    for name in now.keys() - scene.keys() if first.twin.mechanisms else ():
        twins = (each.twin for each in situation.history if name in each.twin.things)
        item = scene_graph.items(World(twin))[name] if (twin := next(twins, None)) else now[name]
        if item.inside & first.twin.mechanisms.keys():
            scene[name] = item
    return scene | {name: now[name] for name in now.keys() - scene.keys()}, now.keys() - scene.keys()
