"""Starting the simulated robot's process, which lives for one command."""

import multiprocessing
import os
import subprocess
import sys
from typing import Any

from dworld_cli.robot.client.link import Link
from dworld_cli.robot.wire.channels import Pipe
from dworld_cli.robot.wire.messages import Message

SCHEME = "sim:"


class _Process(Pipe):
    def __init__(self) -> None:
        ours, theirs = multiprocessing.Pipe()
        super().__init__(ours)
        with theirs:
            # In its own session, so that Ctrl-C reaches the harness, which stops the robot in order.
            # It exits when the pipe closes, even if the harness is killed.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dworld_cli.simulator", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
                # It casts rays, and MuJoCo would take 80 ms to load OpenGL.
                env=os.environ | {"MUJOCO_GL": "disable"},
            )

    def close(self) -> None:
        super().close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()


def launch(op: str, **fields: Any) -> tuple[Link, Message]:
    """Start the simulator and have it `create` a world or `resume` one; returns its reply too."""
    link = Link(_Process(), simulated=True)
    try:
        return link, link.ask(op, **fields)
    except BaseException:
        link.close()
        raise
