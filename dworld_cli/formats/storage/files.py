"""Reading and writing whole files, with errors that name the file."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput, OutsideFailure

PARTIAL = f".{'[0-9a-f]' * 32}.partial"
"""The pattern of a file that is being written. Such files are cleared away, so no user's may match."""


@contextmanager
def reading(path: Path, limit: int) -> Iterator[None]:
    """Around the reading of a regular file of at most `limit` bytes."""
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path}: not a regular file")
        limits.require(path.stat().st_size, limit, f"{path}: size in bytes")
        yield
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error


def read_bytes(path: Path, limit: int = limits.JSON_BYTES) -> bytes:
    with reading(path, limit):
        return path.read_bytes()


def read_text(path: Path, limit: int = limits.JSON_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def parse_json(text: str | bytes, source: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{source}: not valid JSON: {error}") from error


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """A path that cannot be is bad input, and a disk that fails is a failure from outside."""
    try:
        yield
    except (IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError) as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    except OSError as error:
        raise OutsideFailure(f"cannot write {path}: {error.strerror}") from error


def write_bytes(path: Path, content: bytes) -> None:
    """Write by atomic rename, so that a kill or a full disk leaves the old file or none."""
    write_all({path: content})


def write_all(contents: Mapping[Path, bytes]) -> None:
    """As `write_bytes`, and no file is replaced until all of them are on the disk."""
    partials = {path: path.parent / f".{uuid.uuid4().hex}.partial" for path in contents}
    with ExitStack() as tidying:
        for path, partial in partials.items():
            with write_errors(path):
                # A rename would put a file in the place of a device or a pipe.
                if path.exists() and not path.is_file():
                    raise BadInput(f"cannot write {path}: it is not a regular file")
                path.parent.mkdir(parents=True, exist_ok=True)
                with partial.open("wb") as file:
                    tidying.callback(partial.unlink, missing_ok=True)
                    file.write(contents[path])
                    file.flush()
                    os.fsync(file.fileno())
        for path, partial in partials.items():
            with write_errors(path):
                partial.replace(path)


def require_replaceable(path: Path, what: str, is_one: Callable[[bytes], object]) -> None:
    """Refuse a file that has anything in it but an earlier `what`. `is_one` may say no with a ValueError."""
    if path.exists() and (content := read_bytes(path, limits.ARRAY_BYTES)):
        with suppress(ValueError):
            if is_one(content):
                return
        raise BadInput(f"{path}: exists and is not {what} that dworld wrote; choose another name")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
