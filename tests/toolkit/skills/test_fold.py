"""Folding a towel, laying it on and in things, and telling from the cameras whether it is folded."""

import json

import mujoco
import numpy as np
import pytest
import true_twins
from running import invoked
from sentences import Body, twin_of
from staging import Stage
from towels import spread, turned_over

from dworld_cli.agents.llm.kit import measuring
from dworld_cli.checks import predicates
from dworld_cli.formats.errors import BadInput, Ungrounded
from dworld_cli.formats.records.predicates import Inside
from dworld_cli.formats.records.twin import State
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import geometry, rays
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.simulator.scenes import linen
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language.grounding import ground
from dworld_cli.toolkit.motion.path import NoPlan
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.perception.active.viewpoints import looking_at
from dworld_cli.toolkit.perception.cloth import folds, patches, sheets, writing
from dworld_cli.twin.cloth import Material
from dworld_cli.twin.world import World


@pytest.mark.parametrize(
    "task", ["fold the towel", "fold the red cloth in half with both arms", "fold up the towel"]
)
def test_a_fold_is_asked_for_in_plain_words(task):
    grounded = ground(task, spread(), robot=load_robot())
    assert [step.skill for step in grounded.steps] == ["fold"]
    assert [(each.kind, each.body) for each in grounded.goal] == [("folded", "towel")]


@pytest.mark.parametrize(
    "task", ["fold the towel using one hand in two", "fold the towel over with the left arm"]
)
def test_two_arms_are_not_used_where_the_task_asks_for_one(task):
    with pytest.raises(BadInput, match="cannot fold towel with one arm"):
        ground(task, spread(), robot=load_robot())


def test_a_block_is_not_folded():
    with pytest.raises(Ungrounded, match="b1 is not cloth"):
        ground("fold the block", twin_of(Body("b1", "block", "red", 0, 0)))


def laid(stage, vertices):
    """Put the simulator's towel there."""
    model, rest = stage.model, mujoco.MjData(stage.model)
    mujoco.mj_fwdKinematics(model, rest)
    bodies = model.flex_vertbodyid
    address = model.jnt_qposadr[model.body_jntadr[bodies]][:, None] + np.arange(3)
    axes = rest.xmat[bodies].reshape(-1, 3, 3)
    stage.data.qpos[address] = np.einsum("vij,vi->vj", axes, vertices - rest.flexvert_xpos)


@pytest.mark.parametrize("seed", range(40, 44))
def test_no_fold_whose_edges_are_apart_passes_for_a_good_one(seed):
    stage, rng = Stage("towel", seed), np.random.default_rng(seed)
    (patch,) = patches.lying_patches(stage.observe().views, 0.0)
    sheet = sheets.lying(patch, patch.height)
    believed = Material(sheet.vertices, sheet.faces, sheet.thickness)
    flat = stage.truth.flexvert_xpos.copy()
    true = Material(flat, rays.flex_faces(stage.model, 0), 2 * stage.model.flex_radius[0])
    first, _, _, last = flat[true.corners]
    middle, along = flat.mean(0), (last - first) / np.linalg.norm(last - first)
    angle = np.arctan2(along[1], along[0])

    def folded(shift=0.0, turn=0.0):
        return turned_over(flat, middle + shift / 2 * along, angle + turn, true.thickness)

    def seen_as_folded(vertices):
        laid(stage, vertices)
        centre = vertices.mean(0)
        far = folds.viewing_distance(vertices)
        views = [
            stage.look(looking_at(centre + side, side, 8, "", far)) for side in (0.03 * along, -0.03 * along)
        ]
        seen = patches.patch_of(views, 0.0, patch.tones, vertices)
        fold = folds.measured(seen, believed)
        return bool(fold) and believed.fold_margin(fold.vertices(believed), 0.02) > 0

    assert seen_as_folded(folded()) and linen.folded(stage.model, stage.truth)
    across = angle + np.pi / 2
    for vertices in (
        flat,
        folded(rng.uniform(0.022, 0.03)),
        folded(rng.uniform(0.03, 0.08)),
        folded(turn=rng.uniform(0.12, 0.2)),
        turned_over(folded(), middle, across, 2 * true.thickness),
    ):
        assert not seen_as_folded(vertices) and not linen.folded(stage.model, stage.truth)


