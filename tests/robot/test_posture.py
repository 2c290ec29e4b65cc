"""A redundant arm has more joints than a tool's pose fixes."""

import numpy as np
import pytest
from stagecraft import table
from true_twins import start_in

from dworld_cli.formats.records.decision import Action, Target
from dworld_cli.robot import geometry
from dworld_cli.robot.control import controller
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.toolkit.motion import poses
from dworld_cli.toolkit.motion.path import Path


@pytest.fixture
def start(outside):
    return start_in(table(), load_robot("panda", outside / "robots/franka_emika_panda/panda.xml"))


@pytest.mark.parametrize("seed", range(5))
def test_a_swing_ends_at_its_joints_and_comes_back_from_them(start, seed):
    goal = start.targets.copy()
    goal[:7] = np.random.default_rng(seed).uniform(*0.9 * start.robot.rig.range[:7].T + [[0.2], [-0.2]])
    path = Path(start).swing(goal)
    assert path.joints == pytest.approx(goal, abs=0.01)
    path.swing(start.targets)
    assert controller.waypoints(start.robot, start.targets, path.actions)[-1] == pytest.approx(
        start.targets, abs=0.01
    )


def test_a_posture_cannot_throw_the_arm_or_take_it_past_a_limit(start):
    robot, (arm,) = start.robot, start.robot.arms
    here = geometry.as_pose(poses.tool_of(robot, arm, start.targets))
    target = Target(**dict(here), closure=0, posture={robot.joints[0]: 50, robot.joints[2]: -50})
    rows = controller.waypoints(robot, start.targets, [Action(arms={arm: target})] * 2)[:, :7]
    assert 0.1 < np.abs(np.diff(rows, axis=0)).max() < 1.5 * controller.POSTURE_STEP
    assert ((robot.rig.range[:7, 0] <= rows) & (rows <= robot.rig.range[:7, 1])).all()
