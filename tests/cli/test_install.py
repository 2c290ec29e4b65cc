"""The package works away from its checkout. Its dependencies are those of the running environment."""

import json
import os
import subprocess
import sys

import pytest
from running import ROOT


def run(*command, **options):
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_runs_an_episode(tmp_path, source):
    if source == "wheel":
        run("-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT)
        (package,) = (tmp_path / "dist").glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site, options = (
        tmp_path / "site",
        ["--no-deps", "--no-build-isolation", "--no-cache", "--python", sys.executable],
    )
    run("-m", "uv", "pip", "install", *options, "--target", site, package)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run("-c", "import dworld_cli.simulator.scenes as s; print(s.__file__)", **away).startswith(
        str(site)
    )
    task = "stack the red block on the green block"
    assert (
        json.loads(run(site / "bin/dworld", "episode", "--task", task, "--seed", 1, "--json", **away))[
            "status"
        ]
        == "success"
    )
