"""The built-in Sense against the simulator's truth."""

from types import SimpleNamespace

import kitchens
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import dworld
from staging import Stage, believing, with_fixed_camera

from dworld_cli import api
from dworld_cli.agents.builtin.sense import make
from dworld_cli.checks.gate import occupancy
from dworld_cli.formats.records.reports import Physics
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.toolkit.perception.active.viewpoints import wanted_viewpoints
from dworld_cli.toolkit.perception.mapping.point_cloud import components
from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.toolkit.perception.updating import rebuild_twin
from dworld_cli.twin import distance
from dworld_cli.twin.rollout import hold_still
from dworld_cli.twin.world import World

TOAST = "toast bread"
MOUNT_ERROR_M = 0.005


def scene_file(tmp_path, *bodies):
    table = '<geom type="box" size="0.6 0.4 0.02" pos="0 0 -0.02" rgba="0.6 0.55 0.5 1"/>'
    (path := tmp_path / "scene.xml").write_text(
        f"<mujoco><worldbody>{table}{''.join(bodies)}</worldbody></mujoco>"
    )
    return path


def brick(name, half, pos, rgb, euler="0 0 20"):
    return f"""<body name="{name}" pos="{pos}" euler="{euler}"><freejoint/>
      <geom name="{name}" type="box" size="{half}" rgba="{rgb} 1"/></body>"""


def assert_sound(twin, views):
    """It stands still, nothing overlaps, and it explains the depth."""
    world = World(twin)
    data, run = world.posed(), hold_still(world, world.qpos(), 1.0)
    assert max(shift.max() for shift in run.displacements(np.arange(len(run.qpos))).values()) < 0.002
    for i, name in enumerate(names := list(twin.things)):
        for other in names[:i]:
            assert distance.gap(world.model, data, world.geoms_of(name), world.geoms_of(other)) > -0.002
    situation = SimpleNamespace(settings=api.Settings(), machine=load_robot())
    for view in views:
        seen = occupancy.with_view(occupancy.MeasuredPoints(np.zeros((0, 3)), np.zeros(0)), view, situation)
        seen = seen[(np.abs(seen.points[:, :2]) < 0.35).all(1) & (seen.points[:, 2] > 0)]
        assert len(occupancy.unexplained(world, seen)) < 4


def assert_placed(twin, stage, *names, within=0.003):
    data = World(twin).posed()
    for name in names:
        assert np.linalg.norm(data.geom(name).xpos - stage.truth.geom(name).xpos) < within, name


@pytest.mark.parametrize(
    "scene, seed", [("toaster", 0), ("toaster", 9), *((kitchens.toaster, n) for n in (1, 5, 9, 13))]
)
def test_toaster_scenes_are_measured(scene, seed, tmp_path):
    stage = Stage.of(scene, seed, tmp_path)
    twin, views = stage.sensed(TOAST)
    assert_sound(twin, views)
    errors = stage.toast_errors(twin)
    assert max(errors["slot centre"], errors["bread centre"], errors["lever top"]) < 0.003
    assert max(errors["slot width"], errors["bread thickness"]) < 0.001
    assert errors["slot yaw"] < np.radians(1)
    low, high = twin.parameters["bread.thickness"].range
    assert low < 2 * stage.model.geom("bread").size[1] < high
    low, high = twin.parameters["toaster.travel"].range
    assert low < stage.model.joint("lever").range[1] < high

    world, pose = World(twin), twin.state.bodies["bread"]
    for rise in np.linspace(0.002, 0.08, 14):
        data = world.posed(
            world.qpos(believing(twin, bread=(np.add(pose.pos, [0, 0, rise]), pose.quat)).state)
        )
        assert distance.gap(world.model, data, world.geoms_of("bread"), world.geoms_of("rack")) > -0.0005


def test_parameters_move_what_they_name():
    twin = build_twin(Stage("toaster", 4).observe().views)
    support = twin.values["toaster.support"] - 0.02
    world = World(
        twin.with_values({"toaster.support": support, "toaster.travel": 0.05, "bread.thickness": 0.024})
    )
    model, data = world.model, world.posed()
    assert data.geom("toaster_support").xpos[2] + model.geom("toaster_support").size[2] == pytest.approx(
        support, abs=3e-4
    )
    assert data.site("toaster_slot").xpos[2] - model.site("toaster_slot").size[2] == pytest.approx(
        support, abs=3e-4
    )
    assert model.joint("toaster_lever").range[1] == pytest.approx(0.05)
    assert distance.gap(model, data, world.geoms_of("bread"), world.geoms_of("rack")) > -0.0005


