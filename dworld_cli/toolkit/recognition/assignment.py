"""Maximum a posteriori grounding: the likeliest bodies for a task's names, of those with which it has a meaning.

A picture alone may not tell a jar from a cup, but "the spoon in the jar" leaves few pairs to choose from.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from dworld_cli.toolkit.language.lexicon import LEXICON
from dworld_cli.toolkit.language.scene_graph import RESTING_M, Item
from dworld_cli.toolkit.recognition.recogniser import PLAINLY, TIE, Likenesses
from dworld_cli.toolkit.skills import Step

SHAPE_WORTH, DOUBLE_COST = 2.0, 2.0
"""In logits: for the shape that a name's last word means, and for being one of two that are alike."""
UNKNOWN_LOGIT = -10.0
PACKAGES = ("box", "can", "bottle")
MOST_CHOICES, MOST_TRIED = 3, 12

Names = dict[str, list[str]]


class Use(Enum):
    """What a name does in a task."""

    LANDMARK = auto()
    """It only tells which other thing is meant."""
    ONE = auto()
    SEVERAL = auto()
    """The task itself chooses among all that have it."""


@dataclass(frozen=True)
class Assignment:
    names: Names
    lead: float
    """Over the likeliest with which the robot would do something else [logits]; -inf if the task has no meaning."""


def assigned(
    uses: Mapping[str, Use],
    table: Likenesses,
    scene: Mapping[str, Item],
    steps: Callable[[Names], Sequence[Step] | None],
) -> Assignment:
    """`steps` grounds the task. Where two choices tie, a name gets the bodies of both."""
    scores = {name: _scores(name, use, table, scene) for name, use in uses.items()}
    single = [name for name, use in uses.items() if use is not Use.SEVERAL and scores[name]]
    options = []
    for bodies in itertools.product(*(list(scores[name])[:MOST_CHOICES] for name in single)):
        names = {name: [body] for name, body in zip(single, bodies, strict=True)}
        names |= {n: [b for b in own if b not in bodies] for n, own in scores.items() if n not in single}
        options.append((sum(scores[n][b] for n, b in zip(single, bodies, strict=True)), names))
    options.sort(key=lambda option: -option[0])
    outcomes = []
    for score, names in options[:MOST_TRIED]:
        names = {name: bodies for name, bodies in names.items() if bodies}
        if (done := steps(names)) is not None:
            used = {body for step in done for body in (step.object, step.target)}
            chosen = (
                [scores[n][b] for b in used.intersection(own)] for n, own in names.items() if n not in single
            )
            outcomes.append((score + sum(min(each, default=0) for each in chosen), names, tuple(done)))
    if not outcomes:
        return Assignment({name: bodies for name, bodies in options[0][1].items() if bodies}, -np.inf)
    (best, names, done), *rest = sorted(outcomes, key=lambda outcome: -outcome[0])
    for name in (name for name in single if uses[name] is Use.LANDMARK):
        for body in _hidden_rivals(name, names[name][0], table, scene):
            if tuple(steps(names | {name: [body]}) or done) != done:
                return Assignment(names | {name: sorted([*names[name], body])}, 0.0)
    for score, other, _ in (outcome for outcome in rest if outcome[2] != done):
        if best - score < TIE:
            names = {name: sorted({*bodies, *other.get(name, ())}) for name, bodies in names.items()}
        return Assignment(names, best - score)
    return Assignment(names, np.inf)


def _scores(name: str, use: Use, table: Likenesses, scene: Mapping[str, Item]) -> dict[str, float]:
    """Of the bodies that may have the name, best first."""
    scores = {}
    for body, likeness in table[name].items():
        item, logit = scene[body], likeness.logit
        shaped = _shaped(name, item)
        # That it looks like a cup does not keep a bowl's shape from being some kind of bowl.
        rival = LEXICON.noun(likeness.rival)
        excluded = likeness.excluded and not (shaped and rival and item.thing.category in rival.may_be)
        if use is Use.SEVERAL and shaped and not (excluded and item.thing.category in PACKAGES):
            # Of two like things, one is only seen worse. Two like packages may have other labels.
            logit = max(each.logit for b, each in table[name].items() if b == body or _alike(item, scene[b]))
            excluded &= replace(likeness, logit=logit).excluded
        # What lies under another thing shows too little to be recognised. A package's label shows all round.
        covered = (
            use is Use.LANDMARK and _covered(item, scene) and (shaped or item.thing.category not in PACKAGES)
        )
        # A brand that the model has never met lowers the logits of all. The task's other words then choose.
        vague = use is Use.SEVERAL and " " in name and shaped and logit > UNKNOWN_LOGIT
        if likeness.plausible or ((covered or vague) and not excluded):
            scores[body] = logit + SHAPE_WORTH * shaped
            if use is not Use.SEVERAL:
                scores[body] -= max(likeness.rival_logit - logit, 0)
            if use is Use.LANDMARK:
                scores[body] -= DOUBLE_COST * any(_alike(item, other) for other in scene.values())
    # A flat piece that Sense has drawn apart from its whole, as a hotplate from its stove, looks like that too.
    for piece in [
        body for body in scores if scene[body].height < RESTING_M and scene[body].on & scores.keys()
    ]:
        del scores[piece]
    least = (
        max(scores.values(), default=0) - PLAINLY * {Use.LANDMARK: 0.75, Use.ONE: 1, Use.SEVERAL: 1.5}[use]
    )
    return {body: scores[body] for body in sorted(scores, key=lambda b: -scores[b]) if scores[body] > least}


def _hidden_rivals(name: str, body: str, table: Likenesses, scene: Mapping[str, Item]) -> list[str]:
    """If a body in plain sight has neither a name's shape nor its looks, any under a load is as good a guess."""
    own, item = table[name], scene[body]
    if _shaped(name, item) or own[body].logit > own[body].rival_logit or _covered(item, scene):
        return []
    return [other for other in own if _covered(scene[other], scene) and not own[other].excluded]


def _shaped(name: str, item: Item) -> bool:
    noun = LEXICON.noun(name.split()[-1])
    return bool(noun and item.thing.category in (*noun.are, *noun.may_be))


def _covered(item: Item, scene: Mapping[str, Item]) -> bool:
    loads = (other for other in scene.values() if item.name in other.on | other.inside)
    return any(load.sides[2] > item.sides[2] / 2 for load in loads)


def _alike(item: Item, other: Item) -> bool:
    """Nobody says "the jar" of one of two such things."""
    same = item.thing.category == other.thing.category and np.allclose(item.sides, other.sides, rtol=0.1)
    tints = (item.tints, other.tints), (_from_afar(item.tints), _from_afar(other.tints))
    return item is not other and same and any(2 * len(a & b) >= len(a | b) for a, b in tints)


def _from_afar(tints: frozenset[str]) -> frozenset[str]:
    """A pattern of black and white blurs into grey."""
    return tints - {"black", "white"} | {"grey"} if tints >= {"black", "white"} else tints
