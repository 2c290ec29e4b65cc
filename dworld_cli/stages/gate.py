"""Gate: simulate the decision's chunk in the twin with its accepted revisions."""

from dworld_cli.checks.review import gate_decision
from dworld_cli.formats.reports import Verdict
from dworld_cli.formats.twin import Twin
from dworld_cli.stages.plan import pending
from dworld_cli.stages.revise import revise
from dworld_cli.stages.session import Session


def gate(session: Session) -> Verdict:
    with session.record.writing():
        decision = pending(session.situation)
        if decision.revisions and not any(
            entry.stage == "revise" for entry in session.situation.since("plan")
        ):
            revise(session)
        situation = session.situation
        role = "candidate" if decision.revisions else "twin"
        verdict = gate_decision(situation, situation.required(role, Twin, "revise"), decision).verdict
        verdict = verdict.replace(inputs=situation.hashes(role, "observation", "decision"))
        session.record.append(
            "gate", "passed" if verdict.passed else "refused", summary(verdict), verdict=verdict
        )
    return verdict


def summary(verdict: Verdict) -> str:
    if verdict.passed:
        return f"passed: {verdict.motion_s:.1f} s of motion"
    return f"refused: {'; '.join(map(str, verdict.refusals))}"
