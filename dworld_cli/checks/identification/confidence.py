"""Wald intervals for a finished fit, and the fewest changes that explain the data as well.

The search's own probes are wide, to see through contact, and so their curvature passes for information: two
terms of a sum look different. Here each step is as long as the parameter's own interval, and the analysis is in
the parameters themselves, not their logarithms, because dynamics are linear in gains, dampings and inertias.
What the data leaves open is then a straight line, which a linear model follows to its end.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import chdtri, stdtrit

from dworld_cli.checks.fitting import PROBE, SIGMAS, Axis, Errors, Estimate, Fit, axes_of, verdict_of
from dworld_cli.checks.identification.optimisers import Evaluation, Trials, moved
from dworld_cli.cores import cores
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.twin import Parameter

SHORTEST_STEP = 0.005
"""As a share of a range."""
CHORD_STEPS = 3
NEGLIGIBLE = 0.25
"""A rise in cost, in variances, that moves no value by more than half a standard error."""
PER_CHANGE = 2.0
"""Akaike's criterion: each change has to gain so many variances."""
CHATTER = 10.0
"""A fit that is not this many times better than a simpler one has not found what that one lacks."""
FALSE_ALARMS = 0.01
"""How often chance alone may improve a right model by more than the margin."""


@dataclass(frozen=True)
class Confirmed:
    fit: Fit
    margin: float
    """A likelihood-ratio test's critical value: by how much the cost must fall for the fit to be believed."""


@dataclass(frozen=True, eq=False)
class _Linearisation:
    """Of the residuals, over the ranges as a unit cube with linear axes."""

    jacobian: Array
    noise: float
    """Variance of one measurement."""
    discounts: Array
    """(n,) at most 1: how much of each parameter's effect counts as evidence."""

    @property
    def covariance(self) -> Array:
        """Each range acts as a prior, so that a parameter without effect does not widen the others."""
        evidence = self.jacobian * self.discounts
        curvature = evidence.T @ evidence / self.noise
        return np.linalg.inv(curvature + SIGMAS**2 * np.eye(len(curvature)))

    def step(self, here: Evaluation, free: Array, bounded: bool = True) -> Array:
        """Gauss-Newton's along the `free` axes, with the same prior."""
        step, columns = np.zeros(len(free)), self.jacobian[:, free]
        if free.any():
            root = np.linalg.cholesky(columns.T @ columns + SIGMAS**2 * self.noise * np.eye(free.sum()))
            bounds = (-here.point[free], 1 - here.point[free]) if bounded else (-np.inf, np.inf)
            step[free] = lsq_linear(
                root.T, -np.linalg.solve(root, columns.T @ here.residuals), bounds, "bvls"
            ).x
        return step

    def descend(self, trials: Trials, here: Evaluation, free: Array) -> Evaluation:
        """The chord method, for as long as a step gains anything."""
        worth = NEGLIGIBLE * self.noise / 10
        for _ in range(CHORD_STEPS if np.isfinite(here.cost) else 0):
            step = self.step(here, free)
            if here.cost - np.sum((here.residuals + self.jacobian @ step) ** 2) < worth:
                break
            if not (there := trials.run([here.point + step])[0]).cost < here.cost - worth:
                break
            here = there
        return here

    def sparsest(self, here: Evaluation, start: Array, allowed: float) -> tuple[Array, Array]:
        """Stepwise regression: few axes to move from the start, and a point on them that should cost `allowed`."""
        curvature, gradient = self.jacobian.T @ self.jacobian, self.jacobian.T @ here.residuals
        single = np.eye(len(start), dtype=bool)

        def solved(free: Array) -> tuple[float, Array]:
            point, ridge = np.where(free, here.point, start), 1e-3 * self.noise * np.eye(free.sum())
            pull = gradient + curvature @ (point - here.point)
            point[free] -= np.linalg.solve(curvature[np.ix_(free, free)] + ridge, pull[free])
            offset = (point := point.clip(0, 1)) - here.point
            return float(here.cost + offset @ (2 * gradient + curvature @ offset)), point

        def cost(free: Array) -> float:
            return solved(free)[0]

        free = np.zeros(len(start), bool)
        while cost(free) > allowed and not free.all():
            free = min(free | single[~free], key=cost)
        while free.any() and cost(fewer := min(free & ~single[free], key=cost)) <= allowed:
            free = fewer
        return free, solved(free)[1]


