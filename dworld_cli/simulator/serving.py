"""The simulator as the driver that `dworld serve` offers when it is given no other."""

from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.robot import RobotFile
from dworld_cli.robot.wire.description import Description
from dworld_cli.simulator.world import SimulatedRobot


def open_world(description: Description, scene: str, seed: str = "0", truth_out: str = "") -> SimulatedRobot:
    try:
        return SimulatedRobot.create(scene, int(seed), RobotFile.parse(description.robot, "robot"), truth_out)
    except BadInput as error:
        raise ValueError(str(error)) from error
