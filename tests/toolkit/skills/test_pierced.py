"""Nuts, bins with dividers and pots with handles, done by the default robot in scenes of their own."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from running import dworld_json
from staging import Stage, with_fixed_camera

from dworld_cli.formats.errors import Ungrounded
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.toolkit.language.grounding import ground
from dworld_cli.toolkit.perception.geometry.lattice import Lattice, holes, lattice_at, rectangles
from dworld_cli.toolkit.perception.mapping.range_image import range_images
from dworld_cli.twin.world import World


def body(name, x, y, yaw, rgb, boxes, free=True):
    """Each box is (x0, x1, y0, y1, z0, z1) in millimetres."""
    spans = np.reshape(boxes, (-1, 3, 2)) / 1000
    texts = [
        (" ".join(map(str, span.mean(1))), " ".join(map(str, np.ptp(span, axis=1) / 2))) for span in spans
    ]
    geoms = "".join(
        f'<geom type="box" pos="{pos}" size="{size}" rgba="{rgb} 1" density="400"/>' for pos, size in texts
    )
    return f'<body name="{name}" pos="{x} {y} 0" euler="0 0 {yaw}">{"<freejoint/>" * free}{geoms}</body>'


RED_BLOCK = body("b", -0.1, -0.14, 30, ".9 .2 .2", [(-16, 16, -16, 16, 0, 36)])


def frame(x0, x1, y0, y1, z0, z1, wall):
    sides = [(x0, x0 + wall, y0, y1), (x1 - wall, x1, y0, y1)]
    ends = [(x0 + wall, x1 - wall, y0, y0 + wall), (x0 + wall, x1 - wall, y1 - wall, y1)]
    return [(*each, z0, z1) for each in sides + ends]


def scene_of(tmp_path, *bodies):
    table = '<geom type="box" size=".6 .45 .02" pos="0 0 -.02" rgba=".75 .72 .68 1"/>'
    (tmp_path / "scene.xml").write_text(f"<mujoco><worldbody>{table}{''.join(bodies)}</worldbody></mujoco>")
    return tmp_path / "scene.xml"


def done(tmp_path, task, *bodies):
    """Where the bodies truly end up."""
    files = [
        "--scene",
        scene_of(tmp_path, *bodies),
        "--truth-out",
        tmp_path / "truth.json",
        "--out",
        tmp_path / "ep",
    ]
    assert dworld_json("episode", "--task", task, "--set", "max_rounds=8", *files)["status"] == "success"
    truth = json.loads((tmp_path / "truth.json").read_text())["bodies"]
    return {name: np.array(pose["pos"]) for name, pose in truth.items()}


def test_a_nut_goes_over_its_peg(tmp_path):
    nut = body(
        "a", -0.08, -0.06, 25, ".2 .4 .9", [*frame(-42, 42, -42, 42, 0, 24, 18), (42, 90, -14, 14, 0, 24)]
    )
    peg = body("b", 0.05, 0.1, -10, ".9 .2 .2", [(-13, 13, -13, 13, 0, 85)], free=False)
    ends = done(tmp_path, "fit the nut over the red peg", nut, peg)
    assert np.linalg.norm(ends["a"] - ends["b"]) < 0.016


def test_a_block_goes_into_the_named_compartment(tmp_path):
    walls = [*frame(-110, 110, -100, 100, 0, 50, 16), (-8, 8, -84, 84, 0, 50)]
    bin_ = body("a", 0.0, 0.08, 8, ".2 .6 .3", walls, free=False)
    x, y, z = done(tmp_path, "put the red block in the near compartment", bin_, RED_BLOCK)["b"]
    assert -0.1 < x < 0 and 0 < y < 0.16 and z < 0.02


def test_a_bin_is_followed_to_its_end_from_a_piece_of_it(tmp_path):
    walls = [*frame(-90, 90, -250, 250, 0, 50, 20), *((-70, 70, y - 10, y + 10, 0, 50) for y in (-80, 80))]
    scene = scene_of(tmp_path, body("a", 0, 0, 0, ".2 .6 .3", walls, free=False))
    stage = Stage(scene, 0, with_fixed_camera(load_robot(), (0, -0.1, 0.62), 480, 400))
    piece = np.c_[np.linspace(-0.08, 0.08, 30), np.full(30, -0.24)]
    assert len(holes(lattice_at(piece, piece, 0.05, range_images(stage.observe().views, 0)))) == 3


def test_no_compartment_is_the_far_one_of_a_bin_that_goes_on(tmp_path):
    walls = [*frame(-200, 0, -80, 80, 0, 50, 16), (-108, -92, -64, 64, 0, 50)]
    rails = [(0, 150, y, y + 16, 0, 50) for y in (-80, 64)]
    stage = Stage(
        scene_of(tmp_path, body("a", 0.05, 0.08, 0, ".2 .6 .3", walls + rails, False), RED_BLOCK), 0
    )
    task = "put the red block in the {} compartment"
    twin, _ = stage.sensed(task.format("near"))
    assert ground(task.format("near"), twin, robot=stage.robot).steps[0].cavity
    with pytest.raises(Ungrounded, match="goes on past"):
        ground(task.format("far"), twin, robot=stage.robot)


@pytest.mark.parametrize("yaw", [10, 100, 195])
def test_an_organisers_back_is_where_its_walls_are_high(tmp_path, yaw):
    across = [(x - 4, x + 4, -70, 70, 0, top) for x, top in ((-70, 40), (0, 75), (70, 110))]
    sides = [(a, a + 70, y - 4, y + 4, 0, top) for a, top in ((-70, 60), (0, 100)) for y in (-70, 70)]
    stage = Stage(
        scene_of(tmp_path, body("a", 0, 0.08, yaw, ".2 .6 .3", across + sides, False), RED_BLOCK), 0
    )
    task = "put the red block in the {} compartment of the organiser"
    twin, _ = stage.sensed(task.format("back"))
    backward = np.array([np.cos(np.radians(yaw)), np.sin(np.radians(yaw))])
    for word, sign in (("back", 1), ("front", -1)):
        cavity = ground(task.format(word), twin, robot=stage.robot).steps[0].cavity
        place = World(twin).posed().site(cavity).xpos[:2]
        assert place == pytest.approx((0, 0.08) + sign * 0.035 * backward, abs=0.008)


@pytest.mark.slow
def test_two_arms_lift_a_pot(tmp_path):
    handles = [*frame(-135, -56, -45, 45, 62, 80, 18)[:1], *frame(56, 135, -45, 45, 62, 80, 18)[1:2]]
    handles += [(x0, x0 + 57, y0, y0 + 18, 62, 80) for x0 in (-117, 60) for y0 in (-45, 27)]
    boxes = [*frame(-60, 60, -60, 60, 0, 80, 14), (-46, 46, -46, 46, 0, 8), *handles]
    assert (
        done(tmp_path, "lift the pot with both arms", body("a", 0, 0.02, 15, ".2 .4 .9", boxes))["a"][2] > 0.1
    )


@given(arrays(bool, (5, 6)))
def test_rectangles_tile_the_full_cells_and_holes_are_enclosed(full):
    lattice, covered = (
        Lattice(0.0, (np.arange(6.0) ** 1.3, np.arange(7.0)), full, 0.0),
        np.zeros(full.shape, int),
    )
    for cells in rectangles(full, lattice):
        covered[cells] += 1
    assert np.array_equal(covered, full)
    for rows, columns in holes(lattice):
        assert not full[rows, columns].any()
        assert 0 < rows.start < rows.stop < 5 and 0 < columns.start < columns.stop < 6


def test_a_labelled_can_is_one_can_and_a_shaded_face_is_no_thing_of_its_own(tmp_path):
    can = """<body pos="-.06 .08 .045"><geom type="cylinder" size=".028 .045" rgba=".9 .1 .1 1"/>
        <geom type="cylinder" size=".0283 .014" pos="0 0 .004" rgba=".1 .3 .9 1"/></body>"""
    block = body("a", -0.02, -0.1, 10, ".2 .8 .3", [(-25, 25, -25, 25, 0, 50)])
    shade = body("b", -0.02, -0.1, 10, ".04 .16 .06", [(-25.3, -25, -25, 25, 0, 49)], free=False)
    twin, _ = Stage(scene_of(tmp_path, can, block, shade), 0).sensed("pick up the can")
    assert sorted(thing.category for thing in twin.things.values()) == ["block", "can", "table"]
    assert twin.values["red_can.height"] == pytest.approx(0.09, abs=0.004)
