"""Twins of real camera frames."""

import cv2
import numpy as np
import pytest
from desks import score

from dworld_cli.formats.observation import Observation
from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.workflows.import_rgbd import import_rgbd


def twin_and_score(frame, scratch):
    inputs = ([frame / name] for name in ("color.jpg", "depth.png", "camera.json"))
    views = import_rgbd(scratch / frame.name, *inputs).current("observation", Observation).views
    labels = frame / "objects.png"
    twin = build_twin(views)
    return twin, score(twin, views[0], cv2.imread(labels, cv2.IMREAD_UNCHANGED) if labels.exists() else None)


@pytest.mark.slow
def test_labelled_frames_match_and_stand_still(outside, tmp_path):
    scores = [twin_and_score(frame, tmp_path)[1] for frame in sorted(outside.glob("rgbd/osd_*"))]
    assert len(scores) == 28
    assert np.mean([s["overlap_f"] for s in scores]) >= 0.96
    assert np.mean([s["found"] for s in scores]) >= 0.93
    assert np.median([s["depth_mm"] for s in scores]) <= 2
    assert sum(s["drift_mm"] <= 2 for s in scores) >= 26


@pytest.mark.parametrize(("name", "things"), [("cleargrasp_080", 6), ("cleargrasp_153", 4)])
def test_uncropped_frames_give_their_things_and_no_wall(outside, tmp_path, name, things):
    twin, result = twin_and_score(outside / "rgbd" / name, tmp_path)
    assert things <= result["objects"] <= things + 1 and result["drift_mm"] <= 2
    assert max(value for name, value in twin.values.items() if name.endswith(("length", "height"))) < 0.25


@pytest.mark.parametrize(("name", "things"), [("uoc_00", 10), ("uoc_04", 4), ("uoc_07", 5), ("m2t2_00", 9)])
def test_household_things_before_a_far_room_are_counted_to_within_one(outside, tmp_path, name, things):
    """The counts are model-labelled, from the photos."""
    twin, result = twin_and_score(outside / "rooms" / name, tmp_path)
    assert abs(len(twin.things) - 1 - things) <= 1 and result["drift_mm"] <= 2
    if name == "uoc_00":
        hollow = sorted(thing.category for thing in twin.things.values() if thing.cavities)
        assert hollow == ["bowl", "bowl", "cup", "mug"]
