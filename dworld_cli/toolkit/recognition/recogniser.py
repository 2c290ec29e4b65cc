"""Open-vocabulary recognition: zero-shot classification of each body's crops, with the option of none."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from dworld_cli.formats.document import Model
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View
from dworld_cli.formats.settings import Settings
from dworld_cli.toolkit.language.lexicon import KNOWLEDGE, LEXICON
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.recognition.crops import crops

if TYPE_CHECKING:
    from dworld_cli.toolkit.recognition.siglip import Siglip

DEFAULT_MODEL = "google/siglip-base-patch16-224"
VIEWS = 2
LEAST_LOGIT = -5.5
"""SigLIP's odds are those of a web caption, so a bare noun on a small crop is far below even."""
TIE = 1.5
"""Logits that differ by less than this do not tell two names, or two bodies, apart."""
PACKAGE_HANDICAP = 7.0
"""Soup looks more like a can than like soup."""

Scores = dict[str, dict[str, float]]
"""For each name, the logit of every body that may be so called."""


class Rivals(Model):
    """What else a body may be. Without them, the least unlike body would pass for a thing that is not there."""

    things: list[str]
    packages: list[str]


class Recogniser:
    def __init__(self, source: str) -> None:
        self.source = source

    @classmethod
    def of(cls, settings: Settings) -> "Recogniser | None":
        installed = all(map(find_spec, ("torch", "transformers", "sentencepiece")))
        if settings.recogniser == "off" or (settings.recogniser == "auto" and not installed):
            return None
        if not installed:
            raise BadInput(
                f"recogniser={settings.recogniser} needs the extra: pip install 'dworld-cli[vision]'"
            )
        return cls(DEFAULT_MODEL if settings.recogniser == "auto" else settings.recogniser)

    @cached_property
    def model(self) -> "Siglip":
        from dworld_cli.toolkit.recognition.siglip import Siglip

        return Siglip(self.source)

    def scores(self, names: Sequence[str], items: Sequence[Item], views: Sequence[View]) -> Scores:
        """A body may have a name unless a rival, or another of the names, fits it plainly better."""
        shown = {item.name: found for item in items if (found := crops(item, views, VIEWS))}
        if not (shown and names):
            return {name: {} for name in names}
        rivals = Rivals.model_validate_json((KNOWLEDGE / "rivals.json").read_bytes())
        labels = [*names, *rivals.things, *rivals.packages]
        texts = np.vstack([self.model.names(names), self.model.stored_names(labels[len(names) :])])
        logits = np.array(
            [self.model.logits(self.model.pictures(each), texts).mean(0) for each in shown.values()]
        )
        handicaps = np.r_[
            np.zeros(len(labels) - len(rivals.packages)), [PACKAGE_HANDICAP] * len(rivals.packages)
        ]
        scores: Scores = {}
        for i, name in enumerate(names):
            against = (logits - handicaps)[:, [not _akin(name, label) for label in labels]].max(1)
            fits = logits[:, i] > np.maximum(LEAST_LOGIT, against - TIE)
            scores[name] = {
                body: float(logit) for body, logit, ok in zip(shown, logits[:, i], fits, strict=True) if ok
            }
        return scores


def _akin(name: str, label: str) -> bool:
    """Whether one may be another way to say the other, as "mustard bottle" and "mustard" are, or mug and cup."""

    def senses(text: str) -> set[str]:
        words = {LEXICON.singular(word) for word in text.split()} - {"of"}
        return words.union(*(noun.are for word in words if (noun := LEXICON.noun(word))))

    return bool(senses(name) & senses(label))


def likeliest(scores: Mapping[str, float]) -> list[str]:
    """The best body, and those that are too close to it to tell."""
    return [body for body, score in scores.items() if score > max(scores.values()) - TIE]
