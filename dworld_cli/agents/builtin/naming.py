"""Naming bodies for the built-in agents, where geometry does not say what a task's nouns mean."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from dworld_cli.checks.review import start_of
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, Ungrounded
from dworld_cli.formats.records.decision import TaskReading
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.toolkit.language import correspondence, grounding, scene_graph
from dworld_cli.toolkit.language.lexicon import LEXICON, suggestion
from dworld_cli.toolkit.language.referring import Discourse, Resolver, UnknownWord
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.language.spatial import Bearings
from dworld_cli.toolkit.language.syntax import Phrase
from dworld_cli.toolkit.perception.mechanisms import boxes
from dworld_cli.toolkit.recognition import closer_looks
from dworld_cli.toolkit.recognition.assignment import Assignment, Names, Use, assigned
from dworld_cli.toolkit.recognition.recogniser import PLAINLY, Likenesses, Recogniser
from dworld_cli.toolkit.skills import Step
from dworld_cli.twin.world import World

MOST_VIEWPOINTS = 5
FRINGE_M = 0.02


class Namer(Protocol):
    """Built-in Plan asks it once Sense has had its views, and until the robot first touches something."""

    def needed(self, situation: Situation, twin: Twin) -> bool: ...

    def read(self, situation: Situation, twin: Twin) -> TaskReading: ...


@dataclass(frozen=True)
class ByLooks:
    recogniser: Recogniser

    def needed(self, situation: Situation, twin: Twin) -> bool:
        names = _open_names(situation, twin)
        # The nearest thing to a misspelt word would be a guess.
        doubtful = {word for name in names for word in name.split() if suggestion(word, LEXICON.words)}
        return bool(names) and all(
            word in LEXICON.words or self.recogniser.model.is_word(word) for word in doubtful
        )

    def read(self, situation: Situation, twin: Twin) -> TaskReading:
        uses, table, assignment = self._assigned(situation, twin)
        names = dict(assignment.names)
        things = twin.things
        # Where only its shape would speak for a body, its looks may speak against it.
        for name in uses.keys() - names.keys():
            noun = LEXICON.noun(name)
            for body, likeness in table[name].items():
                shaped = noun and things[body].category in (*noun.are, *noun.may_be)
                if shaped and likeness.excluded and not LEXICON.noun(likeness.rival):
                    names.setdefault(likeness.rival, []).append(body)
        return TaskReading(names=names)

    def inquiry(self, situation: Situation, twin: Twin) -> tuple[TaskReading, list[Viewpoint]]:
        """The likeliest names so far, and the looks that may change them."""
        (uses, table, assignment), scene = self._assigned(situation, twin), scene_graph.items(World(twin))
        wanted = list[Viewpoint]()
        # Which of several is meant may be plain once the landmarks are.
        for name, use in sorted(uses.items(), key=lambda pair: pair[1] is Use.SEVERAL):
            own, named = table[name], assignment.names.get(name, [])
            if use is not Use.ONE:
                # The task's other words have vouched for a landmark, and for the one of several that they pick.
                looks_it = use is Use.SEVERAL or all(own[b].logit > own[b].rival_logit for b in named)
                if (looks_it and assignment.lead > PLAINLY / 2) or (use is Use.SEVERAL and named and wanted):
                    continue
                fitting = [b for b in own if _steps(situation, twin, assignment.names | {name: [b]})]
                if fitting and [b for b in fitting if not own[b].excluded] == named:
                    continue
                own = {body: own[body] for body in fitting or (named if use is Use.SEVERAL else ()) or own}
            if len(wanted) < MOST_VIEWPOINTS and (bodies := closer_looks.contenders(own)):
                pairs = [(scene[body], own[body]) for body in bodies]
                count = min(MOST_VIEWPOINTS - len(wanted), MOST_VIEWPOINTS if use is Use.ONE else len(bodies))
                wanted += closer_looks.viewpoints(start_of(situation, twin), name, pairs, count)
        return TaskReading(names=assignment.names), wanted

    def _assigned(self, situation: Situation, twin: Twin) -> tuple[dict[str, Use], Likenesses, Assignment]:
        uses, scene = _open_names(situation, twin), scene_graph.items(World(twin))
        near = [item for item in _wholes(scene) if _within_reach(situation, item)]
        table = self.recogniser.likenesses(list(uses), near, situation.still_views)
        table = {
            name: {b: each for b, each in own.items() if _may_have(scene[b], name)}
            for name, own in table.items()
        }
        return uses, table, assigned(uses, table, scene, partial(_steps, situation, twin))


def _steps(situation: Situation, twin: Twin, names: Names) -> Sequence[Step] | None:
    with suppress(Ungrounded):
        return grounding.ground(situation.task, twin, situation, TaskReading(names=names)).steps
    return None


def inquiry(situation: Situation, twin: Twin) -> tuple[TaskReading | None, list[Viewpoint]]:
    """For Sense, until the robot first touches something: see `ByLooks.inquiry`."""
    recogniser = Recogniser.of(situation.settings, situation.record.memo)
    if recogniser and not situation.begun:
        # A model may plan a task that the grammar cannot read.
        with suppress(BadInput, Ungrounded):
            if (namer := ByLooks(recogniser)).needed(situation, twin):
                return namer.inquiry(situation, twin)
    return None, []


def _wholes(scene: dict[str, Item]) -> list[Item]:
    return [item for item in scene.values() if not (item.is_table or item.is_part)]


def _within_reach(situation: Situation, item: Item) -> bool:
    """What lies mostly outside the workspace, as the table's rim does, is not what a task is about."""
    if situation.robot is None:
        return True
    box = situation.robot.profile.workspace
    return bool(boxes.inside(boxes.grown((box.low, box.high), FRINGE_M), item.points).mean() > 0.5)


