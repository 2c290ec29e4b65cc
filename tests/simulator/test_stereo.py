"""The stereo error model, on depth images whose truth is plain."""

import subprocess
import sys

import numpy as np
import pytest

from dworld_cli.simulator.imaging.stereo import StereoCamera, StereoErrors

SHAPE, FX = (180, 320), 400.0
SEEDS = pytest.mark.parametrize("seed", range(6))


def frames(depth, seed, unmatchable=None):
    rng = np.random.default_rng(seed)
    camera = StereoCamera(StereoErrors.drawn(rng), depth.shape, FX, rng)
    both = [camera.frame(camera.match(depth, unmatchable), rng) for _ in range(2)]
    return [np.where(frame > 0, frame, np.nan) for frame in both]


def with_square(near, far=0.5):
    depth = np.full(SHAPE, far)
    depth[50:130, 180:260] = near
    return depth


@SEEDS
def test_most_of_a_tables_error_is_the_same_in_every_frame(seed):
    table = 1 / np.linspace(1.4, 2.3, SHAPE[0])[:, None].repeat(SHAPE[1], 1)
    first, second = ((frame - table) / table**2 for frame in frames(table, seed))
    assert 0.004 < np.nanstd(first) < 0.011
    assert 0.001 < np.nanstd(first - second) / 2**0.5 < np.nanstd(first) / 2
    assert abs(np.nanmean(first)) < 0.002
    assert np.isnan(first[:, 25:]).mean() < 0.02
    assert np.isnan(first[:, :8]).all()


@SEEDS
def test_an_edge_is_fattened_and_has_pixels_between_its_two_sides(seed):
    seen = frames(with_square(0.45), seed)[0]
    assert 80 * 80 < (seen < 0.475).sum() < 86 * 86
    assert ((seen > 0.46) & (seen < 0.49)).sum() > 4 * 80


@SEEDS
def test_the_second_imager_cannot_see_the_table_left_of_a_near_thing(seed):
    right = np.abs(frames(with_square(0.15), seed)[0][60:120] - 0.5) < 0.01
    assert right[:, 155:172].mean() < 0.1
    assert right[:, 268:285].mean() > 0.95


@SEEDS
def test_what_is_too_near_gives_holes_and_wrong_readings_and_no_right_one(seed):
    seen = frames(with_square(0.05), seed)[0][55:125, 185:255]
    assert 0.05 < np.isnan(seen).mean() < 0.95
    assert np.nanmin(seen) > 0.065


@pytest.mark.parametrize("nothing", [0.0, np.inf, np.nan])
def test_nothing_gives_no_reading(nothing):
    assert np.isnan(frames(np.full(SHAPE, nothing), 0)[0]).all()


def test_it_imports_only_numpy_and_opencv():
    code = "import sys, dworld_cli.simulator.imaging.stereo; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "cv2" in loaded.split() and not {"mujoco", "pydantic", "scipy"} & set(loaded.split())
