"""A twin stands still, whatever was drawn anew around its bodies and whatever the fingers hold."""

from types import SimpleNamespace

import numpy as np
import pytest
from stagecraft import BLOCK, table
from true_twins import body, box, performed, start_in

from dworld_cli.agents.builtin import sense_hands
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception.scene.static_stability import anchored
from dworld_cli.twin import distance
from dworld_cli.twin.world import World


def test_what_has_lost_its_support_is_fixed_where_it_was_and_still_carries_its_load():
    board = body("board", 0.1, 0.1, box((-0.05, -0.05, 0), (0.05, 0.05, 0.01)), z=0.1)
    load = body("load", 0.1, 0.1, box((-0.02, -0.02, 0), (0.02, 0.02, 0.04)), z=0.11)
    loose = World(Twin(mjcf=table(board, load, BLOCK)))
    world = World(anchored(loose.twin.replace(state=loose.state(loose.qpos()))))
    assert world.free.keys() == {"load", "block"}
    assert world.posed().body("load").xpos[2] == pytest.approx(0.11, abs=0.001)


@pytest.mark.parametrize(("then", "passes"), [("reconstruct", True), ("continue", False)])
def test_a_twin_in_which_something_falls_may_always_be_rewritten(then, passes):
    start = start_in(table(BLOCK))
    start.qpos[start.world.free["block"] + 2] += 0.2
    assert gate(start, Chunk(next=then)).verdict.passed == passes


def test_a_held_body_that_is_drawn_too_thin_gets_the_width_that_the_fingers_feel():
    end = performed(start_in(table(BLOCK)), "pick", "block")[-1].end
    robot, joints = end.robot, end.qpos[end.world.rig.qpos]
    squeezing = robot.closures(end.targets) - robot.closures(joints) > end.settings.held_closure
    situation = SimpleNamespace(machine=robot, joints=joints, gripping=squeezing)
    true = end.world.twin.replace(state=end.world.state(end.qpos))
    thin = true.replace(mjcf=true.mjcf.replace('size="0.02 0.02 0.02"', 'size="0.015 0.015 0.02"'))

    def gap(twin):
        world = World(twin, robot)
        fingers = world.geoms_of(robot.arms[np.argmax(squeezing)])
        return distance.gap(
            world.model, world.posed(world.qpos(joints=joints)), world.geoms_of("block"), fingers, 1
        )

    assert gap(thin) > 0.004 and sense_hands.touched(situation, thin) == ["block"]
    assert abs(gap(sense_hands.with_felt_widths(situation, thin))) < 0.001
    assert sense_hands.with_felt_widths(situation, true).mjcf == true.mjcf
