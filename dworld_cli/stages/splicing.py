"""Keeping the robot moving: a policy's next chunk is asked for, gated and recorded while the one before runs."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from dworld_cli.checks.gate.splicing import RUN_IN_TICKS, Course
from dworld_cli.checks.residuals.continuation import PASSING_EXCESS
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Splice
from dworld_cli.formats.records.outcomes import StageOutcome
from dworld_cli.robot.control.monitor import Leg
from dworld_cli.robot.control.streaming import Streamer
from dworld_cli.robot.model import PERIOD
from dworld_cli.stages.gate import summary
from dworld_cli.stages.session import Session

if TYPE_CHECKING:
    from dworld_cli.agents.policy.lookahead import Lookahead
    from dworld_cli.stages.supervision import Guards

T = TypeVar("T")
RESERVE = 4
"""Targets that a real-time robot still has when a chunk that is not ready is given up."""
_TIMING_TICKS = 3
"""Fingers that close this much sooner or later than in the twin are on time."""
_SWITCH_S = 5e-4
"""The longest that the gate's thread may keep the monitor's waiting."""


class PolicySplicer:
    """The monitor's `Splicer`. The policy and the gate work on a second thread, so the monitor never looks away."""

    def __init__(self, session: Session, lookahead: "Lookahead", course: Course, guards: "Guards") -> None:
        self._session, self._lookahead = session, lookahead
        self._course, self.guards = course, guards
        self._due = lookahead.due(course)
        self._next: Future[tuple[Course, Guards, int | None] | None] | None = None
        self._recording, self._over = threading.Lock(), False
        self.remark = ""
        """Why the robot came to rest, if that is neither in the journal nor what was meant."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the motion. After it, the second thread writes nothing."""
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_S)
        try:
            yield
        finally:
            sys.setswitchinterval(usual)
            with self._recording:
                self._over = True

    def finish(self) -> None:
        """Wait for an answer that is still owed, and raise the policy's failure, if there was one."""
        if self._next and not self._session.stop_reason():
            self._session.ask(self._next.result)

    def sent(self, run: Streamer, queued: int) -> None:
        if queued == self._due:
            run.snapshot()

    def holds_back(self, run: Streamer, queued: int) -> bool:
        if self._due is not None and self._next is None and run.tick >= self._due:
            self._begin(run, self._due)
        if self._due is None or queued < self._course.junction:
            return False
        while self._next and self._session.link.lockstep and not self._session.stop_reason():
            # The robot's time stands still meanwhile.
            if wait([self._next], 0.05).done:
                break
        return run.waiting > RESERVE and not (self._next and self._next.done() and self._run_in(run))

    def spliced(self, run: Streamer, queued: int) -> Leg | None:
        if self._due is None or queued < self._course.junction:
            return None
        if not (self._next and self._next.done() and self._run_in(run)):
            self.remark, self._due = "the next chunk came too late: raise the policy's lead_s", None
        elif self._next.exception() or (gated := self._next.result()) is None:
            self._due = None
        else:
            earlier, (self._course, self.guards, self._due), self._next = self.guards, gated, None
            self.guards.take_over(earlier, self._course.first)
            return Leg(self._course.stream, self._course.joints, self.guards.both)
        return None

    def _run_in(self, run: Streamer) -> bool:
        return self._due is not None and run.tick >= self._due + RUN_IN_TICKS

    def _begin(self, run: Streamer, tick: int) -> None:
        images, joints = dict(run.images), run.joints[tick]
        if missing := [name for name in self._course.trial.start.robot.profile.cameras if name not in images]:
            self.remark, self._due = f"camera {missing[0]} had no image in motion", None
        elif not self._on_course(tick, joints):
            self.remark, self._due = "the robot was not where the twin had it, and came to rest", None
        else:
            self._next = _in_background(lambda: self._gated(tick, images, joints))

    def _on_course(self, tick: int, joints: Array) -> bool:
        """As for a listed chunk: the next is gated from the twin's prediction, so that has to hold."""
        start = self._course.trial.start
        rows = np.vstack(
            [joints, self._course.joints[max(0, tick - _TIMING_TICKS) : tick + _TIMING_TICKS + 1]]
        )
        tools, closures = start.robot.tools(rows)[0], start.robot.closures(rows)
        apart = np.linalg.norm(tools[1:] - tools[0], axis=-1).min(0) / start.settings.position_m
        squeezes = np.abs(closures[0].clip(closures[1:].min(0), closures[1:].max(0)) - closures[0])
        return bool(max(apart.max(), squeezes.max() / start.settings.closure) <= PASSING_EXCESS)

    def _gated(
        self, tick: int, images: dict[str, Array], joints: Array
    ) -> "tuple[Course, Guards, int | None] | None":
        if (trial := self._lookahead.ask(self._course, tick, images, joints)) is None:
            return None
        passed = trial.verdict.passed
        with self._recording:
            if self._over:
                return None
            self._session.record.append(
                "splice",
                StageOutcome.PASSED if passed else StageOutcome.REFUSED,
                f"the chunk asked for at {tick * PERIOD:.1f} s {'' if passed else 'was '}{summary(trial.verdict)}",
                splice=Splice(tick=tick, chunk=trial.chunk),
                verdict=trial.verdict,
            )
        if not passed:
            return None
        course = self._course.then(tick, trial)
        return course, self.guards.following(trial), self._lookahead.due(course)


def _in_background(work: Callable[[], T]) -> Future[T]:
    """On a thread that does not keep the command from ending, as a pool's would."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
