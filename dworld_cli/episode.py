"""Algorithm 1: run whichever stage the journal says is next, until it says that the episode has ended.

The rules that choose the stage are in `formats/records/progress.py`, so that a shell script follows the same ones.
"""

import contextlib
from collections.abc import Callable, Iterable

from dworld_cli.formats.errors import Stopped
from dworld_cli.formats.records.journal import Entry
from dworld_cli.formats.records.outcomes import NextStage, Status
from dworld_cli.formats.records.progress import Progress
from dworld_cli.stages.execute import NotExecuted, execute
from dworld_cli.stages.gate import gate
from dworld_cli.stages.observe import observe
from dworld_cli.stages.plan import plan
from dworld_cli.stages.revise import revise
from dworld_cli.stages.sense import check, sense
from dworld_cli.stages.session import Session

STAGES: dict[NextStage, Callable[[Session], object]] = {
    NextStage.OBSERVE: observe,
    NextStage.SENSE: sense,
    NextStage.PLAN: plan,
    NextStage.REVISE: revise,
    NextStage.GATE: gate,
    NextStage.EXECUTE: execute,
    NextStage.CHECK: check,
}


def run_episode(
    session: Session,
    report: Callable[[int, Entry], None] = lambda round_number, entry: None,
    sentences: Callable[[], Iterable[str]] = tuple,
    resume: bool = False,
    starting: Callable[[int, NextStage], None] = lambda round_number, stage: None,
) -> Progress:
    """`report` gets each new entry with its round, and `starting` each stage before it runs.

    `sentences` gives what the operator has said since it was last asked.
    """
    record = session.record

    with record.writing():
        told = len(record.entries) if resume else 0
        if resume and session.situation.progress.status != Status.SUCCESS:
            observe(session)
        while True:
            state = session.situation.progress
            for index in range(told, told := len(record.entries)):
                report(state.rounds_of_entries[index], record.entries[index])
            if state.next is None:
                return state
            # In this order: a line that waits to be read is a reason to stop moving, and not to end.
            reason, said = session.stop_reason(), list(sentences())
            if said:
                for sentence in filter(None, said):
                    record.append("operator", detail=sentence)
            elif reason:
                record.append("stop", Status.STOPPED, reason)
            else:
                # A look or a check after the last chunk still belongs to its round.
                closing = state.next in (NextStage.OBSERVE, NextStage.CHECK)
                starting(max(1, state.rounds) if closing else state.round, state.next)
                try:
                    # A refusal at the last moment is in the journal, and the loop goes on from it.
                    with contextlib.suppress(NotExecuted):
                        STAGES[state.next](session)
                except Stopped as stop:
                    record.append("stop", stop.status, str(stop))
