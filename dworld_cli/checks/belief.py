"""The belief of Sec. 3: twins that differ in their parameters and agree with everything measured (Eq. 6)."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from dworld_cli.checks import predicates
from dworld_cli.checks.identification import consistency
from dworld_cli.checks.identification.consistency import Sample
from dworld_cli.checks.residuals.metrics import Track
from dworld_cli.checks.residuals.replay import Replay, replay, replay_latest
from dworld_cli.checks.situation import Executed, Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.reports import Belief, JointScan
from dworld_cli.formats.records.twin import Parameter, Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.formats.storage import files
from dworld_cli.twin import fields
from dworld_cli.twin.rollout import Rollout
from dworld_cli.twin.world import World

TRIES = 40


def dealt_with(world: World, chunk: Chunk) -> set[str]:
    """The top-level bodies that a chunk may touch or that its expectations name."""
    names = set(chunk.declared)
    names |= {name for predicate in chunk.expect for name in predicates.names(predicate)}
    return {world.top_level(name) for name in names if name in world.seen_as}


def owner(world: World, parameter: Parameter) -> str:
    """The top-level body of a parameter's first binding. The others only make room for it."""
    kind, name = fields.element_of(parameter.bindings[0].field)
    if kind in ("geom", "site", "joint"):
        name = world.model.body(getattr(world.model, kind)(name).bodyid[0]).name
    return world.top_level(name) if name in world.seen_as else ""


def parameters_of(world: World, bodies: Collection[str]) -> list[str]:
    """The parameters with a range that are bound to these top-level bodies or their parts."""
    return [
        name
        for name, parameter in world.twin.parameters.items()
        if parameter.range[0] < parameter.range[1] and owner(world, parameter) in bodies
    ]


def signals(run: Rollout, ends: Array, chunk: Chunk, settings: Settings) -> Array:
    """A predicted motion, (N, 3) in tolerances: tools and closures at `ends`, and where bodies end."""
    world = run.world
    assert world.robot
    track, data = Track.of(world.robot, run.joints[ends]), world.posed(run.qpos[-1])
    # Depth lies outside Lemma 1 (App. D). Its stand-in is the pose that tracking measures at the end.
    corners = [predicates.points_of(world, data, name) for name in chunk.moves + chunk.may_touch]
    positions = np.vstack([track.pos.reshape(-1, 3), *corners]) / settings.position_m
    return np.vstack([positions, np.outer(track.closure / settings.closure, (1, 0, 0))])


def told_apart(one: Array, other: Array) -> bool:
    """Lemma 1 for two twins' `signals`: whatever is measured, it excludes at least one of them."""
    return bool(np.linalg.norm(one - other, axis=1).max() > 2)


class BeliefEvidence:
    """Records, as a function from parameter values to the discrepancies that Eq. 6 bounds by 1.

    It has the arms' entries and those of `bodies`: that some other body is misplaced says nothing about
    their parameters. With no `records`, it is the latest observation alone.
    """

    def __init__(
        self, situation: Situation, twin: Twin, bodies: set[str], records: Sequence[Executed]
    ) -> None:
        self._situation, self._twin, self._records = situation, twin, records
        world, arms = World(twin), situation.robot.arms if situation.robot else ()
        parts = [name for name in world.seen_as if world.top_level(name) in bodies]
        chunks = [executed.chunk for executed in records] or [Chunk(label="the observation")]
        self._names = [
            [
                *(f"{signal}:{arm}" for arm in arms for signal in ("position", "closure", "resistance")),
                *(f"depth:{name}" for name in parts),
                # The outline of a body that stayed put shows only how roughly it is drawn.
                *(f"silhouette:{name}" for name in parts if name in chunk.moves + chunk.may_touch),
            ]
            for chunk in chunks
        ]
        pairs = zip(chunks, self._names, strict=True)
        self.entries = [f"{name} in {chunk.label or 'a chunk'}" for chunk, names in pairs for name in names]

    def _replays(self, values: Mapping[str, float]) -> list[Replay]:
        """Empty if the twin cannot be simulated with these values."""
        situation = self._situation
        try:
            latest = replay_latest(situation, self._twin.with_values(values))
        except BadInput:
            return []
        replays = [replay(latest.world, record, situation.settings) for record in self._records] or [latest]
        return [] if any(again.diverged for again in replays) else replays

    def __call__(self, values: Mapping[str, float]) -> Array:
        if not (replays := self._replays(values)):
            return np.full(len(self.entries), np.nan)
        found = (
            again.residuals.get(name) for again, own in zip(replays, self._names, strict=True) for name in own
        )
        return np.array([entry.excess if entry else 0.0 for entry in found])

    def moves_with(self, name: str) -> bool:
        """Whether the predicted motions at the two ends of a parameter's range can be told apart."""
        ends = [self._replays({name: end}) for end in self._twin.parameters[name].range if self._records]
        return any(
            told_apart(
                *(signals(again.rollout, record.motion.ends, record.chunk, again.settings) for again in pair)
            )
            for record, *pair in zip(self._records, *ends, strict=False)
        )


