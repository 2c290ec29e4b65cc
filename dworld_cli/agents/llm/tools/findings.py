"""The harness's checks of a twin or a decision, in words and pictures. Nothing is written or moved."""

from collections.abc import Iterator, Mapping

import numpy as np

from dworld_cli.agents.llm.prompts import describe
from dworld_cli.agents.llm.tools import pictures
from dworld_cli.agents.llm.tools.definition import Output
from dworld_cli.checks import outlook
from dworld_cli.checks.gate.verdict import GateTrial, gate
from dworld_cli.checks.physics import physics_check
from dworld_cli.checks.residuals import metrics
from dworld_cli.checks.review import review, validate_decision, validate_twin
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.reports import Acceptance
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.picture import comparison
from dworld_cli.toolkit.revision import depth_differences
from dworld_cli.twin import render
from dworld_cli.twin.world import World

COMPARED_VIEWS = 4
LISTED_PATCHES = 4
PANEL_WIDTH = 360
"""Every later request pays for an image again, and `view` enlarges any part of a photo."""


def compared(situation: Situation, twin: Twin, latest_only: bool = False) -> Output:
    """A twin beside the cameras' images, with its residuals and what it leaves unexplained."""
    world = validate_twin(twin, situation.robot)
    every = situation.still_views
    first = len(every) - len(situation.observation.views) if latest_only else 0
    data, settings = world.posed(), situation.settings
    depth = {i: view for i, view in enumerate(every) if i >= first and view.counts is not None}
    sights = {i: metrics.sights(world, data, view, settings) for i, view in depth.items()}
    entries = metrics.depth_residuals([*sights.values()], settings)
    distinct = describe.distinct(every, first)
    rows = sorted(sorted(distinct, key=lambda i: (i in depth, i))[-COMPARED_VIEWS:])
    lines = [f"Residuals: {describe.residuals(entries) or 'no body is in sight'}."]
    lines += _silhouettes(situation, world, sights)
    lines += _patches(situation, world, {i: depth[i] for i in distinct if i in depth})
    if situation.robot:
        lines.append(f"Measured points that it does not explain: {describe.unexplained(situation, twin)}.")
    lines.append(f"Image: photo, twin and depth difference for the views {', '.join(map(str, rows))}.")
    return Output("\n".join(lines), [pictures.shown(comparison(twin, [every[i] for i in rows], PANEL_WIDTH))])


def _silhouettes(
    situation: Situation, world: World, sights: Mapping[int, Mapping[str, metrics.BodyPixels]]
) -> Iterator[str]:
    """The view and the place behind each silhouette that is past its tolerance."""
    for name, body in world.seen_as.items():
        shifts = {i: seen[name].silhouette for i, seen in sights.items() if name in seen}
        if max(shifts.values(), default=0) > situation.settings.silhouette_m:
            view = situation.still_views[worst := max(shifts, key=shifts.__getitem__)]
            drawn = render.render(world, world.posed(), view, metrics.STRIDE)
            measured = view.depth[:: metrics.STRIDE, :: metrics.STRIDE]
            past = (drawn.body == body) & (
                measured - drawn.depth > 2 * metrics.depth_tolerance(measured, view, situation.settings)
            )
            points = view.origin + view.rays(metrics.STRIDE)[past] * drawn.depth[past, None]
            yield f"- silhouette:{name}: view {worst} sees through the twin's {name} {_extent(points)}"


def _extent(points: Array) -> str:
    return f"from {describe.vector(points.min(0))} to {describe.vector(points.max(0))}"


def _patches(situation: Situation, world: World, views: Mapping[int, View]) -> list[str]:
    data = world.posed()
    found = [
        (i, patch) for i, view in views.items() for patch in depth_differences.patches(world, data, view)
    ]
    if situation.robot:
        # Where the table ends, out where no tool goes, is of no account.
        box = situation.robot.profile.workspace
        found = [
            (i, patch)
            for i, patch in found
            if np.all((patch.points > box.low)[:, :2] & (patch.points < box.high)[:, :2], axis=1).any()
        ]
    found.sort(key=lambda pair: -pair[1].area)
    lines = [_patch(i, patch) for i, patch in found[:LISTED_PATCHES]]
    rest = [f"- and {len(found) - len(lines)} smaller"] if len(found) > len(lines) else []
    return ["Patches of wrong depth:", *lines, *rest] if lines else ["Patches of wrong depth: none."]


def _patch(view: int, patch: depth_differences.DepthDifference) -> str:
    side, fault = ("in front of", "lacks something") if patch.error > 0 else ("behind", "has too much")
    return (
        f"- view {view}, pixel {describe.vector(np.median(patch.pixels, axis=0), 0)}: "
        f"{1e4 * patch.area:.1f} cm^2 measured {1e3 * abs(patch.error):.0f} mm {side} the twin's "
        f"{patch.body}; the twin {fault} {_extent(patch.points)}"
    )


def twin_checked(situation: Situation, twin: Twin) -> Output:
    seen, problems = compared(situation, twin), physics_check(situation, twin).problems
    physics = f"Physics check: {'; '.join(problems) or 'nothing overlaps, falls or drifts'}."
    return Output("\n".join([describe.bodies(twin), physics, seen.text]), seen.images)


def tried(situation: Situation, decision: Decision) -> tuple[Acceptance | None, list[GateTrial]]:
    """Acceptance, the gate, and each later chunk from where the twin says that the one before ends."""
    validate_decision(situation, decision)
    report, first = review(situation, decision)
    trials = [first]
    for chunk in decision.later:
        if trials[-1].verdict.passed:
            trials.append(gate(trials[-1].end, chunk, decision.goal))
    return report, trials


def _prospects(situation: Situation, trials: list[GateTrial]) -> list[str]:
    """What the sampled twins say of chunks that have passed in this one."""
    trials = trials[: max((i + 1 for i, trial in enumerate(trials) if trial.chunk.expect), default=0)]
    if not (trials and (sample := outlook.in_play(situation, trials)) and (count := len(sample.members))):
        return []
    shares = zip(trials, outlook.confidences(trials, sample.members), strict=True)
    held = ", ".join(f"{trial.chunk.label!r} in {round(share * count)}" for trial, share in shares)
    doubt = " None of them agrees with every measurement." if sample.missed else ""
    return [
        f"Of {count} twins sampled from the parameters' ranges, the expectations hold up to {held}.{doubt}"
    ]


def decision_checked(situation: Situation, decision: Decision) -> Output:
    report, trials = tried(situation, decision)
    lines = [f"Revisions:\n{describe.acceptance(report)}"] if report else []
    lines += describe.out_of_range(situation.current, decision.revisions)
    lines += map(describe.trial, trials)
    lines += _prospects(situation, [trial for trial in trials if trial.verdict.passed])
    # A decision with no chunk is a way to give up, and is meant to be refused.
    failed = decision.chunk is not None and not trials[-1].verdict.passed
    return Output("\n".join(lines), pictures.stills(trials), failed=failed)
