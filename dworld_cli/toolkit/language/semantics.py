"""Compositional semantics: the meaning of each rule of `grammar.lark`, from the meanings of its parts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from dworld_cli.toolkit.language import noun_phrases
from dworld_cli.toolkit.language.lexicon import LEXICON
from dworld_cli.toolkit.language.noun_phrases import ANYTHING, Excepted, Production, Things, require
from dworld_cli.toolkit.language.syntax import (
    OFF,
    ON,
    Clause,
    Command,
    Compound,
    Phrase,
    Relation,
    Spatial,
    Turn,
)

Commands = tuple[Command, ...]


@dataclass(frozen=True)
class TargetPhrase:
    phrase: Phrase


@dataclass(frozen=True)
class ArmName:
    name: str


@dataclass(frozen=True)
class HandCount:
    count: int


@dataclass(frozen=True)
class Stacking:
    top_first: bool


def meaning(rule: str) -> Callable[[Production], Any]:
    """Any other rule is an alternative of `skill`, and has the name of one."""
    return RULES.get(rule, lambda match: _skill(rule, match))


def _skill(name: str, match: Production) -> Commands:
    (things,), target, arm = match.all(Things), match.first(TargetPhrase), match.first(ArmName)
    require(not (target and target.phrase.plural))
    taker = arm.name if arm else "other" if name == "hand" else ""
    hands = next((each.count for each in match.all(HandCount)), None)
    return (Command(name, things.phrases, target.phrase if target else None, arm=taker, hands=hands),)


def _moving(things: tuple[Phrase, ...], destination: Relation) -> Command:
    require(destination.kind is Spatial.BETWEEN or not any(each.plural for each in destination.anchors))
    return Command(Compound.MOVE, things, destination=destination)


def move(match: Production) -> Commands:
    pairs = zip(match.all(Things), match.all(Relation), strict=True)
    return tuple(_moving(things.phrases, destination) for things, destination in pairs)


def slide(match: Production) -> Commands:
    return (replace(move(match)[0], action="push"),)


def tower(match: Production) -> Commands:
    """Its things are listed from the bottom up."""
    lists, targets = match.all(Things), match.all(TargetPhrase)
    if targets:
        require(not any(target.phrase.plural for target in targets))
        pairs = zip(lists, targets, strict=True)
        return tuple(Command(Compound.TOWER, things.phrases, target.phrase) for things, target in pairs)
    listed, order = lists[-1].phrases, match.first(Stacking)
    require(len(listed) > 1 or (listed[0].plural and not order))
    require(len(lists) == 1 or len(lists[0].phrases) == 1)
    among = lists[0].phrases[0] if len(lists) > 1 else None
    return (Command(Compound.TOWER, listed[::-1] if order and order.top_first else listed, among=among),)


def toast(match: Production) -> Commands:
    require(not match.has("make") or set(match.words) <= _MAKING_TOAST | LEXICON.counters)
    bread = Phrase("bread", ("bread",), words=("bread",), definite=False)
    toaster = Phrase("the toaster", ("toaster",), words=("toaster",))
    things = match.parts[0].phrases if match.parts else (bread,)
    lever = replace(toaster, text="the toaster's lever", part="lever")
    return Command("insert", things, toaster), Command("press", (lever,))


_MAKING_TOAST = {"make", "me", "some", "a", "of", "toast", "with", "from", "out"}


def clear(match: Production) -> Commands:
    place, destination = match.parts[0].phrase, match.first(Relation)
    within = (Relation(Spatial.FROM, (place,)),)
    load = (Phrase(f"what is in or on {place.text}", ("thing",), relations=within, plural=True),)
    return (_moving(load, destination) if destination else Command(Compound.REMOVE, load),)


def remove(match: Production) -> Commands:
    return (Command(Compound.REMOVE, match.parts[0].phrases),)


def unstack(match: Production) -> Commands:
    listed = match.parts[0].phrases
    stacked = Relation(Spatial.ON, (replace(ANYTHING, nouns=listed[0].nouns or ANYTHING.nouns),))
    if len(listed) > 1 or listed[0].plural:
        listed = tuple(replace(each, relations=(*each.relations, stacked), count=None) for each in listed)
    return (Command(Compound.REMOVE, listed),)


def switch(match: Production) -> Commands:
    """A lever or a button is pressed, and a knob turned. The scene says which it has."""
    things = match.parts[0].phrases
    return (Command("turn", things, turn=OFF) if match.has("off") else Command("press", things, turn=ON),)


def angle(match: Production) -> float:
    if match.has("degrees"):
        require(0 < int(match.words[0]) <= 360)
        return math.radians(int(match.words[0]))
    shares = {"quarter": 0.25, "half": 0.5, "quarters": 0.75}
    return math.tau * next((share for word, share in shares.items() if match.has(word)), 1)


def turn(match: Production) -> Commands:
    """With no angle, a quarter turn or as far as it goes."""
    angle, sense = match.first(float), match.first(int)
    require(angle or not match.has("give"))
    how = Turn((sense or 1) * (angle or ON.angle), either_way=sense is None, or_to_its_stop=angle is None)
    return (Command("turn", match.parts[0].phrases, turn=how),)


def control(match: Production) -> Things:
    require(match.parts[0].part in LEXICON.controls)
    return Things(match.parts)


def step(match: Production) -> Commands:
    """An exception at the end is one from what is moved."""
    *earlier, last = match.parts[0]
    return (*earlier, replace(last, things=noun_phrases.without(last.things, match.first(Excepted))))


def task(match: Production) -> tuple[Clause, ...]:
    clauses: list[Clause] = []
    for before, clause in zip((False, *match.parts), match.parts, strict=False):
        if isinstance(clause, Clause) and clause.foremost:
            clauses = [clause, *(replace(each, waits=True) for each in clauses)]
        elif isinstance(clause, Clause):
            clauses.append(replace(clause, waits=before))
    return tuple(clauses)


CLAUSES = ("step", "foremost", "earlier_first", "later_first")
RULES: dict[str, Callable[[Production], Any]] = {
    **noun_phrases.RULES,
    **{
        rule.__name__: rule
        for rule in (
            move,
            slide,
            tower,
            toast,
            clear,
            remove,
            unstack,
            switch,
            turn,
            angle,
            control,
            step,
            task,
        )
    },
    "target": lambda match: TargetPhrase(match.parts[0]),
    "arm": lambda match: ArmName(match.words[-2]),
    "hands": lambda match: HandCount(2 if match.has("both", "two") else 1),
    "link": lambda match: match.has("then", "next", "finally", "lastly", "after", "afterwards"),
    "sense": lambda match: (
        1 if match.has("counter", "anti", "counterclockwise", "anticlockwise", "left") else -1
    ),
    "giver": lambda match: None,
    "order": lambda match: Stacking(top_first=match.words[-1] == "bottom"),
    "foremost": lambda match: match.parts[0],
    "earlier_first": lambda match: match.parts[0] + match.parts[1],
    "later_first": lambda match: match.parts[1] + match.parts[0],
}
