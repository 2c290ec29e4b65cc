"""Fit parameters to measurements, and say what the measurements leave open (Sec. 4.3 and 6).

Plan's online revisions and the offline refit both call `fit`.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.identification import optimisers
from dworld_cli.checks.identification.optimisers import Evaluation, Trials
from dworld_cli.cores import cores
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.refit import Verdict
from dworld_cli.formats.records.twin import Parameter

Errors = Callable[[Mapping[str, float]], Array]


PROBE = 0.1
"""Share of a range by which a parameter is moved to see how much it matters."""
GENERATIONS = 8
"""Of the cloud at most. What is left of a larger budget goes further in the polish."""
SIGMAS = 2.0
"""Half-width of an interval, in standard errors."""


@dataclass(frozen=True)
class Estimate:
    before: float
    value: float
    interval: tuple[float, float]
    verdict: Verdict


@dataclass(frozen=True)
class Fit:
    estimates: dict[str, Estimate]
    cost_before: float
    """Sum of squared errors at the start."""
    cost: float
    """The same at the result; never above `cost_before`."""
    evaluations: int
    resolutions: dict[str, float]
    """The width of each interval with the other parameters held, as a share of its range."""

    @property
    def values(self) -> dict[str, float]:
        return {name: estimate.value for name, estimate in self.estimates.items()}

    @property
    def changed(self) -> dict[str, float]:
        return {name: e.value for name, e in self.estimates.items() if e.value != e.before}


@dataclass(frozen=True)
class Axis:
    """A parameter's range as [0, 1]; logarithmic where it spans a factor of ten, unless it is a length."""

    low: float
    high: float
    start: float
    unit: str

    @property
    def logarithmic(self) -> bool:
        return 0 < 10 * self.low <= self.high and self.unit != "m"

    @property
    def wide(self) -> float:
        """Share of the range past which an interval says nothing: half, or a factor of four."""
        return min(0.5, float(np.log(4) / np.log(self.high / self.low))) if self.logarithmic else 0.5

    def share(self, value: float) -> float:
        if self.logarithmic:
            return float(np.log(value / self.low) / np.log(self.high / self.low))
        return (value - self.low) / (self.high - self.low)

    def value(self, share: float) -> float:
        if share == self.share(self.start):
            return self.start
        low, high = self.low, self.high
        value = low * (high / low) ** share if self.logarithmic else low + (high - low) * share
        return high if share >= 1 else float(np.clip(value, low, high))


def axes_of(parameters: Mapping[str, Parameter]) -> dict[str, Axis]:
    """For those that have a range."""
    return {
        name: Axis(*p.range, float(np.clip(p.value, *p.range)), p.unit)
        for name, p in parameters.items()
        if p.range[0] < p.range[1]
    }


def fit(
    errors: Errors,
    parameters: Mapping[str, Parameter],
    rng: np.random.Generator,
    evaluations: int,
    *,
    independent: int | None = None,
    explore: float = 0.4,
    rough: tuple[Errors, int] | None = None,
    guess: Mapping[str, float] | None = None,
    worth: float = 1.0,
) -> Fit:
    """Minimise the squared errors over the parameters' ranges, starting from their values.

    `errors` maps a value for every parameter to a vector of fixed length, in units of tolerance or
    noise and signed if possible, with NaN where the simulation failed. It is called from threads, at
    most `evaluations` times (or 3 n + 3 for n parameters, if that is more). `independent` is the
    number of independent measurements in the vector, if fewer than its length. The share `explore`
    of the search is global. `rough` is a cheap stand-in for `errors`, with a budget of its own, that
    does the global search and a first polish. `guess` is another place to start from. A
    parameter that is not identified stays moved only if that is `worth` so many squared errors.
    """
    axes = axes_of(parameters)
    fixed = {name: p.value for name, p in parameters.items() if name not in axes}
    origin, n = np.array([axis.share(axis.start) for axis in axes.values()]), len(axes)
    guessed = np.array([axis.share((guess or {}).get(name, axis.start)) for name, axis in axes.items()])
    wide = np.array([axis.wide for axis in axes.values()])
    evaluations = max(evaluations, 3 * n + 3)
    both_sides = evaluations >= 6 * n
    # For the probes, and for putting back what was moved in vain.
    reserved = n * (1 + both_sides) + (n if n > 3 else min(n, 2))

    def in_cube(function: Errors) -> Callable[[Array], Array]:
        def residuals(point: Array) -> Array:
            values = {name: axis.value(at) for (name, axis), at in zip(axes.items(), point, strict=True)}
            return np.asarray(function(fixed | values), float).ravel()

        return residuals

    with ThreadPoolExecutor(cores()) as pool:
        trials = Trials(in_cube(errors), evaluations - reserved, pool.map)
        (start,) = trials.run([origin])
        if n and rough:
            sketch = Trials(in_cube(rough[0]), rough[1], pool.map)
            sketch.run([origin, guessed])
            cloud = _search(sketch, rng, explore)
            trials.run([sketch.best.point])
            if cloud:
                optimisers.drift(trials, rng, cloud, generations=1)
            optimisers.polish(trials, radius=0.02)
        elif n:
            trials.run([guessed])
            _search(trials, rng, explore)
        trials.limit, centre = evaluations, trials.best
        noise = _noise(centre, independent)
        alone, jointly = _widths(trials, centre, noise, both_sides)
        best = _restored(trials, start, centre, np.flatnonzero(jointly.sum(0) > wide), worth * noise)

    # The probes are local; another valley that is as deep shows among the points of the search.
    rivals = np.array([t.point for t in trials.tried.values() if t.cost <= centre.cost + SIGMAS**2 * noise])
    lows = np.minimum(centre.point - jointly[0], rivals.min(0)).clip(0, 1)
    highs = np.maximum(centre.point + jointly[1], rivals.max(0)).clip(0, 1)
    estimates = {
        name: Estimate(value, value, (value, value), "not identified") for name, value in fixed.items()
    }
    for i, (name, axis) in enumerate(axes.items()):
        value = axis.value(best.point[i])
        verdict = verdict_of(axis, value, highs[i] - lows[i], alone[:, i].sum(), jointly[:, i].sum())
        estimates[name] = Estimate(
            parameters[name].value, value, (axis.value(lows[i]), axis.value(highs[i])), verdict
        )
    resolutions = dict(zip(axes, alone.sum(0).tolist(), strict=True))
    return Fit(
        {name: estimates[name] for name in parameters}, start.cost, best.cost, len(trials.tried), resolutions
    )


