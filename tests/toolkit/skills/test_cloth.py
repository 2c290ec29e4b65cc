"""Cloth through the whole loop: rays, contacts, perception, the pinch, and the paper's towel case."""

import json

import mujoco
import numpy as np
import pytest
import stagecraft
from hypothesis import given
from hypothesis import strategies as st
from staging import Stage
from towels import MIDDLE, THICKNESS, spread

from dworld_cli import api
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.observation import Intrinsics, pixel_rays
from dworld_cli.formats.records.twin import Twin
from dworld_cli.robot import geometry, rays
from dworld_cli.toolkit.perception.cloth import patches, sheets
from dworld_cli.twin.cloth import Material
from dworld_cli.twin.world import World

TASK = "pick up the towel and put it aside"


@given(st.integers(0, 999), st.floats(0.02, 0.6))
def test_rays_meet_a_crumpled_flex_where_mujoco_says_even_from_within_its_folds(seed, height):
    rng = np.random.default_rng(seed)
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><geom type="sphere" size="0.03" pos="0.02 0 0"/>
          <flexcomp name="f" type="grid" dim="2" count="6 6 1" spacing="0.05 0.05 0.05" radius="1e-7">
          <edge equality="true"/></flexcomp></worldbody></mujoco>"""
    )
    data = mujoco.MjData(model)
    data.qpos[:] = rng.normal(0, 0.03, model.nq)
    mujoco.mj_fwdKinematics(model, data)
    origin, camera = (
        np.array([0.05, 0.04, height]),
        Intrinsics(width=24, height=16, fx=20, fy=20, cx=11, cy=8),
    )
    directions = (pixel_rays(camera) * (1, -1, -1) @ geometry.turn_about(rng.normal(0, 0.4, 3))).reshape(
        -1, 3
    )
    hits = rays.cast(model, data, origin, directions)
    for direction, depth, geom in zip(directions, hits.depth, hits.geom, strict=True):
        ball = mujoco.mj_ray(model, data, origin, direction, None, True, -1, None)
        cloth = mujoco.mj_rayFlex(model, data, 0, False, False, True, False, 0, origin, direction, None)
        ball, cloth = (np.inf if each < 0 else each for each in (ball, cloth))
        assert depth == pytest.approx(min(ball, cloth), abs=1e-5)
        assert (geom == model.ngeom) == (cloth < ball)


@pytest.mark.parametrize(
    ("scene", "seed"), [*(("towel", seed) for seed in range(4)), ("laundry", 0), ("laundry", 1)]
)
def test_a_spread_towel_is_measured_to_millimetres_whatever_its_pattern_and_support(scene, seed):
    stage = Stage(scene, seed)
    (patch,) = patches.lying_patches(stage.observe().views, 0.0)
    sheet, true = sheets.lying(patch, patch.height), stage.truth.flexvert_xpos
    assert patch.flat and sheet.thickness == pytest.approx(2 * stage.model.flex_radius[0], abs=0.0015)
    believed = Material(sheet.vertices, sheet.faces, sheet.thickness)
    assert np.abs(believed.coordinates[believed.corners]) == pytest.approx(
        np.tile(believed.sides / 2, (4, 1)), abs=1e-3
    )
    assert np.abs(sheet.vertices.min(0) - true.min(0)).max() < 0.01
    assert np.abs(sheet.vertices.max(0) - true.max(0)).max() < 0.01


@pytest.mark.parametrize("scene", ["bowl", "toaster", "handover"])
def test_bowls_toasters_and_boxes_are_not_taken_for_cloth(scene):
    for seed in range(3):
        assert not patches.lying_patches(Stage(scene, seed).observe().views, 0.0)


def test_the_gate_sees_a_finger_touch_cloth(tmp_path):
    with stagecraft.begin(tmp_path, spread().mjcf, spread(), TASK) as session:
        way = stagecraft.path(session).line("left", stagecraft.down_at(*MIDDLE, 0.04))
        actions = way.line("left", stagecraft.down_at(*MIDDLE, 0.016), 0.05).wait().actions
        (refusal,) = stagecraft.gated(session, api.Chunk(actions=actions)).refusals
        assert (refusal.check, refusal.bodies) == ("undeclared_touch", ["towel"])
        assert stagecraft.gated(session, api.Chunk(actions=actions, touches=["towel"])).passed


@pytest.mark.parametrize("top", [-0.045, 0.045])
def test_table_and_thickness_planted_wrong_are_revised_as_in_table_1(tmp_path, top):
    planted = spread(thickness=THICKNESS / 1.45, top=top)
    with stagecraft.begin(tmp_path, spread().mjcf, planted, TASK, settings=stagecraft.UNGUARDED) as session:
        assert api.plan(session).chunk.label == "pinch towel"
        report = api.revise(session)
        print(report.before["depth:towel"], report.after["depth:towel"])
        assert all(ruling.accepted for ruling in report.changes)
        assert 0.05 < report.before["depth:towel"].value < 0.07
        assert report.after["depth:towel"].value <= 0.0043
        values = session.situation.latest("candidate", Twin).values
        assert values["table.height"] == pytest.approx(0, abs=0.002)
        assert values["towel.thickness"] == pytest.approx(THICKNESS, abs=0.001)


def twins(session):
    entries = session.record.entries
    return [Situation(session.record, i + 1).current for i, e in enumerate(entries) if e.stage == "sense"]


@pytest.mark.slow
def test_a_towel_that_slips_from_the_pinch_is_rewritten_and_put_aside_by_contact_alone(tmp_path):
    truth = tmp_path / "truth.json"
    with stagecraft.begin(tmp_path, spread().mjcf, spread(), TASK, truth_out=truth) as session:
        api.plan(session)
        api.gate(session)
        api.execute(session)
        # It slips from the fingers and lands a little off, while the twin has it hanging.
        world = stagecraft.true_world(session)
        world.data.qpos[: 3 * 42], world.data.qvel[:] = np.tile((0.07, 0.0, 0.0), 42), 0
        mujoco.mj_step(world.model, world.data, 300)
        world.checkpoint()
        api.observe(session)
        assert api.run_episode(session).status == "success"
        rewritten = twins(session)[1]
        robot = session.situation.machine
    assert np.mean(rewritten.state.cloths["towel"], 0)[:2] == pytest.approx(
        np.add(MIDDLE, (0.07, 0)), abs=0.01
    )
    vertices = np.array(json.loads(truth.read_text())["cloths"]["towel"])
    assert np.linalg.norm(vertices.mean(0)[:2] - MIDDLE) > 0.15 and vertices[:, 2].max() < 0.06
    for model in (world.model, World(rewritten, robot).model):
        assert (model.eq_type == mujoco.mjtEq.mjEQ_JOINT).all(), "only the fingers are tied to each other"


def test_a_towel_that_has_not_moved_is_not_confirmed(tmp_path):
    with stagecraft.begin(tmp_path, spread().mjcf, spread(), TASK) as session:
        completion = api.check(session)
    assert completion.verdict == "objection" and completion.reasons[0].startswith("away(subject=towel")
