"""Grasps on any shape, from any side."""

from copy import copy
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stagecraft import parameter, table
from true_twins import at_end, body, box, performed, start_in

from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.toolkit.motion import grasping
from dworld_cli.toolkit.motion.path import NoPlan
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.twin import distance

ROBOT = load_robot()


def cylinder(radius, low, high, more='density="300"'):
    return f'<geom type="cylinder" size="{radius} {(high - low) / 2}" pos="0 0 {(high + low) / 2}" {more}/>'


def best(start, name="thing"):
    return next(grasping.grasps(start, name))


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_both_pads_meet_a_body_of_random_pieces(seed):
    rng = np.random.default_rng(seed)
    halves = rng.uniform((0.01, 0.02, 0.01), (0.028, 0.06, 0.03), (3, 3))
    pieces = [
        f'<geom type="{rng.choice(["box", "cylinder"])}" size="{x} {z if i else y} {z}" pos="0 {0.04 * i} {max(y, z)}"/>'
        for i, (x, y, z) in enumerate(halves)
    ]
    start = start_in(table(body("thing", 0, 0, *pieces, yaw=rng.uniform(0, 360))), ROBOT)
    world, found = start.world, list(islice(grasping.grasps(start, "thing"), 4))
    assert found
    for grasp in found:
        across = np.mgrid[-0.006:0.006:7j, -0.006:0.01:7j].reshape(2, -1)
        for side in (-1, 1):
            pad = np.c_[across[0], np.full(49, side * grasp.width / 2), across[1]]
            points = pad @ grasp.pose[:3, :3].T + grasp.pose[:3, 3]
            gap = distance.point_distances(world.model, world.posed(), world.geoms_of("thing"), points).min()
            assert abs(gap) < 0.003


def test_a_block_is_taken_from_above_squarely_and_over_its_middle():
    grasp = best(
        start_in(table(body("thing", 0.05, 0.1, box((-0.02, -0.05, 0), (0.02, 0.05, 0.04)), yaw=30)))
    )
    assert grasp.pose[:3, 3] == pytest.approx((0.05, 0.1, 0.02), abs=0.001)
    assert abs(grasp.pose[:3, 1] @ (np.cos(np.pi / 6), 0.5, 0)) > 0.9999 and grasp.pose[2, 2] < -0.9999


def test_a_hammer_is_taken_near_its_head():
    handle, head = (
        box((-0.15, -0.01, 0), (0.1, 0.01, 0.025), 'mass="0.1"'),
        box((0.1, -0.05, 0), (0.13, 0.05, 0.025), 'mass="0.2"'),
    )
    assert best(start_in(table(body("thing", 0, 0, handle, head)))).pose[0, 3] == pytest.approx(
        0.068, abs=0.005
    )


STAVES = f'<replicate count="20" euler="0 0 18">{box((0.051, -0.009, 0), (0.055, 0.009, 0.06))}</replicate>'
HANDLE = box((-0.04, -0.006, 0.075), (0.04, 0.006, 0.09)) + box((-0.04, -0.006, 0.05), (-0.03, 0.006, 0.075))


@pytest.mark.parametrize(
    ("geoms", "width"),
    [
        ([cylinder(0.05, 0, 0.1), cylinder(0.014, 0.1, 0.15)], 0.028),
        ([cylinder(0.055, 0, 0.006), STAVES], 0.004),
        ([cylinder(0.05, 0, 0.05), HANDLE], 0.012),
    ],
    ids=["neck", "rim", "handle"],
)
def test_a_body_wider_than_the_gripper_is_lifted_by_a_part(geoms, width):
    start = start_in(table(body("thing", 0, 0, *geoms)))
    assert best(start).width == pytest.approx(width, abs=0.002)
    assert at_end(performed(start, "pick", "thing"))[1].body("thing").xpos[2] > 0.1


def test_a_body_under_a_board_is_taken_from_the_side_and_brought_out():
    cupboard = body("board", 0.1, 0, box((-0.08, -0.15, 0.2), (0.1, 0.15, 0.21)), free=False)
    start = start_in(table(cupboard, body("thing", 0.1, 0, cylinder(0.025, 0, 0.14))))
    assert best(start).pose[2, 2] > -0.6
    assert at_end(performed(start, "pick", "thing"))[1].body("thing").xpos[2] > 0.1


def test_a_body_that_fits_no_gripper_is_refused_with_that_cause():
    with pytest.raises(NoPlan, match="no grasp fits thing"):
        performed(start_in(table(body("thing", 0, 0, cylinder(0.05, 0, 0.1)))), "pick", "thing")


def test_points_that_the_twin_lacks_turn_the_hand_away():
    scene = table(body("thing", 0, 0, box((-0.02, -0.02, 0), (0.02, 0.02, 0.04))))
    closing = best(start_in(scene)).pose[:3, 1]
    points = [0.042 * closing + (0, 0, z) for z in np.arange(0.01, 0.045, 0.004)]
    assert abs(best(start_in(scene, points=points)).pose[:3, 1] @ closing) < 0.1


def test_sampled_twins_overrule_a_grasp_that_holds_only_in_the_estimate():
    """The bar's weight may lie far from its middle."""
    bar = box((-0.15, -0.01, 0), (0.15, 0.01, 0.03))
    bar += '<inertial pos="0 0 0.015" mass="0.5" diaginertia="1e-4 2e-3 2e-3"/>'
    weight = parameter(0.0, -0.1, 0.1, "prior", to={"body.thing.ipos[0]": 1})
    start = start_in(table(body("thing", 0, 0, bar)), parameters={"thing.weight": weight})
    options = [next(grasping.grasps(start, "thing", near=np.array([x, 0, 0.015]))) for x in (0.0, 0.04)]
    options = [replace(grasp, risk=1.0) for grasp in options]

    def chosen(search):
        _, trial = next(grasping.lifts(search, start, "thing", options=options))
        return next(iter(trial.chunk.actions[-1].arms.values())).pos[0]

    assert chosen(Search()) == pytest.approx(0, abs=0.002)
    assert chosen(Search(twins=lambda trial: [{"thing.weight": 0.08}])) == pytest.approx(0.04, abs=0.002)


def test_the_tool_stays_above_the_workspaces_floor():
    start, profile = start_in(table(body("thing", -0.08, -0.1, cylinder(0.02, 0, 0.04)))), ROBOT.profile
    floor = best(start).pose[2, 3] + 0.008
    raised = copy(start.robot)
    raised.profile = profile.replace(
        workspace=profile.workspace.replace(low=(*profile.workspace.low[:2], floor))
    )
    assert floor < best(start_in(start.world.twin.mjcf, raised)).pose[2, 3] < 0.04
