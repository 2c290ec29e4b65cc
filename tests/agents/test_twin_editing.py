"""The edits that agents make to a twin, and their merge."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dworld_cli.agents.llm.prompts.prompt_builder import EMPTY
from dworld_cli.agents.llm.tools.twin_editing import copy_body, hollow_box, uncertain, with_body, without
from dworld_cli.agents.llm.tools.twin_merging import merged
from dworld_cli.checks.review import validate_twin
from dworld_cli.formats.records.twin import Pose, State, Thing
from dworld_cli.twin import distance
from dworld_cli.twin.world import World


def with_cube(twin, name, half=0.02, x=0.0):
    geom = f'<geom name="{name}" type="box" size="{half} .02 .02"/>'
    xml = f'<body name="{name}" pos="{x} 0 0"><freejoint/>{geom}</body>'
    mass = uncertain(0.1, 0.05, 0.2, "unseen", {f"body.{name}.mass": 1}, "kg")
    return with_body(twin, xml, Thing(category="cube"), {f"{name}.mass": mass})


def cubes(names):
    twin = EMPTY
    for name in names:
        twin = with_cube(twin, name)
    return twin.replace(state=State(bodies={name: Pose(pos=(i, 0, 0)) for i, name in enumerate(names)}))


NAMES = st.sets(st.sampled_from(["a", "b", "a_b", "a.b"]))


@given(NAMES, NAMES)
def test_a_removed_body_leaves_nothing_behind_and_can_be_copied_back(kept, gone):
    whole = cubes(sorted(kept | gone))
    twin = without(whole, *gone)
    assert set(validate_twin(twin, None).free) == set(twin.things) == set(twin.state.bodies) == kept - gone
    assert set(twin.parameters) == {f"{name}.mass" for name in kept - gone}
    for name in gone:
        twin = copy_body(whole, name, twin)
    validate_twin(twin, None)
    assert (twin.parameters, twin.state, twin.things) == (whole.parameters, whole.state, whole.things)


def test_a_mesh_goes_and_comes_with_its_body():
    mjcf = """<mujoco><asset><mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>
    <worldbody><body name="rock"><geom type="mesh" mesh="m"/></body></worldbody></mujoco>"""
    rock = EMPTY.replace(mjcf=mjcf, parameters={"size": uncertain(1, 0.5, 2, "", {"mesh.m.scale[0]": 1})})
    assert World(without(rock, "rock")).model.nmesh == 0 and not without(rock, "rock").parameters
    assert validate_twin(copy_body(rock, "rock", cubes("a")), None).model.nmesh == 1


@given(st.lists(st.floats(0.02, 0.3), min_size=3, max_size=3), st.sampled_from("xyz"), st.sampled_from("-+"))
def test_a_hollow_box_is_open_on_one_side_only(size, axis, sign):
    centre = np.array([0.1, -0.2, 0.3])
    xml = f'<body name="box">{hollow_box("box", centre, size, sign + axis)}</body>'
    world = World(with_body(EMPTY, xml, Thing()))
    faces = centre + np.vstack([-np.eye(3), np.eye(3)]) * (np.array(size) / 2 - 0.002)
    solid = distance.point_distances(world.model, world.posed(), world.geoms, faces).min(0) < 0
    assert np.flatnonzero(~solid).tolist() == ["xyz".index(axis) + 3 * (sign == "+")]
    inside = np.array(size) - 0.008 + 0.004 * (np.arange(3) == "xyz".index(axis))
    assert 2 * world.model.site("box_inside").size == pytest.approx(inside, abs=2e-5)


def test_separate_edits_all_arrive():
    draft = cubes("abc")
    twin, disagreements = merged(
        draft, [without(draft, "a"), with_cube(draft, "b", 0.03), with_cube(draft, "d")]
    )
    world = validate_twin(twin, None)
    assert set(world.free) == {"b", "c", "d"} and world.model.geom("b").size[0] == 0.03 and not disagreements


@given(st.lists(st.sampled_from([0.01, 0.015, 0.03, 0.04]), min_size=2, max_size=4, unique=True))
def test_sizes_that_differ_become_a_range_that_holds_them_all(halves):
    draft = cubes("a")
    twin, disagreements = merged(draft, [with_cube(draft, "a", half) for half in halves])
    size = validate_twin(twin, None).twin.parameters["geom.a.size[0]"]
    assert size.value == halves[0] and size.range[0] <= min(halves) and size.range[1] >= max(halves)
    assert size.range[1] <= max(halves) + 1e-9 and len(disagreements) == 1


def test_a_body_that_one_removes_and_another_corrects_stays_with_the_doubt():
    draft = cubes("a")
    twin, _ = merged(draft, [without(draft, "a"), with_cube(draft, "a", x=0.1), with_cube(draft, "a", x=0.2)])
    assert "whether it exists" in twin.things["a"].note and "its place (or [0.2" in twin.things["a"].note
