"""The operator's two ways in while a command runs: Ctrl-C, and lines typed on standard input."""

import os
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

from dworld_cli.formats.errors import Stopped

if TYPE_CHECKING:
    from dworld_cli.stages.session import Session


class Operator:
    def __init__(self) -> None:
        self.stop = ""
        self._said: queue.SimpleQueue[str] = queue.SimpleQueue()

    def sentences(self) -> list[str]:
        return [self._said.get() for _ in range(self._said.qsize())]

    def listen(self) -> None:
        """Only at a terminal in the foreground: a script's standard input is not meant for the robot."""
        if sys.stdin and sys.stdin.isatty() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp():
            threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        # Not through sys.stdin, whose lock a thread that is still reading would hold at exit.
        while typed := os.read(sys.stdin.fileno(), 4096):
            for line in filter(None, map(str.strip, typed.decode(errors="replace").splitlines())):
                if line.lower().strip(".!") == "stop":
                    self.stop = "the operator typed stop"
                    os.kill(os.getpid(), signal.SIGINT)
                else:
                    self._said.put(line)


@contextmanager
def attending(session: "Session") -> Iterator[Operator]:
    """While a chunk runs, a signal stops the robot and lets the record be finished; at other times it stops at once."""
    operator = Operator()

    def interrupt(number: int, frame: FrameType | None) -> None:
        operator.stop = operator.stop or f"interrupted by {signal.Signals(number).name}"
        if session.thinking:
            raise Stopped("stopped", operator.stop)

    session.stop_reason = lambda: operator.stop
    previous = {
        number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    try:
        yield operator
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
