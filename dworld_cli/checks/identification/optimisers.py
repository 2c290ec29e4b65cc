"""Derivative-free least squares in the unit cube: a global search, and a polish that tolerates contact."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dworld_cli.formats.arrays import Array

WIDEST = 0.15
"""Spread of a cloud along a parameter without effect."""
RISE = 0.25
"""Elsewhere a cloud is so wide that its points cost this share more than the best."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    point: Array
    """(n,) in the unit cube."""
    residuals: Array
    cost: float
    """Sum of squares; infinite where the simulation failed."""


@dataclass
class Trials:
    """Every point tried so far, and the count at which the current phase has to stop."""

    residuals: Callable[[Array], Array]
    limit: int
    each: Callable[..., Iterable[Array]] = map
    """`map`, or a thread pool's. Results keep their order, so threads change nothing."""
    tried: dict[bytes, Evaluation] = field(default_factory=dict)

    @property
    def left(self) -> int:
        return self.limit - len(self.tried)

    @property
    def best(self) -> Evaluation:
        """The earliest of the cheapest, so that a flat cost leaves the start where it is."""
        return min(self.tried.values(), key=lambda trial: trial.cost)

    def run(self, points: Sequence[Array] | Array) -> list[Evaluation]:
        """Evaluate the points in order, leaving out those that the limit does not allow."""
        inside = [np.clip(point, 0.0, 1.0) for point in points]
        fresh = {key: point for point in inside if (key := point.tobytes()) not in self.tried}
        chosen = list(fresh.values())[: max(self.left, 0)]
        for point, residuals in zip(chosen, self.each(self.residuals, chosen), strict=True):
            cost = float(residuals @ residuals) if np.isfinite(residuals).all() else np.inf
            self.tried[point.tobytes()] = Evaluation(point, residuals, cost)
        return [self.tried[point.tobytes()] for point in inside if point.tobytes() in self.tried]


def moved(point: Array, axis: int, to: float) -> Array:
    other = point.copy()
    other[axis] = to
    return other


def explore(trials: Trials, rng: np.random.Generator) -> None:
    """Spend what is left on the whole cube. Contact makes plateaus, which no slope leads out of."""
    start = trials.best.point
    n = len(start)
    population = 2 * (2 + int(1.5 * np.log(n)))
    if n > 1 and trials.left >= 8 * population:
        _evolve(trials, rng, population)
        return
    # Most revisions concern one parameter, so a small budget looks along the axes first.
    sides = [(1.0, 0.0) if at < 0.5 else (0.0, 1.0) for at in start]
    trials.run([moved(start, i, (start[i] + 2 * sides[i][k]) / 3) for k in (0, 1) for i in range(n)])
    trials.run(_latin(rng, max(trials.left, 0), n))


def latin_cells(rng: np.random.Generator, count: int, n: int) -> Array:
    """(count, n) whole numbers below `count`: the cells of a Latin hypercube."""
    return rng.permuted(np.tile(np.arange(count), (n, 1)), axis=1).T


def _latin(rng: np.random.Generator, count: int, n: int) -> Array:
    return (latin_cells(rng, count, n) + rng.random((count, n))) / max(count, 1)


