"""The coordinate-wise consistency sets of Eq. 3, on the grid of App. C."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from dworld_cli.checks.identification.scan_groups import Entries, tested_in_groups
from dworld_cli.checks.residuals.replay import Replay, replay_all
from dworld_cli.checks.situation import Situation
from dworld_cli.cores import cores
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records.reports import Interval, Residual, Residuals, Scan
from dworld_cli.formats.records.twin import Parameter

Measure = Callable[[float, int], Residuals | None]
"""The residuals at a value in one record; None where the twin cannot be simulated."""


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


class _Candidate:
    """One value of a parameter, replayed only as far as is asked. The latest record, with depth, comes first."""

    def __init__(self, value: float, measure: Measure, records: int) -> None:
        self._value, self._measure = value, measure
        self.waiting = [*reversed(range(records - 1)), records - 1]
        self.entries: Entries | None = {}
        self.advance()

    def advance(self) -> None:
        record = self.waiting.pop()
        if self.entries is None or (found := self._measure(self._value, record)) is None:
            self.entries, self.waiting = None, []
        else:
            self.entries |= {(record, name): entry for name, entry in found.items()}

    def supposing(self, baseline: Entries, harsh: bool) -> Entries | None:
        """Entries that bound the other values as tightly, or as loosely, as its whole set could."""
        if not self.waiting or self.entries is None:
            return self.entries
        perfect, void = (Residual.model_construct(value=value, tolerance=1.0) for value in (0.0, math.inf))
        unknown = {key: perfect for key in baseline if key[0] in self.waiting}
        # It may yet diverge. Then its entries set no bound, and those that it lacks lift none.
        if harsh:
            return dict.fromkeys(baseline, void) | self.entries | unknown
        return dict.fromkeys(self.entries | unknown, void)


def sparing_interval(parameter: Parameter, measure: Measure, records: int) -> Interval:
    """The same as `interval` of every entry. A value is not replayed further once a record excludes it."""
    candidates = {value: _Candidate(value, measure, records) for value in grid(parameter)}
    current = candidates[parameter.value]
    while current.waiting:
        current.advance()
    baseline, latest = (
        current.entries or {},
        [c.entries for c in candidates.values() if c.entries is not None],
    )
    bounds = {
        key: entry.value + entry.tolerance
        for key, entry in baseline.items()
        if key[0] < records - 1 or all(key in entries for entries in latest)
    }
    for candidate in candidates.values():
        while candidate.waiting and all(
            entry.value <= bounds.get(key, math.inf) for key, entry in (candidate.entries or {}).items()
        ):
            candidate.advance()
    narrowest, widest = (
        interval(parameter, {value: c.supposing(baseline, harsh) for value, c in candidates.items()})
        for harsh in (True, False)
    )
    if narrowest == widest:
        return narrowest
    for candidate in candidates.values():
        while candidate.waiting:
            candidate.advance()
    return interval(parameter, {value: candidate.entries for value, candidate in candidates.items()})


def scan(
    situation: Situation,
    names: Sequence[str] = (),
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> Scan:
    """For the named parameters, or for all that have a range."""
    twin = situation.current
    for name in set(names) - twin.parameters.keys():
        raise unknown("parameter", name, twin.parameters)
    chosen = {
        n: p for n, p in twin.parameters.items() if n in names or (not names and p.range[0] < p.range[1])
    }

    # Before any candidate, so that a damaged file is an error and not a candidate that fails.
    current = replay_all(situation, twin)

    def scanned(name: str) -> Interval:
        if name in grouped:
            return interval(chosen[name], grouped[name])
        replays: dict[float, list[Replay]] = {chosen[name].value: current}

        def measure(value: float, record: int) -> Residuals | None:
            if value not in replays:
                try:
                    replays[value] = replay_all(situation, twin.with_values({name: value}))
                except BadInput:
                    return None
            return None if replays[value][record].diverged else replays[value][record].residuals

        return sparing_interval(chosen[name], measure, len(current))

    with ThreadPoolExecutor(cores()) as pool:
        # First, as every candidate's shortcuts need the chunks' own rollouts.
        list(pool.map(lambda replay: replay.residuals, current))
        grids = {name: grid(parameter) for name, parameter in chosen.items()}
        grouped = tested_in_groups(
            current, grids, lambda values: replay_all(situation, twin.with_values(values)), pool
        )
        intervals = {}
        for name, found in zip(chosen, pool.map(scanned, chosen), strict=True):
            intervals[name] = found
            advance(len(intervals), len(chosen))
    return Scan(parameters=intervals, chunks=len(situation.chunks))
