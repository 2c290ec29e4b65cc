"""The coordinate-wise consistency sets of Eq. 3, on the grid of App. C."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from dworld_cli.checks.fitting import cores
from dworld_cli.checks.replay import Replay, replay_all
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.reports import Interval, Residual, Scan
from dworld_cli.formats.twin import Parameter

Entries = dict[tuple[int, str], Residual]
"""By record and name."""


def grid(parameter: Parameter) -> list[float]:
    low, high = parameter.range
    values = {low, (low + high) / 2, high, min(max(parameter.estimate, low), high)}
    return sorted(
        {parameter.value} | {value for value in values if abs(value - parameter.value) > 1e-9 * (high - low)}
    )


def interval(parameter: Parameter, results: Mapping[float, Entries | None]) -> Interval:
    """`results` has the residuals at each tested value, or None where the twin cannot be simulated."""
    tested = sorted(results)
    working = {value: entries for value, entries in results.items() if entries is not None}
    baseline = working.get(parameter.value, {})
    shared = [key for key in baseline if all(key in entries for entries in working.values())]
    bounds = {
        key: min(entries[key].value for entries in working.values()) + baseline[key].tolerance
        for key in shared
    }
    passing = [
        v for v in tested if v in working and all(working[v][key].value <= bounds[key] for key in shared)
    ]
    low, high = parameter.range
    if passing:
        low = tested[max(tested.index(passing[0]) - 1, 0)]
        high = tested[min(tested.index(passing[-1]) + 1, len(tested) - 1)]
    return Interval(
        value=parameter.value,
        unit=parameter.unit,
        range=parameter.range,
        interval=(low, high),
        consistent=passing,
        tested=tested,
        informative=0 < len(passing) < len(tested),
    )


def _entries(replays: Sequence[Replay]) -> Entries | None:
    if any(replay.diverged for replay in replays):
        return None
    return {(j, name): entry for j, replay in enumerate(replays) for name, entry in replay.residuals.items()}


def scan(situation: Situation, names: Sequence[str] = ()) -> Scan:
    """For the named parameters, or for all that have a range."""
    twin = situation.current
    for name in set(names) - twin.parameters.keys():
        raise unknown("parameter", name, twin.parameters)
    chosen = {
        n: p for n, p in twin.parameters.items() if n in names or (not names and p.range[0] < p.range[1])
    }

    def entries(values: Mapping[str, float]) -> Entries | None:
        try:
            return _entries(replay_all(situation, twin.with_values(values)))
        except BadInput:
            return None

    # Not through `entries`, so that a damaged file is an error and not a candidate that fails.
    current = replay_all(situation, twin)
    jobs = [
        (name, value)
        for name, parameter in chosen.items()
        for value in grid(parameter)
        if value != parameter.value
    ]
    with ThreadPoolExecutor(cores()) as pool:
        # First, as every candidate's shortcuts need the chunks' own rollouts.
        list(pool.map(lambda replay: replay.residuals, current))
        found = dict(zip(jobs, pool.map(lambda job: entries(dict([job])), jobs), strict=True))
    baseline = _entries(current)
    intervals = {
        name: interval(parameter, {value: found.get((name, value), baseline) for value in grid(parameter)})
        for name, parameter in chosen.items()
    }
    return Scan(parameters=intervals, chunks=len(situation.chunks))