def start_with(twin):
    return true_twins.start_in(twin.mjcf, things=twin.things)


def test_a_folded_towel_is_not_folded_again():
    twin = spread(counts=(7, 7))
    vertices = turned_over(World(twin).cloth_rest("towel"), (-0.085, 0), 0)
    start = start_with(twin)
    state = twin.state.replace(cloths={"towel": [geometry.vec3(vertex) for vertex in vertices]})
    start.qpos[:] = start.world.qpos(state)
    with pytest.raises(NoPlan, match="does not lie spread out"):
        skills.named("fold").plan(Search(), start, skills.Step("fold", "towel"))


def test_the_kit_gives_the_corners_of_a_cloth_wherever_they_are():
    start = start_with(spread((0, 0), counts=(7, 7)))
    vertices = turned_over(start.world.cloth_rest("towel"), (0, 0), np.pi / 2)
    start.qpos[:] = start.world.qpos(State(cloths={"towel": list(map(geometry.vec3, vertices))}))
    corners, every = measuring.cloth("towel", start)
    assert every == pytest.approx(vertices, abs=1e-5) and corners[:, 1] == pytest.approx(
        [-0.08] * 4, abs=1e-3
    )
    assert sorted(corners[:, 0]) == pytest.approx([-0.07, -0.07, 0.07, 0.07], abs=1e-3)


def test_a_towel_is_laid_on_a_box_in_its_twin():
    twin = spread()
    box = true_twins.body("box", 0.0, 0.15, true_twins.box((-0.1, -0.1, 0), (0.1, 0.1, 0.04)))
    start = start_with(twin.replace(mjcf=twin.mjcf.replace("</worldbody>", f"{box}</worldbody>")))
    _, data = true_twins.at_end(true_twins.performed(start, "place", "towel", "box"))
    assert data.flexvert_xpos[:, 2].min() > 0.035
    assert np.abs(data.flexvert_xpos[:, :2] - (0, 0.15)).max() < 0.11


def test_a_towel_that_covers_a_bowl_is_not_in_it():
    bowl = twin_of(Body("bowl", "bowl", "white", 0, 0, 0.06))
    flat = World(spread((0, 0), sides=(0.24, 0.24), counts=(9, 9))).cloth_rest("towel")
    twin = writing.with_cloth(
        bowl, "towel", sheets.Sheet(flat, sheets.grid_faces(9, 9), 0.005), [(1, 0, 0)], 0.001
    )
    world = World(twin)

    def margin(vertices):
        state = twin.state.replace(cloths={"towel": [geometry.vec3(vertex) for vertex in vertices]})
        return predicates.margin(
            world, world.posed(world.qpos(state)), Inside(body="towel", container="bowl"), Settings()
        )

    over = np.linalg.norm(flat[:, :2], axis=1) < 0.07
    assert margin(flat + np.outer(over, (0, 0, 0.06))) < 0 < margin(flat * (0.2, 0.2, 1) + (0, 0, 0.01))


@pytest.mark.parametrize(
    ("scene", "task"),
    [
        ("towel", "fold the towel in half"),
        pytest.param("laundry", "put the towel in the container", marks=pytest.mark.slow),
        pytest.param(
            "laundry", "take the towel off the blue box and put it on the table", marks=pytest.mark.slow
        ),
    ],
)
def test_an_episode_is_confirmed_and_true(tmp_path, scene, task):
    options = "--scene", scene, "--seed", 2, "--out", tmp_path / "r", "--truth-out", tmp_path / "truth.json"
    invoked("episode", "--task", task, *options)
    assert json.loads((tmp_path / "truth.json").read_text())["solved"][task]
