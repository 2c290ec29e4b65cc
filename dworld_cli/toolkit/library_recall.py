"""Using the library in an episode: recognising a body that was measured before, and a task that was done."""

import re
from collections.abc import Mapping

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.library import Body, Library, Recipe, Value
from dworld_cli.formats.records.twin import Parameter, Twin
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.language.lexicon import LEXICON

SHADES = ({"orange", "brown"}, {"white", "grey"})
"""Words that one surface gets under more and less light."""
FEWEST_SIZES = 2
"""Sizes that must have been seen both times, and agree, for a body to be the same."""


def own_parameters(twin: Twin, thing: str) -> dict[str, Parameter]:
    prefix = f"{thing}."
    return {name.removeprefix(prefix): p for name, p in twin.parameters.items() if name.startswith(prefix)}


def recognise(twin: Twin, thing: str, bodies: Mapping[str, Body]) -> str | None:
    """The one body of its kind and colour whose sizes all agree with what the cameras show."""
    own, seen = twin.things[thing], own_parameters(twin, thing)
    fitting = []
    for name, body in bodies.items():
        agree = [
            _agree(parameter, body.values[size])
            for size, parameter in seen.items()
            if parameter.provenance != "prior"
            and size in body.values
            and body.values[size].provenance != "assumed"
        ]
        if (
            body.category == own.category
            and (body.colour == own.colour or {body.colour, own.colour} in SHADES)
            and len(agree) >= FEWEST_SIZES
            and all(agree)
        ):
            fitting.append(name)
    return fitting[0] if len(fitting) == 1 else None


def _agree(parameter: Parameter, known: Value) -> bool:
    low, high = parameter.range
    if known.provenance == "measured":
        # This value will overrule the cameras, so they must come close to it by themselves.
        slack = (high - low) / 5
        return known.interval[0] - slack <= parameter.value <= known.interval[1] + slack
    return low <= known.value <= high or known.interval[0] <= parameter.value <= known.interval[1]


def recalled(twin: Twin, library: Library | None) -> Twin:
    """The twin with what the robot has measured of its bodies before. What this episode fitted stays."""
    if library is None:
        return twin
    parameters = dict(twin.parameters)
    for thing in twin.things:
        if (name := recognise(twin, thing, library.bodies)) is None:
            continue
        for size, parameter in own_parameters(twin, thing).items():
            known = library.bodies[name].values.get(size)
            if known and known.provenance == "measured" and parameter.provenance in ("estimated", "prior"):
                evidence = f"{name} in library version {library.version}: {known.evidence}"
                parameters[f"{thing}.{size}"] = _narrowed(parameter, known, evidence)
    return twin.replace(parameters=parameters)


def _narrowed(parameter: Parameter, known: Value, evidence: str) -> Parameter:
    low, high = max(parameter.range[0], known.interval[0]), min(parameter.range[1], known.interval[1])
    if low >= high:
        low, high = known.interval
    # What the cameras show now moves no more than it must, since the bodies' poses were fitted with it.
    value = known.value if parameter.provenance == "prior" else parameter.value
    return parameter.replace(
        value=min(max(value, low), high), range=(low, high), provenance="library", evidence=evidence
    )


def understood(task: str, library: Library) -> str:
    """The task in words that the built-in planner knows: its own, or else its recipe's."""
    steps = recipe.steps if (recipe := recipe_for(task, library)) else ""
    try:
        nouns = {noun for phrase in grounding.phrases(task) for noun in phrase.nouns}
    except BadInput:
        if not steps:
            raise
        return steps
    return steps if steps and not nouns <= LEXICON.words else task


def recipe_for(task: str, library: Library) -> Recipe | None:
    return next((recipe for recipe in library.recipes.values() if words(recipe.task) == words(task)), None)


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
