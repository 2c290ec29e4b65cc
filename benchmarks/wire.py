"""How long a real-time robot waits between targets, with a client that takes 10 ms to react to each reply."""

import threading
import time

import numpy as np

from dworld_cli.formats.settings import Settings
from dworld_cli.robot.client.served import connect
from dworld_cli.robot.control import monitor, streaming
from dworld_cli.robot.control.consent import Consent
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.control.driver_limits import describe
from dworld_cli.robot.conversion.loading import load_robot
from dworld_cli.robot.model import PERIOD
from dworld_cli.robot.wire.listener import Listener
from dworld_cli.robot.wire.service import Service

TICKS, REACTION_S = 200, 0.01


class Clock:
    """A driver that only notes when it is stepped."""

    def __init__(self, joints: np.ndarray) -> None:
        self.read = self.targets = joints.copy
        self.times: list[float] = []

    def step(self, targets: np.ndarray) -> np.ndarray:
        self.times.append(time.monotonic())
        return targets


def intervals(ahead: int) -> np.ndarray:
    robot = load_robot()
    driver, targets, streaming.TARGETS_AHEAD = Clock(robot.home), np.tile(robot.home, (TICKS + 1, 1)), ahead

    def attend() -> None:
        with listener.client() as channel:
            Service(channel, driver, describe(robot)).run()

    with Listener(port=0) as listener:
        threading.Thread(target=attend, daemon=True).start()
        Consent(given=True).obtain(link := connect(listener.url)[0], str)
        stream = Stream(targets, np.array([TICKS]))
        monitor.run_stream(link, robot, stream, targets, {}, Settings(), lambda: time.sleep(REACTION_S) or "")
        link.close()
    return np.diff(driver.times) / PERIOD


if __name__ == "__main__":
    for ahead in (1, streaming.TARGETS_AHEAD):
        print(f"{ahead} ahead: {intervals(ahead).mean():.2f} of the planned time")