@pytest.mark.parametrize("seed", [1, 3, 11])
def test_other_bowls_are_containers(seed, tmp_path):
    stage = Stage.of(kitchens.bowl, seed, tmp_path)
    twin, views = stage.sensed("put the blue block in the bowl")
    assert_sound(twin, views)
    assert_placed(twin, stage, "red_block", "green_block", "blue_block")
    cavity = World(twin).posed().site(twin.things["bowl"].cavities[0])
    assert np.linalg.norm(cavity.xpos[:2] - stage.truth.body("bowl").xpos[:2]) < 0.004


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_lying_bottle_has_its_neck_at_the_right_end(seed):
    stage = Stage("bottle", seed)
    twin, _ = stage.sensed("stand the bottle up")
    data = World(twin).posed()
    neck = data.geom("green_bottle_neck0").xpos - data.geom("green_bottle").xpos
    assert neck @ stage.truth.geom("bottle").xmat.reshape(3, 3)[:, 2] > 0.04


def test_things_on_and_in_one_another_are_told_apart():
    stage = Stage("bowl", 3)
    stage.put("red_block", stage.truth.body("green_block").xpos + np.array([0.003, 0, 0.042]))
    stage.put("blue_block", stage.truth.body("bowl").xpos + np.array([0.01, 0, 0.02]))
    twin, views = stage.sensed("stack the blue block on the green block")
    assert_sound(twin, views)
    assert_placed(twin, stage, "red_block", "green_block", "blue_block", within=0.004)
    assert twin.things["bowl"].cavities


def test_touching_leaning_and_lying_things(tmp_path):
    scene = scene_file(
        tmp_path,
        brick("red_block", "0.02 0.02 0.02", "0 0.1 0.02", "0.8 0.1 0.1", "0 0 0"),
        brick("green_block", "0.02 0.02 0.02", "0.0402 0.1 0.02", "0.1 0.6 0.2", "0 0 0"),
        brick("bread", "0.05 0.045 0.007", "0.02 -0.12 0.007", "0.85 0.62 0.33"),
        brick("yellow_box", "0.03 0.05 0.008", "-0.08 -0.005 0.008", "0.9 0.8 0.1", "0 0 0"),
        brick("blue_block", "0.025 0.018 0.015", "-0.04 0 0.026", "0.1 0.2 0.8", "0 25 0"),
    )
    stage = Stage(scene, 0)
    twin, views = stage.sensed("put the blue block on the bread")
    assert_sound(twin, views)
    assert_placed(twin, stage, "red_block", "green_block", "bread", "blue_block", within=0.004)
    assert twin.values["bread.thickness"] == pytest.approx(0.014, abs=0.0015)


def test_two_slices_share_a_rack(tmp_path):
    rails = "".join(
        f'<geom type="box" size="0.05 0.003 0.02" pos="0 {y} 0.02"/>' for y in (-0.028, -0.007, 0.007, 0.028)
    )
    rack = f'<body pos="0 0.05 0">{rails}<geom type="box" size="0.055 0.04 0.003" pos="0 0 0.003"/></body>'
    slices = [
        brick(f"slice{i}", "0.045 0.006 0.05", f"0 {y} 0.056", "0.85 0.62 0.33", "0 0 0")
        for i, y in enumerate((0.0325, 0.0675))
    ]
    twin, views = Stage(scene_file(tmp_path, rack, *slices), 0).sensed("pick up a slice of bread")
    assert_sound(twin, views)
    assert sorted(thing.category for thing in twin.things.values()) == ["bread", "bread", "rack", "table"]


def test_two_rails_with_no_floor_are_a_rack_and_not_part_of_the_slice(tmp_path):
    rails = "".join(f'<geom type="box" size="0.06 0.003 0.02" pos="0 {y} 0.02"/>' for y in (-0.011, 0.011))
    bread = brick("slice", "0.047 0.007 0.047", "0.1 0.12 0.047", "0.85 0.62 0.33", "0 0 0")
    scene = scene_file(tmp_path, f'<body pos="0.1 0.12 0">{rails}</body>', bread)
    twin = build_twin(Stage(scene, 0).observe().views)
    assert sorted(twin.things) == ["bread", "rack", "table"]
    assert twin.values["bread.height"] == pytest.approx(0.094, abs=0.003)