def _simplest(
    trials: Trials,
    best: Evaluation,
    start: Array,
    linear: _Linearisation,
    linearised: Callable[[Evaluation], _Linearisation],
) -> Evaluation:
    """A point as good as the best that moves fewer parameters, or else the best.

    A search wanders along whatever the data leaves open, and would change values that were right.
    """
    here, allowed = best, best.cost + NEGLIGIBLE * linear.noise
    for again in (False, True):
        linear = linearised(here) if again else linear
        free, point = linear.sparsest(here, start, (best.cost + allowed) / 2)
        if free.sum() >= np.sum(best.point != start):
            break
        here = linear.descend(trials, trials.run([point])[0], free)
        if here.cost <= allowed:
            return here
        # Far along a valley the slopes are others. A second look pays only if it puts most values back.
        if not np.isfinite(here.cost) or free.mean() > 0.5:
            break
    return best


def _significant(
    trials: Trials, best: Evaluation, start: Array, linear: _Linearisation, count: int
) -> Evaluation | None:
    """For a fit within tolerance: a point that moves only what differs significantly from the start, if it will do.

    Where contact chatters, a search moves every parameter to follow what is left over, and explains nothing by it.
    """
    free = np.abs(best.point - start) > SIGMAS * np.sqrt(np.diag(linear.covariance))
    if best.cost > count or not free.any() or not (spared := np.sum((best.point != start) & ~free)):
        return None
    here = linear.descend(trials, trials.run([np.where(free, best.point, start)])[0], free)
    return here if here.cost <= min(best.cost + PER_CHANGE * spared, CHATTER * best.cost) else None


def confirmed(
    errors: Errors, parameters: Mapping[str, Parameter], found: Fit, independent: int | None = None
) -> Confirmed:
    """`found` after a last descent, with intervals that are no narrower. It costs 4 n + 16 evaluations at most."""
    axes = axes_of(parameters)
    lows, widths = np.array([a.low for a in axes.values()]), np.array([a.high - a.low for a in axes.values()])
    start = (np.array([axis.start for axis in axes.values()]) - lows) / widths

    def values(point: Array) -> dict[str, float]:
        inside = zip(axes.items(), (lows + widths * point).tolist(), point == start, strict=True)
        return {name: axis.start if same else min(value, axis.high) for (name, axis), value, same in inside}

    with ThreadPoolExecutor(cores()) as pool:
        trials = Trials(
            lambda point: np.ravel(errors(found.values | values(point))), 4 * len(axes) + 16, pool.map
        )
        (centre,) = trials.run([(np.array([found.values[name] for name in axes]) - lows) / widths])
        if not axes or not np.isfinite(centre.cost):
            return Confirmed(found, 0.0)
        count = independent or len(centre.residuals)

        def linearised(at: Evaluation) -> _Linearisation:
            steps = [
                _steps(axes[name], value, found.resolutions[name] / 2)
                for name, value in values(at.point).items()
            ]
            return _linearise(trials, at, np.array(steps) / widths[:, None], centre.cost, count)

        linear = linearised(centre)
        telling = np.array([found.resolutions[name] <= axis.wide for name, axis in axes.items()])
        best = linear.descend(trials, centre, telling)
        chosen = _significant(trials, best, start, linear, count) or _simplest(
            trials, best, start, linear, linearised
        )

    # The search may have stopped short, or at a bound that only the range set. The interval reaches on.
    at_zero = (lows + widths * best.point == 0) & (best.point % 1 == 0)
    onward, covariance = best.point + linear.step(best, ~at_zero, bounded=False), linear.covariance
    reach, estimates = SIGMAS * np.sqrt(np.diag(covariance)), dict(found.estimates)
    for i, (name, value) in enumerate(values(chosen.point).items()):
        ends = lows[i] + widths[i] * np.sort([best.point[i], onward[i]])
        axis, alone = axes[name], found.resolutions[name] / linear.discounts[i]
        held = [axis.value(axis.share(value) + side * min(alone, 2) / 2) for side in (-1, 1)]
        interval = _interval(axis, ends, widths[i] * reach[i], [*held, value, *estimates[name].interval])
        estimates[name] = _judged(estimates[name], axis, value, interval, alone)
    freedom = max(1.0, len(axes) - SIGMAS**2 * float(np.trace(covariance)))
    margin = max(1.0, float(chdtri(freedom, FALSE_ALARMS)) * best.cost / count)
    evaluations = found.evaluations + len(trials.tried)
    return Confirmed(replace(found, estimates=estimates, cost=chosen.cost, evaluations=evaluations), margin)


