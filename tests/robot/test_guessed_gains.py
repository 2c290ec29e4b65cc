"""An arm whose stiffness nobody has stated is paced with headroom."""

import mujoco
import numpy as np
import pytest

from dworld_cli.checks.space import pacing
from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.formats.robot import Profile, Servo
from dworld_cli.robot.conversion import servos
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import Robot

FILE = load_robot().file
PROFILE = Profile.model_validate(FILE.profile.model_dump(exclude_unset=True, exclude={"blow_factor"}))


def test_only_gains_that_are_neither_in_the_model_nor_in_the_profile_are_doubted():
    model = mujoco.MjModel.from_xml_string(FILE.mjcf)
    assert servos.wary_of_guesses(PROFILE, model).blow_factor == 1
    model.actuator_biasprm[:] = 0
    assert servos.wary_of_guesses(PROFILE, model).blow_factor > 1
    stated = PROFILE.replace(servos=dict.fromkeys(PROFILE.joints, Servo(kp=100, kv=5)))
    assert servos.wary_of_guesses(stated, model).blow_factor == 1


def test_guarded_moves_are_that_much_slower():
    def periods(factor):
        robot = Robot(FILE.replace(profile=PROFILE.replace(blow_factor=factor)))
        space, path = KnownSpace.nothing(robot), robot.home + np.outer([0, 0.1, 0.2], np.eye(14)[0])
        return pacing.entries(robot, space.voxels, space.shells, path, 40).periods.max()

    assert periods(2) == pytest.approx(2 * periods(1))