def test_a_bare_table_has_nothing_on_it_and_earns_a_search(tmp_path):
    stage = Stage(scene_file(tmp_path), 0)
    views = stage.observe().views
    twin = build_twin(views)
    assert list(twin.things) == ["table"]
    assert all(
        "not found" in v.reason for v in wanted_viewpoints(twin, views, TOAST, stage.robot.profile.workspace)
    )


def test_one_small_fixed_camera_is_enough():
    stage = Stage("toaster", 8, with_fixed_camera(load_robot()))
    views = stage.observe().views
    twin = build_twin(views)
    assert_sound(twin, views)
    errors = stage.toast_errors(twin)
    # This camera does not see the robot, so nothing shows how far sideways it is mounted from its calibration.
    assert max(errors["slot centre"], errors["bread centre"]) < 0.002 + MOUNT_ERROR_M
    assert errors["lever top"] < 0.004 and max(errors["slot width"], errors["bread thickness"]) < 0.001


def test_a_hidden_lever_earns_a_look_and_one_that_was_seen_does_not(tmp_path):
    stage = Stage.of(kitchens.toaster, 9, tmp_path)
    views = stage.observe().views
    first = wanted_viewpoints(build_twin(views), views, TOAST, stage.robot.profile.workspace)[0]
    assert first.reason == "toaster: no lever was found"
    assert 0.2 < np.linalg.norm(np.subtract(first.pos, first.look_at)) < 0.35
    twin, views = stage.sensed(TOAST)
    assert not wanted_viewpoints(twin, views, TOAST, stage.robot.profile.workspace)


def test_a_later_twin_keeps_moves_drops_and_adds():
    stage = Stage("bowl", 3)
    blue = stage.truth.body("blue_block").xpos.copy()
    stage.put("blue_block", (0, 3, 0), settle=0)
    before = build_twin(stage.observe().views)
    mass = before.parameters["red_block.mass"].at(0.07).replace(provenance="fitted", evidence="a push")
    before = before.replace(parameters=before.parameters | {"red_block.mass": mass})
    stage.put("green_block", (1, 3, 0), settle=0)
    stage.put("red_block", stage.truth.body("bowl").xpos + np.array([0, 0, 0.01]), settle=0)
    stage.put("blue_block", blue)
    views = stage.observe().views
    after = rebuild_twin(views, before)
    assert set(after.things) == set(before.things) - {"green_block"} | {"blue_block"}
    assert not any(name.startswith("green_block") for name in after.parameters)
    assert after.parameters["red_block.mass"] == mass
    assert_placed(after, stage, "red_block", "blue_block")
    assert_sound(after, views)


def test_a_later_twin_undoes_a_support_that_the_bread_contradicts():
    stage = Stage("toaster", 4)
    before, _ = stage.sensed(TOAST)
    true = stage.insert_bread()
    wrong = before.parameters["toaster.support"].at(true - 0.02).replace(provenance="fitted")
    views = stage.observe().views
    after = rebuild_twin(views, before.replace(parameters=before.parameters | {"toaster.support": wrong}))
    assert after.state.bodies.keys() == before.state.bodies.keys()
    assert after.values["toaster.support"] == pytest.approx(true, abs=0.004)
    assert_sound(after, views)


def test_the_command_writes_a_twin_that_passes_the_physics_check(tmp_path):
    dworld("observe", tmp_path / "r", "--task", TOAST, "--seed", 4)
    dworld("sense", tmp_path / "r")
    situation = api.Session(tmp_path / "r").situation
    assert situation.latest("physics", Physics).problems == []
    assert "bread is" not in (reply := make("sense", situation.record).answer(situation, "Is the lever up?"))
    assert "toaster_lever is seen" in reply and "toaster.travel" in reply
    assert "inside(body=bread" in dworld("sense", tmp_path / "r", "--check", code=1).stdout


def test_it_stops_asking_for_a_view_that_it_does_not_get(tmp_path):
    (scene := tmp_path / "scene.xml").write_text(kitchens.toaster(np.random.default_rng(9)))
    session = api.start(tmp_path / "r", api.Options(TOAST, str(scene), 9))
    with session:
        asked = [bool(api.sense(session)[0].viewpoints) for _ in range(3)]
    assert asked == [True, True, False]


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_components_join_chains_and_part_what_is_apart(seed, count):
    rng = np.random.default_rng(seed)
    chains = [
        np.cumsum(rng.uniform(-0.004, 0.004, (40, 3)), 0) + np.array([i - 2, 0, 0]) for i in range(count)
    ]
    labels = components(np.concatenate(chains), 0.005).reshape(count, 40)
    assert (labels == labels[:, :1]).all() and len(set(labels[:, 0])) == count
