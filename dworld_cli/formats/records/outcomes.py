"""The words of the journal that decide what happens next. Files and `--json` hold their values."""

from enum import StrEnum, auto


class StageOutcome(StrEnum):
    NONE = ""
    CHANGED = auto()
    """observe: the scene or the robot is not as it was."""
    PLANNED = auto()
    REVISING = auto()
    """plan: the decision has revisions."""
    LISTED = auto()
    """plan: a listed chunk, with no planning call. execute: one may follow."""
    SURVEYED = auto()
    """execute: the same, after a chunk that only looked at the way ahead."""
    PASSED = auto()
    REFUSED = auto()
    """gate and splice; and execute, which then has moved nothing."""
    DONE = auto()
    REPLAN = auto()
    RECONSTRUCT = auto()
    """execute: what the chunk or its mismatch calls for. scan: no twin of this structure fits."""
    UNOBSERVED = auto()
    """execute: the robot moved, and nothing saw where it ended."""
    CONFIRMED = auto()
    OBJECTION = auto()
    UNSEEN = auto()
    UNCONFIRMED = auto()
    """check: Sense's verdicts, and that no view could give one."""
    CONSISTENT = auto()
    WIDENED = auto()
    """scan: twins fit within the ranges, or only within wider ones."""


class Status(StrEnum):
    """Of an episode. The outcome of a `stop` entry is one of these."""

    RUNNING = auto()
    SUCCESS = auto()
    UNCONFIRMED = auto()
    STALLED = auto()
    MAX_ROUNDS = auto()
    MAX_RECONSTRUCTIONS = auto()
    OPEN_LOOP = auto()
    IMPORTED = auto()
    STOPPED = auto()
    DECLINED = auto()
    MODEL_FAILED = auto()
    REPLAY_DIVERGED = auto()
    REQUEST_CAP = auto()
    TOKEN_CAP = auto()
    COST_CAP = auto()
    TIME_CAP = auto()


class NextStage(StrEnum):
    """As it is typed after `dworld`."""

    OBSERVE = auto()
    SENSE = auto()
    PLAN = auto()
    REVISE = auto()
    GATE = auto()
    EXECUTE = auto()
    CHECK = "sense --check"
