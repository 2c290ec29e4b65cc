"""Standard streams that are closed, full, or read by nobody."""

import os
import sys
from typing import TextIO

from dworld_cli.formats.errors import OutsideFailure


def open_missing() -> None:
    """Or the first file that a command opens would take a closed stream's place, and be printed into."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            null = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(null, True)
            setattr(sys, name, os.fdopen(null, mode))


def discard(stream: TextIO) -> None:
    """From now on, and what is buffered too, which Python would try again as it exits."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, stream.fileno())
    os.close(null)


def write_result(text: str) -> None:
    """A reader that has left, as `head` does, is no failure. A full disk is."""
    try:
        print(text, flush=True)
    except OSError as error:
        discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise OutsideFailure(f"cannot write to standard output: {error.strerror}") from error


def write_progress(text: str) -> None:
    """A line that cannot be shown must not cut an episode short."""
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        discard(sys.__stderr__ or sys.stderr)
