"""A load that is welded to the hand while the fingers squeeze it."""

import re
from dataclasses import replace

import numpy as np
import pytest
from stagecraft import BLOCK, change, table
from true_twins import body, box, performed, start_in

from dworld_cli.checks import revision
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.robot import geometry
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.path import Path
from dworld_cli.twin.world import World

ASIDE_M, PALM_M = 0.004, 0.11


def attaching(start, name="block"):
    twin = revision.with_parameters(start.world.twin, [change(f"body.{name}.attached", 1)])
    return replace(start, world=World(twin, start.robot, sensing=True))


@pytest.fixture(scope="module")
def held():
    return performed(start_in(table(BLOCK)), "pick", "block")[-1].end


def in_hand(start):
    tool = poses.tool_of(start.robot, "left", start.qpos[start.world.rig.qpos])
    return np.linalg.solve(tool, poses.free_pose(start.world, start.qpos, "block"))


def moved(start, path):
    return gate(start, Chunk(actions=path.actions, may_touch=["block", "table"]))


def test_it_keeps_a_place_from_which_the_pads_would_push_it(held):
    closing = poses.tool_of(held.robot, "left", held.targets)[:3, 1]
    shift = geometry.matrix(closing * ASIDE_M, np.eye(3))
    aside = replace(held, qpos=poses.with_moved(held.world, held.qpos, ["block"], shift))

    def slip(start):
        end = moved(start, Path(start).shift("left", np.array([0.05, 0.05, 0.02]))).end
        return np.linalg.norm((in_hand(start) - in_hand(end))[:3, 3])

    assert slip(attaching(aside)) < ASIDE_M / 20
    assert slip(aside) > ASIDE_M / 2


def test_it_is_let_go_when_the_fingers_open_and_is_not_taken_along_by_an_open_hand(held):
    start = attaching(held)
    dropped = moved(start, Path(start).grip("left", 0.0).wait(2)).end
    lying = start_in(table(BLOCK))
    height = poses.free_pose(lying.world, lying.qpos, "block")[2, 3]
    assert poses.free_pose(dropped.world, dropped.qpos, "block")[2, 3] == pytest.approx(height, abs=0.002)

    around = moved(
        dropped, Path(dropped).shift("left", -poses.UP * (in_hand(dropped)[2, 3] - in_hand(start)[2, 3]))
    ).end
    assert np.linalg.norm(in_hand(around)[:3, 3] - in_hand(start)[:3, 3]) < 0.01
    assert "block" not in moved(around, Path(around).rise("left", 0.08)).verdict.moved


def test_one_that_is_drawn_into_the_palm_is_not_pushed_by_it(held):
    tool, twin = poses.tool_of(held.robot, "left", held.targets), held.world.twin
    palm = tool[:3, 3] - PALM_M * tool[:3, 2]
    local = np.linalg.solve(poses.free_pose(held.world, held.qpos, "block"), [*palm, 1])[:3]
    knob = f'<geom type="sphere" size="0.01" mass="0" pos="{" ".join(map(str, local))}"/>'
    mjcf = re.sub('(<body name="block"[^>]*>)', rf"\1{knob}", twin.mjcf)
    drawn = replace(held, world=World(twin.replace(mjcf=mjcf), held.robot, sensing=True))
    loose, attached = (
        moved(start, Path(start).wait()).rollout.contacts for start in (drawn, attaching(drawn))
    )
    assert attached.overlap.max() < 0.002 < 0.008 < loose.overlap.max()


def test_what_it_is_pressed_onto_counts_against_the_arm_and_the_grip_does_not(held):
    start = attaching(held)
    bottom = poses.body_box(start.world, start.world.posed(start.qpos), "block").bottom
    short, pressed = (
        moved(start, Path(start).shift("left", -poses.UP * (bottom + deeper), 0.08).wait(2))
        for deeper in (-0.004, 0.03)
    )
    assert short.verdict.passed and short.rollout.contacts.force.max() < 2
    assert "contact_force" in {refusal.check for refusal in pressed.verdict.refusals}


def test_a_body_that_has_since_been_fixed_gets_no_weld():
    shelf = body("shelf", 0, 0.1, box((-0.06, -0.06, 0), (0.06, 0.06, 0.012)), free=False)
    start = start_in(table(shelf))
    assert attaching(start, "shelf").world.model.neq == start.world.model.neq
