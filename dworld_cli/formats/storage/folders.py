"""Taking a folder for one command: choosing a new one, locking it, and giving it back."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.storage import files

LOCK = ".lock"
RECORDS = Path("records")


@contextmanager
def named_or_numbered(named: Path | None, stem: str) -> Iterator[Path]:
    """`named`, or else a new `records/STEM<N>`, which goes again if it stays empty.

    It is made at once, so that commands which start together get different numbers.
    """
    if named:
        yield named
        return
    with ExitStack() as tidying:
        if not RECORDS.exists():
            tidying.callback(remove_if_empty, RECORDS)
        with files.write_errors(RECORDS):
            RECORDS.mkdir(exist_ok=True)
        for number in itertools.count(1):
            with files.write_errors(folder := RECORDS / f"{stem}{number}"), suppress(FileExistsError):
                folder.mkdir()
                break
        tidying.callback(remove_if_empty, folder)
        yield folder


@contextmanager
def holding(
    folder: Path, busy: str = "", wait_s: float = 0.0, abandoned: Callable[[], bool] | None = None
) -> Iterator[None]:
    """Wait up to `wait_s` for the folder, unless `abandoned()`; then refuse with the message `busy`.

    The system lets go of the lock when its holder dies, and the next one clears what it half wrote.
    """
    from filelock import FileLock, Timeout

    with files.write_errors(folder):
        try:
            lock = FileLock(folder / LOCK).acquire(wait_s, cancel_check=abandoned)
        except Timeout as error:
            raise BadInput(busy or f"{folder}: another dworld command is working on it") from error
    with lock:
        for path in folder.glob(files.PARTIAL):
            path.unlink(missing_ok=True)
        yield


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def empty(folder: Path) -> None:
    """Remove all that is in it. The folder itself may be a link, a mount or somebody's current one."""
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
