"""Perception on rendered rooms, where the true shapes are known."""

import re
from dataclasses import replace

import numpy as np
import pytest
from desks import FLOOR, SMALL, TABLE, random_frame, room, score, studio, thing
from hypothesis import given, settings
from hypothesis import strategies as st

from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.robot.geometry import rotation
from dworld_cli.toolkit.perception import clouds
from dworld_cli.toolkit.perception.active.unmodelled import unmodelled
from dworld_cli.toolkit.perception.geometry import shapes
from dworld_cli.toolkit.perception.geometry.convex import FACES, Convex
from dworld_cli.toolkit.perception.mapping.table import Table, table_frame
from dworld_cli.toolkit.perception.pipeline import build_twin
from dworld_cli.toolkit.perception.scene.writer import write_twin
from dworld_cli.toolkit.perception.segmentation.patches import Patch
from dworld_cli.twin.world import World

RED, GREEN, BLUE, YELLOW = (0.8, 0.1, 0.1), (0.1, 0.7, 0.2), (0.1, 0.2, 0.8), (0.9, 0.8, 0.1)
FRONT = studio.looking((0.1, -0.5, 0.5), (0, 0, 0))


def seen(*things, poses=(FRONT,)):
    """The twin of some things on a table, which must match the first view and stand still."""
    scene = room(TABLE, FLOOR, *things)
    frames = [studio.photograph(*scene, studio.VGA, pose) for pose in poses]
    twin = build_twin([view for view, _ in frames])
    result = score(twin, *frames[0])
    assert result["objects"] == len(things), list(twin.things)
    assert result["found"] == 1 and result["depth_mm"] < 3 and result["drift_mm"] < 2, result
    return twin


@settings(max_examples=6)
@given(st.floats(0.08, 0.16), st.floats(0.03, 0.07), st.floats(0.02, 0.15), st.floats(0, 180))
def test_a_box_is_measured_to_two_pixels_with_the_truth_in_range(length, width, height, yaw):
    twin = seen(thing("box", (length / 2, width / 2, height / 2), (0.03, 0.02, height / 2), RED, (0, 0, yaw)))
    (body,) = twin.state.bodies
    for name, truth in {"length": length, "width": width, "height": height}.items():
        size = twin.parameters.get(f"{body}.{name}") or twin.parameters[f"{body}.thickness"]
        assert size.value == pytest.approx(truth, abs=0.006) and size.range[0] < truth < size.range[1]
    assert twin.state.bodies[body].pos == pytest.approx((0.03, 0.02, 0), abs=0.003)


def test_round_things_get_their_own_shapes():
    twin = seen(
        thing("cylinder", (0.035, 0.05), (-0.15, 0, 0.05), RED),
        thing("sphere", (0.03,), (0, 0, 0.03), GREEN),
        thing("cylinder", (0.025, 0.06), (0.15, 0, 0.025), BLUE, (90, 50, 0)),
    )
    expected = {"red_can.radius": 0.035, "red_can.height": 0.1, "green_ball.radius": 0.03}
    expected |= {"blue_can.radius": 0.025, "blue_can.length": 0.12}
    assert {name: twin.values[name] for name in expected} == pytest.approx(expected, abs=0.004)


def test_flush_blocks_are_parted_by_colour():
    twin = seen(
        *(thing("box", [0.02] * 3, (0, 0, 0.02 + 0.04 * i), c) for i, c in enumerate([RED, GREEN, BLUE]))
    )
    heights = [twin.state.bodies[f"{colour}_block"].pos[2] for colour in ("red", "green", "blue")]
    assert heights == pytest.approx([0, 0.04, 0.08], abs=0.005)


def test_things_of_one_colour_are_parted_by_shape():
    seen(
        thing("box", (0.08, 0.06, 0.02), (0, 0, 0.02)),
        thing("box", (0.05, 0.03, 0.025), (0, 0, 0.065), euler=(0, 0, 30)),
        thing("cylinder", (0.03, 0.05), (0.11, 0, 0.05)),
    )


