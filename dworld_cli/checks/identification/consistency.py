"""The joint consistency set of Eq. 6, as sampled parameter vectors. It knows nothing of what is simulated."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from dworld_cli.checks.fitting import Axis, fit
from dworld_cli.checks.identification.optimisers import latin_cells
from dworld_cli.cores import cores
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.reports import Ending, Identifiability, Marginal
from dworld_cli.formats.records.twin import Parameter

Values = dict[str, float]
Excess = Callable[[Mapping[str, float]], Array]
"""Every measured entry's discrepancy in tolerances, with NaN where the twin cannot be simulated."""

WALKERS = 4
"""Fixed, so that the result does not depend on the number of cores."""
BISECTIONS = 6
FEW = 4
INERT = 0.25
"""A parameter whose range changes no entry by this many tolerances is drawn freely."""


@dataclass(frozen=True, eq=False)
class Sample:
    members: list[Values]
    """Spread over the set about evenly. Empty only if no tested twin could be simulated."""
    centre: Values
    """The member nearest to their mean."""
    missed: dict[int, float]
    """Empty if the set is Eq. 6's. If that is empty, these are the entries that the closest twin misses,
    in tolerances, and the members may miss them by one tolerance more (as in Eq. 3)."""
    evaluations: int

    @property
    def box(self) -> dict[str, tuple[float, float]]:
        """Around the members."""
        every = [self.centre, *self.members]
        return {name: (min(m[name] for m in every), max(m[name] for m in every)) for name in self.centre}


@dataclass(frozen=True, eq=False)
class JointSet:
    outcome: Ending
    sample: Sample
    marginals: dict[str, Marginal]


class CandidateDomain:
    """The candidate domain as a unit cube, with every point that has been tested."""

    def __init__(self, excess: Excess, parameters: Mapping[str, Parameter]) -> None:
        self.excess, self.parameters = excess, parameters
        self.axes = {name: Axis(*p.range, p.value, p.unit) for name, p in parameters.items()}
        self.origin = self.point({name: p.value for name, p in parameters.items()})
        self.tested: dict[tuple[float, ...], Array] = {}
        self.missed: dict[int, float] = {}

    def point(self, values: Mapping[str, float]) -> Array:
        return np.array([axis.share(values[name]) for name, axis in self.axes.items()])

    def values(self, point: Array) -> Values:
        return {
            name: axis.value(float(at)) for (name, axis), at in zip(self.axes.items(), point, strict=True)
        }

    def entries(self, point: Array) -> Array:
        if (key := tuple(point)) not in self.tested:
            self.tested[key] = np.asarray(self.excess(self.values(point)), float)
        return self.tested[key]

    def holds(self, point: Array) -> bool:
        bounds = np.ones(len(entries := self.entries(point)))
        bounds[list(self.missed)] += list(self.missed.values())
        return bool(np.all(entries <= bounds))

    def closest(self) -> Array:
        """Of the tested points. By squares, so that an entry which no value mends does not decide alone."""

        def overshoot(key: tuple[float, ...]) -> float:
            return float(np.nan_to_num(np.sum(np.maximum(self.tested[key] - 1, 0) ** 2), nan=np.inf))

        return np.array(min(sorted(self.tested), key=overshoot))

    def loosen(self) -> None:
        self.missed = {
            i: float(excess) for i, excess in enumerate(self.entries(self.closest())) if excess > 1
        }

    def search(self, free: Sequence[int], rng: np.random.Generator, evaluations: int) -> bool:
        """Whether a member is known, after a search along the axes `free` if none was."""
        self.entries(self.origin)
        names, values = list(self.axes), self.values(self.closest())

        def errors(changed: Mapping[str, float]) -> Array:
            return np.maximum(self.entries(self.point(values | dict(changed))) - 0.7, 0)

        if free and not self.holds(self.closest()):
            searched = {names[i]: self.parameters[names[i]].replace(value=values[names[i]]) for i in free}
            fit(errors, searched, rng, evaluations)
        return self.holds(self.closest())


def _walk(
    space: CandidateDomain, members: Array, inert: Array, tries: int, rng: np.random.Generator
) -> list[Array]:
    """Slice sampling along lines. The line through two members follows a ridge, where axes would not."""
    found: list[Array] = []
    while tries > 0:
        pool = np.array([*members, *found])
        here, other = pool[rng.integers(len(pool), size=2)]
        direction = (other - here) * ~inert
        if rng.random() < 0.5 or not direction.any():
            direction = (rng.random(len(here)) - here) * ~inert
        moving = direction != 0
        ends = np.array([-here[moving], 1 - here[moving]]) / direction[moving]
        low, high = ends.min(0).max(initial=-1e9), ends.max(0).min(initial=1e9)
        while tries > 0:
            step, tries = rng.uniform(low, high), tries - 1
            point = np.where(inert, rng.random(len(here)), np.clip(here + step * direction, 0, 1))
            if space.holds(point):
                found.append(point)
                break
            low, high = (step, high) if step < 0 else (low, step)
    return found