def _upset(situation: Situation, twin: Twin, bodies: set[str], among: Sequence[Executed]) -> list[Executed]:
    """Those chunks after which one of these bodies was put right by far more than any revision had explained.

    `twin` is the one that follows the last chunk.
    """
    chunks, upset = situation.chunks, []
    for executed, following in zip(chunks, [*(later.twin for later in chunks[1:]), twin], strict=False):
        if executed not in among:
            continue
        ended = replay(World(following, situation.robot), executed, situation.settings).advanced().bodies
        found = following.state.bodies
        jumps = [math.dist(ended[name].pos, found[name].pos) for name in bodies & ended.keys() & found.keys()]
        upset += [executed] * (max(jumps, default=0) > situation.settings.carried_off_m)
    return upset


def _key(situation: Situation, twin: Twin, names: Sequence[str], count: int) -> str:
    inputs = (situation.file("observation"), twin.structure, twin.parameters, twin.state, [*names], count)
    return files.digest(repr(inputs).encode())


def sampled(situation: Situation, twin: Twin, names: Sequence[str], count: int) -> Sample:
    """About `count` twins that vary the named parameters, and agree with the chunks that met their bodies."""
    key, kept = _key(situation, twin, names, count), situation.latest("belief", Belief)
    if kept and kept.drawn_for == key:
        return Sample(kept.members, kept.centre, kept.missed, kept.evaluations)

    def drawn() -> Sample:
        world, parameters = World(twin), {name: twin.parameters[name] for name in names}
        bodies = {owner(world, parameter) for parameter in parameters.values()}
        meeting = [executed for executed in situation.chunks if dealt_with(world, executed.chunk) & bodies]
        upset = _upset(situation, twin, bodies, meeting)
        records = [executed for executed in meeting if executed not in upset]
        excess = BeliefEvidence(situation, twin, bodies, records) if records else lambda values: np.zeros(1)
        return consistency.sample(excess, parameters, count, np.random.default_rng(len(records)))

    # The Plan agent and then its stage ask for the same.
    return situation.record.memo.recall(Sample, key, drawn, 8)


def stored(situation: Situation, twin: Twin, names: Sequence[str], count: int) -> Belief:
    """`sampled`, as a file that it finds again under the role `belief`."""
    sample = sampled(situation, twin, names, count)
    return Belief(drawn_for=_key(situation, twin, names, count), **asdict(sample))


def _in_question(situation: Situation, world: World) -> list[str]:
    """The parameters of the bodies that the chunks dealt with; else all."""
    bodies = {body for executed in situation.chunks for body in dealt_with(world, executed.chunk)}
    return parameters_of(world, bodies) or parameters_of(world, world.seen_as)


def scan(situation: Situation, names: Sequence[str] = (), tries: int = TRIES) -> JointScan:
    """For the named parameters, or else those in question."""
    twin = situation.current
    # Outside the search, so that a damaged file is an error and not a candidate that fails.
    world = replay_latest(situation, twin).world
    for name in names:
        if name not in twin.parameters:
            raise unknown("parameter", name, twin.parameters)
        if not np.ptp(twin.parameters[name].range):
            raise BadInput(f"{name} has no range to scan")
    if not (parameters := {name: twin.parameters[name] for name in names or _in_question(situation, world)}):
        raise BadInput(f"{situation.record.folder}: its twin has no parameter with a range")
    owning = {owner(world, parameter) for parameter in parameters.values()}
    evidence, rng = BeliefEvidence(situation, twin, owning, situation.chunks), np.random.default_rng(0)
    # Somebody who moves a body leaves a record that no parameter explains, and that must not narrow any.
    upset = _upset(situation, twin, owning, situation.chunks)
    if upset and consistency.inhabited(evidence, parameters, tries, rng):
        upset = []
    if upset:
        evidence = BeliefEvidence(situation, twin, owning, [c for c in situation.chunks if c not in upset])
    found = consistency.survey(evidence, parameters, tries, rng)
    return JointScan(
        outcome=found.outcome,
        parameters={
            name: m.replace(mattered=evidence.moves_with(name)) for name, m in found.marginals.items()
        },
        twins=found.sample.members,
        unexplained=[
            f"{evidence.entries[i]} is {by:.1f} tolerances off" for i, by in found.sample.missed.items()
        ],
        set_aside=[executed.chunk.label for executed in upset],
        evaluations=found.sample.evaluations,
        chunks=len(situation.chunks),
    )
