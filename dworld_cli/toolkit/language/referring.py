"""Reference resolution: the bodies that a phrase means. If none meets it, no other stands in."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.toolkit.language import spatial
from dworld_cli.toolkit.language.lexicon import LEXICON, Noun, Rank, suggestion
from dworld_cli.toolkit.language.scene_graph import Item, words_of
from dworld_cli.toolkit.language.spatial import Bearings, Undecidable
from dworld_cli.toolkit.language.syntax import Phrase, Relation, Spatial


class UnknownWord(Undecidable):
    """Geometry cannot tell what it names, and no body has been given that name."""

    exit_code = 2


@dataclass(frozen=True)
class Discourse:
    """What the task has spoken of so far."""

    handled: tuple[str, ...] = ()
    """The things of the last command."""
    mentioned: tuple[str, ...] = ()
    """The latest last."""
    nouns: tuple[str, ...] = ("thing",)
    """What "the green one" is one of."""
    target_nouns: tuple[str, ...] = ()
    """What it may also be one of, if something is to go there."""

    def after(self, phrase: Phrase, found: Sequence[Item] = ()) -> "Discourse":
        nouns = self.nouns if phrase.part else phrase.nouns or self.nouns
        return replace(self, mentioned=(*self.mentioned, *(item.name for item in found)), nouns=nouns)


def caption(item: Item) -> str:
    """Enough of a body for a person to tell which it is."""
    sides = "x".join(f"{side * 100:.0f}" for side in item.sides[::-1])
    kind = " ".join(filter(None, [item.thing.colour, item.thing.category or "body"]))
    return f"{item.name} ({kind}, {sides} cm, at x={item.centre[0]:.2f} y={item.centre[1]:.2f})"


def listing(scene: Mapping[str, Item]) -> str:
    return (
        ", ".join(caption(item) for item in scene.values() if not (item.is_table or item.is_part))
        or "nothing"
    )


@dataclass(frozen=True)
class Resolver:
    scene: Mapping[str, Item]
    bearings: Bearings
    late: Collection[str] = ()
    """Bodies that were first seen after the robot had set to work. Only "all" takes them in."""
    said: Sequence[Phrase] = ()
    """All that the task mentions."""

    def resolve(
        self,
        phrase: Phrase,
        discourse: Discourse,
        excluding: Collection[str] = (),
        done: Callable[[Item], bool] = lambda item: False,
        suits: Callable[[Item], bool] = lambda item: True,
    ) -> list[Item]:
        """Where any will do, those come last for which the command is `done` already.

        Of several that fit the words, only those are meant that the command `suits`, if it suits any.
        """
        found = self._fitting(phrase, discourse, excluding)
        found = found if phrase.plural else list(filter(suits, found)) or found
        wanted = phrase.count or (len(found) if phrase.plural else 1)
        if not found:
            raise Ungrounded(
                f"nothing in the twin fits {phrase.text!r}; it has: {listing(self.scene)}. "
                "If one of these is meant, use its name, or start an episode with --name WORD=BODY"
            )
        names = ", ".join(item.name for item in found)
        if len(found) < wanted:
            raise Ungrounded(f"{phrase.text!r} means {wanted}, and the twin has only {names}")
        if len(found) > wanted and phrase.definite:
            raise Undecidable(f"{phrase.text!r} could be any of {names}; say its colour, size or place")
        if phrase.plural and not phrase.count and (noun := LEXICON.noun(" ".join(phrase.nouns))):
            for item in found:
                if item.guesses and not item.called and item.votes(noun.are) == 0:
                    kinds = " and for a ".join(dict.fromkeys(item.guesses))
                    raise Ungrounded(
                        f"{item.name} may or may not be among {phrase.text!r}: Sense took it for a {kinds}"
                    )
        return sorted(found, key=done)[:wanted]

    def _fitting(self, phrase: Phrase, discourse: Discourse, excluding: Collection[str] = ()) -> list[Item]:
        if phrase.pronoun:
            if not discourse.handled or phrase.plural != (len(discourse.handled) > 1):
                raise Undecidable(f"nothing before {phrase.text!r} says what it stands for")
            found = [self.scene[name] for name in discourse.handled]
            found = [item for item in found if not phrase.part or _has_part(item, phrase.part)]
        else:
            everyone = phrase.plural and not phrase.count
            found = self.of_its_kind(phrase, discourse)
            left_out = {
                *excluding,
                *(discourse.mentioned if phrase.other else ()),
                *(() if everyone else self.late),
            }
            found = [item for item in found if item.name not in left_out]
        inner = discourse.after(phrase)
        found = [item for item in found if not any(_has_colour(item, each) for each in phrase.other_than)]
        excepted = {item.name for each in phrase.excepted for item in self.resolve(each, inner)}
        found = [item for item in found if item.name not in excepted]
        extremes = [each for each in phrase.relations if each.kind in (Spatial.NEAREST, Spatial.FARTHEST)]
        for relation in (each for each in phrase.relations if each not in extremes):
            found = self._related(found, relation, phrase, inner)
        for relation in extremes:
            (anchor,) = self.resolve(replace(relation.anchors[0], plural=False), inner)
            sign = 1 if relation.kind is Spatial.FARTHEST else -1
            ways = {item: sign * spatial.apart(item, anchor) for item in found if item is not anchor}
            found = spatial.leading(ways, spatial.PLAINLY_M, phrase)
        return spatial.ranked(found, phrase, self.bearings)

    def of_its_kind(self, phrase: Phrase, discourse: Discourse) -> list[Item]:
        """By its noun, colour and shape: the first of the ever less certain sets that has any."""
        words = phrase.words if phrase.nouns else discourse.nouns
        for group, spent in self._kinds(phrase.nouns or discourse.nouns, words, phrase.plural):
            shapes = [LEXICON.shapes[shape] for shape in phrase.shapes if shape not in spent]
            group = [item for item in group if all(item.thing.category in each for each in shapes)]
            group = [item for item in group if not phrase.part or _has_part(item, phrase.part)]
            colours = set(phrase.colours) - {LEXICON.colours.get(word) for word in spent}
            if len(colours) > 1:
                group = [item for item in group if colours <= item.tints | _beside_a_hue(item)]
            elif colours:
                # Beside a white mug, a yellow and white one is not "the white mug".
                plain = [item for item in group if phrase.plural or len(words_of(item.thing.colour)) < 2]
                group = _of_colour(plain, *colours) or self._in_contrast(phrase, group, *colours)
            if group:
                return group
        return []

    def _in_contrast(self, phrase: Phrase, group: list[Item], colour: str) -> list[Item]:
        """What the task calls by two colours is not also what it calls by one of them. That may be in the shade."""
        fuller = (p for p in self.said if p.nouns == phrase.nouns and {colour} < set(p.colours))
        taken = [item for other in fuller for item in self.of_its_kind(other, Discourse())]
        rest = [item for item in group if item not in taken]
        return _of_colour(rest, colour) or (_of_colour(rest, "grey") if taken and colour == "white" else [])

    def _kinds(
        self, nouns: tuple[str, ...], words: tuple[str, ...], everyone: bool
    ) -> Iterator[tuple[list[Item], Sequence[str]]]:
        """Each with the adjectives that are part of its name, and so need no checking."""
        everything = list(self.scene.values())
        for name in (words[i:] for i in range(len(words)) if set(nouns) <= set(words[i:])):
            if given := [item for item in everything if name in item.called]:
                yield given, name
                return
        whole = [item for item in everything if not item.is_part]
        if len(nouns) == 1 and nouns[0] in LEXICON.anything:
            yield [item for item in whole if item.loose and not (item.is_table or item.thing.shuts)], ()
            yield [item for item in whole if not item.is_table], ()
            return
        noun = (LEXICON.noun(nouns[0]) if len(nouns) == 1 else None) or Noun(words=[])
        votes = {item: item.votes(noun.are) for item in whole if item.guesses and not item.called}
        certain = [item for item in whole if _is_a(item, nouns, noun) or votes.get(item, 0) > 0]
        disputed = [item for item, lead in votes.items() if lead == 0 and item not in certain]
        by_name = [
            item for item in everything if "_".join(nouns) in map(str.lower, (item.name, *item.formerly))
        ]
        alike = [
            item for item in everything if not item.called and words_of(item.name)[-len(nouns) :] == nouns
        ]
        if not (noun.words or certain or by_name or alike):
            raise self._unknown(nouns)
        # To leave one out of "all" would be a false success, so the caller has to hear of it.
        yield certain + disputed * everyone, ()
        yield disputed, ()
        yield [item for item in whole if not item.called and _may_be(item, noun)], ()
        # A body's name may be left from an earlier guess at its category.
        stale = [
            item for item in everything if noun.words and (item.called or LEXICON.noun(item.thing.category))
        ]
        yield [item for item in by_name or alike if item not in stale], ()

    def _unknown(self, nouns: tuple[str, ...]) -> UnknownWord:
        known = LEXICON.words | {name.lower() for name in self.scene}
        known |= {word for item in self.scene.values() for name in item.called for word in name}
        word, name = next((word for word in nouns if word not in known), nouns[-1]), " ".join(nouns)
        option = f"{name}=BODY" if len(nouns) == 1 else f"'{name}=BODY'"
        return UnknownWord(
            f"no body is known as {name!r}{suggestion(word, known) * (word not in known)}. Say which it is with "
            f"--name {option}. The twin has: {listing(self.scene)}"
        )

    def _related(
        self, found: list[Item], relation: Relation, phrase: Phrase, discourse: Discourse
    ) -> list[Item]:
        """Among several bowls, "the block in the bowl" may still mean one: the bowl that has a block in it."""
        if relation.kind is Spatial.BETWEEN:
            first, second = self.pair(relation, discourse)
            return [item for item in found if spatial.is_between(item, first, second) != relation.negated]
        (said,) = relation.anchors
        anchors = self._fitting(said, discourse) or self.resolve(said, discourse)
        held = {
            a: [i for i in found if i is not a and spatial.holds(i, relation, a, self.bearings)]
            for a in anchors
        }
        meant = [anchor for anchor in anchors if held[anchor] or relation.negated]
        if len(meant) > 1 and said.definite and not said.plural:
            names = ", ".join(anchor.name for anchor in meant)
            raise Undecidable(f"{said.text!r} could be any of {names}; say its colour, size or place")
        related = [
            item for item in found if any(item in group for group in held.values()) != relation.negated
        ]
        if relation.negated:
            return [item for item in related if item not in anchors]
        if relation.kind is Spatial.BESIDE and len(meant) == 1 and not phrase.plural and not phrase.ranks:
            gaps = {item: -item.gap(meant[0]) for item in related}
            return [item for item in related if gaps[item] > max(gaps.values()) - spatial.NEXT_TO_M / 3]
        return related

    def pair(self, relation: Relation, discourse: Discourse, excluding: Collection[str] = ()) -> list[Item]:
        """The two things that something is between."""
        ends: list[Item] = []
        for anchor in relation.anchors:
            ends += self.resolve(anchor, discourse, [*excluding, *(end.name for end in ends)])
            discourse = discourse.after(anchor, ends)
        if len(ends) != 2:
            raise Undecidable(f"between takes two things, and not {', '.join(end.name for end in ends)}")
        return ends


def _is_a(item: Item, nouns: tuple[str, ...], noun: Noun) -> bool:
    """A body that is called "cereal box" is a box, and no longer what its shape suggested."""
    kinds = item.called or (words_of(item.thing.category),)
    return any(kind[-len(nouns) :] == nouns or (kind and kind[-1] in noun.are) for kind in kinds)


def _may_be(item: Item, noun: Noun) -> bool:
    return bool(
        item.thing.category in noun.may_be
        and noun.slenderness * item.sides[1] <= item.sides[2] <= noun.longest
        and all(item.sides >= noun.least_sides)
        and item.height >= noun.tallness * item.width
        and (not noun.colours or item.tints.intersection(noun.colours))
    )


def _has_colour(item: Item, colour: str) -> bool:
    """Where Sense has not said, by its name or else by its paint."""
    said = {LEXICON.colours.get(word) for word in words_of(item.thing.colour or item.name)} - {None}
    return colour in (said or item.tints)


def _of_colour(items: Sequence[Item], colour: str) -> list[Item]:
    """Or else those that may have it in another light."""
    return [item for item in items if _has_colour(item, colour)] or [i for i in items if colour in i.shades]


def _beside_a_hue(item: Item) -> frozenset[str]:
    """The white of a two-tone thing is often in its own shade."""
    return item.shades | ({"white"} if words_of(item.thing.colour)[1:] == ("grey",) else set())


def _has_part(item: Item, part: str) -> bool:
    if part in LEXICON.controls:
        return bool(item.thing.controls)
    return len(item.thing.cavities) > (part == "compartment") and (part != "slot" or not _is_vessel(item))


def _is_vessel(item: Item) -> bool:
    return item.thing.category in LEXICON.shapes["round"]


def compartment(places: Mapping[str, Array], phrase: Phrase, bearings: Bearings) -> str:
    """The cavity that lies farthest that way. `places` are the cavities' centres."""
    if len(places) == 1:
        raise Undecidable(f"{phrase.text!r} is one of several, and the twin has only {', '.join(places)}")
    if Rank.MIDDLE in phrase.part_ranks:
        middle = np.mean(list(places.values()), axis=0)
        scores = {site: -float(np.linalg.norm(place - middle)) for site, place in places.items()}
    else:
        way = bearings.toward(phrase.part_ranks)
        scores = {site: float(place @ way) for site, place in places.items()}
    best, second = sorted(scores, key=lambda site: -scores[site])[:2]
    if scores[best] - scores[second] < 0.35 * np.linalg.norm(places[best] - places[second]):
        raise Undecidable(f"{phrase.text!r} could be {best} or {second}")
    return best
