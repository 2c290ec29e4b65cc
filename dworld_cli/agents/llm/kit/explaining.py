"""Explaining what was measured: replays, corrections, least squares and sampled twins."""

from collections.abc import Mapping, Sequence

import numpy as np

from dworld_cli.agents.llm import describe
from dworld_cli.agents.llm.kit.context import now
from dworld_cli.checks import fitting, revision
from dworld_cli.checks.gate import gate
from dworld_cli.checks.replay import Replay, replay_all, replay_latest
from dworld_cli.checks.review import start_of
from dworld_cli.checks.scan import scan
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.decision import Change, Chunk
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.twin import Twin
from dworld_cli.toolkit.perception.tracking import locate
from dworld_cli.twin.scene import declare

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
    located = locate(situation.current, situation.still_views, names or None)
    changes = []
    for name, finding in located.findings.items():
        print(f"{name}: {finding.verdict}; {finding.reason}")
        if finding.verdict == "moved":
            free = name in located.state.bodies
            field = (revision.BODY if free else revision.JOINT) + name
            value = located.state.bodies[name] if free else located.state.joints[name]
            changes.append(
                Change(field=field, value=value, reason="it is seen elsewhere", evidence=finding.reason)
            )
    return changes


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
        print(
            f"{name}: {estimate.before:.4g} -> {estimate.value:.4g} in {describe.vector(estimate.interval, 4)}, {estimate.verdict}"
        )
    print(evidence)
    return [
        Change(field=name, value=value, reason=reason, evidence=evidence)
        for name, value in fit.changed.items()
    ]


def sampled(names: Sequence[str], count: int = 6) -> list[Twin]:
    """Twins with these parameters drawn from the intervals that the evidence still allows (Eq. 3)."""
    intervals, rng = scan(now(), names).parameters, np.random.default_rng(0)
    # One draw from each slice of each interval, so that a few twins reach both of its ends.
    shares = {name: (rng.permutation(count) + rng.random(count)) / count for name in names}
    return [
        now().current.with_values(
            {n: float(np.interp(shares[n][i], (0, 1), intervals[n].interval)) for n in names}
        )
        for i in range(count)
    ]


def stress(chunk: Chunk, names: Sequence[str], count: int = 6) -> float:
    """Gate the next chunk in `sampled` twins; print each outcome, and return the share that pass."""
    passed = 0
    for twin in sampled(names, count):
        verdict = gate(start_of(now(), twin), chunk).verdict
        passed += verdict.passed
        values = ", ".join(f"{name} {twin.values[name]:.4g}" for name in names)
        print(f"{values}: {verdict.refusals[0] if verdict.refusals else 'passes'}")
    return passed / count
