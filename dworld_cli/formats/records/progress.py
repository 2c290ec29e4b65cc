"""Algorithm 1 as a function of the journal: which stage comes next, and why."""

from dataclasses import dataclass, field

from dworld_cli.formats.records.journal import OFFLINE, Entry, Setup

SUCCESS = "success"
IDLE_ROUNDS = 2


@dataclass
class Progress:
    next: str | None = "observe"
    """The next command, or None once the episode has ended."""
    status: str = "running"
    reason: str = ""
    """Why that command is due, or why the episode ended."""
    round: int = 1
    chunks: int = 0
    listed: bool = False
    """Whether the next chunk is a listed one, which needs no planning call."""
    twins: int = 0
    rounds_of_entries: list[int] = field(default_factory=list)

    _refusals: int = 0
    _idle: int = 0
    _owed: str = "sense"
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

    def _go(self, command: str, reason: str = "") -> None:
        self.next, self.status, self.reason = command, "running", reason or self.reason

    def _close_round(self) -> None:
        self.round, self._refusals, self._planned = self.round + 1, 0, False

    def _end(self, status: str, reason: str) -> None:
        self.next, self.status, self.reason = None, status, reason


def progress(setup: Setup, entries: list[Entry]) -> Progress:
    state = Progress()
    for entry in entries:
        checking = entry.stage == "check" or (entry.stage == "observe" and state._owed == "sense --check")
        state.rounds_of_entries.append(
            max(1, state.rounds) if checking or entry.stage == "stop" else state.round
        )
        _follow(state, entry, setup)
    settings = setup.settings
    if setup.source != "robot" and (state.twins or setup.source == "logs"):
        state._end("imported", "an imported record has no robot to move")
    elif (
        settings.feedback == "none"
        and state._committed
        and state.next in ("plan", "sense")
        and not state.listed
    ):
        state._end("open_loop", f"with feedback=none there is no second plan; last: {state.reason}")
    elif state.next == "plan" and state.round > settings.max_rounds:
        state._end("max_rounds", f"the limit of {settings.max_rounds} rounds was reached")
    elif state.next == "sense" and state.twins > settings.max_reconstructions:
        state._end(
            "max_reconstructions", f"the limit of {settings.max_reconstructions} reconstructions was reached"
        )
    return state


def _follow(state: Progress, entry: Entry, setup: Setup) -> None:
    if entry.stage in (*OFFLINE, "log"):
        return
    state.listed = False
    match entry.stage, entry.outcome:
        case "observe", changed:
            state._owed = state._owed or ("sense" if changed else "")
            state._go(state._owed or "plan", entry.detail if changed else "")
        case "sense", _:
            state.twins, state._owed = state.twins + 1, ""
            state._go("plan", "Sense wrote a new twin")
        case "plan", kind:
            state._replaying, state._planned = kind == "listed", True
            state._go("revise" if kind == "revising" else "gate")
        case "revise", _:
            state._go("gate")
        case "gate", "passed":
            state._go("execute")
        case ("gate", _) | ("execute", "refused"):
            _refuse(state, entry, setup.settings.repairs)
        case "intent", _:
            # Stays so only if the command dies while the robot moves. Nobody then knows how far it got.
            state._owed = "sense"
            state._go("observe", "a chunk was cut off")
        case "execute", outcome:
            state._close_round()
            state.chunks, state._idle = state.chunks + 1, 0
            state._owed = {"done": "sense --check", "reconstruct": "sense", "unobserved": "sense"}.get(
                outcome, ""
            )
            state.listed = outcome == "listed"
            state._committed |= outcome != "reconstruct"
            state._go("observe" if outcome in ("done", "unobserved") else state._owed or "plan", entry.detail)
        case "check", "confirmed":
            state._end(SUCCESS, entry.detail)
        case "check", "unconfirmed":
            state._end("unconfirmed", entry.detail)
        case "check", "objection" if setup.settings.feedback == "reconstruction":
            state._owed = "sense"
            state._go("sense", entry.detail)
        case "check", _:
            state._owed = ""
            state._go("plan", entry.detail)
        case "operator", _:
            state._owed = "sense"
            state._go("observe", f"the operator said: {entry.detail}")
        case "stop", status:
            state._end(status, entry.detail)


def _refuse(state: Progress, entry: Entry, repairs: int) -> None:
    """A refused listed chunk only calls Plan; a refused plan uses up one of the round's repairs."""
    state._refusals += not state._replaying
    state._go("plan", entry.detail)
    if state._refusals > repairs:
        state._close_round()
        state._idle += 1
        if state._idle >= IDLE_ROUNDS:
            state._end("stalled", f"{IDLE_ROUNDS} rounds in a row executed nothing; last: {entry.detail}")
