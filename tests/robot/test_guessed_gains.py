"""An arm whose stiffness nobody has stated is paced with headroom."""

import mujoco
import numpy as np
import pytest

from dworld_cli.checks.space import pacing
from dworld_cli.checks.space.known_space import KnownSpace
from dworld_cli.formats.robot import Profile, Servo
from dworld_cli.robot.control.impact import blows
from dworld_cli.robot.conversion import servos
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import PERIOD, Robot

FILE = load_robot().file
PROFILE = Profile.model_validate(
    FILE.profile.model_dump(exclude_unset=True, exclude={"blow_factor", "contact_stiffness"})
)


def test_only_gains_that_are_neither_in_the_model_nor_in_the_profile_are_doubted():
    model = mujoco.MjModel.from_xml_string(FILE.mjcf)
    assert servos.wary_of_guesses(PROFILE, model).blow_factor == 1
    model.actuator_biasprm[:] = 0
    assert servos.wary_of_guesses(PROFILE, model).blow_factor > 1
    assert servos.wary_of_guesses(PROFILE, model).contact_stiffness > PROFILE.contact_stiffness
    stated = PROFILE.replace(servos=dict.fromkeys(PROFILE.joints, Servo(kp=100, kv=5)))
    assert servos.wary_of_guesses(stated, model).blow_factor == 1


def test_guarded_moves_are_that_much_slower():
    def periods(factor):
        robot = Robot(FILE.replace(profile=PROFILE.replace(blow_factor=factor)))
        space, path = KnownSpace.nothing(robot), robot.home + np.outer([0, 0.1, 0.2], np.eye(14)[0])
        return pacing.entries(robot, space.voxels, space.shells, path, 40).periods.max()

    assert periods(2) == pytest.approx(2 * periods(1))


def test_where_the_joints_do_not_yield_a_blow_is_that_of_the_contact_s_spring():
    admittance, along = np.diag([1e-9, 1e-2, 1e-2])[None], np.array([[1.0, 0, 0]])
    assert blows(admittance, 0.01 * along, along, 5e5) == pytest.approx(5e5 * 0.01 * PERIOD, rel=1e-3)
