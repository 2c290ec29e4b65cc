"""What a refit needs from its data, be that logs or episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Protocol

import numpy as np

from dworld_cli.checks.fitting import Estimate
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.twin import Parameter, Twin
from dworld_cli.twin.scene import declare


@dataclass(frozen=True, eq=False)
class Curve:
    title: str
    unit: str
    time: Array
    measured: Array
    predicted: Array


@dataclass(frozen=True)
class Assessment:
    """How well a twin, with no short cuts taken, explains one share of the data."""

    count: int
    cost: float
    measures: dict[str, float]
    curves: list[Curve]
    predictions: Sequence[Array] = ()
    """Of each window of a log."""
    unexplained: Mapping[int, str] = field(default_factory=dict)
    """Of an episode: by the chunk's number, what the twin misses by far."""


@dataclass(frozen=True)
class Solution:
    estimates: dict[str, Estimate]
    evaluations: int
    twin: Twin
    margin: float = 0.0
    """A gain in cost that is no larger may be chance."""


class Problem(Protocol):
    before: Twin
    """The twin that the result has to beat."""
    evidence: str
    notes: list[str]

    def solve(self, rng: np.random.Generator) -> Solution: ...

    def assess(self, twin: Twin) -> dict[bool, Assessment]:
        """By whether the share was held out, with the data read as `solve` found it to be."""

    def misfit(self, shares: dict[bool, Assessment], estimates: dict[str, Estimate]) -> str | None:
        """If the assessed twin does not explain the data: by how much, and the likely cause."""


def choose(twin: Twin, wanted: Sequence[str]) -> tuple[Twin, list[str]]:
    """The parameters that `--param` names, declared in the twin: `NAME`, a pattern or a field's path,
    each with or without `=LOW:HIGH`."""
    chosen: dict[str, None] = {}
    for option in wanted:
        pattern, given, limits = (part.strip() for part in option.partition("="))
        names = [name for name in twin.parameters if name == pattern or fnmatchcase(name, pattern)]
        if not names:
            _require_unbound(twin, pattern)
            twin, names = declare(twin, pattern), [pattern]
        for name in names:
            parameter = twin.parameters[name]
            low, high = _limits(option, limits) if given else _usual_range(name, parameter)
            ranged = parameter.replace(range=(low, high))
            twin, chosen[name] = twin.replace(parameters=twin.parameters | {name: ranged}), None
    return twin, list(chosen)


def _require_unbound(twin: Twin, path: str) -> None:
    """Two parameters on one field would each report a value that the field does not have."""
    for name, parameter in twin.parameters.items():
        if parameter.value != parameter.estimate and any(
            b.field in (path, f"{path}[0]") for b in parameter.bindings
        ):
            raise BadInput(f"--param {path}: this field is set by the parameter {name}; name that instead")


def _limits(option: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise BadInput(f"--param {option}: expected NAME=LOW:HIGH with two numbers, the lower first")
    return low, high


def _usual_range(name: str, parameter: Parameter) -> tuple[float, float]:
    value = parameter.value
    if parameter.range[0] < parameter.range[1]:
        return parameter.range
    if "pos[" in name:
        return value - 0.02, value + 0.02
    if value <= 0:
        raise BadInput(f"--param {name}: its value {value:g} suggests no range; give one, as {name}=LOW:HIGH")
    factor = 1.5 if parameter.unit == "m" else 5
    return value / factor, value * factor