def softened(errors: Array, knee: Array | float = 3.0) -> Array:
    """Errors whose squares grow only linearly past the knee, so that one gross entry cannot rule a fit."""
    return errors / np.sqrt(np.sqrt(1 + (errors / knee) ** 2))


def _search(trials: Trials, rng: np.random.Generator, share: float) -> optimisers.Population | None:
    limit, n = trials.limit, len(trials.best.point)
    trials.limit = len(trials.tried) + round(share * trials.left)
    optimisers.explore(trials, rng)
    trials.limit = limit
    if n < 3 or trials.left < 4 * (2 * n + 1):
        optimisers.polish(trials)
        return None
    cloud = optimisers.drift(trials, rng, None, GENERATIONS)
    optimisers.polish(trials, radius=0.02)
    return cloud


def _noise(centre: Evaluation, independent: int | None) -> float:
    """Variance of one measurement: its stated unit, or what the model fails to explain if that is more."""
    count = independent or len(centre.residuals)
    return max(1.0, centre.cost / max(count, 1)) if np.isfinite(centre.cost) else 1.0


def _widths(trials: Trials, centre: Evaluation, noise: float, both_sides: bool) -> tuple[Array, Array]:
    """(2, n) reach of each interval below and above the centre: with the other parameters held, and free."""
    n = len(centre.point)
    if not n or not np.isfinite(centre.cost):
        return np.ones((2, n)), np.ones((2, n))
    inward = np.where(centre.point < 0.5, PROBE, -PROBE)
    targets = [
        (i, centre.point[i] + sign * inward[i]) for sign in (-1, 1)[not both_sides :] for i in range(n)
    ]
    targets = [(i, to) for i, to in targets if -PROBE / 2 <= to <= 1 + PROBE / 2]
    probes = trials.run([optimisers.moved(centre.point, i, to) for i, to in targets])

    alone = np.ones((2, n))
    for axis in range(n):
        own = [p for p in probes if p.point[axis] != centre.point[axis] and np.isfinite(p.cost)]
        steps = [p.point[axis] - centre.point[axis] for p in own]
        # In chaotic motion any change scatters the residuals. Only a change that raises the cost is evidence.
        rises = [(p.cost - centre.cost) / step**2 for p, step in zip(own, steps, strict=True)]
        for probe, step in zip(own, steps, strict=True):
            curvature = min(np.sum((probe.residuals - centre.residuals) ** 2) / step**2, sum(rises))
            sides = int(step > 0) if len(own) == 2 else slice(None)
            alone[sides, axis] = SIGMAS * np.sqrt(noise / max(curvature, SIGMAS**2 * noise))

    # Each range acts as a prior, so that a parameter without effect does not widen the others.
    jacobian = optimisers.slopes(centre, probes)
    information = jacobian.T @ jacobian / noise + SIGMAS**2 * np.eye(n)
    inflation = np.sqrt(np.diag(information) * np.diag(np.linalg.pinv(information, rtol=1e-14)))
    return alone, alone * np.maximum(inflation, 1.0)


def _restored(
    trials: Trials, start: Evaluation, best: Evaluation, idle: Array, allowance: float
) -> Evaluation:
    """Put back the parameters that the search moved for no gain: together, or else one by one."""
    allowed = min(best.cost + allowance, start.cost)
    for axes in [idle, *idle[:, None]]:
        point = best.point.copy()
        point[axes] = start.point[axes]
        best = next((trial for trial in trials.run([point]) if trial.cost <= allowed), best)
    return best


def verdict_of(axis: Axis, value: float, width: float, alone: float, jointly: float) -> Verdict:
    """From the widths of intervals, as shares of the range: the whole, with the others held, and with them free."""
    if jointly > axis.wide and jointly > 2 * alone and alone <= axis.wide:
        return "only in combination"
    narrow = max(width, alone) <= axis.wide
    if min(axis.share(value), 1 - axis.share(value)) < 0.005 and (narrow or value != axis.start):
        return "at its bound"
    return "identified" if narrow else "not identified"
