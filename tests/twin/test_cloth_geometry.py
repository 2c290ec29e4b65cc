"""A cloth's corners, and the predicate `folded`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from towels import THICKNESS, spread, turned_over

from dworld_cli.checks import predicates
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.records.predicates import Folded
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import geometry
from dworld_cli.twin.cloth import Material
from dworld_cli.twin.world import World

WORLD = World(spread((0, 0), sides=(0.24, 0.16), counts=(13, 9)))
FLAT = WORLD.cloth_rest("towel")


def margin(vertices, body="towel"):
    state = WORLD.twin.state.replace(cloths={"towel": [geometry.vec3(vertex) for vertex in vertices]})
    return predicates.margin(WORLD, WORLD.posed(WORLD.qpos(state)), Folded(body=body), Settings())


@given(st.floats(0, 7), st.sampled_from([(0.2, 0.2), (0.14, 0.22), (0.3, 0.1)]))
def test_the_corners_are_those_of_the_cloth_however_it_is_turned(angle, sides):
    world = World(spread((0, 0), sides=sides))
    straight = Material.of(world, "towel")
    turned = Material(straight.rest @ geometry.turn_about(np.array([0, 0, angle])), straight.faces, THICKNESS)
    assert set(turned.corners) == {0, 6, 35, 41}
    assert turned.sides == pytest.approx(sorted(sides, reverse=True), abs=1e-3)
    assert np.linalg.norm(np.subtract(*turned.rest[turned.corners[:2]])) == pytest.approx(
        min(sides), abs=1e-3
    )


@given(st.integers(0, 3), st.floats(-0.04, 0.04))
def test_the_margin_is_what_the_edges_have_to_spare(quarter, shift):
    angle = quarter * np.pi / 2
    crease = shift / 2 * np.array([np.cos(angle), np.sin(angle)])
    assert margin(turned_over(FLAT, crease, angle)) == pytest.approx(0.02 - abs(shift), abs=1e-4)


HALVED = turned_over(FLAT, (0, 0), 0)
NOT_FOLDED = {
    "spread": FLAT,
    "askew": turned_over(FLAT, (0, 0), 0.15),
    "diagonally": turned_over(FLAT, (0, 0), np.pi / 4),
    "in quarters": turned_over(HALVED, (0, 0), np.pi / 2),
    "both ends to the middle": turned_over(turned_over(FLAT, (0.06, 0), 0), (-0.06, 0), np.pi),
    "a corner tucked in": np.where(FLAT[:, :1] > 0, turned_over(HALVED, (-0.1, 0.06), 0.75 * np.pi), FLAT),
    "bunched": HALVED * (0.5, 1, 1),
    "propped up": HALVED + np.outer(HALVED[:, 0] + 0.12, (0, 0, 0.5)),
}


@pytest.mark.parametrize("how", NOT_FOLDED)
def test_nothing_else_is_folded(how):
    assert margin(NOT_FOLDED[how]) < 0


def test_only_cloth_can_be_folded():
    with pytest.raises(BadInput, match="cloth 'table'"):
        margin(FLAT, "table")
