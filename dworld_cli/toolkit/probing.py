"""Which chunks are informative (Lemma 1), and when a probe is worth its time (Proposition 2)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.checks import belief, outlook
from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.identification.consistency import Values
from dworld_cli.formats.settings import Settings
from dworld_cli.twin.rollout import Rollout


@dataclass(frozen=True, eq=False)
class Probe:
    trial: GateTrial
    separated: float
    """The share of pairs of twins of which it must exclude one, whatever it measures."""


def separation(trial: GateTrial, twins: Sequence[Values]) -> float:
    """Lemma 1: the share of pairs of twins whose predictions of some entry differ by over two tolerances.

    It is 0 if, in any of them, the chunk fails or moves a body that it does not declare.
    """
    runs = [own[0] for own in outlook.forecasts([trial], twins) if own and own[0].met]
    if len(runs) < max(2, len(twins)) or any(_disturbs(trial, run.rollout) for run in runs):
        return 0.0
    assert trial.stream
    signals = [
        belief.signals(run.rollout, trial.stream.ends, trial.chunk, trial.start.settings) for run in runs
    ]
    return float(np.mean([belief.told_apart(*pair) for pair in itertools.combinations(signals, 2)]))


def _disturbs(trial: GateTrial, run: Rollout) -> bool:
    assert trial.stream
    declared = {run.world.top_level(name) for name in trial.chunk.moves + trial.chunk.may_touch}
    return any(
        shift.max() > trial.start.settings.moved_m and run.world.top_level(name) not in declared
        for name, shift in run.displacements(trial.stream.ends).items()
    )


def rank(candidates: Sequence[GateTrial], twins: Sequence[Values]) -> list[Probe]:
    """Chunks that have passed the gate, the most informative first."""
    probes = [Probe(trial, separation(trial, twins)) for trial in candidates]
    return sorted(probes, key=lambda probe: (-probe.separated, probe.trial.verdict.motion_s))


def threshold(settings: Settings, motion_s: float = 0.0) -> float:
    """q* of Proposition 2: a probe that moves for `motion_s` pays if the confidence is below this."""
    revising = settings.feedback == "revision"
    incorporation = settings.revision_cost_s if revising else settings.reconstruction_cost_s
    return 1 - (settings.planning_cost_s + motion_s + incorporation) / settings.failure_cost_s


def pays(probe: Probe, confidence: float, settings: Settings) -> bool:
    return probe.separated > 0 and confidence < threshold(settings, probe.trial.verdict.motion_s)
