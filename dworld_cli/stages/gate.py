"""Gate: simulate the decision's chunk in the twin with its accepted revisions."""

from dworld_cli.checks import outlook
from dworld_cli.checks.review import gate_decision
from dworld_cli.formats.records.outcomes import StageOutcome
from dworld_cli.formats.records.reports import Outlook, Verdict
from dworld_cli.formats.records.twin import Twin
from dworld_cli.stages.plan import pending
from dworld_cli.stages.revise import revise
from dworld_cli.stages.session import Session


def gate(session: Session, twins: int | None = None, corners: int = outlook.CORNERS) -> Verdict:
    """A chunk that passes is also tried in `twins` of the belief and at `corners` of it, for the report."""
    with session.record.writing():
        decision = pending(session.situation)
        if decision.revisions and not any(
            entry.stage == "revise" for entry in session.situation.since("plan")
        ):
            revise(session)
        situation = session.situation
        role = "candidate" if decision.revisions else "twin"
        trial = gate_decision(situation, situation.required(role, Twin, "revise"), decision)
        verdict = trial.verdict.replace(
            outlook=outlook.outlook(situation, trial, twins, corners) if trial.verdict.passed else None,
            inputs=situation.hashes(role, "observation", "decision"),
        )
        outcome = StageOutcome.PASSED if verdict.passed else StageOutcome.REFUSED
        session.record.append("gate", outcome, summary(verdict), verdict=verdict)
    return verdict


def summary(verdict: Verdict) -> str:
    if verdict.passed:
        slowed = f" ({verdict.slowed_s:.0f} s of it for guarded moves)" if verdict.slowed_s >= 1 else ""
        return f"passed: {verdict.motion_s:.1f} s of motion{slowed}{_prospects(verdict.outlook)}"
    return f"refused: {'; '.join(map(str, verdict.refusals))}"


def _prospects(found: Outlook | None) -> str:
    if found is None:
        return ""
    text = f"; as expected in {round(found.confidence * found.twins)} of {found.twins} sampled twins"
    text += "" if found.consistent else " (none agrees with every measurement)"
    if corners := found.corners:
        margins = "hold" if corners.hold else "do not all hold"
        text += f"; margins {margins} at the {corners.tested} corners tried"
    return text
