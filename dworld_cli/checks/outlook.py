"""How a chunk that passed the gate in one twin would fare in the others of the belief. It vetoes nothing."""

import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks import acceptance, belief, predicates
from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.identification.consistency import Sample, Values
from dworld_cli.checks.situation import Situation
from dworld_cli.cores import cores
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.decision import Chunk, Decision
from dworld_cli.formats.records.reports import Belief, Corners, Outcome, Outlook
from dworld_cli.twin import incremental_rollout
from dworld_cli.twin.rollout import Rollout
from dworld_cli.twin.world import World

CORNERS = 2


@dataclass(frozen=True, eq=False)
class Forecast:
    """One chunk in one twin."""

    rollout: Rollout
    outcomes: list[Outcome]

    @property
    def met(self) -> bool:
        return all(outcome.margin > 0 for outcome in self.outcomes)


def _forecast(trials: Sequence[GateTrial], values: Values) -> list[Forecast]:
    start = trials[0].start
    try:
        world = World(start.world.twin.with_values(values), start.robot)
    except BadInput:
        return []
    qpos, found = start.qpos, []
    for trial in trials:
        assert trial.stream and trial.rollout
        if (run := incremental_rollout.varied(trial.rollout, world, qpos)).diverged:
            break
        due = [outcome.predicate for outcome in trial.verdict.expectations]
        found.append(
            Forecast(run, predicates.outcomes(world, run.qpos[trial.stream.ends], due, start.settings))
        )
        qpos = run.qpos[-1]
    return found


def forecasts(trials: Sequence[GateTrial], twins: Sequence[Values]) -> list[list[Forecast]]:
    """In each twin, consecutive chunks with the same controls, as far as it can be simulated."""
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(lambda values: _forecast(trials, values), twins))


def confidences(trials: Sequence[GateTrial], twins: Sequence[Values]) -> list[float]:
    """For each chunk, the share of the twins in which it and those before it meet their expectations."""
    lasted = [len(list(itertools.takewhile(lambda f: f.met, own))) for own in forecasts(trials, twins)]
    return [sum(count > i for count in lasted) / len(twins) for i in range(len(trials))]


def corners_of(box: Mapping[str, tuple[float, float]], most: int) -> list[Values]:
    """All corners if there are at most `most`; else that many, in opposite pairs."""
    names = [name for name, (low, high) in box.items() if low < high]
    if 2 ** len(names) <= most:
        rows = list(itertools.product((0, 1), repeat=len(names)))
    else:
        rng, distinct = np.random.default_rng(0), dict[tuple[int, ...], None]()
        while len(distinct) < most:
            row = rng.integers(2, size=len(names))
            distinct |= dict.fromkeys([tuple(row), tuple(1 - row)])
        rows = list(distinct)[:most]
    flat = {name: low for name, (low, _) in box.items()}
    return [flat | {name: box[name][side] for name, side in zip(names, row, strict=True)} for row in rows]


def corner_margins(trial: GateTrial, box: Mapping[str, tuple[float, float]], most: int) -> Corners:
    """Proposition 3: each expectation's least margin over the corners of a box of parameters."""
    corners = corners_of(box, most)
    runs = [own[0].outcomes for own in forecasts([trial], corners) if own]
    least = [min(outcomes, key=lambda outcome: outcome.margin) for outcomes in zip(*runs, strict=True)]
    return Corners(
        box=dict(box),
        count=2 ** sum(low < high for low, high in box.values()),
        tested=len(corners),
        margins=least,
        hold=len(runs) == len(corners) and all(outcome.margin > 0 for outcome in least),
    )


def _varied(
    situation: Situation, world: World, chunks: Sequence[Chunk], count: int | None
) -> tuple[list[str], int] | None:
    """The parameters of the bodies that these chunks deal with, and how many twins to draw; or None.

    Unless `count` is given, a twin with a cloth is not sampled: its rollouts cost too much.
    """
    if count is None:
        count = 0 if world.cloths else situation.settings.sampled_twins
    bodies = {body for chunk in chunks if chunk.expect for body in belief.dealt_with(world, chunk)}
    names = belief.parameters_of(world, bodies)
    return (names, count) if names and count else None


def in_play(situation: Situation, trials: Sequence[GateTrial], count: int | None = None) -> Sample | None:
    """The belief about the bodies that these chunks deal with; None if there is nothing to sample."""
    world = trials[0].start.world
    varied = _varied(situation, world, [trial.chunk for trial in trials], count)
    return varied and belief.sampled(situation, world.twin, *varied)


def behind(situation: Situation, decision: Decision) -> Belief | None:
    """The belief in which the gate will try a decision's chunk, to be stored with the decision."""
    if not (decision.chunk and decision.chunk.expect and situation.settings.sampled_twins):
        return None
    twin = acceptance.select(situation, decision.revisions)[0] if decision.revisions else situation.current
    varied = _varied(situation, World(twin), [decision.chunk], None)
    return varied and belief.stored(situation, twin, *varied)


def outlook(
    situation: Situation, trial: GateTrial, count: int | None = None, corners: int = CORNERS
) -> Outlook | None:
    """What the gate reports of a chunk that has passed."""
    if not (sample := in_play(situation, [trial], count)) or not sample.members:
        return None
    return Outlook(
        twins=len(sample.members),
        consistent=not sample.missed,
        confidence=confidences([trial], sample.members)[0],
        corners=corner_margins(trial, sample.box, corners) if corners else None,
    )
