"""Sense on scenes that change behind its back, and on things that are labelled, lying or leaning."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import dworld_json
from staging import Stage

from dworld_cli.checks.gate import static_scene
from dworld_cli.checks.residuals.colour_similarity import alike
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.active.viewpoints import wanted_viewpoints
from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.toolkit.perception.tracking import locate
from dworld_cli.toolkit.perception.updating import rebuild_twin

STACK = "stack the red block on the green block"


def thing(name, x, y, z, *geoms):
    return (
        f'<body name="{name}" pos="{x} {y} {z}"><freejoint/>{"".join(f"<geom {g}/>" for g in geoms)}</body>'
    )


def block(name, x, y, rgb, half_height=0.02):
    return thing(
        name, x, y, half_height, f'type="box" size=".02 .02 {half_height}" rgba="{rgb} 1" density="500"'
    )


def scene_of(tmp_path, *bodies, custom=""):
    table = '<geom type="box" size=".6 .45 .02" pos="0 0 -.02" rgba=".55 .55 .5 1"/>'
    path = tmp_path / "scene.xml"
    path.write_text(f"<mujoco><worldbody>{table}{''.join(bodies)}</worldbody>{custom}</mujoco>")
    return path


@pytest.mark.parametrize("tilt, status", [(90, "unconfirmed"), (0, "success")], ids=["lying", "upright"])
def test_a_can_that_came_and_was_knocked_over_is_no_success(tilt, status, tmp_path):
    """It waits on a ledge under the table, and is put on the table once the robot has set out."""
    ledge = '<geom type="box" size=".1 .1 .01" pos=".08 0 -.31"/>'
    shape = f'type="cylinder" size=".025 .06" euler="{tilt} 0 0" rgba=".8 .8 .1 1" condim="6" friction="1 .01 .01"'
    can = thing("can", 0.08, 0, -0.275 if tilt else -0.24, shape)
    blocks = block("a", -0.1, -0.12, ".8 .1 .1"), block("b", -0.1, 0.1, ".1 .6 .2")
    arrival = '<custom><numeric name="move:can" data="1 0 0 .301 0"/></custom>'
    scene = scene_of(tmp_path, ledge, can, *blocks, custom=arrival)
    result = dworld_json(
        "episode", "--task", STACK, "--scene", scene, "--out", tmp_path / "ep", code=int(status != "success")
    )
    assert result["status"] == status
    assert ("has come to lie" in result["reason"]) == (status != "success")


@pytest.mark.parametrize("x, y, status", [(-0.1, 0.035, "unconfirmed"), (0.15, -0.15, "success")])
def test_a_bystander_that_has_moved_counts_only_if_the_robot_passed_it(x, y, status, tmp_path):
    blocks = (
        block("a", -0.1, -0.12, ".8 .1 .1"),
        block("b", -0.1, 0.1, ".1 .6 .2"),
        block("c", x, y, ".1 .2 .8", 0.03),
    )
    scene = scene_of(tmp_path, *blocks, custom='<custom><numeric name="move:c" data="1 .08 0 0 0"/></custom>')
    result = dworld_json(
        "episode", "--task", STACK, "--scene", scene, "--out", tmp_path / "ep", code=int(status != "success")
    )
    assert result["status"] == status
    assert ("blue_block has left its place" in result["reason"]) == (status != "success")


def test_views_from_before_a_small_move_are_dropped_together():
    stage = Stage("blocks", 1001)
    room, first, second = stage.robot.profile.workspace, stage.observe().views, stage.observe().views
    assert static_scene.agreeing([first, second], room) == first + second
    stage.put("red_block", stage.truth.body("red_block").xpos + np.array([0.025, 0, 0]))
    third = stage.observe().views
    assert static_scene.agreeing([first, second, third], room) == third


def test_plain_blocks_are_measured_from_the_first_views_and_seldom_need_a_look():
    errors, looks = [], 0
    for seed in range(3, 9):
        stage = Stage("blocks", seed)
        twin = build_twin(views := stage.observe().views)
        looks += bool(wanted_viewpoints(twin, views, STACK, stage.robot.profile.workspace))
        for name in "red_block", "green_block":
            sizes = sorted(twin.values[f"{name}.{side}"] for side in ("length", "width", "height"))
            errors.append(np.abs(sizes - np.sort(2 * stage.model.geom(name).size)).max())
            assert not twin.things[name].palette
    assert np.median(errors) < 0.001 and looks <= 2


@pytest.mark.parametrize(
    "shape, sizes", [("cylinder", (".028", ".0283")), ("box", (".028 .02", ".0283 .0203"))]
)
def test_a_labelled_thing_is_found_again_and_a_plain_one_does_not_pass_for_it(shape, sizes, tmp_path):
    body = f'type="{shape}" size="{sizes[0]} .045" rgba="{{}} 1"'
    label = f'type="{shape}" size="{sizes[1]} .028" rgba=".1 .3 .9 1"'
    things = (
        thing("a", -0.06, 0.08, 0.045, body.format(".9 .1 .1"), label),
        thing("b", 2, 0, 0.045, body.format(".9 .8 .1")),
    )
    stage = Stage(scene_of(tmp_path, *things), 0)
    twin = build_twin(stage.observe().views)
    (name,) = twin.state.bodies
    assert alike(np.array(twin.things[name].palette), (0.1, 0.3, 0.9)).any()
    stage.put("a", (0.08, -0.05, 0.045))
    assert locate(twin, stage.observe().views).state.bodies[name].pos[:2] == pytest.approx(
        (0.08, -0.05), abs=0.003
    )
    stage.put("a", (2, 0, 0.045), settle=0.01)
    stage.data.qvel[:] = 0
    stage.put("b", (-0.06, 0.08, 0.045), (1, 0, 0, 0))
    assert not locate(twin, stage.observe().views).findings[name].found


def test_a_block_that_has_gone_is_not_found_in_the_lid_of_a_carton(tmp_path):
    patch = 'type="box" size=".02 .02 .002" pos="0 0 .039" rgba=".9 .1 .1 1"'
    carton = thing("b", 0.02, 0.08, 0.04, 'type="box" size=".07 .07 .04" rgba=".1 .3 .9 1"', patch)
    stage = Stage(scene_of(tmp_path, block("a", -0.08, -0.1, ".9 .1 .1"), carton), 0)
    stage.model.geom_rgba[stage.model.body("b").geomadr[0] + 1, :3] = 0.1, 0.3, 0.9
    twin = build_twin(stage.observe().views)
    stage = Stage(scene_of(tmp_path, block("a", 2, 0, ".9 .1 .1"), carton), 0)
    assert locate(twin, stage.observe().views).findings["red_block"].verdict == "missing"


def test_a_bar_that_has_tipped_off_its_block_stays_free_and_leans():
    stage = Stage("ballast", 4)
    before, support = build_twin(stage.observe().views), stage.truth.geom("green_block")
    top = support.xpos + np.array([-0.01, 0, stage.model.geom("green_block").size[2] + 0.001])
    stage.put("red_bar", top, (1, 0, 0, 0), settle=2)
    views, rise = stage.observe().views, abs(stage.truth.body("red_bar").xmat[6])
    assert rise > 0.5
    for twin in build_twin(views), rebuild_twin(views, before):
        turn = geometry.rotation(twin.state.bodies["red_box"].quat)
        assert abs(turn[2, 0]) == pytest.approx(rise, abs=0.06)


def test_a_can_on_its_side_is_a_can(tmp_path):
    can = thing("a", 0.02, 0.05, 0.025, 'type="cylinder" size=".025 .06" euler="90 30 0" rgba=".6 .2 .7 1"')
    twin = build_twin(Stage(scene_of(tmp_path, can), 0).observe().views)
    assert [twin.values[f"purple_can.{size}"] for size in ("radius", "length")] == pytest.approx(
        [0.025, 0.12], abs=0.002
    )
    assert "purple_can" in twin.state.bodies


@given(st.tuples(*[st.floats(0.05, 0.6)] * 3), st.floats(0.4, 1.6))
def test_light_changes_no_colour_into_another(rgb, light):
    assert alike(light * np.array(rgb), rgb)
    assert not alike(light * np.array([0.8, 0.1, 0.1]), (0.1, 0.3 + rgb[1], 0.1))
