"""A robot that is not dworld's simulator moves once it is calibrated and the operator has said yes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, Refused, Stopped
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.model import PERIOD, Robot

CALIBRATION_SPEED = 0.25
"""The share of its speed limits that an uncalibrated robot may use, in order to be calibrated."""


@dataclass
class Consent:
    ask: Callable[[str], bool] | None = None
    """Shows the operator a preview and returns the answer. None when there is nobody to ask."""
    given: bool = False
    each: bool = False
    """Ask before every chunk, on the simulator too."""

    def needed(self, link: Link) -> bool:
        """Whether the next motion has to wait for an answer. Raises if it does and nobody can give one."""
        needed = self.each or not (self.given or link.simulated)
        if needed and not self.ask:
            advice = "drop --confirm each" if self.each else "pass --yes"
            raise BadInput(f"moving this robot needs the operator's yes: run this at a terminal, or {advice}")
        return needed

    def obtain(self, link: Link, preview: Callable[[], str]) -> bool:
        """Returns whether it waited for the operator, after which the scene has to be checked again."""
        if asking := self.needed(link):
            assert self.ask
            if not self.ask(preview()):
                raise Stopped(Status.DECLINED, "the operator did not say yes, and the motion was not run")
            self.given = True
        link.may_move = True
        return asking


def require_calibrated(link: Link, robot: Robot) -> None:
    if not (link.simulated or robot.calibrated):
        raise Refused(
            f"the robot {robot.profile.name!r} is not calibrated, so it will not move: "
            "run `dworld calibrate`, then serve the file that it writes"
        )


def require_may_run(link: Link, robot: Robot, targets: Array) -> None:
    """The last guard before (T, joints) targets go out, whoever made them."""
    if not (link.simulated or link.may_move):
        raise Refused("the operator has not said yes to moving this robot")
    shares = np.abs(np.diff(targets, axis=0)) / (PERIOD * robot.speed_limits)
    if np.any(np.delete(shares, robot.grippers, axis=1) > CALIBRATION_SPEED * 1.001):
        require_calibrated(link, robot)