def _spread(
    space: CandidateDomain, members: list[Array], inert: Array, tries: int, rng: np.random.Generator
) -> list[Array]:
    """New members, from walkers that share what they have found after every few tries."""
    found: list[Array] = []
    with ThreadPoolExecutor(cores()) as pool:
        while (each := min(5, tries // WALKERS)) > 0:
            known, tries = np.array(members + found), tries - each * WALKERS
            walks = [pool.submit(_walk, space, known, inert, each, own) for own in rng.spawn(WALKERS)]
            found += [point for walk in walks for point in walk.result()]
    return found


def _sample(space: CandidateDomain, members: list[Array]) -> Sample:
    centre = space.origin
    if members:
        centre = min(members, key=lambda point: float(np.linalg.norm(point - np.mean(members, 0))))
    return Sample([*map(space.values, members)], space.values(centre), space.missed, len(space.tested))


def sample(
    excess: Excess, parameters: Mapping[str, Parameter], count: int, rng: np.random.Generator
) -> Sample:
    """About `count` members from two or three times as many evaluations: enough to plan with, and no more."""
    space = CandidateDomain(excess, parameters)
    points = (latin_cells(rng, count, len(parameters)) + 0.5) / count
    with ThreadPoolExecutor(cores()) as pool:
        holding = list(pool.map(space.holds, points))
    # A sharp measurement leaves a set that hides between the points; in few dimensions, search for it.
    searched = range(len(parameters) if len(parameters) <= FEW else 0)
    if not (any(holding) or space.search(searched, rng, count)):
        space.loosen()
    members = [point for point in points if space.holds(point)]
    if len(members) < count and (seeds := members or [space.closest()] * space.holds(space.closest())):
        members = seeds + _spread(space, seeds, np.zeros(len(parameters), bool), count, rng)
    return _sample(space, members[:count])


def inhabited(
    excess: Excess, parameters: Mapping[str, Parameter], tries: int, rng: np.random.Generator
) -> bool:
    """Whether a search finds any member within the ranges."""
    return CandidateDomain(excess, parameters).search(range(len(parameters)), rng, tries)


def _edge(space: CandidateDomain, member: Array, axis: int, end: float) -> float:
    """Where the set stops on the way from a member to one end of an axis, rounded outwards."""
    inside, outside, point = member[axis], end, member.copy()
    point[axis] = end
    for _ in range(0 if space.holds(point) else BISECTIONS):
        point[axis] = (inside + outside) / 2
        inside, outside = (point[axis], outside) if space.holds(point) else (inside, point[axis])
    return float(outside)


def _reach(space: CandidateDomain, axis: int) -> float:
    """By how many tolerances an entry changes at most, from the current values to an end of one range."""
    # From one end, the other may be just as far off, with the truth between them.
    places = (0.0, 1.0) if 0.25 < space.origin[axis] < 0.75 else (0.0, 0.5, 1.0)
    ends = [np.where(np.arange(len(space.origin)) == axis, end, space.origin) for end in places]
    changes = np.abs([space.entries(end) - space.entries(space.origin) for end in ends])
    return float(np.nan_to_num(changes, nan=np.inf).max(initial=0))


def _verdict(jointly: float, alone: float, wide: float) -> Identifiability:
    if jointly <= wide:
        return "identified"
    return "only in combination" if alone <= min(wide, jointly / 2) else "not identified"


def widened(parameter: Parameter) -> Parameter:
    """By its own width on each side, short of turning a size or a mass negative."""
    low, high = parameter.range
    lower = 2 * low - high
    return parameter.replace(range=(max(lower, low / 4) if low > 0 else lower, 2 * high - low))


def _first_inhabited(
    space: CandidateDomain, active: list[int], tries: int, rng: np.random.Generator
) -> tuple[CandidateDomain, Ending]:
    """The first of these in which a member is found: the space, one with wider ranges, the space loosened."""
    if space.search(active, rng, tries):
        return space, "consistent"
    closest = space.values(space.closest())
    parameters = {name: p.replace(value=closest[name]) for name, p in space.parameters.items()}
    wider = CandidateDomain(
        space.excess, {n: widened(p) if i in active else p for i, (n, p) in enumerate(parameters.items())}
    )
    if wider.search(active, rng, tries):
        return wider, "widened"
    space.loosen()
    return space, "reconstruct"


def survey(
    excess: Excess, parameters: Mapping[str, Parameter], tries: int, rng: np.random.Generator
) -> JointSet:
    """It costs `tries` evaluations, two or three for each parameter, and up to twelve more for each that has an effect.

    If the current values are not in the set, the search for a member costs up to 2 `tries` more.
    """
    space, axes = CandidateDomain(excess, parameters), range(len(parameters))
    space.entries(space.origin)
    with ThreadPoolExecutor(cores()) as pool:
        inert = np.array(list(pool.map(partial(_reach, space), axes))) < INERT
        space, outcome = _first_inhabited(space, np.flatnonzero(~inert).tolist(), tries, rng)
        if not space.holds(anchor := space.origin if space.holds(space.origin) else space.closest()):
            return JointSet(outcome, _sample(space, []), {})
        jobs = [(axis, end) for axis in axes for end in (0.0, 1.0)]
        edges = pool.map(lambda job: job[1] if inert[job[0]] else _edge(space, anchor, *job), jobs)
        alone = np.reshape(list(edges), (-1, 2))
    known = [np.array(key) for key in sorted(space.tested) if space.holds(np.array(key))]
    members = _spread(space, known, inert, tries, rng) or [anchor]
    # A finite sample falls short of the set's edge, by about the gap between two members.
    # An edge that was bisected is rounded outwards already.
    gap = np.ptp(known + members, axis=0) / (len(members) + 1)
    lows = np.min([np.min(members, 0) - gap, *known, alone[:, 0]], 0)
    highs = np.max([np.max(members, 0) + gap, *known, alone[:, 1]], 0)
    marginals = {}
    for i, (name, axis) in enumerate(space.axes.items()):
        low, high, parameter = max(lows[i], 0.0), min(highs[i], 1.0), parameters[name]
        marginals[name] = Marginal(
            value=parameter.value,
            unit=parameter.unit,
            range=parameter.range,
            interval=(axis.value(low), axis.value(high)),
            verdict=_verdict(high - low, alone[i, 1] - alone[i, 0], axis.wide),
        )
    return JointSet(outcome, _sample(space, members), marginals)
