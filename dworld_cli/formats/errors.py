"""The failures that end a command with a message and an exit code, never a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dworld_cli.formats.records.outcomes import Status


class DworldError(Exception):
    exit_code = 2


class Refused(DworldError):
    """A check said no."""

    exit_code = 1


class Ungrounded(Refused):
    """The twin has nothing that a task's words could mean, or more than one thing."""


class Stopped(Refused):
    """A cap or the operator ends the episode; `status` is what the record says of it."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class BadInput(DworldError):
    """A file, option or agent's output cannot be used."""

    exit_code = 2


class OutsideFailure(DworldError):
    """The robot, a model provider, the sandbox or the disk failed."""

    exit_code = 3


def unknown(what: str, name: str, valid: Iterable[str]) -> BadInput:
    """Answer an unknown name with the valid ones."""
    return BadInput(f"unknown {what} {name!r}; valid: {', '.join(sorted(valid)) or 'none'}")


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file or agent that bad input came from in front of the message."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from error
