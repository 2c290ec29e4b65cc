"""Explaining what was measured: replays, corrections, least squares and sampled twins."""

from collections.abc import Mapping, Sequence

import numpy as np

from dworld_cli.agents.llm.kit.context import now
from dworld_cli.agents.llm.prompts import describe
from dworld_cli.checks import belief, fitting
from dworld_cli.checks.gate.verdict import GateTrial, gate
from dworld_cli.checks.grips import grips
from dworld_cli.checks.residuals.replay import Replay, replay_all, replay_latest
from dworld_cli.checks.review import start_of
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, Refused
from dworld_cli.formats.records.decision import Change, Chunk
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit import probing
from dworld_cli.toolkit.perception.tracking import locate
from dworld_cli.toolkit.revision import remeasurement, state_correction
from dworld_cli.twin.scene import declare
from dworld_cli.twin.world import World

EVALUATIONS_A_PARAMETER = 12


def _declared(names: Sequence[str]) -> Twin:
    twin = now().current
    for name in names:
        twin = declare(twin, name)
    return twin


def replayed(values: Mapping[str, float] | None = None) -> Replay:
    """Replay the latest chunk with these parameter values, and print its residuals."""
    replay = replay_latest(now(), _declared([*(values or {})]).with_values(values or {}))
    print(describe.residuals(replay.residuals))
    return replay


def corrections(*names: str) -> list[Change]:
    """State corrections that put free bodies and joints (by default all) where the views show them."""
    situation = now()
    located = locate(situation.current, situation.still_views, names or None, grips(situation))
    for name, finding in located.findings.items():
        print(f"{name}: {finding.verdict}; {finding.reason}")
    return state_correction.corrections_of(World(situation.current), located)


def remeasured() -> list[Change]:
    """After a closer look: revisions of the sizes that were out of sight, and of poses, with no
    reconstruction. Raises if the views show other bodies or shapes than the twin has."""
    return remeasurement.remeasured(now().current, now().still_views)


def fit_parameters(ranges: Mapping[str, tuple[float, float] | None], reason: str) -> list[Change]:
    """Least squares on the chunks since reconstruction and the latest depth. `ranges` maps parameters or
    fields to (low, high), or None for their own. Returns revisions of those that the evidence moves."""
    twin, parameters = _declared([*ranges]), {}
    for name, span in ranges.items():
        parameter = twin.parameters[name]
        parameters[name] = parameter.replace(range=span).at(parameter.value) if span else parameter

    def stacked(values: Mapping[str, float]) -> Array:
        return np.concatenate([replay.errors() for replay in replay_all(now(), twin.with_values(values))])

    failed = np.full_like(stacked({}), np.nan)

    def errors(values: Mapping[str, float]) -> Array:
        try:
            return stacked(values)
        except BadInput:
            return failed

    fit = fitting.fit(errors, parameters, np.random.default_rng(0), 6 + EVALUATIONS_A_PARAMETER * len(ranges))
    evidence = f"least squares on the replay: cost {fit.cost_before:.3g} -> {fit.cost:.3g}"
    for name, estimate in fit.estimates.items():
        interval = describe.vector(estimate.interval, 4)
        print(f"{name}: {estimate.before:.4g} -> {estimate.value:.4g} in {interval}, {estimate.verdict}")
    print(evidence)
    return [
        Change(field=name, value=value, reason=reason, evidence=evidence)
        for name, value in fit.changed.items()
    ]


def sampled(names: Sequence[str], count: int = 6) -> list[Twin]:
    """Twins that vary these parameters within their ranges and agree with what was measured."""
    twin = _declared(names)
    sample = belief.sampled(now(), twin, names, count)
    if sample.missed or not sample.members:
        closest = (
            f" (the closest is {max(sample.missed.values()):.1f} tolerances off)" if sample.missed else ""
        )
        raise Refused(
            f"no values in these ranges agree with the measurements{closest}: revise, or reconstruct"
        )
    return [twin.with_values(values) for values in sample.members]


def stress(chunk: Chunk, names: Sequence[str], count: int = 6) -> float:
    """Gate the next chunk in `sampled` twins; print each outcome, and return the share that pass."""
    twins, passed = sampled(names, count), 0
    for twin in twins:
        verdict = gate(start_of(now(), twin), chunk).verdict
        passed += verdict.passed
        values = ", ".join(f"{name} {twin.values[name]:.4g}" for name in names)
        print(f"{values}: {verdict.refusals[0] if verdict.refusals else 'passes'}")
    return passed / len(twins)


def rank(trials: Sequence[GateTrial], names: Sequence[str], count: int = 6) -> list[probing.Probe]:
    """Probes that passed the gate, best first. Each has `.trial` and `.separated`, the share of pairs of
    `sampled` twins that it tells apart."""
    twins = [{name: twin.values[name] for name in names} for twin in sampled(names, count)]
    probes = probing.rank([trial for trial in trials if trial.verdict.passed], twins)
    for probe in probes:
        print(f"{probe.trial.chunk.label!r} separates {probe.separated:.0%} of the pairs")
    return probes


def threshold(motion_s: float = 0.0) -> float:
    """The confidence below which a probe of this duration pays."""
    return probing.threshold(now().settings, motion_s)


def pays(probe: probing.Probe, confidence: float) -> bool:
    """Whether to probe before a step of this confidence, such as `stress` returns."""
    return probing.pays(probe, confidence, now().settings)