def _steps(axis: Axis, value: float, share: float) -> list[float]:
    """One to each side, or at a bound two inwards."""
    at, share = axis.share(value), float(np.clip(share, SHORTEST_STEP, PROBE))
    sides = (1, 2) if at < share / 2 else (-1, -2) if at > 1 - share / 2 else (-1, 1)
    return [axis.value(at + side * share) - value for side in sides]


def _linearise(trials: Trials, centre: Evaluation, steps: Array, cost: float, count: int) -> _Linearisation:
    """By parabolas through the centre and each axis's two steps. `cost` is the fit's, on `count` measurements.

    In chaotic motion any change scatters the residuals. Scatter passes for slope, and lets a search find
    points that are cheap by luck, so a parameter's effect is discounted by what no straight line explains.
    """
    probes = trials.run(
        [moved(centre.point, i, centre.point[i] + step) for i, pair in enumerate(steps) for step in pair]
    )
    first, second = (np.transpose([p.residuals - centre.residuals for p in probes[k::2]]) for k in (0, 1))
    a, b = steps.T
    jacobian = np.nan_to_num((first * b / a - second * a / b) / (b - a), posinf=0, neginf=0)
    scatter = np.nan_to_num(np.sum((first - jacobian * a) ** 2 + (second - jacobian * b) ** 2, axis=0) / 2)
    effect = np.sum(jacobian**2, axis=0) * (a**2 + b**2) / 2
    # Of independent scatter, three times as much stays off the line as tilts it.
    genuine = np.clip(1 - scatter / (3 * effect + 1e-12), 0.1, 1)
    noise, student = max(1.0, cost / count), (stdtrit(count, 0.975) / 1.96) ** 2
    doubt = np.maximum(noise, student * (cost / count + scatter / np.sqrt(count)))
    return _Linearisation(jacobian, noise, np.sqrt(genuine * noise / doubt))


def _interval(axis: Axis, ends: Array, reach: float, included: list[float]) -> tuple[float, float]:
    low, high = ends[0] - reach, ends[1] + reach
    if axis.logarithmic:
        # The data sees a gain by its inverse: the stiffer a servo, the less a further change shows.
        high = ends[1] / (1 - reach / ends[1]) if reach < ends[1] else np.inf
    return float(max(min(low, *included), axis.low)), float(min(max(high, *included), axis.high))


def _judged(
    searched: Estimate, axis: Axis, value: float, interval: tuple[float, float], alone: float
) -> Estimate:
    """Identified only if the search's wide probes agree, since they alone see plateaus and other valleys."""
    width = axis.share(interval[1]) - axis.share(interval[0])
    verdict = verdict_of(axis, value, width, alone, width)
    doubted = searched.verdict in ("not identified", "only in combination")
    return Estimate(
        searched.before, value, interval, searched.verdict if doubted and verdict == "identified" else verdict
    )
