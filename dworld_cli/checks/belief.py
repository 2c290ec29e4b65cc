"""The belief of Sec. 3: twins that differ in their parameters and agree with everything measured (Eq. 6)."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from dworld_cli.checks import consistency, predicates
from dworld_cli.checks.consistency import Sample
from dworld_cli.checks.replay import replay, replay_latest
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.decision import Chunk
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.reports import JointScan
from dworld_cli.formats.twin import Parameter, Twin
from dworld_cli.twin import fields
from dworld_cli.twin.world import World

TRIES = 40
WIDER = 1.0
"""By how many of its own widths an empty set's ranges grow on each side."""


def dealt_with(world: World, chunk: Chunk) -> set[str]:
    """The top-level bodies that a chunk may touch or that its expectations name."""
    names = {*chunk.moves, *chunk.touches, *chunk.may_touch}
    names |= {name for predicate in chunk.expect for name in predicates.names(predicate)}
    return {world.top_level(name) for name in names if name in world.seen_as}


def owners(world: World, parameter: Parameter) -> set[str]:
    """The top-level bodies that a parameter is bound to."""
    names = set()
    for kind, name in (fields.element_of(binding.field) for binding in parameter.bindings):
        part = kind in ("geom", "site", "joint")
        names.add(world.model.body(getattr(world.model, kind)(name).bodyid[0]).name if part else name)
    return {world.top_level(name) for name in names if name in world.seen_as}


def parameters_of(world: World, bodies: Collection[str]) -> list[str]:
    """The parameters with a range that are bound to these top-level bodies or their parts."""
    return [
        name
        for name, parameter in world.twin.parameters.items()
        if parameter.range[0] < parameter.range[1] and owners(world, parameter).intersection(bodies)
    ]


class Evidence:
    """Records, as a function from parameter values to the discrepancies that Eq. 6 bounds by 1.

    It has the arms' entries and those of the bodies that own the parameters: that some other body is
    misplaced says nothing about them. With no `records`, it is the latest observation alone.
    """

    def __init__(
        self, situation: Situation, twin: Twin, bodies: set[str], records: Sequence[Executed]
    ) -> None:
        self._situation, self._twin, self._records = situation, twin, records
        world = World(twin)
        parts = [name for name in world.seen_as if world.top_level(name) in bodies]
        arms = situation.robot.arms if situation.robot else ()
        self._names = [
            *(f"{signal}:{arm}" for arm in arms for signal in ("position", "closure", "resistance")),
            *(f"depth:{name}" for name in parts),
            # How much of a fixed body's outline is wrong depends on the view alone.
            *(f"silhouette:{name}" for name in parts if not world.is_fixed(name)),
        ]
        labels = [executed.chunk.label or "a chunk" for executed in records] or ["the observation"]
        self.entries = [f"{name} in {label}" for label in labels for name in self._names]

    def __call__(self, values: Mapping[str, float]) -> Array:
        situation, failed = self._situation, np.full(len(self.entries), np.nan)
        try:
            latest = replay_latest(situation, self._twin.with_values(values))
        except BadInput:
            return failed
        replays = [replay(latest.world, record, situation.settings) for record in self._records] or [latest]
        if any(again.diverged for again in replays):
            return failed
        found = (again.residuals.get(name) for again in replays for name in self._names)
        return np.array([entry.excess if entry else 0.0 for entry in found])


_drawn: dict[object, Sample] = {}
"""The latest few, since Plan and then the gate ask for the same."""


def sampled(situation: Situation, twin: Twin, names: Sequence[str], count: int) -> Sample:
    """About `count` twins that vary the named parameters, and agree with the chunks that met their bodies."""
    key = (situation.file("observation"), twin.structure, repr(twin.parameters), tuple(names), count)
    if key not in _drawn:
        world, parameters = World(twin), {name: twin.parameters[name] for name in names}
        bodies = {body for parameter in parameters.values() for body in owners(world, parameter)}
        records = [executed for executed in situation.chunks if dealt_with(world, executed.chunk) & bodies]
        excess = Evidence(situation, twin, bodies, records) if records else lambda values: np.zeros(1)
        if len(_drawn) > 8:
            _drawn.clear()
        _drawn[key] = consistency.sample(excess, parameters, count, np.random.default_rng(len(records)))
    return _drawn[key]


def widened(parameter: Parameter) -> Parameter:
    """Short of turning a size or a mass negative."""
    low, high = parameter.range
    lower = low - WIDER * (high - low)
    return parameter.replace(range=(max(lower, low / 4) if low > 0 else lower, high + WIDER * (high - low)))


def scan(situation: Situation, names: Sequence[str] = (), tries: int = TRIES) -> JointScan:
    """For the named parameters; else for those of the bodies that the chunks dealt with; else for all."""
    twin = situation.current
    # Outside the search, so that a damaged file is an error and not a candidate that fails.
    world = replay_latest(situation, twin).world
    for name in names:
        if name not in twin.parameters:
            raise unknown("parameter", name, twin.parameters)
        if not np.ptp(twin.parameters[name].range):
            raise BadInput(f"{name} has no range to scan")
    bodies = {body for executed in situation.chunks for body in dealt_with(world, executed.chunk)}
    chosen = names or parameters_of(world, bodies) or parameters_of(world, world.seen_as)
    if not (parameters := {name: twin.parameters[name] for name in chosen}):
        raise BadInput(f"{situation.record.folder}: its twin has no parameter with a range")
    owning = {body for parameter in parameters.values() for body in owners(world, parameter)}
    evidence, rng = Evidence(situation, twin, owning, situation.chunks), np.random.default_rng(0)
    sample, marginals = consistency.survey(evidence, parameters, tries, rng)
    report = JointScan(
        outcome="consistent",
        parameters=marginals,
        twins=sample.members,
        evaluations=sample.evaluations,
        chunks=len(situation.chunks),
    )
    if sample.members:
        return report
    sample, marginals = consistency.survey(
        evidence, {n: widened(p) for n, p in parameters.items()}, tries, rng
    )
    closest = zip(evidence.entries, evidence(sample.centre), strict=True)
    return report.replace(
        outcome="widened" if sample.members else "reconstruct",
        parameters={name: found.replace(range=parameters[name].range) for name, found in marginals.items()},
        twins=sample.members,
        evaluations=report.evaluations + sample.evaluations,
        unexplained=[f"{entry} is {excess:.1f} tolerances off" for entry, excess in closest if excess > 1],
    )
