"""Naming bodies for the built-in agents, where geometry does not say what a task's nouns mean."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.records.decision import TaskReading
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.language import correspondence, grounding, scene_graph
from dworld_cli.toolkit.language.lexicon import LEXICON, suggestion
from dworld_cli.toolkit.language.referring import Discourse, Resolver, UnknownWord
from dworld_cli.toolkit.language.spatial import Bearings
from dworld_cli.toolkit.language.syntax import Phrase
from dworld_cli.toolkit.recognition.crops import crops
from dworld_cli.toolkit.recognition.recogniser import Recogniser, likeliest
from dworld_cli.twin.world import World


class Namer(Protocol):
    """Built-in Plan asks it once Sense has had its views, and until the robot first touches something."""

    def needed(self, situation: Situation, twin: Twin) -> bool: ...

    def read(self, situation: Situation, twin: Twin) -> TaskReading: ...


@dataclass(frozen=True)
class ByLooks:
    recogniser: Recogniser

    def needed(self, situation: Situation, twin: Twin) -> bool:
        names = {" ".join(phrase.nouns) for phrase in _open_phrases(situation, twin)}
        # The nearest thing to a misspelt word would be a guess.
        doubtful = {word for name in names for word in name.split() if suggestion(word, LEXICON.words)}
        return bool(names) and all(
            word in LEXICON.words or self.recogniser.model.is_word(word) for word in doubtful
        )

    def read(self, situation: Situation, twin: Twin) -> TaskReading:
        phrases = _open_phrases(situation, twin)
        items = [
            item for item in scene_graph.items(World(twin)).values() if not (item.is_table or item.is_part)
        ]
        asked = list(dict.fromkeys(" ".join(phrase.nouns) for phrase in phrases))
        scores = self.recogniser.scores(asked, items, situation.still_views)
        # Where the task itself chooses among several, it needs them all.
        several = {
            " ".join(p.nouns) for p in phrases if p.plural or p.ranks or p.relations or p.colours or p.other
        }
        names = {name: [*own] if name in several else likeliest(own) for name, own in scores.items() if own}
        return TaskReading(names=names)


def _open_phrases(situation: Situation, twin: Twin) -> list[Phrase]:
    """Those for which geometry has no body; or all, if the user has chosen a recogniser."""
    resolver = Resolver(grounding.named_scene(World(twin), situation, TaskReading())[0], Bearings())
    given = {item.name for item in resolver.scene.values() if item.called or item.is_table}

    def is_open(phrase: Phrase) -> bool:
        with suppress(UnknownWord):
            found = {
                item.name
                for item in resolver.of_its_kind(Phrase(nouns=phrase.nouns, words=phrase.words), Discourse())
            }
            by_name = "_".join(phrase.nouns) in found and not LEXICON.noun(phrase.nouns[-1])
            return not found or (situation.settings.recogniser != "auto" and not (by_name or found & given))
        return True

    said = grounding.phrases(situation.task)
    return [phrase for phrase in said if not LEXICON.anything.issuperset(phrase.nouns) and is_open(phrase)]


def mistaken(situation: Situation) -> list[str]:
    """Objections to a result: the body that was taken for a name no longer looks it, and another does."""
    reading = situation.reading
    if not (
        reading and reading.names and not reading.task and (recogniser := Recogniser.of(situation.settings))
    ):
        return []
    scene, views = scene_graph.items(World(situation.current)), situation.still_views
    present, moved = (
        correspondence.renamed(situation),
        {n for each in situation.history for n in each.chunk.moves},
    )
    objections = []
    for name, bodies in reading.names.items():
        own = [scene[now] for body in bodies if (now := present.get(body, body)) in scene]
        if moved.isdisjoint([*bodies, *(item.name for item in own)]):
            continue
        if not any(crops(item, views, 1) for item in own) or recogniser.scores([name], own, views)[name]:
            continue
        others = [item for item in scene.values() if not (item in own or item.is_table or item.is_part)]
        if better := recogniser.scores([name], others, views)[name]:
            objections.append(
                f"{likeliest(better)[0]} looks like the {name}, and {', '.join(bodies)} does not"
            )
    return objections
