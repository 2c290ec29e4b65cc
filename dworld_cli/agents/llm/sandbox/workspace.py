"""Reading what an agent wrote, as data, and never through a link that leaves its workspace."""

import os
from pathlib import Path

from dworld_cli.formats import limits
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.storage import files


def read(workspace: Path, name: str, limit: int = limits.JSON_BYTES, within: Path | None = None) -> bytes:
    """The file `name`, relative to the workspace. It must lie in `within`, by default the workspace.

    No command runs while the harness reads, so the path cannot change between the check and the read.
    """
    if "\0" in name:
        raise BadInput("a file's name cannot hold a NUL character")
    path = Path(os.path.realpath(workspace / name))
    if not path.is_relative_to((within or workspace).resolve()):
        raise BadInput(f"{name}: lies outside your workspace")
    try:
        return files.read_bytes(path, limit)
    except BadInput as error:
        present = ", ".join(sorted(child.name for child in workspace.iterdir())[:40]) or "nothing"
        raise BadInput(f"{str(error).replace(str(path), name)}. Your workspace holds: {present}") from error
