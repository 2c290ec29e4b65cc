"""Grounding a task's words in a twin: which bodies, which skills, and what must hold at the end."""

import importlib
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from dworld_cli.checks.predicates import points_of
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.predicates import Predicate
from dworld_cli.formats.twin import Twin
from dworld_cli.toolkit.sentences import Phrase, parse, vocabulary
from dworld_cli.twin.world import World


class Ungrounded(Refused):
    """The twin has nothing that the words could mean, or more than one thing."""


@dataclass(frozen=True)
class Step:
    skill: str
    object: str
    """A body of the twin."""
    target: str = ""

    @property
    def module(self) -> ModuleType:
        """It has `goal(world, step)`, which gives predicates, and `plan(search, start, step)`, which gives trials."""
        return importlib.import_module(f"dworld_cli.toolkit.skills.{self.skill}")


@dataclass(frozen=True)
class Grounded:
    steps: list[Step]
    goal: list[Predicate]


def ground(task: str, twin: Twin) -> Grounded:
    world = World(twin)
    steps = [
        Step(clause.skill, find(world, clause.object), find(world, clause.target) if clause.target else "")
        for clause in parse(task)
    ]
    objects = [step.object for step in steps]
    for step in steps:
        if objects.count(step.object) > 1 or step.object == step.target:
            raise Ungrounded(
                f"the task asks for two things of {step.object}, and both cannot hold at the end"
            )
    return Grounded(steps, [predicate for step in steps for predicate in step.module.goal(world, step)])


def find(world: World, phrase: Phrase) -> str:
    """The thing that a phrase names. For a lever or a slot, that is the thing that has it."""
    things, known = world.twin.things, vocabulary()
    names = list(dict.fromkeys([*things, *world.bodies]))
    for noun in phrase.nouns:
        if noun in known["controls"] or noun in known["cavities"]:
            feature = "controls" if noun in known["controls"] else "cavities"
            names = [name for name in names if name in things and getattr(things[name], feature)]
        elif noun not in known["counters"] or len(phrase.nouns) == 1:
            names = _with_noun(world, names, noun, phrase.colour)
    if phrase.colour:
        names = _with_colour(world, names, phrase.colour)
    if names and phrase.size:
        data = world.posed()
        names = [
            max(names, key=lambda name: phrase.size * np.ptp(points_of(world, data, name), axis=0).sum())
        ]
    if not names:
        seen = ", ".join(f"{name} ({thing.colour} {thing.category})" for name, thing in things.items())
        raise Ungrounded(f"nothing in the twin fits {phrase.text!r}; it has: {seen or 'nothing'}")
    if len(names) > 1 and phrase.definite:
        raise Ungrounded(f"{phrase.text!r} could be any of {', '.join(names)}; name its colour or size")
    return names[0]


def _with_colour(world: World, names: list[str], colour: str) -> list[str]:
    """Those of that very colour, or else of one that it is easily taken for."""
    things = world.twin.things
    for word in vocabulary()["colours"][colour]:
        if found := [
            name
            for name in names
            if (things[name].colour == word if name in things else word in name.split("_"))
        ]:
            return found
    return []


def _with_noun(world: World, names: list[str], noun: str, colour: str) -> list[str]:
    """Those of the likeliest category that has any of the right colour; else those that are called so."""
    things = world.twin.things
    for category in vocabulary()["nouns"].get(noun, [noun]):
        found = [name for name in names if name in things and things[name].category == category]
        if _with_colour(world, found, colour) if colour else found:
            return found
    if noun in ("object", "thing"):
        return [name for name in names if name in world.free]
    return [name for name in names if noun in (name.lower(), *name.lower().split("_"))]
