"""The meaning of the grammar's rules for things and places."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from dworld_cli.toolkit.language.lexicon import LEXICON, Rank
from dworld_cli.toolkit.language.syntax import Phrase, Relation, Spatial

T = TypeVar("T")
NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
IT = Phrase("it", pronoun=True)
ANYTHING = Phrase("anything", ("thing",), definite=False)


class Senseless(Exception):
    """The grammar allows a reading that means nothing."""


def require(condition: object) -> None:
    if not condition:
        raise Senseless


@dataclass(frozen=True)
class Production:
    """One use of a rule."""

    text: str
    words: tuple[str, ...]
    """Those that are written in the rule itself."""
    parts: tuple[Any, ...]
    """The meanings of the rules in it."""

    def has(self, *words: str) -> bool:
        return any(word in self.words for word in words)

    def all(self, kind: type[T]) -> list[T]:
        return [part for part in self.parts if isinstance(part, kind)]

    def first(self, kind: type[T]) -> T | None:
        return next(iter(self.all(kind)), None)

    @property
    def count(self) -> int | None:
        for word in self.words:
            if word in NUMBERS or word.isdecimal():
                number = int(word) if word.isdecimal() else NUMBERS.index(word) + 1
                require(number)
                return number
        return 2 if self.has("both") else None


@dataclass(frozen=True)
class Things:
    phrases: tuple[Phrase, ...]


@dataclass(frozen=True)
class Excepted:
    phrases: tuple[Phrase, ...]


@dataclass(frozen=True)
class Quality:
    """An adjective that follows its noun: "on the left", "that is not red"."""

    word: str
    negated: bool = False


def nominal(match: Production) -> Phrase:
    *before, last = (word for word in match.words if word != "and")
    head = LEXICON.singular(last)
    words = [word for word in (*before, head) if word not in ("other", "remaining")]
    # "Orange" is a colour unless it comes last; `described` takes that back where it has no determiner.
    fruit = head == "orange"
    adjectives = {*LEXICON.colours, *LEXICON.shapes, *filter(LEXICON.rank, words)}
    nouns = [word for word in words[: len(words) - fruit] if word not in adjectives] + [head] * fruit
    require("one" not in before and (not nouns or nouns[-1] == head))
    colours = tuple(LEXICON.colours[word] for word in words[: len(words) - fruit] if word in LEXICON.colours)
    ranks = tuple(filter(None, map(LEXICON.rank, words)))
    if match.has("and"):
        at = match.words.index("and")
        require(nouns and head == last and {match.words[at - 1], match.words[at + 1]} <= {*LEXICON.colours})
    # "To the left" is a direction, and no thing.
    require(nouns or not ranks or last.endswith(("est", "er", "most")))
    require(nouns or last not in ("center", *LEXICON.shapes))
    phrase = Phrase(
        match.text,
        tuple(noun for noun in nouns if noun != "one"),
        colours,
        shapes=tuple(word for word in words if word in LEXICON.shapes),
        ranks=ranks,
        words=tuple(words),
        plural=head != last,
        other=len(words) <= len(before),
    )
    if len(nouns) > 1 and head in LEXICON.counters:
        return replace(phrase, nouns=phrase.nouns[:-1], words=phrase.words[:-1])
    if len(nouns) > 1 and head in LEXICON.shutters:
        # "The cabinet door" is the door of the cabinet.
        whole = Phrase(" ".join(nouns[:-1]), phrase.nouns[:-1], words=phrase.nouns[:-1])
        return replace(phrase, nouns=(head,), words=(head,), relations=(Relation(Spatial.FROM, (whole,)),))
    if head in LEXICON.controls | LEXICON.cavities:
        whole = replace(phrase, nouns=phrase.nouns[:-1] or ("thing",), words=phrase.words[:-1], part=head)
        return whole if len(nouns) > 1 else replace(whole, ranks=(), part_ranks=ranks)
    return phrase


def described(match: Production) -> Phrase:
    (phrase,), count, bare = match.parts, match.count, not match.words
    if bare and phrase.words == ("orange",) and not phrase.plural:
        phrase = replace(phrase, nouns=(), colours=("orange",))
    plural = phrase.plural or (not phrase.nouns and (count or 1) > 1)
    require(count is None or plural == (count > 1))
    require(not (plural and count is None and match.has("a", "an", "any", "some", "another")))
    uncounted = bare and LEXICON.uncounted.intersection(phrase.nouns)
    free = match.has("a", "an", "any", "some", "another") or uncounted
    counted = count and not match.has("the", "all", "both", "these", "those", "my")
    return replace(
        phrase,
        text=match.text,
        plural=plural or match.has("all", "each", "every"),
        count=count,
        definite=not (free or counted),
        bare=bare,
        other=phrase.other or match.has("other", "another"),
    )


def pronoun(match: Production) -> Phrase:
    if match.has("it", "them"):
        return Phrase(match.text, pronoun=True, plural=match.has("them"), count=match.count)
    if match.has("anything", "something"):
        return replace(ANYTHING, text=match.text)
    return Phrase(
        match.text, () if match.has("rest") else ("thing",), plural=True, other=len(match.words) > 1
    )


def partitive(match: Production) -> Phrase:
    """Such as "two of the blocks"."""
    (whole,) = match.parts
    count = match.count or (1 if match.has("any") else whole.count)
    some = not match.has("all", "both", "each", "rest")
    require(whole.plural or not some)
    # Which ones are "the big blocks" is not a matter of how many of them are wanted.
    require(not (some and whole.ranks))
    other = whole.other or match.has("rest")
    return replace(whole, text=match.text, count=count, plural=count != 1, definite=not some, other=other)


def part(match: Production) -> Phrase:
    """Such as "a slice of bread", "the toaster's lever" and "the top drawer of the cabinet"."""
    own, whole = (
        match.parts if match.has("of") else (match.parts[-1], IT if match.has("its") else match.parts[0])
    )
    require(own.nouns and not whole.part)
    if own.part:
        colours = whole.colours + own.colours
        return replace(whole, text=match.text, part=own.part, part_ranks=own.part_ranks, colours=colours)
    if own.nouns[-1] in LEXICON.shutters and whole.nouns == ("drawer",):
        # In "the top layer of the drawer", that is the whole chest.
        return replace(own, text=match.text)
    if match.has("of") and own.nouns[-1] in LEXICON.counters:
        colours, ranks = whole.colours + own.colours, whole.ranks + own.ranks
        named = {"nouns": whole.nouns, "words": whole.words, "relations": whole.relations}
        return replace(own, text=match.text, colours=colours, ranks=ranks, **named)
    if match.has("of") and whole.bare and not LEXICON.shutters.intersection(own.nouns):
        require(not (whole.relations or whole.colours or whole.ranks))
        nouns, words = (*own.nouns, "of", *whole.nouns), (*own.words, "of", *whole.words)
        return replace(own, text=match.text, nouns=nouns, words=words)
    return replace(own, text=match.text, relations=(Relation(Spatial.FROM, (whole,)),))


def phrase(match: Production) -> Phrase:
    core, relations = match.parts[0], tuple(match.all(Relation))
    # "It" is known already, so all that can be said of it is where it is taken from.
    require(not core.pronoun or all(each.kind is Spatial.FROM for each in relations))
    for quality in match.all(Quality):
        if rank := LEXICON.rank(quality.word):
            require(not quality.negated and not core.pronoun)
            ranks = {"part_ranks": (*core.part_ranks, rank)} if core.part else {"ranks": (*core.ranks, rank)}
            core = replace(core, **ranks)
        elif quality.negated:
            core = replace(core, other_than=(*core.other_than, LEXICON.colours[quality.word]))
        else:
            core = replace(core, colours=(*core.colours, LEXICON.colours[quality.word]))
    return replace(core, text=match.text, relations=core.relations + relations)


def things(match: Production) -> Things:
    """A list, in which "the red and green blocks" share their determiner and their noun."""
    listed = match.all(Phrase)
    require(len(listed) == 2 or not match.has("both"))
    for i in reversed(range(len(listed) - 1)):
        own, following = listed[i], listed[i + 1]
        if own.words == ("orange",) and following.bare and following.colours:
            own = replace(own, nouns=(), colours=("orange",))
        if not (own.nouns or own.pronoun or own.relations or "one" in own.words):
            # "The yellow and white mug" is one thing.
            require(
                own.count is None and (following.plural or len(listed) > 2 or own.bare or not following.bare)
            )
            plural = own.plural or (following.plural and following.bare)
            listed[i] = replace(own, nouns=following.nouns, relations=following.relations, plural=plural)
    source, excepted = match.all(Relation), match.first(Excepted)
    for relation in source:
        said = f" from {relation.anchors[0].text}"
        listed = [
            replace(each, text=each.text + said, relations=(*each.relations, relation)) for each in listed
        ]
    return Things(without(tuple(listed), excepted))


def without(phrases: tuple[Phrase, ...], excepted: Excepted | None) -> tuple[Phrase, ...]:
    if excepted is None:
        return phrases
    require(any(each.plural or not each.definite for each in phrases))
    return tuple(replace(each, excepted=each.excepted + excepted.phrases) for each in phrases)


def sideways(match: Production) -> Relation:
    side = Rank.FAR if match.has("behind") else next(filter(None, map(LEXICON.rank, match.words)))
    return Relation(Spatial.SIDEWAYS, match.parts or (IT,), side)


def between(match: Production) -> Relation:
    anchors = match.parts[0].phrases
    require(len(anchors) == 2 or (len(anchors) == 1 and anchors[0].plural))
    return Relation(Spatial.BETWEEN, anchors)


def coloured(match: Production) -> Quality:
    require(match.words[-1] in LEXICON.colours or LEXICON.rank(match.words[-1]))
    return Quality(match.words[-1], match.has("not"))


def fitted(match: Production) -> Relation:
    """Such as "with a lid"."""
    require(LEXICON.shutters.intersection(match.parts[0].nouns))
    return Relation(Spatial.HOLDING, match.parts)


def _relation(kind: Spatial) -> Any:
    def meaning(match: Production) -> Relation:
        return Relation(kind, match.parts or (IT,))

    return meaning


RULES: dict[str, Any] = {
    **{rule.__name__: rule for rule in (nominal, described, pronoun, partitive, part, phrase, things)},
    **{rule.__name__: rule for rule in (sideways, between, coloured, fitted)},
    **{kind.name.lower(): _relation(kind) for kind in Spatial if kind.name not in ("SIDEWAYS", "BETWEEN")},
    "inside": _relation(Spatial.IN),
    "source": _relation(Spatial.FROM),
    "there": lambda match: Relation(Spatial.THERE),
    "modifier": lambda match: match.parts[0],
    "destination": lambda match: match.parts[0],
    "negated": lambda match: replace(match.parts[0], negated=True),
    "ranked": lambda match: Quality(next(word for word in match.words if LEXICON.rank(word))),
    "exception": lambda match: Excepted(match.parts[0].phrases),
}
