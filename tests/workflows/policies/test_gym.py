"""The environment's images, varied starts and vector forms."""

import json
from pathlib import Path

import cv2
import gymnasium
import numpy as np
import pytest
import recorded
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from stagecraft import BLOCK, POST, table

from dworld_cli import api
from dworld_cli.formats.appearance import Appearance
from dworld_cli.formats.exports.environment import Environment, Variation
from dworld_cli.formats.records.journal import Record
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.twin import distance
from dworld_cli.workflows.export import export
from dworld_cli.workflows.policies.randomisation import drawn_scene
from dworld_cli.workflows.policies.task import TaskScene

ENVIRONMENT = "dworld_cli.gym:dworld/Twin-v0"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export(Record(recorded.toast()), tmp_path_factory.mktemp("env"), "gym").path.parent


@pytest.mark.filterwarnings("error")
def test_observations_are_the_robots_images_and_repeat_with_the_seed(folder):
    with gymnasium.make(ENVIRONMENT, folder=folder, cameras=True, width=96, vary=True) as varied:
        check_env(varied.unwrapped, skip_render_check=True)
        first, second = (varied.reset(seed=seed)[0]["pixels"]["head"] for seed in (0, 1))
    assert first.shape == (54, 96, 3) and cv2.PSNR(first, second) < 30
    with gymnasium.make(ENVIRONMENT, folder=folder, cameras=True, randomise=False) as plain:
        seen = plain.reset(seed=0)[0]["pixels"]
    for view in api.Situation(Record(recorded.toast()), 1).observation.views:
        assert cv2.PSNR(seen[view.name], view.rgb) > 18


def test_a_vector_of_processes_gives_what_one_process_does(folder):
    results = []
    for mode, more in ("sync", {}), ("async", {"context": "spawn"}):
        envs = gymnasium.make_vec(
            ENVIRONMENT, 2, mode, more, folder=folder, cameras="head", width=64, vary=True
        )
        start, _ = envs.reset(seed=3)
        results.append(envs.step(start["agent_pos"])[0]["pixels"]["head"])
        envs.close()
    assert results[0].shape == (2, 36, 64, 3) and np.array_equal(*results) and not np.array_equal(*results[0])


def test_an_environment_with_no_appearance_or_cameras_of_its_own_has_images(folder, tmp_path):
    for name in ("twin.json", "robot.json"):
        (tmp_path / name).write_bytes((folder / name).read_bytes())
    fields = json.loads((folder / "environment.json").read_text())
    del fields["cameras"]
    Path(tmp_path, "environment.json").write_text(json.dumps(fields))
    with gymnasium.make(ENVIRONMENT, folder=tmp_path, cameras=["head"], width=64) as environment:
        assert environment.reset(seed=0)[0]["pixels"]["head"].std() > 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cameras": ["top"]}, "valid: head"),
        ({"vary": {"shift": 1}}, "shift"),
        ({"cameras": True, "width": 0}, "width"),
    ],
)
def test_a_wrong_option_is_named(folder, options, cause):
    with pytest.raises(api.BadInput, match=cause):
        gymnasium.make(ENVIRONMENT, folder=folder, **options)


@pytest.fixture(scope="module")
def cluttered():
    """A block with another on top, a post, and a third block at the table's edge."""
    top, edge = (BLOCK.replace('"block"', f'"{name}"') for name in ("top", "edge"))
    mjcf = table(BLOCK, POST, top.replace("-0.1 0", "-0.1 0.04"), edge.replace("-0.08 -0.1", "0.1 0.37"))
    robot, goal = load_robot("default", None), [api.predicates.On(body="edge", support="top")]
    home = robot.home.tolist()
    environment = Environment(goal=goal, belief={}, joints=home, targets=home, steps=1)
    return TaskScene(environment, api.Twin(mjcf=mjcf), robot, Appearance())


@given(st.integers(0, 999))
def test_a_varied_start_keeps_piles_together_things_apart_and_all_on_the_table(cluttered, seed):
    world = drawn_scene(cluttered, Variation(shift_m=0.15), np.random.default_rng(seed)).world
    data = world.posed()
    block, top, edge = (data.body(name).xpos for name in ("block", "top", "edge"))
    assert 1e-4 < np.abs(block - (-0.08, -0.1, 0)).max() <= 0.15
    assert top - block == pytest.approx([0, 0, 0.04], abs=1e-5) and edge[1] < 0.4
    assert distance.gap(world.model, data, world.geoms_of("block"), world.geoms_of("post")) > 0.028
