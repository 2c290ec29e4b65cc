"""Sliding things to a place, past what stands behind them or in their way."""

import numpy as np
import pytest
from stagecraft import table
from true_twins import at_end, body, box, start_in

from dworld_cli.toolkit import skills
from dworld_cli.toolkit.motion.search import Search, holds

WALL = body("wall", 0.0, 0.2, box((-0.05, -0.01, 0), (0.05, 0.01, 0.04)), free=False)
STEP = skills.Step("push", "dish", "wall", (0.0, -0.12, 0.0), direction=(0.0, -1.0, 0.0))


def dish():
    rim = (
        f'<frame euler="0 0 {angle}">{box((0.062, -0.014, 0), (0.068, 0.014, 0.018))}</frame>'
        for angle in np.arange(0, 360, 22.5)
    )
    floor = '<geom type="cylinder" size="0.068 0.002" pos="0 0 0.002" friction="0.4"/>'
    return body(
        "dish", 0, -0.12, floor, *rim, '<site name="dish" type="cylinder" size="0.06 0.007" pos="0 0 0.011"/>'
    )


def test_a_hand_leans_to_get_behind_a_dish_that_stands_under_an_overhang():
    fence = body("fence", 0, -0.28, box((-0.3, -0.05, 0.08), (0.3, 0.07, 0.2)), free=False)
    start, push = start_in(table(dish(), fence, WALL)), skills.named("push")
    trials = push.plan(Search(), start, STEP)
    assert holds(trials[-1].end, push.goal(start.world, STEP))
    assert at_end(trials)[1].body("dish").xpos[1] > 0.05


@pytest.mark.parametrize(("x", "there"), [(0.0, True), (0.1, True), (0.13, False)])
def test_in_front_of_a_thing_is_not_diagonally_off_it(x, there):
    start = start_in(table(dish().replace('pos="0 -0.12 0"', f'pos="{x} 0.03 0"'), WALL))
    assert holds(start, skills.named("push").goal(start.world, STEP)) == there


def test_only_what_stands_on_the_way_is_cleared_and_well_off_it():
    on_it, beside = (
        body(name, x, 0.02, box((-0.02, -0.02, 0), (0.02, 0.02, 0.04)))
        for name, x in (("a", 0.0), ("b", -0.2))
    )
    (clearing,) = skills.named("push").clearings(start_in(table(dish(), on_it, beside, WALL)), STEP)
    assert (clearing.skill, clearing.object) == ("set_down", "a")
    assert abs(clearing.point[0]) > 0.068 + 0.02 and clearing.point[2] == pytest.approx(0, abs=0.002)
