"""Plan: the next listed chunk, or a planning call."""

from typing import Any

from dworld_cli.checks import outlook
from dworld_cli.checks.review import validate_decision
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.document import revalidated
from dworld_cli.formats.errors import BadInput, Stopped, naming
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.outcomes import StageOutcome, Status
from dworld_cli.stages.session import Session

MOST_CLAIMS = 2


def plan(session: Session, decision: Decision | None = None, source: object = "Plan's decision") -> Decision:
    """Record `decision`, or else the next listed chunk if it may continue, or else what the Plan agent decides."""
    with session.record.writing():
        situation = session.situation
        _require_current_twin(situation)
        listed = decision is None and situation.progress.listed
        if listed:
            last = situation.required("decision", Decision, "plan")
            decision = Decision(
                chunk=last.later[0], later=last.later[1:], goal=last.goal, reading=last.reading
            )
        if decision is None:
            decision = session.ask(lambda: session.plan.decide(situation))
        with naming(source):
            validate_decision(situation, revalidated(decision, Decision))
        _require_new(situation, decision)
        decision = decision.replace(inputs=situation.hashes("twin", "observation"))
        called = StageOutcome.REVISING if decision.revisions else StageOutcome.PLANNED
        outcome = StageOutcome.LISTED if listed else called
        drawn: dict[str, Any] = {"belief": found} if (found := outlook.behind(situation, decision)) else {}
        detail = _news_of_reading(situation, decision) + _summary(decision, listed)
        session.record.append("plan", outcome, detail, decision=decision, **drawn)
    return decision


def _require_current_twin(situation: Situation) -> None:
    """After a chunk whose end nobody saw, the twin is from before it, and nothing can be gated in it."""
    recent = situation.since("sense", "intent")
    if (
        situation.current
        and len(recent) < len(situation.since("sense"))
        and not any("twin" in e.files for e in recent)
    ):
        raise BadInput(
            f"{situation.record.folder}: a chunk was cut off; run `dworld observe` and `dworld sense` first"
        )


def _require_new(situation: Situation, decision: Decision) -> None:
    """A Plan that gives up in the same words, or answers an objection with the same claim, will do so for ever."""
    if decision.chunk is None and any(
        (before.chunk, before.notes) == (None, decision.notes) for before, _ in situation.refusals[-1:]
    ):
        raise Stopped(Status.STALLED, decision.notes or "Plan finds no chunk")
    chunks = [executed.chunk for executed in situation.history[-MOST_CLAIMS:]]
    objection = situation.objection
    idle = len(chunks) == MOST_CLAIMS and all(each.next == "done" and not each.declared for each in chunks)
    if idle and objection and objection.verdict == "objection" and decision.chunk in chunks:
        raise Stopped(
            Status.STALLED, f"Plan keeps saying that the task is done; Sense: {objection.reasons[0]}"
        )


def _news_of_reading(situation: Situation, decision: Decision) -> str:
    now, before = (reading.text if reading else "" for reading in (decision.reading, situation.reading))
    return f"read as {now!r}\n" if now and now != before else ""


def _summary(decision: Decision, listed: bool) -> str:
    if (chunk := decision.chunk) is None:
        return f"no chunk: {decision.notes}"
    kind = "listed chunk" if listed else "chunk"
    text = f"{kind} {chunk.label!r}: {len(chunk.actions)} actions, confidence {chunk.confidence:.2f}"
    return text + (f", {len(decision.later)} more listed" if decision.later and not listed else "")


def pending(situation: Situation) -> Decision:
    """The latest decision, provided that nothing has happened since that it does not know of."""
    decision = situation.required("decision", Decision, "plan")
    overtaken = any(
        entry.stage in ("intent", "observe", "sense", "operator") for entry in situation.since("plan")
    )
    if overtaken or decision.inputs != situation.hashes("twin", "observation"):
        raise BadInput(f"{situation.record.folder}: its latest decision is out of date; run `dworld plan`")
    return decision
