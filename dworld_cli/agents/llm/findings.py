"""The harness's checks of a twin or a decision, in words and pictures. Nothing is written or moved."""

from dworld_cli.agents.llm import describe, pictures
from dworld_cli.agents.llm.tool import Output
from dworld_cli.checks import residuals
from dworld_cli.checks.gate import Trial, gate
from dworld_cli.checks.physics import physics_check
from dworld_cli.checks.review import review, validate_decision, validate_twin
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.decision import Decision
from dworld_cli.formats.reports import Acceptance
from dworld_cli.formats.twin import Twin
from dworld_cli.toolkit.picture import comparison

COMPARED_VIEWS = 4


def compared(situation: Situation, twin: Twin, latest_only: bool = False) -> Output:
    """A twin beside the cameras' images, with its residuals and what it leaves unexplained."""
    world = validate_twin(twin, situation.robot)
    every = situation.still_views
    first = len(every) - len(situation.observation.views) if latest_only else 0
    entries = residuals.static_residuals(world, every[first:], situation.settings)
    # An arm that has not moved sees the same again.
    distinct = {
        (view.name, *view.camera_to_world.round(2).flat): i for i, view in enumerate(every) if i >= first
    }
    rows = sorted(sorted(distinct.values(), key=lambda i: (every[i].counts is not None, i))[-COMPARED_VIEWS:])
    lines = [f"Residuals: {describe.residuals(entries) or 'no body is in sight'}."]
    if situation.robot:
        lines.append(f"Measured points that it does not explain: {describe.unexplained(situation, twin)}.")
    lines.append(f"Image: photo, twin and depth difference for the views {', '.join(map(str, rows))}.")
    return Output("\n".join(lines), [pictures.shown(comparison(twin, [every[i] for i in rows]))])


def twin_checked(situation: Situation, twin: Twin) -> Output:
    seen, problems = compared(situation, twin), physics_check(situation, twin).problems
    physics = f"Physics check: {'; '.join(problems) or 'nothing overlaps, falls or drifts'}."
    return Output("\n".join([describe.bodies(twin), physics, seen.text]), seen.images)


def tried(situation: Situation, decision: Decision) -> tuple[Acceptance | None, list[Trial]]:
    """Acceptance, the gate, and each later chunk from where the twin says that the one before ends."""
    validate_decision(situation, decision)
    report, first = review(situation, decision)
    trials = [first]
    for chunk in decision.later:
        if trials[-1].verdict.passed:
            trials.append(gate(trials[-1].end, chunk, decision.goal))
    return report, trials


def decision_checked(situation: Situation, decision: Decision) -> Output:
    report, trials = tried(situation, decision)
    lines = [f"Revisions:\n{describe.acceptance(report)}"] if report else []
    lines += map(describe.trial, trials)
    # A decision with no chunk is a way to give up, and is meant to be refused.
    failed = decision.chunk is not None and not trials[-1].verdict.passed
    return Output("\n".join(lines), pictures.stills(trials), failed=failed)
