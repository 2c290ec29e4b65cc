"""Run the installed command as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from dworld_cli.cli.app import app

ROOT = Path(__file__).parents[2]


def dworld(*arguments, code=0, **options):
    command = [sys.executable, "-m", "dworld_cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, done.stdout + done.stderr
    return done


def dworld_json(*arguments, **options):
    return json.loads(dworld(*arguments, "--json", **options).stdout)


def snapshot(folder):
    """Every file's content, to show that a command changed nothing."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def invoked(*arguments, code=0):
    """In this process, which saves the imports."""
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def with_dworld_on_path():
    """The environment for a shell script."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
