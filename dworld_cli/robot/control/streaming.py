"""A chunk's targets on their way to the robot, one to a request, and the rows and frames that come back."""

import contextlib
from collections import deque
from collections.abc import Callable

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.robot.wire.messages import Message

TARGETS_AHEAD = 15
"""On their way to a real-time robot at once, so that it never waits for the next."""
Keep = Callable[[Array, Array, float | None], None]
"""Gets each row of targets as sent and of measured joints, as soon as it is known, and where it goes back to."""


class Streamer:
    def __init__(self, link: Link, robot: Robot, targets: Array, joints: Array, keep: Keep) -> None:
        """The robot holds `targets`, and is at `joints`."""
        self._link, self._robot, self._keep = link, robot, keep
        self._ahead = 1 if link.lockstep else TARGETS_AHEAD
        self._unanswered: deque[str | float | None] = deque()
        """For each request on its way: the camera of a glance or a snapshot, or else the row that a target goes back to."""
        self._chunk, self._queued = "", 0
        self.sent, self.joints = [targets], [joints]
        self.efforts: list[Array] = []
        """For the last rows, as long as the driver has reported them."""
        self.mistimed_s = 0.0
        """By how much the recent periods were longer or shorter than they should be."""
        self.retreat: list[float] = []
        self.frames: deque[tuple[str, Message]] = deque()
        """By camera, for the caller to take."""
        self.images: dict[str, Array] = {}
        """Of the last `snapshot`, by camera, without those that had none."""
        keep(targets, joints, None)

    @property
    def tick(self) -> int:
        return len(self.sent) - 1

    @property
    def waiting(self) -> int:
        """How many targets are on their way."""
        return sum(not isinstance(each, str) for each in self._unanswered)

    @property
    def has_room(self) -> bool:
        return self.waiting < self._ahead

    def send(self, raw: Array, back_to: float | None = None) -> None:
        """One target, in the driver's own joints."""
        if not self._chunk:
            self._chunk, self._queued = self._link.ask("begin")["chunk"], 0
        self._link.send("move", chunk=self._chunk, start=self._queued, targets=raw[None])
        self._unanswered.append(back_to)
        self._queued += 1

    def glance(self, camera: str) -> None:
        """Ask for a camera's newest frame, as of the end of the last target that was sent."""
        self._link.send("glance", camera=camera)
        self._unanswered.append(camera)

    def snapshot(self) -> None:
        """The same for every camera's colour image."""
        self.images = {}
        for camera in self._robot.profile.cameras:
            self._link.send("snapshot", camera=camera)
            self._unanswered.append(camera)

    def advance(self) -> None:
        """Wait for the next target to have run, and for the frames that were asked for with it."""
        ended = self._collect()
        while self._unanswered and isinstance(self._unanswered[0], str):
            self._collect()
        if ended:
            raise OutsideFailure(f"the robot ended the chunk: {ended}")

    def _collect(self) -> str:
        asked, robot = self._unanswered.popleft(), self._robot
        reply = self._link.reply()
        if isinstance(asked, str):
            if reply.get("depth") is not None:
                self.frames.append((asked, reply))
            elif reply.get("rgb") is not None:
                self.images[asked] = reply["rgb"]
            return ""
        if len(reply["sent"]):
            self.sent.append(joint_mapping.model_targets(robot, reply["sent"][0]))
            self.joints.append(joint_mapping.model_joints(robot, reply["joints"][0]))
            self.efforts = (
                [*self.efforts[-2:], reply["efforts"][0] * robot.signs] if "efforts" in reply else []
            )
            self.mistimed_s = max(abs(reply.get("periods_s", [PERIOD])[0] - PERIOD), self.mistimed_s / 2)
            self.retreat += [] if asked is None else [asked]
            self._keep(self.sent[-1], self.joints[-1], asked)
        return str(reply.get("ended", ""))

    def stop(self) -> None:
        """The stop overtakes the targets that wait, and their replies tell how far the robot got."""
        self._chunk = ""
        if not self._unanswered:
            return
        self._link.send("stop")
        while self._unanswered:
            # A failure that lasts is raised by the stop's own reply.
            with contextlib.suppress(OutsideFailure):
                self._collect()
        self._link.reply()

    def hang_up(self) -> None:
        """For when a reply may be half read. It stops the robot just as soon."""
        self._link.close()
        self._unanswered.clear()

    def recent(self) -> tuple[Array, Array, Array | None]:
        """The last three rows of joints and of targets, and of efforts if there are any."""
        joints, sent = (np.array([rows[0], rows[0], *rows[-3:]][-3:]) for rows in (self.joints, self.sent))
        return joints, sent, np.array((self.efforts[:1] * 2 + self.efforts)[-3:]) if self.efforts else None