def test_a_box_cut_in_two_by_another_in_front_stays_one():
    seen(
        thing("box", (0.12, 0.02, 0.03), (0, 0.05, 0.03)),
        thing("box", (0.02, 0.02, 0.09), (0, 0, 0.09), BLUE),
    )


def test_rows_of_equal_blocks_stay_apart():
    places = [(-0.3 + 0.085 * (i % 8), -0.12 + 0.08 * (i // 8), 0.02) for i in range(16)]
    blocks = [thing("box", (0.018, 0.014, 0.02), at, euler=(0, 0, 300 * at[0])) for at in places]
    seen(*blocks, poses=[studio.looking((0.1, -0.6, 0.6), (0, 0, 0))])


def test_a_leaning_board_keeps_its_tilt():
    twin = seen(
        thing("box", (0.04, 0.06, 0.05), (0, 0, 0.05)),
        thing("box", (0.1, 0.04, 0.008), (0.088, 0, 0.074), BLUE, (0, 42, 0)),
    )
    assert np.degrees(np.arccos(rotation(twin.state.bodies["blue_box"].quat)[2, 2])) == pytest.approx(
        42, abs=3
    )


def test_containers_are_hollow_and_keep_their_contents_apart():
    twin = seen(
        thing("bowl", (0.09, 0.05, 0.06), (-0.1, 0, 0), YELLOW),
        thing("box", [0.018] * 3, (-0.1, 0.01, 0.022), BLUE),
        thing("tray", (0.08, 0.06, 0.02), (0.12, 0, 0), GREEN),
    )
    assert twin.things["yellow_bowl"].cavities and twin.things["green_bowl"].cavities
    assert twin.values["yellow_bowl.radius"] == pytest.approx(0.09, abs=0.005)
    assert twin.state.bodies["blue_block"].pos[2] < 0.01


def test_a_tilted_bowl_is_one_hollow_body():
    twin = seen(
        thing("bowl", (0.08, 0.06, 0.045), (0, 0, 0.022), RED, (0, 25, 0)),
        thing("box", (0.03, 0.05, 0.015), (-0.062, 0, 0.015), GREEN),
    )
    assert np.degrees(np.arccos(rotation(twin.state.bodies["bowl"].quat)[2, 2])) == pytest.approx(25, abs=5)


def test_a_hidden_size_gets_a_range_that_holds_the_truth_and_a_second_view_settles_it():
    box = thing("box", (0.06, 0.045, 0.12), (0, 0, 0.12))
    low, side = studio.looking((0, -0.6, 0.22), (0, 0, 0.08)), studio.looking((0.5, 0.2, 0.5), (0, 0, 0.08))
    guessed = seen(box, poses=[low]).parameters["red_box.width"]
    assert guessed.range[0] < 0.09 < guessed.range[1] and "hidden" in guessed.reason
    measured = seen(box, poses=[low, side]).parameters["red_box.width"]
    assert measured.value == pytest.approx(0.09, abs=0.004) and np.ptp(measured.range) < 0.015


def test_mass_and_friction_are_marked_as_priors():
    twin = seen(thing("box", (0.04, 0.03, 0.02), (0, 0, 0.02)))
    priors = {name for name, parameter in twin.parameters.items() if parameter.provenance == "prior"}
    assert priors >= {"red_block.mass", "red_block.friction"}
    assert not priors & {"red_block.length", "red_block.width", "red_block.height", "table.height"}


@settings(max_examples=12)
@given(st.integers(0, 10_000), st.sampled_from([0, 0.5, 1, 2]))
def test_the_table_is_chosen_among_floor_walls_and_furniture(seed, quarter_turns):
    view, _ = random_frame(seed)
    # Without the truth, and in a world that is turned anyhow.
    pose = studio.looking((3, 1, 2), (0, 0, 0), quarter_turns * np.pi / 2)
    found = table_frame([replace(view, camera_to_world=pose)], posed=False) @ pose
    assert found[2] == pytest.approx(view.camera_to_world[2], abs=0.006)


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_no_body_is_made_of_the_background(seed):
    view, labels = random_frame(seed)
    twin = build_twin([view])
    result = score(twin, view, labels)
    assert result["overlap_f"] > 0.75 and result["drift_mm"] < 2
    assert all(abs(pose.pos[0]) < 0.42 and abs(pose.pos[1]) < 0.32 for pose in twin.state.bodies.values())


def test_another_segmenter_parts_what_shape_and_colour_cannot():
    twins = [thing("box", [0.025] * 3, (x, 0, 0.025), RED) for x in (-0.025, 0.025)]
    view, labels = studio.photograph(*room(TABLE, FLOOR, *twins), studio.VGA, FRONT)

    def by_labels(image, mask):
        own = labels[:: image.stride, :: image.stride] * mask
        return [Patch(image, np.flatnonzero(own == label), whole=True) for label in np.unique(own)[1:]]

    assert len(build_twin([view]).state.bodies) == 1
    assert score(build_twin([view], segmenter=by_labels), view, labels)["found"] == 1


def test_a_thing_too_flat_for_the_depth_is_reported_and_bare_table_is_not():
    card = thing("box", (0.04, 0.025, 0.0002), (0.12, -0.05, 0.0002), BLUE)
    for things in [card], []:
        view, _ = studio.photograph(*room(TABLE, FLOOR, *things), studio.VGA, FRONT)
        lines = unmodelled(build_twin([view]), [view], by_colour=True)
        assert len(lines) == len(things)
        for line in lines:
            assert [float(x) for x in re.findall(r"-?\d\.\d+", line)] == pytest.approx(
                [0.12, -0.05], abs=0.025
            )


def test_an_empty_table_has_no_bodies():
    view, _ = studio.photograph(*room(TABLE, FLOOR), SMALL, FRONT, noise=1)
    assert list(build_twin([view]).things) == ["table"]


@pytest.mark.parametrize(
    ("make", "sizes"),
    [
        (shapes.box, {"length": 0.1, "width": 0.06, "height": 0.04}),
        (shapes.cylinder, {"radius": 0.03, "height": 0.1}),
        (shapes.lying_cylinder, {"radius": 0.03, "length": 0.1}),
        (shapes.ball, {"radius": 0.03}),
        (shapes.tray, {"length": 0.2, "width": 0.1, "height": 0.04, "floor": 0.004}),
        (lambda radius, height: shapes.container(radius, height, radius), {"radius": 0.05, "height": 0.06}),
    ],
)
def test_revising_a_dimension_gives_the_shape_of_that_size(make, sizes):
    for name, value in sizes.items():
        twins = [
            write_twin(Table(), [make(**s).replace(name="it")]) for s in (sizes, sizes | {name: 1.3 * value})
        ]
        revised, rebuilt = (
            World(twins[0].with_values({f"it.{name}": 1.3 * value})).model,
            World(twins[1]).model,
        )
        for field in ("geom_size", "geom_pos", "site_size", "site_pos"):
            assert getattr(revised, field) == pytest.approx(getattr(rebuilt, field), abs=1e-5), (name, field)


@given(
    st.sampled_from(["box", "cylinder", "ball"]),
    st.tuples(*[st.floats(0.1, 1)] * 4),
    st.sampled_from(FACES),
    st.floats(-0.03, 0.05),
)
def test_a_shape_and_its_solid_fill_the_same_space(kind, quat, face, push):
    shape = Convex(kind, rotation(quat), np.array([[0.1] * 3, [0.16] * 3])).pushed(face, push)
    assert np.abs(shape.distance(shape.solid().corners())).max() < 0.002


def test_a_point_cloud_holds_the_table_with_its_normals():
    view, _ = studio.photograph(*room(TABLE), SMALL, FRONT)
    try:
        cloud = clouds.point_cloud([view, view])
    except OutsideFailure as error:
        pytest.skip(str(error))
    assert len(cloud.points) > 1.9 * np.isfinite(view.depth).sum()
    assert np.median(np.abs(np.asarray(cloud.points)[:, 2])) < 0.002
    assert np.median(np.asarray(cloud.normals)[:, 2]) > 0.95
