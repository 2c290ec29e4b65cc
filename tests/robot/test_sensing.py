"""The sensor model, registration and depth filters, against errors that are known."""

from dataclasses import replace

import numpy as np
import pytest
from desks import FLOOR, SMALL, TABLE, room, studio, thing
from hypothesis import given, settings
from hypothesis import strategies as st
from staging import Stage

from dworld_cli.formats.observation import Observation
from dworld_cli.robot import cameras, geometry
from dworld_cli.robot.sensing.conditioning import conditioned
from dworld_cli.robot.sensing.table_plane import table_plane

ABOVE = studio.looking((0.1, -0.45, 0.4), (0, 0, 0))


def off_truth(stage, view, pose):
    """How far a pose puts what the camera sees of the table from where its true pose does [m]."""
    true = stage.world.rig.frame(stage.truth, stage.world.hidden.mounts[view.name])
    points = replace(view, camera_to_world=np.eye(4)).points(16).reshape(-1, 3)
    points = np.c_[points[points[:, 2] < 0.7], np.ones(np.sum(points[:, 2] < 0.7))]
    return np.median(np.linalg.norm(points @ (pose - true).T, axis=1))


def test_registration_takes_most_of_a_wrist_cameras_mounting_error_away():
    before, after, claimed = [], [], []
    for seed in range(4):
        stage = Stage("blocks", seed)
        for view in stage.observe().depth_views:
            before.append(off_truth(stage, view, cameras.calibrated_pose(view)))
            after.append(off_truth(stage, view, view.camera_to_world))
            claimed.append(view.pose_error(0.5))
    assert np.median(before) > 0.003 and np.median(after) < 0.4 * np.median(before)
    assert (np.array(after) < 1.5 * np.array(claimed)).all()


def test_a_view_without_its_fingers_keeps_the_pose_of_the_one_before():
    stage = Stage("blocks", 1)
    seen = stage.observe().depth_views[0]
    dark = replace(cameras.as_calibrated(seen), image=b"", rejected=None)
    alone, chained = (
        cameras.condition(dark, stage.robot, stage.robot.home, last) for last in (None, seen.sensor)
    )
    assert alone.sensor.position_m > 2 * chained.sensor.position_m
    assert chained.sensor.shift == pytest.approx(seen.sensor.shift, abs=0.0005)


def test_nothing_stands_on_a_bare_table_although_the_fingers_are_misread():
    for seed in range(3):
        for view in Stage("table", seed).observe().depth_views:
            raw = replace(view, robot=None, rejected=None).points()[..., 2]
            over = view.points()[..., 2] > 0.005 + view.margin(view.depth)
            over &= (np.abs(view.points()[..., :2]) < 0.35).all(-1)
            assert np.sum(raw > 0.05) > 5000 and over.sum() < 30


def test_a_thin_rod_is_no_speckle():
    rod = thing("cylinder", (0.002, 0.1), (0, 0, 0.1))
    view, labels = studio.photograph(*room(TABLE, rod), studio.VGA, ABOVE, noise=0)
    upper = (labels > 0) & (view.points()[..., 2] > 0.03)
    assert upper.sum() > 100 and np.isfinite(conditioned(view).depth[upper]).mean() > 0.75


@settings(max_examples=8)
@given(st.floats(0.002, 0.015), st.floats(-0.01, 0.01), st.floats(0, 0.01))
def test_the_tables_noise_is_measured_whatever_lies_on_it_or_behind_it(kappa, height, tilt):
    book = thing("box", (0.15, 0.12, 0.01), (0, -0.05, 0.01))
    view, _ = studio.photograph(*room(TABLE, FLOOR, book), SMALL, ABOVE, noise=0)
    depth = np.nan_to_num(view.depth)
    depth += kappa * depth**2 * np.random.default_rng(0).standard_normal(depth.shape)
    pose = geometry.matrix((0, 0, height), geometry.turn_about((tilt, 0, 0))) @ view.camera_to_world
    table = table_plane(
        replace(view, counts=np.rint(1e4 * depth).astype(np.uint32), depth_unit=1e-4, camera_to_world=pose)
    )
    assert table.kappa == pytest.approx(kappa, rel=0.25, abs=0.001)
    assert np.abs(table.points @ view.camera_to_world[2, :3] + view.origin[2]).max() < 0.002


def test_a_stored_view_keeps_its_raw_depth_beside_its_model(tmp_path):
    seen = Stage("blocks", 0).observe()
    for view, again in zip(seen.views, Observation.parse(seen.encode(), tmp_path).views, strict=True):
        assert again.sensor == view.sensor and np.array_equal(again.depth, view.depth, equal_nan=True)
    assert (seen.depth_views[0].counts[seen.depth_views[0].rejected] > 0).all()
