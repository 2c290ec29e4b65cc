"""The operator's ways in while a command runs: the yes before a motion, Ctrl-C, and lines typed meanwhile."""

import contextlib
import difflib
import os
import queue
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dworld_cli.cli.shell import say
from dworld_cli.formats.errors import BadInput, OutsideFailure, Stopped
from dworld_cli.formats.records.outcomes import Status

if TYPE_CHECKING:
    from dworld_cli.robot.control.consent import Consent
    from dworld_cli.stages.session import Session

Yes = Annotated[bool, typer.Option("--yes", help="Move a real robot without asking first; for scripts.")]
Confirm = Annotated[
    Literal["first", "each"],
    typer.Option(
        help="Preview and ask before a real robot's first chunk, or before each chunk of any robot."
    ),
]


STOP_WORDS = (
    "stop",
    "halt",
    "wait",
    "freeze",
    "pause",
    "abort",
    "cancel",
    "quit",
    "emergency",
    "estop",
    "whoa",
)
_ALSO_STOPS = re.compile(r"^(no ?)+$|\bhold (on|it|up|still)$|\bhang on$|^hold$|\b(do not|don t|dont) move$")
"""These mean something else in a longer sentence."""


def means_stop(line: str) -> bool:
    """In doubt it does: an episode can be resumed, and a motion cannot be taken back."""
    words = re.findall(r"[^\W\d_]+", line.lower())
    # A word or two is typed in a hurry.
    likeness = 0.75 if len(words) <= 2 else 1.0
    return bool(_ALSO_STOPS.search(" ".join(words))) or any(
        difflib.get_close_matches(word, STOP_WORDS, 1, likeness) for word in words
    )


def at_terminal() -> bool:
    """Only in the foreground: a script's standard input is not meant for the robot."""
    with contextlib.suppress(OSError):
        return bool(sys.stdin) and sys.stdin.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


class Operator:
    def __init__(self) -> None:
        self.stop = ""
        self.takes_sentences = False
        """Whether the command can go on after a line. If not, any line stops it."""
        self._said: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[str] | None = None
        """Not None while a question is open."""
        self._reader: threading.Thread | None = None

    def sentences(self) -> list[str]:
        """The lines typed since the last call. One that says nothing, such as a stray yes, is empty."""
        return [self._said.get() for _ in range(self._said.qsize())]

    def stop_reason(self) -> str:
        """Any line halts the motion until it has been read."""
        return self.stop or ("" if self._said.empty() else "paused for what the operator typed")

    def consent(self, yes: bool, confirm: str = "first") -> "Consent":
        from dworld_cli.robot.control.consent import Consent

        if yes and confirm == "each":
            raise BadInput("--yes never asks and --confirm each always does; give one of them")
        return Consent(self._ask if at_terminal() else None, given=yes, each=confirm == "each")

    def _ask(self, preview: str) -> bool:
        import termios

        # What was typed before the question is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        answers = self._answers = queue.SimpleQueue()
        self.listen()
        say(f"{preview}\nMove the robot? [y/N]")
        try:
            while not self.stop and self._reader and self._reader.is_alive():
                with contextlib.suppress(queue.Empty):
                    return answers.get(timeout=0.1).lower() in ("y", "yes")
            return False
        finally:
            self._answers = None

    def listen(self) -> None:
        if not self._reader and at_terminal():
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()

    def _read(self) -> None:
        # Not through sys.stdin, whose lock a thread that is still reading would hold at exit.
        with contextlib.suppress(OSError):
            while typed := os.read(sys.stdin.fileno(), 4096):
                for line in map(str.strip, typed.decode(errors="replace").splitlines()):
                    self._heard(line)

    def _heard(self, line: str) -> None:
        answers, self._answers = self._answers, None
        if answers and (line.lower() == "no" or not means_stop(line)):
            answers.put(line)
        elif self.takes_sentences and not means_stop(line):
            self._said.put("" if line.lower() in ("y", "yes") else line)
        else:
            self.stop = f"the operator typed {line or 'a line'}"
            os.kill(os.getpid(), signal.SIGINT)

    @contextlib.contextmanager
    def signals(self, at_once: Callable[[], bool] = bool) -> Iterator[None]:
        """A signal sets `stop`, so that a motion ends in order; while `at_once()`, it also raises.

        Ctrl-C is the operator's no. Being killed is a failure from outside, raised when the block is done.
        """
        killed, terminals = [], [stream for stream in (1, 2) if os.isatty(stream)]

        def interrupt(number: int, frame: FrameType | None) -> None:
            self.stop = self.stop or f"interrupted by {signal.Signals(number).name}"
            if number != signal.SIGINT:
                killed.append(number)
            # Writing to a terminal that was closed would end the command before its record is complete.
            for stream in (stream for stream in terminals if not os.isatty(stream)):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            if at_once():
                raise Stopped(Status.STOPPED, self.stop)

        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        caught = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]
        previous = {number: signal.signal(number, interrupt) for number in caught}
        try:
            self.listen()
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        if killed:
            raise OutsideFailure(f"{self.stop}; the robot is holding still")


@contextlib.contextmanager
def attending(session: "Session", operator: Operator | None = None) -> Iterator[Operator]:
    """A signal stops a running chunk and lets the record be finished; an agent is cut short at once."""
    operator = operator or Operator()
    session.stop_reason, operator.takes_sentences = operator.stop_reason, True
    with operator.signals(lambda: session.thinking):
        yield operator
