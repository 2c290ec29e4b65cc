"""The `dworld` entry point."""

import atexit
import gc
import importlib
import os
import pkgutil
import sys

from dworld_cli.cli import commands, streams
from dworld_cli.cli.shell import app, say
from dworld_cli.formats.errors import OutsideFailure

for module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{module.name}")


def main() -> None:
    # dworld's matrices are small; BLAS threads only spin and take the cores from MuJoCo.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Collecting among the imports' objects, as they are made and again on exit, takes a fifth of a short command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    streams.open_missing()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="dworld")
    except OSError as error:
        # From the help, the version or a usage error: commands report their own.
        streams.discard(sys.stdout)
        say(f"dworld: cannot write its output: {error.strerror}")
        sys.exit(OutsideFailure.exit_code)
