"""The nouns and adjectives that geometry and colour can decide, from `knowledge/words.json`."""

import difflib
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

from dworld_cli.formats.document import Model, Vec3

KNOWLEDGE = Path(__file__).parents[1] / "knowledge"


class Rank(StrEnum):
    """An adjective that picks one thing among its like."""

    LARGE = "large"
    SMALL = "small"
    TALL = "tall"
    SHORT = "short"
    LONG = "long"
    LEFT = "left"
    RIGHT = "right"
    NEAR = "near"
    FAR = "far"
    TOP = "top"
    BOTTOM = "bottom"
    MIDDLE = "middle"


class Noun(Model):
    """Sense's categories are guesses, so a noun also says which others may hide one of its things."""

    words: list[str]
    are: list[str] = []
    """The categories that it means."""
    may_be: list[str] = []
    """Those that it means if nothing is of the first, for a body within the limits below."""
    longest: float = 1e3
    """The most that its longest side is [m]."""
    least_sides: Vec3 = (0.0, 0.0, 0.0)
    """The shortest first [m]. The recogniser may give the name to a body down to half of these."""
    slenderness: float = 0.0
    """The least that its longest side is of its second."""
    tallness: float = 0.0
    """The least that its height is of its width."""
    colours: list[str] = []
    """It has one of these; empty for any."""
    geometric: bool = False
    """It names a shape alone, of which a picture tells no more than depth does."""
    captions: list[str] = []
    """What else a picture of one that stands on a table would be called."""


class Lexicon(Model):
    courtesies: frozenset[str]
    """They change nothing about a task, wherever they stand."""
    unsupported: frozenset[str]
    """They change a task in a way that no goal can say, and must never be taken for a thing's name."""
    colours: dict[str, str]
    """Sense's word for each."""
    ranks: dict[Rank, list[str]]
    shapes: dict[str, list[str]]
    """The categories of each shape."""
    anything: frozenset[str]
    counters: frozenset[str]
    uncounted: frozenset[str]
    controls: frozenset[str]
    cavities: frozenset[str]
    shutters: frozenset[str]
    """Parts that shut a cavity."""
    pegs: frozenset[str]
    """A thing with a hole that is put on one of these goes over it."""
    surfaces: frozenset[str]
    """The categories on which a thing ends up that is moved to them."""
    nouns: list[Noun]

    def noun(self, word: str) -> Noun | None:
        return next((noun for noun in self.nouns if word in noun.words), None)

    def rank(self, word: str) -> Rank | None:
        return next((rank for rank, words in self.ranks.items() if word in words), None)

    @property
    def words(self) -> set[str]:
        listed = (*(noun.words for noun in self.nouns), *self.ranks.values(), self.colours, self.shapes)
        return set().union(*listed, self.anything, self.counters, self.controls, self.cavities)

    def singular(self, word: str) -> str:
        """A known noun's own singular, or else the regular one."""
        if word in self.words or not word.endswith("s") or word.endswith(("ss", "us", "is")):
            return word
        if word.endswith(("ches", "shes", "sses", "xes", "toes")):
            return word[:-2]
        if word.endswith(("lves", "rries")):
            return word[:-3] + ("f" if word.endswith("lves") else "y")
        return word[:-1]


LEXICON = Lexicon.model_validate_json((KNOWLEDGE / "words.json").read_bytes())


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a sentence that offers the nearest known word, if one is near."""
    others = sorted(set(known) - {word})
    # Swapping two letters leaves a short word with little in common.
    near = [each for each in others if sorted(each) == sorted(word)] or difflib.get_close_matches(
        word, others, 1, 0.75
    )
    return f" (did you mean {near[0]!r}?)" if near else ""