def _may_have(item: Item, name: str) -> bool:
    """Whatever the recogniser says, a drawer is no bowl, a slab no cabinet, and a colour before a known noun is
    among the body's."""
    *before, head = name.split()
    noun = LEXICON.noun(head)
    if not (noun and item.thing.category in noun.are) and (
        item.thing.shuts or (noun and any(2 * item.sides < noun.least_sides))
    ):
        return False
    coloured = bool(noun) and all(word in LEXICON.colours for word in before)
    return not coloured or all(LEXICON.colours[word] in item.tints for word in before)


def _open_names(situation: Situation, twin: Twin) -> dict[str, Use]:
    """Those for which geometry is sure of no body; or all, if the user has chosen a recogniser."""
    resolver = Resolver(grounding.named_scene(World(twin), situation, TaskReading())[0], Bearings())
    said = [p for p in grounding.phrases(situation.task) if not LEXICON.anything.issuperset(p.nouns)]
    landmarks = {anchor for phrase in said for each in phrase.relations for anchor in each.anchors}
    uses: dict[str, Use] = {}
    for phrase in said:
        for name in _name_in(phrase, resolver, everything=situation.settings.recogniser != "auto"):
            described = set(phrase.words) - set(name.split())
            several = phrase.plural or phrase.relations or phrase.other or described or not phrase.definite
            use = Use.SEVERAL if several else Use.LANDMARK if phrase in landmarks else Use.ONE
            uses[name] = max(use, uses.get(name, use), key=lambda each: each.value)
    return uses


def _name_in(phrase: Phrase, resolver: Resolver, everything: bool) -> Iterator[str]:
    """Its words from the first noun on; or from its colour, where that is only one of a body's colours."""
    found, noun = list[Item](), LEXICON.noun(phrase.nouns[-1])
    with suppress(UnknownWord):
        found = resolver.of_its_kind(Phrase(nouns=phrase.nouns, words=phrase.words), Discourse())
    by_name = not noun and any(item.name == "_".join(phrase.nouns) for item in found)
    geometric = noun and noun.geometric and len(phrase.nouns) == 1 and not everything
    if by_name or geometric or any(item.called or item.is_table for item in found):
        return
    words = phrase.words[phrase.words.index(phrase.nouns[0]) :]
    if found and phrase.colours and not resolver.of_its_kind(replace(phrase, part=""), Discourse()):
        if any(item.tints.issuperset(phrase.colours) for item in found):
            yield " ".join(phrase.words[-len(words) - 1 :])
    elif everything or not any(not noun or item.thing.category in noun.are for item in found):
        yield " ".join(words)


def mistaken(situation: Situation) -> list[str]:
    """Objections to a result: the body that was taken for a name is surely something else, and another looks it."""
    if not ((reading := situation.reading) and reading.names and not reading.task):
        return []
    if not (recogniser := Recogniser.of(situation.settings, situation.record.memo)):
        return []
    scene, views = scene_graph.items(World(situation.current)), situation.still_views
    present = correspondence.renamed(situation)
    moved = {body for each in situation.history for body in each.chunk.moves}
    objections = []
    for name, bodies in reading.names.items():
        own = [
            scene[now] for body in bodies if (now := present.get(body, body)) in scene and moved & {body, now}
        ]
        if not any(each.excluded for each in recogniser.likenesses([name], own, views)[name].values()):
            continue
        # A picture of what carries the body shows that too.
        spared = {*bodies, *(holder for item in own for holder in item.inside | item.on)}
        others = recogniser.likenesses(
            [name], [item for item in _wholes(scene) if item.name not in spared], views
        )
        if better := [body for body, each in others[name].items() if each.plausible and body not in moved]:
            objections.append(f"{better[0]} looks like the {name}, and {own[0].name} does not")
    return objections
