"""Running one of dworld's servers in the Python environment that has the user's libraries."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import dworld_cli
from dworld_cli.formats.errors import BadInput

# Takes this package alone from here, so that the other environment's own libraries are the only ones it sees.
_START = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); import dworld_cli; del sys.path[0]; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def become(python: Path | None, module: str, arguments: Sequence[str]) -> NoReturn:
    """The module takes this process over, so that signals reach it and none of dworld's memory stays."""
    interpreter, root = str(python or sys.executable), str(Path(dworld_cli.__file__).parents[1])
    try:
        os.execvp(interpreter, [interpreter, "-c", _START, root, module, *arguments])
    except OSError as error:
        raise BadInput(f"--python {interpreter}: {error.strerror}") from error
