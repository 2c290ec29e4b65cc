"""Earley parsing of a task by `knowledge/grammar.lark`, keeping every reading that makes sense."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedInput
from lark.parsers.earley_forest import TreeForestTransformer

from dworld_cli.formats.errors import BadInput
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language import semantics
from dworld_cli.toolkit.language.lexicon import KNOWLEDGE, LEXICON, suggestion
from dworld_cli.toolkit.language.noun_phrases import Production, Senseless
from dworld_cli.toolkit.language.syntax import Clause, Compound

LONGEST_TASK = 500
MOST_READINGS = 2000
"""Of one part of a task. Every further "on the ..." multiplies them."""
EXAMPLES = (
    "toast bread",
    "stack the red block on the green block",
    "put all the blocks except the red one in the bowl",
    "pick up the can between the bowl and the box and place it left of the bowl",
)
_AMBIGUOUS = "_ambig"


class Unreadable(BadInput):
    def __init__(self, cause: str) -> None:
        examples = "; ".join(f'"{example}"' for example in EXAMPLES)
        super().__init__(
            f"the built-in planner {cause}. It can do tasks such as {examples}. "
            "For anything else, give --model NAME to plan with a language model."
        )


@cache
def _grammar() -> Lark:
    text = (KNOWLEDGE / "grammar.lark").read_text()
    return Lark(text, start="task", lexer="basic", ambiguity="forest")


def keywords() -> set[str]:
    """The words that are written in the grammar."""
    return {terminal.pattern.value for terminal in _grammar().terminals if terminal.pattern.type == "str"}


def _words(task: str) -> list[str]:
    text = unicodedata.normalize("NFKC", task).lower().replace("\u2019", "'")
    text = re.sub(r"(?<=[^\W\d])-(?=[^\W\d])|[\"\u201c\u201d`]", " ", re.sub(r"[;!?]", ".", text))
    words = [word for word in re.findall(r"'s\b|\w+|\S", text) if word not in LEXICON.courtesies]
    verbs = keywords()
    for i, word in enumerate(words[1:], 1):
        if words[i - 1] in ("before", "after") and word.endswith("ing"):
            words[i] = next((stem for stem in (word[:-3], word[:-3] + "e", word[:-4]) if stem in verbs), word)
    return words


def parse(task: str) -> list[Clause]:
    """In the order in which they are to be done. Raises Unreadable unless every word has its place."""
    return list(_parsed(task))


@lru_cache(maxsize=8)
def _parsed(task: str) -> list[Clause]:
    if len(task) > LONGEST_TASK:
        raise Unreadable(f"does not understand tasks of more than {LONGEST_TASK} characters")
    words = _words(task)
    for word in words:
        if word in LEXICON.unsupported:
            raise Unreadable(f"does not understand {word!r} in {task!r}")
    try:
        forest = _grammar().parse(" ".join(words))
    except UnexpectedInput as error:
        raise Unreadable(f"does not understand {_fault(words, error)} in {task!r}") from None
    trees = TreeForestTransformer(resolve_ambiguity=False, use_cache=True).transform(forest)
    if not (splits := _Meanings().of(trees)):
        raise Unreadable(
            f"does not understand {_misspelt(words) or 'how the words fit together'} in {task!r}"
        )
    return [_doable(clause) for clause in max(splits, key=len)]


def _misspelt(words: list[str]) -> str:
    known = LEXICON.words | keywords()
    hints = ((word, suggestion(word, known)) for word in words if LEXICON.singular(word) not in known)
    return next((f"{word!r}{hint}" for word, hint in hints if hint), "")


def _fault(words: list[str], error: UnexpectedInput) -> str:
    """An unknown word passes for a noun, so the parser may stop some words after a misspelt one."""
    if (at := error.pos_in_stream) is None or at < 0:
        return _misspelt(words) or "how the words fit together"
    stopped = " ".join(words)[:at].count(" ")
    return _misspelt(words[: stopped + 1]) or repr(words[stopped])


def _alternatives(tree: Tree[Token]) -> Iterator[Tree[Token]]:
    if tree.data != _AMBIGUOUS:
        yield tree
    else:
        for child in tree.children:
            assert isinstance(child, Tree)
            yield from _alternatives(child)


class _Meanings:
    """Of the nodes of a shared packed parse forest, each worked out once."""

    def __init__(self) -> None:
        self._found: dict[int, list[Any]] = {}

    def of(self, node: Tree[Token] | Token) -> list[Any]:
        if isinstance(node, Token):
            return [_Inlined((str(node),), ())]
        if id(node) not in self._found:
            trees = list(_alternatives(node))
            found = (meaning for tree in trees for meaning in self._composed(tree))
            meanings = list(dict.fromkeys(itertools.islice(found, MOST_READINGS)))
            if next(found, None) is not None:
                raise Unreadable(f"can read {_text(node)!r} in too many ways; say it in fewer words")
            # The readings of one clause stay together, so that those of several do not multiply.
            if meanings and trees[0].data in semantics.CLAUSES:
                meanings = [Clause(_text(node), tuple(meanings), foremost=trees[0].data == "foremost")]
            self._found[id(node)] = meanings
        return self._found[id(node)]

    def _composed(self, tree: Tree[Token]) -> Iterator[Any]:
        rule = str(tree.data)
        text = "" if rule.startswith("_") else _text(tree)
        for children in itertools.product(*map(self.of, tree.children)):
            pieces = [each if isinstance(each, _Inlined) else _Inlined((), (each,)) for each in children]
            words, parts = (tuple(itertools.chain(*column)) for column in zip(*pieces, strict=True))
            with suppress(Senseless):
                yield (
                    semantics.meaning(rule)(Production(text, words, parts))
                    if text
                    else _Inlined(words, parts)
                )


class _Inlined(NamedTuple):
    """A word, or a rule whose name begins with an underscore: it counts as written in the rule that uses it."""

    words: tuple[str, ...]
    parts: tuple[Any, ...]


def _text(node: Tree[Token] | Token) -> str:
    if isinstance(node, Token):
        return str(node)
    return re.sub(r" (?=[,.:'])", "", " ".join(map(_text, next(_alternatives(node)).children)))


def _doable(clause: Clause) -> Clause:
    """Without the readings that need a skill that there is not."""
    lacking = {
        reading: [
            c.action for c in reading if not isinstance(c.action, Compound) and c.action not in skills.NAMES
        ]
        for reading in clause.readings
    }
    if readings := tuple(reading for reading, actions in lacking.items() if not actions):
        return replace(clause, readings=readings)
    action = str(lacking[clause.readings[0]][0]).replace("_", " ")
    raise Unreadable(f"understands {clause.text!r}, but has no skill for {action!r}")
