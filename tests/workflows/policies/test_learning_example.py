"""examples/learning, which needs torch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
ROOT = Path(__file__).parents[3]


@pytest.mark.slow
def test_a_policy_that_has_seen_only_the_twin_does_the_task_in_the_true_world(tmp_path):
    command = [sys.executable, "examples/learning/run.py", tmp_path, "--layouts", "0", "3"]
    said = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "succeeded in 3 of 3" in said or "succeeded in 2 of 3" in said
    assert json.loads((tmp_path / "evaluation/results.json").read_text())["success"]["count"] >= 14
