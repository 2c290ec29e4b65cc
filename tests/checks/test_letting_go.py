"""A twin may have a fixed part drawn into the fingers that rest on it."""

from dataclasses import replace

import pytest
from stagecraft import table
from true_twins import body, box, start_in

from dworld_cli.checks.gate.verdict import gate
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.path import Path


@pytest.fixture(scope="module")
def wedged():
    """Under a cap that the default robot's soft arm reaches."""
    start = start_in(table(body("fin", -0.1, 0.008, box((-0.03, -0.01, 0), (0.03, 0.01, 0.06)), free=False)))
    joints = poses.reach(start.robot, "left", poses.tool_pose((-0.1, 0, 0.05), (0, 1, 0)), start.targets)
    start.robot.set_closure(joints, "left", 0.75)
    qpos = start.world.qpos(joints=joints)
    start.robot.set_closure(joints, "left", 1.0)
    return replace(start, qpos=qpos, targets=joints, settings=start.settings.replace(contact_force=8))


def refusals(start, path):
    verdict = gate(start, Chunk(label="go", actions=path.actions, touches=["fin"])).verdict
    return {refusal.check for refusal in verdict.refusals}


def test_the_hand_may_let_go_of_it(wedged):
    assert refusals(wedged, Path(wedged).wait().grip("left", 0).rise("left", 0.05)) == set()


def test_the_arm_may_not_move_against_it(wedged):
    assert "contact_force" in refusals(wedged, Path(wedged).wait().shift("left", (0, 0.01, 0), 0.02))
