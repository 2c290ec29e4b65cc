"""Reading and writing whole files, with errors that name the file."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput, OutsideFailure

PARTIAL = ".*.partial"


def read_bytes(path: Path, limit: int = limits.JSON_BYTES) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path}: not a regular file")
        limits.require(path.stat().st_size, limit, f"{path}: size in bytes")
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error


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
    partial = path.parent / PARTIAL.replace("*", uuid.uuid4().hex)
    with write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
