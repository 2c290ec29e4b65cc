"""Sense's templates for things with moving parts, against the simulator's truth."""

import numpy as np
import pytest
import workshop
from hypothesis import given
from hypothesis import strategies as st
from staging import Stage

from dworld_cli.formats.records.mechanism import JointKind
from dworld_cli.toolkit.language.mechanism_words import sought
from dworld_cli.toolkit.perception.active.viewpoints import looking_at
from dworld_cli.toolkit.perception.mapping.range_image import range_images
from dworld_cli.toolkit.perception.mechanisms import articulation, boxes


def only(survey):
    (mechanism,) = survey.mechanisms.values()
    return mechanism


def off_axis(mechanism, part, joint, true):
    """How far a hinge passes from the true one [m], and the angle between them [degrees]."""
    frame = boxes.frame_of(mechanism) @ boxes.frame_of(part)
    apart = np.cross(boxes.moved(frame, joint.pivot) - true.xanchor, true.xaxis)
    return np.linalg.norm(apart), np.degrees(np.arccos(min(abs(frame[:3, :3] @ joint.axis @ true.xaxis), 1)))


@pytest.mark.parametrize(
    ("make", "parts"),
    [
        (workshop.open_chest, [("drawer", "slide", 0), ("drawer", "slide", 0.11)]),
        (workshop.open_cupboard, [("door", "hinge", np.radians(80))]),
        (workshop.casket, [("lid", "hinge", 0)]),
        (workshop.tin, [("lid", "loose", 0)]),
        (workshop.wheel, [("knob", "hinge", 0)]),
        (workshop.wall_valve, [("knob", "hinge", 0)]),
        (workshop.bell, [("button", "slide", 0)]),
    ],
)
def test_each_kind_of_part_is_found_where_it_stands(make, parts, tmp_path):
    stage, task = workshop.staged(make, tmp_path)
    mechanism = only(workshop.surveyed(stage, task))
    assert [(part.joint.role, part.joint.kind) for part in mechanism.parts] == [each[:2] for each in parts]
    assert [part.position for part in mechanism.parts] == pytest.approx([each[2] for each in parts], rel=0.05)
    for part in (part for part in mechanism.parts if part.joint.kind is JointKind.HINGE):
        true = stage.truth.joint({"knob": "valve"}.get(part.joint.role, part.joint.role.value))
        assert np.less(off_axis(mechanism, part, part.joint, true), (0.015, 3)).all()


def test_a_thick_door_turns_about_its_back_corner(tmp_path):
    stage, task = workshop.staged(workshop.open_oven, tmp_path)
    mechanism = only(workshop.surveyed(stage, task))
    (door,) = mechanism.parts
    assert door.position == pytest.approx(np.radians(100), abs=0.04)
    assert -door.joint.panel[0][2] == pytest.approx(0.024, abs=0.007)
    assert np.less(off_axis(mechanism, door, door.joint, stage.truth.joint("door")), (0.008, 3)).all()


@pytest.mark.parametrize(
    ("scene", "joint", "seed", "value"), [("lid", "lid", 2, 0.3), ("cabinet", "door", 3, 1.2)]
)
def test_a_moved_part_shows_which_joint_it_has(scene, joint, seed, value):
    stage = Stage(scene, seed)
    mechanism = only(workshop.surveyed(stage, "open it"))
    (part,), frame = mechanism.parts, boxes.frame_of(mechanism) @ boxes.frame_of(mechanism.parts[0])
    stage.data.joint(joint).qpos[0] = value
    middle, true = stage.truth.body(joint).xipos, stage.truth.joint(joint)
    shut = boxes.moved(frame, articulation.grip_point(part))
    side = np.cross(true.xaxis, middle - true.xanchor) + 0.1 * (shut - true.xanchor)
    images = range_images([stage.look(looking_at(middle, side, 35, "", 0.3)), *stage.observe().views])
    trackers = [articulation.PartTracker(mechanism, part, each, images) for each in part.hypotheses]
    readings = [tracker.read(0, *tracker.joint.range) for tracker in trackers]
    best = int(np.argmax([seen.gain for seen in readings]))
    hinge, seen = trackers[best].with_pivot(readings[best])
    assert seen.found and seen.value == pytest.approx(value, abs=0.06)
    assert np.less(off_axis(mechanism, part, hinge, true), (0.008, 3)).all()


@pytest.mark.parametrize("scene", ["mug", "push"])
def test_a_mug_or_a_carton_is_no_mechanism_even_where_one_is_looked_for(scene):
    assert not workshop.surveyed(Stage(scene, 1), "open the drawer and turn the valve").mechanisms


@pytest.mark.parametrize(
    "task",
    [
        "toast bread",
        "pick up the mug by its handle",
        "put the red box on the cabinet",
        "put the block in the bowl and the can on the box",
        "put the pot on the stove",
        "switch on the toaster",
        "put the can close to the bowl",
    ],
)
def test_other_tasks_look_for_none(task):
    assert not sought(task).roles


corners = st.lists(st.integers(0, 6), min_size=6, max_size=6).map(
    lambda c: np.sort(np.reshape(c, (2, 3)), 0) / 10
)


@given(corners, corners)
def test_a_difference_of_boxes_holds_each_point_that_is_left_once(box, hole):
    points = (np.indices((6, 6, 6)).reshape(3, -1).T + 0.5) / 10
    counts = sum((boxes.inside(piece, points) for piece in boxes.without([box], hole)), np.zeros(len(points)))
    assert np.array_equal(counts, boxes.inside(box, points) & ~boxes.inside(hole, points))
