"""Dry friction that holds a joint off its target is no contact, and hides none that matters."""

import numpy as np
import pytest

from dworld_cli import api
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control.collision_detection import CollisionDetector, Prediction
from dworld_cli.robot.control.dynamics import Dynamics, servo_gains
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot
from dworld_cli.twin.rollout import rollout
from dworld_cli.twin.world import World

FRICTION = 1.0


@pytest.mark.parametrize(("torque", "felt"), [(0.0, False), (8.0, True)])
def test_joints_that_stick_short_of_their_targets(torque, felt):
    file = load_robot().file
    dry = f'<joint frictionloss="{FRICTION}" solimpfriction="0.999 0.9999" name='
    robot = Robot(file.replace(mjcf=file.mjcf.replace("<joint name=", dry)))
    stiffness, arm = servo_gains(robot)[0], np.isin(np.arange(14), robot.columns("left"))
    assert robot.model.dof_frictionloss[robot.rig.dofs[arm]].all()
    targets, stuck = np.tile(robot.home, (12, 1)), robot.home + 0.9 * FRICTION / stiffness * arm
    world, nothing = World(api.Twin(mjcf="<mujoco/>"), robot), np.zeros((12, 2), bool)
    predicted = rollout(world, world.qpos(joints=stuck), targets).joints
    free = Prediction(nothing * 0.0, nothing, nothing)
    detector = CollisionDetector(
        robot, Dynamics.along(robot, predicted), targets, predicted, free, Settings()
    )
    pushed = stuck + torque / stiffness * np.eye(14)[0]
    found = [
        detector.update(t, np.tile(stuck if t < 6 else pushed, (3, 1)), targets[:3]) for t in range(1, 12)
    ]
    assert not any(found[:5]) and any(found[5:]) == felt
