"""What opening, closing and turning mean, in twins that Sense wrote."""

import numpy as np
import pytest
import workshop

from dworld_cli.formats.errors import Ungrounded
from dworld_cli.toolkit.language.grounding import ground


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    makes = {"chest": workshop.open_chest, "tin": workshop.tin, "valve": workshop.wheel}
    staged = {name: workshop.staged(make, tmp_path_factory.mktemp(name)) for name, make in makes.items()}
    return {name: workshop.twin_of(workshop.surveyed(*pair)) for name, pair in staged.items()}


@pytest.mark.parametrize(
    ("scene", "task", "steps"),
    [
        ("chest", "pull the top drawer of the cabinet open", "open cabinet_front"),
        ("chest", "open the upper drawer and put the block inside", "open cabinet_front; insert red_block cabinet_front"),
        ("chest", "put the block in the bottom drawer and close it", "insert red_block cabinet_front2; close cabinet_front2"),
        ("chest", "open the top layer of the drawer", "open cabinet_front"),
        ("chest", "close the cabinet", "close cabinet_front; close cabinet_front2"),
        ("chest", "push the cabinet's lowest drawer shut", "close cabinet_front2"),
        ("tin", "take the lid off the box", "open box_lid"),
        ("tin", "lift the lid and put the red block in the box", "open box_lid; insert red_block box"),
        ("tin", "put the red block in the box with a lid, then put the lid back on", "insert red_block box; close box_lid"),
        ("tin", "open the box, put the red block in it and close it", "open box_lid; insert red_block box; close box_lid"),
    ],
)  # fmt: skip
def test_the_steps_are_on_the_parts(twins, scene, task, steps):
    found = ground(task, twins[scene]).steps
    assert "; ".join(" ".join(filter(None, (s.skill, s.object, s.target))) for s in found) == steps


@pytest.mark.parametrize(
    ("task", "degrees"),
    [
        ("turn the valve a quarter turn", 90),
        ("give the tap a half turn clockwise", -180),
        ("rotate the valve's handle counter-clockwise by 45 degrees", 45),
        ("turn the knob 30 degrees to the right", -30),
    ],
)
def test_a_turn_has_its_angle_and_direction(twins, task, degrees):
    (wanted,) = ground(task, twins["valve"]).goal
    assert np.degrees(wanted.min + wanted.max) / 2 == pytest.approx(degrees, abs=0.01)


def test_on_and_off_are_opposite_ways(twins):
    (on,), (off,) = (ground(f"turn {word} the stove", twins["valve"]).goal for word in ("on", "off"))
    assert off.max < -1 and on.min > 1


@pytest.mark.parametrize(
    ("scene", "task", "said"),
    [
        ("chest", "open the drawer", "could be any of"),
        ("chest", "open the cabinet", "say which"),
        ("chest", "open the block", "no drawer, door or lid"),
        ("valve", "turn the block a quarter turn", "no knob"),
    ],
)
def test_what_cannot_be_worked_is_named(twins, scene, task, said):
    with pytest.raises(Ungrounded, match=said):
        ground(task, twins[scene])