def _evolve(trials: Trials, rng: np.random.Generator, population: int) -> None:
    """CMA-ES, from the best of a spread of points."""
    from cmaes import CMA

    trials.run(_latin(rng, trials.left // 5, len(trials.best.point)))
    search = CMA(trials.best.point.copy(), 0.2, seed=int(rng.integers(2**31)), population_size=population)
    for _ in range(trials.left // population):
        drawn = trials.run([search.ask() for _ in range(population)])
        search.tell([(trial.point, trial.cost) for trial in drawn])


@dataclass(frozen=True, eq=False)
class Population:
    """Where the next generation of points is drawn: `centre + shape @ z`, for z of unit variance."""

    centre: Array
    shape: Array


def drift(trials: Trials, rng: np.random.Generator, cloud: Population | None, generations: int) -> Population:
    """Gauss-Newton on a linear model fitted to a cloud of points, for budgets of many generations.

    Bounces scatter the residuals so much that single secants are mostly noise. Regression averages
    that out, and the cloud stretches along weak parameters until they show.
    """
    n = len(trials.best.point)
    cloud = cloud or Population(trials.best.point, 0.6 * WIDEST * np.eye(n))
    earlier: list[Evaluation] = []
    for _ in range(min(generations, trials.left // (2 * n + 1))):
        steps = np.sqrt(n) * (cloud.shape @ np.linalg.qr(rng.normal(size=(n, n)))[0]).T
        drawn = trials.run([cloud.centre, *(cloud.centre + steps), *(cloud.centre - steps)])
        generation = [trial for trial in drawn if np.isfinite(trial.cost)]
        if len(generation) <= n:
            cloud = Population(trials.best.point, cloud.shape / 2)
        elif trials.best.cost > 1e-6:
            cloud, earlier = _next_cloud(cloud, generation + earlier), generation
    trials.run([cloud.centre])
    return cloud


def _next_cloud(cloud: Population, sample: list[Evaluation]) -> Population:
    n, whiten = len(cloud.centre), np.linalg.inv(cloud.shape)
    z = (np.array([trial.point for trial in sample]) - cloud.centre) @ whiten.T
    costs = np.array([trial.cost for trial in sample])
    # Far points, and those that fell off a cliff, say little about the slope here.
    weights = np.minimum(1, 2 * np.median(costs) / np.maximum(costs, 1e-12)) / (
        1 + np.sum(z**2, axis=1) / (2 * n)
    )
    design = np.c_[np.ones(len(z)), z] * weights[:, None]
    estimator = np.linalg.solve(design.T @ design + np.diag([1e-9] + [0.05] * n), design.T * weights)
    linear = estimator @ np.array([trial.residuals for trial in sample])
    curvature, gradient = linear[1:] @ linear[1:].T, linear[1:] @ linear[0]
    for damping in (np.trace(curvature) / n + 1e-12) * np.geomspace(0.1, 1e4, 30):
        if np.linalg.norm(
            step := -np.linalg.solve(curvature + damping * np.eye(n), gradient)
        ) <= 1.5 * np.sqrt(n):
            break
    precision = whiten.T @ curvature @ whiten * n / (RISE * costs.min() + 1e-9) + np.eye(n) / WIDEST**2
    strengths, directions = np.linalg.eigh(precision)
    shape = directions / np.sqrt(np.maximum(strengths, WIDEST**-2))
    return Population(np.clip(cloud.centre + cloud.shape @ step, 0, 1), shape)


def slopes(centre: Evaluation, neighbours: Iterable[Evaluation]) -> Array:
    """(m, n) secant Jacobian from points that each differ from the centre along one axis."""
    jacobian = np.zeros((len(centre.residuals), len(centre.point)))
    for trial in neighbours:
        axis = int(np.argmax(np.abs(step := trial.point - centre.point)))
        if np.isfinite(trial.cost) and step[axis]:
            jacobian[:, axis] = (trial.residuals - centre.residuals) / step[axis]
    return jacobian


def polish(trials: Trials, radius: float = 0.08) -> None:
    """Implicit filtering: Gauss-Newton on wide secants, which see through the steps that contact
    and dry friction put into the residuals. The secants narrow as progress stops."""
    n, side = len(trials.best.point), 1.0
    while trials.left > n and radius > 1e-4 and np.isfinite((centre := trials.best).cost):
        steps = np.where(np.abs(centre.point + side * radius - 0.5) <= 0.5, side, -side) * radius
        stencil = trials.run([moved(centre.point, i, centre.point[i] + steps[i]) for i in range(n)])
        _descend(trials, centre, slopes(centre, stencil), reach=4 * radius)
        gain = 1 - trials.best.cost / centre.cost if centre.cost else 0.0
        travelled = np.abs(trials.best.point - centre.point).max()
        radius *= 0.4 if gain < 0.002 else 0.7 if gain < 0.05 or travelled < radius else 1.0
        side = -side


def _descend(trials: Trials, here: Evaluation, jacobian: Array, reach: float) -> None:
    """Follow one Jacobian, with Broyden's updates, for as long as that pays."""
    misses = 0
    while misses < 2:
        step = _step(jacobian, here, reach)
        promised = here.cost - np.sum((here.residuals + jacobian @ step) ** 2)
        if promised <= 1e-4 * here.cost + 1e-9 or not (reached := trials.run([here.point + step])):
            return
        there = reached[0]
        if np.isfinite(there.cost):
            surprise = there.residuals - here.residuals - jacobian @ step
            jacobian = jacobian + np.outer(surprise, step) / (step @ step)
        if here.cost - there.cost > 0.25 * promised:
            reach *= 1.5
        else:
            misses, reach = misses + 1, np.abs(step).max() / 2
        here = there if there.cost < here.cost else here


def _step(jacobian: Array, here: Evaluation, reach: float) -> Array:
    """The Levenberg step that moves no coordinate by more than `reach`, and stays in the cube."""
    curvature, gradient = jacobian.T @ jacobian, jacobian.T @ here.residuals
    pinned = ((here.point <= 0) & (gradient > 0)) | ((here.point >= 1) & (gradient < 0))
    free = np.flatnonzero(~pinned & (np.diag(curvature) > 0))
    step = np.zeros(len(gradient))
    if len(free):
        strengths, directions = np.linalg.eigh(curvature[np.ix_(free, free)])
        pull = directions.T @ gradient[free]
        for damping in strengths[-1] * np.geomspace(1e-9, 1e6, 100):
            step[free] = -directions @ (pull / (np.maximum(strengths, 0) + damping))
            if np.abs(step).max() <= reach:
                break
    return np.clip(here.point + step, 0, 1) - here.point
