"""Execute: the only place where the robot moves. It trusts no stored verdict."""

from dworld_cli.checks.gate import freshness
from dworld_cli.checks.gate.splicing import Course
from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.checks.residuals.continuation import assess
from dworld_cli.checks.review import review
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import BadInput, OutsideFailure, Refused
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.decision import Decision
from dworld_cli.formats.records.outcomes import NextStage, StageOutcome
from dworld_cli.formats.records.reports import Execution
from dworld_cli.robot import cameras
from dworld_cli.robot.control import consent
from dworld_cli.robot.model import PERIOD
from dworld_cli.stages import gate
from dworld_cli.stages.plan import pending
from dworld_cli.stages.preview import preview
from dworld_cli.stages.session import Session
from dworld_cli.stages.splicing import PolicySplicer
from dworld_cli.stages.supervision import Guards, run_supervised


class NotExecuted(Refused):
    """The chunk no longer passes. The journal says why, and nothing has moved."""


def execute(session: Session) -> Execution:
    """Gate the pending chunk again on a fresh reading and run it. Raises `Refused` if it no longer passes."""
    record = session.record
    with record.writing():
        situation = session.situation
        if situation.progress.next is not NextStage.EXECUTE:
            last = situation.entries[-1]
            if last.outcome == StageOutcome.REFUSED:
                raise Refused(f"the chunk was {last.detail}")
            state = situation.progress
            due = f"next: {state.next}" if state.next else f"the episode has ended ({state.status})"
            raise BadInput(f"{record.folder}: no chunk has just passed the gate; {due}")
        decision, robot, settings = pending(situation), situation.machine, situation.settings
        consent.require_calibrated(session.link, robot)
        fresh, trial = _gate_again(session, situation, decision)
        if session.consent.obtain(session.link, lambda: preview(trial, fresh, record.folder / "preview.jpg")):
            # The operator may have taken minutes, and may have reached in meanwhile.
            fresh, trial = _gate_again(session, situation, decision)
        assert trial.stream and trial.rollout
        twin, chunk, stream = trial.start.world.twin, trial.chunk, trial.stream
        verdict = trial.verdict.replace(inputs=situation.hashes("twin", "observation", "decision"))
        guards, lookahead = Guards.of(session, trial, fresh), session.lookahead(decision)
        splicer = PolicySplicer(session, lookahead, Course.of(trial), guards) if lookahead else None
        record.trail.begin(len(record.entries), robot.joints, stream.ends, PERIOD)
        record.append("intent", detail=f"running {chunk.label!r}", gated=twin, verdict=verdict)

        motion, failure = run_supervised(session, guards, splicer)
        seconds = round(int(motion.ends[-1]) * PERIOD, 2)
        try:
            if failure:
                raise failure
            observation = cameras.observe(session.link, robot, situation.observation)
        except OutsideFailure as error:
            record.append("execute", StageOutcome.UNOBSERVED, str(error), seconds, motion=motion)
            raise

        executed = session.situation.executed(motion, observation)
        advanced, report = assess(executed, decision.later, fresh, robot, settings)
        report = report.replace(inputs=session.situation.hashes("gated", "decision"))
        detail = (
            f"ran {chunk.label!r} in {seconds:.1f} s; {'; '.join(report.discrepancies) or 'as predicted'}"
        )
        detail += f"; {splicer.remark}" if splicer and splicer.remark else ""
        outcome = _what_follows(decision, report, settings.feedback)
        record.append(
            "execute",
            outcome,
            detail,
            seconds,
            motion=motion,
            observation=observation,
            twin=advanced,
            execution=report,
        )
        if splicer:
            splicer.finish()
    return report


def _gate_again(session: Session, situation: Situation, decision: Decision) -> tuple[Observation, GateTrial]:
    """Select the revisions and gate the chunk from a fresh reading, so that an edited file moves nothing."""
    fresh = cameras.observe(session.link, situation.machine, situation.observation)
    if changes := freshness.changes(situation.observation, fresh, situation.machine, situation.settings):
        detail = f"refused: since the plan, {'; '.join(changes)}"
        session.record.append("execute", StageOutcome.REFUSED, detail)
        if session.situation.progress.next:
            session.record.append("observe", StageOutcome.CHANGED, "; ".join(changes), observation=fresh)
        raise NotExecuted(detail)
    _, trial = review(situation, decision, fresh)
    if not trial.verdict.passed:
        session.record.append(
            "execute", StageOutcome.REFUSED, gate.summary(trial.verdict), verdict=trial.verdict
        )
        raise NotExecuted(gate.summary(trial.verdict))
    return fresh, trial


def _what_follows(decision: Decision, report: Execution, feedback: str) -> StageOutcome:
    assert decision.chunk
    if decision.chunk.next == "reconstruct" or (decision.chunk.next == "done" and not report.stopped):
        return StageOutcome(decision.chunk.next)
    if feedback == "reconstruction" and report.discrepancies:
        return StageOutcome.RECONSTRUCT
    heeded = report.stopped if feedback == "none" else report.discrepancies
    if heeded or not decision.later:
        return StageOutcome.REPLAN
    return StageOutcome.SURVEYED if decision.chunk.surveys else StageOutcome.LISTED
