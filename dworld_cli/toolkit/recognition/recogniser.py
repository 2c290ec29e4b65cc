"""Open-vocabulary recognition: zero-shot classification of each body's crops, with the option of none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Model
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import View
from dworld_cli.formats.settings import Settings
from dworld_cli.formats.storage.memo import Memo
from dworld_cli.toolkit.language.lexicon import KNOWLEDGE, LEXICON
from dworld_cli.toolkit.language.scene_graph import Item
from dworld_cli.toolkit.recognition.crops import Crop, crops

if TYPE_CHECKING:
    from dworld_cli.toolkit.recognition.siglip import Siglip

DEFAULT_MODEL = "google/siglip-base-patch16-224"
MOST_SIDES = 5
LEAST_LOGIT, SURE_LOGIT = -6.0, -2.0
"""SigLIP's odds are those of a web caption, so a bare noun on a small crop is far below even."""
TIE, PLAINLY = 1.0, 4.0
"""Logits that differ by less than the first tell nothing apart, and by more than the second leave no doubt."""
PACKAGE_HANDICAP = 7.0
"""Soup looks more like a can than like soup."""


@dataclass(frozen=True, eq=False)
class Likeness:
    """Of one body to one name. A label is on one side only, so each logit is that of the best crop."""

    logit: float
    rival: str
    """What else it looks most like."""
    rival_logit: float
    crops: Sequence[Crop]

    @property
    def plausible(self) -> bool:
        return self.logit > max(LEAST_LOGIT, self.rival_logit - PLAINLY * 0.75)

    @property
    def excluded(self) -> bool:
        """Whether it is surely its rival."""
        return self.rival_logit > max(SURE_LOGIT, self.logit + PLAINLY)


Likenesses = Mapping[str, Mapping[str, Likeness]]
"""By name, and then by body."""


class Rivals(Model):
    """What else a body may be. Without them, the least unlike body would pass for a thing that is not there."""

    things: list[str]
    slender: list[str]
    """Those of the things that a flat body looks like from its edge."""
    packages: list[str]


RIVALS = Rivals.model_validate_json((KNOWLEDGE / "rivals.json").read_bytes())


class Recogniser:
    def __init__(self, source: str) -> None:
        self.source, self._names = source, dict[str, Array]()

    @classmethod
    def of(cls, settings: Settings, memo: Memo | None = None) -> "Recogniser | None":
        """With a record's `memo`, its agents share one model."""
        installed = all(map(find_spec, ("torch", "transformers", "sentencepiece")))
        if settings.recogniser == "off" or (settings.recogniser == "auto" and not installed):
            return None
        if not installed:
            raise BadInput(
                f"recogniser={settings.recogniser} needs the extra: pip install 'dworld-cli[vision]'"
            )
        source = DEFAULT_MODEL if settings.recogniser == "auto" else settings.recogniser
        return (memo or Memo()).recall(cls, source, lambda: cls(source), 1)

    @cached_property
    def model(self) -> "Siglip":
        from dworld_cli.toolkit.recognition.siglip import Siglip

        return Siglip(self.source)

    @cached_property
    def _rivals(self) -> tuple[list[str], Array, Array]:
        """With their embeddings and handicaps."""
        labels = [*RIVALS.things, *RIVALS.packages]
        return labels, self.model.stored_names(labels), PACKAGE_HANDICAP * np.isin(labels, RIVALS.packages)

    def likenesses(self, names: Sequence[str], items: Sequence[Item], views: Sequence[View]) -> Likenesses:
        for name in set(names) - self._names.keys():
            noun = LEXICON.noun(name)
            self._names[name] = self.model.names([name, *(noun.captions if noun else ())])
        rivals, texts, handicaps = self._rivals
        labels, captions = [*names, *rivals], [*(self._names[name] for name in names), *texts[:, None]]
        texts, firsts = np.vstack(captions), np.cumsum([0, *map(len, captions[:-1])])
        handicaps = np.r_[np.zeros(len(names)), handicaps]
        unlike = np.array([[not _akin(name, label) for label in labels] for name in names])
        table: dict[str, dict[str, Likeness]] = {name: {} for name in names}
        for item in items:
            loads = [other for other in items if item.name in other.on - other.inside]
            logits, shown = np.full(len(labels), -np.inf), crops(item, views, MOST_SIDES, loads)
            evident, against = logits, unlike & [not _ruled_out(label, item) for label in labels]
            for crop in shown:
                own = np.maximum.reduceat(self.model.logits(self._embedded(crop), texts).max(0), firsts)
                own -= handicaps
                logits = np.maximum(logits, own)
                # A picture that is mostly painted in may bear a name out, but speaks against none.
                evident = evident if crop.hidden.sum() > crop.mask.sum() else np.maximum(evident, own)
                others = np.where(against, evident, -np.inf)
                # Further sides of what is surely something else would only cost time.
                if (others.max(1) > np.maximum(SURE_LOGIT, logits[: len(names)] + 2 * PLAINLY)).all():
                    break
            for i, row in enumerate(np.where(against, evident, -np.inf)):
                table[names[i]][item.name] = Likeness(
                    float(logits[i]), labels[row.argmax()], float(row.max()), shown
                )
        return table

    def _embedded(self, crop: Crop) -> Array:
        """Each twin draws a body a little differently, and that is no new picture, unless more or less of it shows."""
        known, area = crop.view.derived.setdefault((Recogniser, self.source), []), int(crop.mask.sum())
        for bounds, shown, embedding in known:
            if (
                np.abs(bounds - crop.bounds).max() < 0.08 * max(crop.mask.shape)
                and abs(shown - area) < 0.15 * area
            ):
                return np.asarray(embedding)
        known.append((crop.bounds, area, self.model.pictures(crop.pictures())))
        return np.asarray(known[-1][-1])


def _ruled_out(label: str, item: Item) -> bool:
    """A can looks much like a cup, but depth has shown its lid."""
    if label in RIVALS.slender:
        return bool(item.sides[2] < 2 * item.sides[1])
    noun = LEXICON.noun(label)
    return bool(noun and "container" in noun.may_be and item.thing.category == "can")


def _akin(name: str, label: str) -> bool:
    """Whether one may be another way to say the other, as "mustard bottle" and "mustard" are, or mug and cup.

    Two names of several words that only share one, as two sauces do, are rivals.
    """

    def senses(text: str) -> set[str]:
        words = {LEXICON.singular(word) for word in text.split()} - {"of"}
        return words.union(*(noun.are for word in words if (noun := LEXICON.noun(word))))

    ours, theirs = senses(name), senses(label)
    return ours <= theirs or theirs <= ours or (bool(ours & theirs) and not (" " in name and " " in label))
