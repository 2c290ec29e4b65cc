"""`dworld evaluate`."""

import json

import cv2
import practice
import pytest
from running import invoked, snapshot

QUICK = "--camera", "head", "--width", 32, "--policy-option", "fps=25", "--policy-option", "chunks=4"


def evaluated(out, policy, *options, code=0):
    done = invoked(
        "evaluate", practice.record(), "--policy", policy, *QUICK, "--out", out, *options, "--json", code=code
    )
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_blind_policy_succeeds_where_nothing_has_moved_and_fails_elsewhere(tmp_path):
    still = evaluated(
        tmp_path,
        "policies:Playback",
        "--episodes",
        2,
        "--vary",
        "shift_m=0",
        "--vary",
        "turn_rad=0",
        "--videos",
        1,
    )
    assert still["success_unrefused"] == {"count": 2, "interval": pytest.approx([0.3424, 1], abs=1e-3)}
    assert cv2.VideoCapture(tmp_path / "episode-000-success.mp4").get(cv2.CAP_PROP_FRAME_COUNT) > 20
    moved = evaluated(tmp_path, "policies:Playback", "--episodes", 3, "--vary", "shift_m=0.2", "--videos", 0)
    assert moved["success"]["count"] < 2 and not [*tmp_path.glob("*.mp4")]
    runs = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert (
        len({tuple(run["start"]["block"]) for run in runs}) == 3 and cv2.imread(tmp_path / "starts.png").any()
    )


def test_it_says_what_the_gate_would_refuse(tmp_path):
    found = evaluated(tmp_path, "policies:Hammer", "--episodes", 1, "--videos", 0)
    assert (
        found["success"]["count"] == 0 and found["refused_chunks"] and "contact_force" in found["refused_by"]
    )


def test_a_users_file_is_refused_before_the_policy_is_asked(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    before = snapshot(tmp_path)
    assert "results.json: exists" in evaluated(tmp_path, "policies:not_a_number", code=2)["error"]
    assert snapshot(tmp_path) == before
