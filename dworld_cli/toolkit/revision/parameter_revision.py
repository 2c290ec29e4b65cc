"""Explaining what the robot measured: by revising a parameter (Sec. 4.3)."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress

import numpy as np

from dworld_cli.checks import revision
from dworld_cli.checks.belief import parameters_of
from dworld_cli.checks.fitting import Errors, fit, softened
from dworld_cli.checks.residuals.replay import Replay, replay, replay_latest
from dworld_cli.checks.situation import Situation
from dworld_cli.cores import cores
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.reports import Residuals, amount
from dworld_cli.formats.records.twin import Parameter, Twin
from dworld_cli.twin.world import World

MOST_PARAMETERS = 2
FINALISTS = 3
EVALUATIONS = 14
FARTHEST_RANGES = 8.0
"""How far past its range an estimated value may go, when nothing within the ranges explains the evidence."""
LEAST_GAIN = 0.6
"""In squared tolerances."""
PROBE = 0.13
"""Share of its range by which a parameter is moved to see what it affects."""
NEARLY = 0.12
LEFT_OVER = 0.5
"""An explanation leaves at most this share of the error in the entries that it affects."""


def troubled(residuals: Residuals, world: World, excess: float = 1.0) -> set[str]:
    """The arms and bodies with an entry past `excess` tolerances, apart from fixed bodies' outlines."""
    subjects = set()
    for name, entry in residuals.items():
        signal, _, subject = name.partition(":")
        if entry.excess > excess and not (signal == "silhouette" and world.is_fixed(subject)):
            subjects.add(subject)
    return subjects


def without_outlines(residuals: Residuals) -> Residuals:
    """An outline that is off says where a body is, and little about why."""
    return {name: entry for name, entry in residuals.items() if not name.startswith("silhouette:")}


def top_levels(world: World, names: Collection[str]) -> set[str]:
    """The top-level bodies among names that may also be parts, arms or joints."""
    return {world.top_level(name) for name in names if name in world.seen_as}


@dataclass(frozen=True)
class _Lead:
    """What one parameter could explain if the errors were linear in it."""

    name: str
    value: float
    merit: float


def _strain(parameter: Parameter, value: float) -> float:
    """How far a value lies outside the parameter's range, in widths of that range."""
    low, high = parameter.range
    return max(0.0, low - value, value - high) / (high - low)


def _lead(name: str, parameter: Parameter, end: float, before: Array, there: Array) -> _Lead:
    change = there - before
    if not np.isfinite(change).all() or change @ change < 1e-3:
        return _Lead(name, end, 0.0)
    beyond = 0.0 if parameter.provenance == "prior" else FARTHEST_RANGES * np.ptp(parameter.range)
    value = parameter.value - max(0.0, -(before @ change)) / (change @ change) * (parameter.value - end)
    value = float(np.clip(value, parameter.range[0] - beyond, parameter.range[1] + beyond))
    share = (value - parameter.value) / (end - parameter.value)
    gain = before @ before - np.sum((before + share * change) ** 2)
    return _Lead(name, value, float(gain / (1 + 0.5 * _strain(parameter, value))))


def _searched(parameter: Parameter, lead: _Lead) -> Parameter:
    """With its range widened to take in the lead, short of turning a size negative."""
    if not _strain(parameter, lead.value):
        return parameter
    beyond = lead.value + 0.5 * (lead.value - parameter.value)
    widened = parameter.at(max(beyond, parameter.range[0] / 4) if parameter.range[0] > 0 else beyond)
    return widened.replace(value=parameter.value)


def fit_parameters(
    situation: Situation, twin: Twin, bodies: Collection[str], rng: np.random.Generator
) -> list[Change]:
    """Revise as few parameters of these top-level bodies as explain the latest record, by least squares.

    One at a time: fitting all at once would spread one error over every parameter that can absorb some of it.
    """
    changes: list[Change] = []
    baseline = replay_latest(situation, twin)
    names = parameters_of(baseline.world, bodies)
    parts = [name for name in baseline.world.seen_as if baseline.world.top_level(name) in bodies]
    while len(changes) < MOST_PARAMETERS and (change := _best_single(situation, baseline, names, parts, rng)):
        changes.append(change)
        names.remove(change.field)
        baseline = replay_latest(situation, revision.with_parameters(twin, changes))
        if not troubled(without_outlines(baseline.residuals), baseline.world) & {
            *parts,
            *situation.machine.arms,
        }:
            break
    return changes


