"""Algorithm 1 as a fold over the journal: which stage comes next, and why. Only here are outcomes interpreted."""

from dataclasses import dataclass, field

from dworld_cli.formats.records.journal import OFFLINE, Entry, Setup
from dworld_cli.formats.records.outcomes import NextStage, StageOutcome, Status

IDLE_ROUNDS = 2
_OWED = {
    StageOutcome.DONE: NextStage.CHECK,
    StageOutcome.RECONSTRUCT: NextStage.SENSE,
    StageOutcome.UNOBSERVED: NextStage.SENSE,
}


@dataclass
class Progress:
    next: NextStage | None = NextStage.OBSERVE
    """None once the episode has ended."""
    status: Status = Status.RUNNING
    reason: str = ""
    """Why that command is due, or why the episode ended."""
    round: int = 1
    chunks: int = 0
    listed: bool = False
    """Whether the next chunk is a listed one, which needs no planning call."""
    twins: int = 0
    rounds_of_entries: list[int] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)
    """The entries that refused a chunk since the last one ran."""
    disturbed: list[int] = field(default_factory=list)
    """The entries at which the scene changed, or may have, in a way that no chunk accounts for."""

    _refusals: int = 0
    _idle: int = 0
    _owed: NextStage | None = NextStage.SENSE
    """What has to happen, on the next observation, before Plan is called."""
    _replaying: bool = False
    _planned: bool = False
    _committed: bool = False
    """Whether a chunk has run that was more than a look for Sense."""

    @property
    def reconstructions(self) -> int:
        """Not counting the first twin."""
        return max(0, self.twins - 1)

    @property
    def rounds(self) -> int:
        """How many have begun: the current one counts once Plan has been called in it."""
        return self.round - (not self._planned)

    def _go(self, stage: NextStage, reason: str = "") -> None:
        self.next, self.status, self.reason = stage, Status.RUNNING, reason or self.reason

    def _close_round(self) -> None:
        self.round, self._refusals, self._planned = self.round + 1, 0, False

    def _end(self, status: Status, reason: str) -> None:
        self.next, self.status, self.reason = None, status, reason


def progress(setup: Setup, entries: list[Entry]) -> Progress:
    state = Progress()
    for index, entry in enumerate(entries):
        checking = entry.stage == "check" or (entry.stage == "observe" and state._owed is NextStage.CHECK)
        state.rounds_of_entries.append(
            max(1, state.rounds) if checking or entry.stage == "stop" else state.round
        )
        _follow(state, index, entry, setup)
    settings = setup.settings
    if setup.source != "robot" and (state.twins or setup.source == "logs"):
        state._end(Status.IMPORTED, "an imported record has no robot to move")
    elif (
        settings.feedback == "none"
        and state._committed
        and state.next in (NextStage.PLAN, NextStage.SENSE)
        and not state.listed
    ):
        state._end(Status.OPEN_LOOP, f"with feedback=none there is no second plan; last: {state.reason}")
    elif state.next is NextStage.PLAN and state.round > settings.max_rounds:
        state._end(Status.MAX_ROUNDS, f"the limit of {settings.max_rounds} rounds was reached")
    elif state.next is NextStage.SENSE and state.twins > settings.max_reconstructions:
        reason = f"the limit of {settings.max_reconstructions} reconstructions was reached"
        state._end(Status.MAX_RECONSTRUCTIONS, reason)
    return state


def _follow(state: Progress, index: int, entry: Entry, setup: Setup) -> None:
    if entry.stage in (*OFFLINE, "log"):
        return
    state.listed = False
    match entry.stage, entry.outcome:
        case "observe", StageOutcome.CHANGED:
            state.disturbed.append(index)
            state._owed = state._owed or NextStage.SENSE
            state._go(state._owed, entry.detail)
        case "observe", _:
            state._go(state._owed or NextStage.PLAN)
        case "sense", _:
            state.twins, state._owed = state.twins + 1, None
            state._go(NextStage.PLAN, "Sense wrote a new twin")
        case "plan", outcome:
            state._replaying, state._planned = outcome == StageOutcome.LISTED, True
            state._go(NextStage.REVISE if outcome == StageOutcome.REVISING else NextStage.GATE)
        case "revise", _:
            state._go(NextStage.GATE)
        case "gate", StageOutcome.PASSED:
            state._go(NextStage.EXECUTE)
        case ("gate", _) | ("execute", StageOutcome.REFUSED):
            state.refused.append(index)
            _refuse(state, entry, setup.settings.repairs)
        case "intent", _:
            # Stays so only if the command dies while the robot moves. Nobody then knows how far it got.
            state.disturbed.append(index)
            state.refused, state._owed = [], NextStage.SENSE
            state._go(NextStage.OBSERVE, "a chunk was cut off")
        case "splice", _:
            state.disturbed[-1:] = [index]
        case "execute", outcome:
            _ran(state, index, StageOutcome(outcome), entry.detail)
        case "check", StageOutcome.CONFIRMED:
            state._end(Status.SUCCESS, entry.detail)
        case "check", StageOutcome.UNCONFIRMED:
            state._end(Status.UNCONFIRMED, entry.detail)
        case "check", StageOutcome.OBJECTION if setup.settings.feedback == "reconstruction":
            state._owed = NextStage.SENSE
            state._go(NextStage.SENSE, entry.detail)
        case "check", _:
            state._owed = None
            state._go(NextStage.PLAN, entry.detail)
        case "operator", _:
            state.disturbed.append(index)
            state._owed = NextStage.SENSE
            state._go(NextStage.OBSERVE, f"the operator said: {entry.detail}")
        case "stop", status:
            state._end(Status(status), entry.detail)


def _ran(state: Progress, index: int, outcome: StageOutcome, detail: str) -> None:
    if outcome is StageOutcome.UNOBSERVED:
        state.disturbed.append(index)
    elif state.disturbed[-1:] == [index - 1]:
        # Its intent was not cut off after all.
        state.disturbed.pop()
    state._close_round()
    state.chunks, state._idle, state._owed = state.chunks + 1, 0, _OWED.get(outcome)
    state.listed = outcome in (StageOutcome.LISTED, StageOutcome.SURVEYED)
    state._committed |= outcome not in (StageOutcome.RECONSTRUCT, StageOutcome.SURVEYED)
    unseen = outcome in (StageOutcome.DONE, StageOutcome.UNOBSERVED)
    state._go(NextStage.OBSERVE if unseen else state._owed or NextStage.PLAN, detail)


def _refuse(state: Progress, entry: Entry, repairs: int) -> None:
    """A refused listed chunk only calls Plan; a refused plan uses up one of the round's repairs."""
    state._refusals += not state._replaying
    state._go(NextStage.PLAN, entry.detail)
    if state._refusals > repairs:
        state._close_round()
        state._idle += 1
        if state._idle >= IDLE_ROUNDS:
            state._end(
                Status.STALLED, f"{IDLE_ROUNDS} rounds in a row executed nothing; last: {entry.detail}"
            )
