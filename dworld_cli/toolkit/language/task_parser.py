"""Reading a task's words into steps. The recipes and the vocabulary are data, in `knowledge/`."""

import json
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from dworld_cli.formats.errors import BadInput

KNOWLEDGE = Path(__file__).parents[1] / "knowledge"
LONGEST_TASK = 500


@dataclass(frozen=True)
class Phrase:
    """How a task names one thing: "the small red block"."""

    text: str
    nouns: tuple[str, ...]
    colour: str = ""
    size: int = 0
    """-1 for the smallest, 1 for the largest."""
    definite: bool = False
    """With "the", only one thing may fit."""


@dataclass(frozen=True)
class Clause:
    skill: str
    """A module in `toolkit/skills`."""
    object: Phrase
    target: Phrase | None = None
    arm: str = ""
    """The name of an arm, or "other"."""
    where: tuple[str, ...] = ()
    """Which compartment: far or near, left or right."""


@cache
def vocabulary() -> dict[str, Any]:
    return dict(json.loads((KNOWLEDGE / "words.json").read_text()))


@cache
def recipes() -> list[dict[str, Any]]:
    return [
        recipe
        for path in sorted((KNOWLEDGE / "recipes").glob("*.json"))
        for recipe in json.loads(path.read_text())
    ]


def _phrase(text: str, previous: Phrase | None) -> Phrase | None:
    """None unless every word is understood: a word that is skipped could be the one that matters."""
    if text == "it":
        return previous
    known = vocabulary()
    words = [word for word in re.sub(r" one$", " thing", text).split() if word not in known["articles"]]
    colours = [word for word in words[:-1] if word in known["colours"]]
    sizes = [known["sizes"][word] for word in words[:-1] if word in known["sizes"]]
    nouns = [
        word for word in words[:-1] if word not in known["colours"] and word not in known["sizes"]
    ] + words[-1:]
    if (
        len(nouns) == 3
        and nouns[1] in ("of", "on")
        and nouns[0] in known["counters"] + known["controls"] + known["cavities"]
    ):
        nouns = [nouns[2], nouns[0]]
    named = {*known["nouns"], *known["controls"], *known["cavities"], *known["counters"]}
    # A single unknown noun may still be the name of a body in the twin.
    if not nouns or len(colours) > 1 or len(sizes) > 1 or (len(nouns) > 1 and not named.issuperset(nouns)):
        return None
    return Phrase(text, tuple(nouns), "".join(colours), sum(sizes), text.startswith("the "))


def _clauses(text: str, previous: Phrase | None) -> list[Clause] | None:
    """By the first recipe that has words for it."""
    for recipe in recipes():
        for pattern in recipe["say"]:
            match = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>.+?)", pattern), text)
            if match and (clauses := _filled_in(recipe, match, previous)):
                return clauses
    return None


def _filled_in(recipe: dict[str, Any], match: re.Match[str], previous: Phrase | None) -> list[Clause] | None:
    """The recipe's steps with the words that were said; None unless all of those are understood."""
    said = recipe.get("defaults", {}) | {role: words for role, words in match.groupdict().items() if words}
    if not all(_phrase(words, previous) for words in said.values()):
        return None
    where, clauses = tuple(said[role] for role in ("depth", "side") if role in said), []
    for step in recipe["steps"]:
        thing = _phrase(step["object"].format(**said), previous)
        target = _phrase(step["target"].format(**said), previous) if "target" in step else None
        if thing is None or (target is None and "target" in step):
            return None
        clauses.append(Clause(step["skill"], thing, target, said.get("arm", ""), where))
    return clauses


def parse(task: str) -> list[Clause]:
    """Raises BadInput, saying what can be asked for, unless the whole task is understood."""
    text = re.sub(r"['\u2019]s\b|[\"\u201c\u201d]", "", task.lower()).replace("-", " ")
    text = re.sub(rf"\b(?:{'|'.join(vocabulary()['fillers'])})\b", "", text)
    parts = [" ".join(part.split()) for part in re.split(r"[.,;!?]|\b(?:and|then|after that)\b", text)]
    clauses: list[Clause] = []
    for part in filter(None, parts):
        if len(task) > LONGEST_TASK or not (found := _clauses(part, clauses[-1].object if clauses else None)):
            raise _not_understood(part[:80])
        # "Pick up the block and put it ..." is one step.
        if (
            clauses
            and clauses[-1].skill == "pick"
            and clauses[-1].object.nouns == found[0].object.nouns
            and found[0].object.colour in ("", clauses[-1].object.colour)
        ):
            found[0] = replace(found[0], object=clauses.pop().object)
        clauses += found
    if not clauses:
        raise _not_understood(task)
    return clauses


def _not_understood(words: str) -> BadInput:
    examples = "; ".join(f'"{recipe["example"]}"' for recipe in recipes())
    return BadInput(
        f"the built-in planner does not understand {words!r}. It can do tasks like these, alone or joined "
        f"by 'and': {examples}. For anything else, give --model NAME to plan with a language model."
    )