def _leads(twin: Twin, names: list[str], errors: Errors, before: Array) -> list[_Lead]:
    """The few parameters worth a search, from a replay a little to either side of each."""
    ends = [
        (name, end)
        for name, parameter in ((name, twin.parameters[name]) for name in names)
        for side in (-1, 1)
        if (end := float(np.clip(parameter.value + side * PROBE * np.ptp(parameter.range), *parameter.range)))
        != parameter.value
    ]
    with ThreadPoolExecutor(cores()) as pool:
        probes = list(pool.map(lambda probe: errors(dict([probe])), ends))
    leads = [
        _lead(name, twin.parameters[name], end, before, there)
        for (name, end), there in zip(ends, probes, strict=True)
    ]
    best = {lead.name: lead for lead in sorted(leads, key=lambda lead: lead.merit)}
    finalists = sorted(best.values(), key=lambda lead: -lead.merit)[:FINALISTS]
    return [lead for lead in finalists if lead.merit > max(LEAST_GAIN, finalists[0].merit) / 2]


def _earlier_loss(situation: Situation, baseline: Replay, revised: World, parts: list[str]) -> float:
    """How much worse a revised twin explains the earlier records. Eq. 2 does not ask; Plan does."""
    loss = 0.0
    for executed in situation.chunks[-4:-1]:
        old, new = (replay(world, executed, situation.settings) for world in (baseline.world, revised))
        loss += np.sum(softened(new.errors(old, parts)) ** 2) - np.sum(softened(old.errors(None, parts)) ** 2)
    return loss


def _only_seen(situation: Situation, before: Replay, after: Replay) -> bool:
    """Whether the fingers hold something, and say nothing for a revision. A load that hangs askew looks like a
    smaller one, and one that is drawn too small is run into things."""
    felt = [f"closure:{arm}" for arm in compress(situation.machine.arms, situation.gripping)]
    gains = [
        before.residuals[name].excess - after.residuals[name].excess
        for name in felt
        if name in before.residuals
    ]
    return bool(gains) and max(gains) < LEFT_OVER


def _best_single(
    situation: Situation, baseline: Replay, names: list[str], parts: list[str], rng: np.random.Generator
) -> Change | None:
    twin, before = baseline.world.twin, softened(baseline.errors(None, parts))

    def errors(values: Mapping[str, float]) -> Array:
        try:
            return softened(replay_latest(situation, twin.with_values(values)).errors(baseline, parts))
        except BadInput:
            return before * np.nan

    results = []
    for lead in _leads(twin, names, errors, before):
        parameter = twin.parameters[lead.name]
        searched = _searched(parameter, lead)
        guess = {lead.name: float(np.clip(lead.value, *searched.range))}
        value = float(
            f"{fit(errors, {lead.name: searched}, rng, EVALUATIONS, guess=guess).values[lead.name]:.4g}"
        )
        revised = replay_latest(situation, twin.with_values({lead.name: value}))
        if (
            parameter.provenance != "prior"
            and value < parameter.range[0]
            and _only_seen(situation, baseline, revised)
        ):
            continue
        after = softened(revised.errors(baseline, parts))
        affected = np.abs(after - before) > 0.15
        was, left = np.sum(before[affected] ** 2), np.sum(after[affected] ** 2)
        # A mass or a friction can change nearly any outcome a little, so it has to explain more.
        if was - left < LEAST_GAIN or left > LEFT_OVER * was / (4 if parameter.provenance == "prior" else 1):
            continue
        # A falling body lands differently for any change at all. Near a true explanation, all do well.
        nearly = errors({lead.name: value + NEARLY * (parameter.value - value)})
        gain = was - left - _earlier_loss(situation, baseline, revised.world, parts)
        if np.sum(nearly[affected] ** 2) < (was + left) / 2 and gain > max(LEAST_GAIN, (was - left) / 2):
            results.append(
                (gain / (1 + 0.5 * _strain(parameter, value)), lead.name, value, revised.residuals)
            )
    if not results:
        return None
    _, name, value, new = max(results, key=lambda result: result[0])
    old = baseline.residuals
    falls = {key: old[key].excess - new[key].value / old[key].tolerance for key in old if key in new}
    first, *others = sorted(falls, key=lambda key: -falls[key])
    evidence = "in replay, " + " and ".join(
        f"{key} falls from {amount(key, old[key].value)} to {amount(key, new[key].value)}"
        for key in (first, *(key for key in others[:1] if falls[key] > 1))
    )
    reason = f"of {len(names)} parameters, this one explains the latest record best"
    return Change(field=name, value=value, reason=reason, evidence=evidence)
