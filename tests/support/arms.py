"""Drivers that stand in for hardware, and servers that offer them."""

import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from dworld_cli.robot.wire.driver import Frame
from dworld_cli.robot.wire.listener import Listener
from dworld_cli.robot.wire.service import Service

HERE = Path(__file__).parent


class Ideal:
    """Joints that are where they were told to be, unless `blocked`. It needs NumPy alone."""

    def __init__(self, description):
        self.held, self.joints = description.home.copy(), description.home.copy()
        self.steps, self.blocked, self.on_step = [], False, lambda count: None

    def read(self):
        return self.joints

    def targets(self):
        return self.held

    def step(self, targets):
        self.on_step(len(self.steps))
        self.steps.append(targets)
        self.held, self.joints = targets, self.joints if self.blocked else targets
        return targets

    def capture(self, camera, colour):
        return Frame(4, 3, 5.0, 5.0, 1.5, 1.0, np.zeros((3, 4, 3), np.uint8), np.ones((3, 4), np.uint16))

    def close(self):
        pass


class Hardware:
    """The simulator's world passed off as a real robot. It logs a line a step, and can have one fault."""

    def __init__(self, description, log, fault="", paced=""):
        from dworld_cli.simulator.serving import open_world

        self.world, self.fault, self.lockstep = open_world(description, "blocks", "1"), fault, not paced
        self.read, self.targets, self.close = self.world.read, self.world.targets, self.world.close
        self.log, self.steps = Path(log), 0
        self.log.touch()

    def step(self, targets):
        self.steps += 1
        with self.log.open("a") as log:
            log.write("step\n")
        if self.fault == "late" and self.steps == 22:
            time.sleep(4)
        return self.world.step(targets)

    def capture(self, camera, colour):
        if (flag := self.log.with_name("reach_in")).exists():
            flag.unlink()
            self.world.data.joint(self.world.model.body("red_block").jntadr[0]).qpos[:2] += 0.04
            self.world.step(self.targets())
        frame = self.world.capture(camera, True)
        if self.fault == "dropped" and self.steps:
            return replace(frame, depth=None)
        return replace(frame, depth_unit=0.0001) if self.fault == "unit" else frame


def calibrated_file(path, robot, **cameras):
    """A robot file as `calibrate` leaves it, with the profile's mounts or else `cameras`."""
    from dworld_cli.formats.records.twin import Pose
    from dworld_cli.formats.robot import Calibration

    mounts = {name: Pose(pos=c.mount.pos, quat=c.mount.quat) for name, c in robot.profile.cameras.items()}
    robot.file.replace(calibration=Calibration(cameras=mounts | cameras)).save(path)
    return path


@contextmanager
def running(*command, **options):
    """A server's process, and the URL that it prints."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **options)
    try:
        url = process.stdout.readline().strip()
        assert url.startswith("ws://"), url
        yield process, url
    finally:
        process.terminate()
        process.wait(30)
        process.stdout.close()


def served(*arguments, **environment):
    command = [sys.executable, "-m", "dworld_cli", "serve", "--port", "0", *arguments]
    return running(*command, cwd=HERE, env=os.environ | environment)


@contextmanager
def in_thread(driver, description, token=""):
    """The URL of a server in this process."""
    ending = threading.Event()

    def attend():
        while not ending.is_set():
            try:
                with listener.client(0.05) as channel:
                    Service(channel, driver, description).run()
            except queue.Empty:
                continue

    with Listener(port=0, token=token) as listener:
        threading.Thread(target=attend, daemon=True).start()
        try:
            yield listener.url
        finally:
            ending.set()
