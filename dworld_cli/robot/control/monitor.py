"""Running a stream on the robot, piece by piece, under the monitor of Sec. 4.4."""

import contextlib
from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import cameras
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.control import consent, joint_mapping
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.model import Robot

PIECE_TICKS = 5
"""The monitor hears from the robot every tenth of a second."""
PIECES_AHEAD = 3
"""On their way to a real-time robot at once, so that it never waits for the next."""
Keep = Callable[[Array, Array], None]
"""Gets rows of targets as sent and of measured joints, as soon as they are known."""


class _Run:
    """The pieces of one chunk that are on their way, and the rows that have come back."""

    def __init__(self, link: Link, robot: Robot, targets: Array, first: Array, keep: Keep) -> None:
        self._keep = keep
        keep(targets[:1], first[None])
        self._link, self._robot, self._targets = link, robot, joint_mapping.raw_targets(robot, targets)
        self.sent, self.joints = [targets[0]], [first]
        self.queued, self.unanswered = 0, 0
        self._chunk = ""

    @property
    def tick(self) -> int:
        return len(self.sent) - 1

    def send(self, end: int) -> None:
        self._chunk = self._chunk or self._link.ask("begin")["chunk"]
        piece = self._targets[self.queued + 1 : end + 1]
        self._link.send("move", chunk=self._chunk, start=self.queued, targets=piece)
        self.queued, self.unanswered = end, self.unanswered + 1

    def collect(self) -> str:
        """Take in the next reply; returns why the robot ended the chunk, if it did."""
        self.unanswered -= 1
        reply = self._link.reply()
        sent = joint_mapping.model_targets(self._robot, reply["sent"])
        joints = joint_mapping.model_joints(self._robot, reply["joints"])
        self.sent += list(sent)
        self.joints += list(joints)
        self._keep(sent, joints)
        return str(reply.get("ended", ""))

    def stop(self) -> None:
        """The stop overtakes the pieces that wait, and their replies tell how far the robot got."""
        if not self.unanswered:
            return
        self._link.send("stop")
        while self.unanswered:
            # A failure that lasts is raised by the stop's own reply.
            with contextlib.suppress(OutsideFailure):
                self.collect()
        self._link.reply()


def run_stream(
    link: Link,
    robot: Robot,
    stream: Stream,
    predicted: Array,
    captures: Mapping[int, list[str]],
    settings: Settings,
    stop_reason: Callable[[], str],
    keep: Keep = lambda sent, joints: None,
) -> tuple[Motion, OutsideFailure | None]:
    """Returns what ran, also when the robot failed part of the way, and then that failure.

    `predicted` is (T + 1, joints) from the gate's rollout, starting at the measured joints. `captures` names
    cameras by tick. `stop_reason` is asked before each piece, and a text from it ends the chunk.
    """
    consent.require_may_run(link, robot, stream.targets)
    total, ahead = len(stream.targets) - 1, 1 if link.lockstep else PIECES_AHEAD
    pieces = deque(sorted({*range(PIECE_TICKS, total, PIECE_TICKS), *captures, total}))
    run = _Run(link, robot, stream.targets, predicted[0], keep)
    views: list[tuple[int, View]] = []
    alerts: dict[tuple[str, str], str] = {}
    stopped, failure = "", None
    try:
        try:
            while (pieces or run.unanswered) and not (stopped := stop_reason()):
                # Nothing is sent past a capture until it has been taken.
                while pieces and run.unanswered < ahead and not (run.unanswered and run.queued in captures):
                    run.send(pieces.popleft())
                if ended := run.collect():
                    raise OutsideFailure(f"the robot ended the chunk: {ended}")
                tick = run.tick
                both = np.array([run.joints[-1], predicted[tick]])
                if stopped := _watch(robot, both, stream.action_at(tick), settings, alerts):
                    break
                views += [(tick, cameras.capture(link, robot, name)) for name in captures.get(tick, ())]
        except KeyboardInterrupt:
            # A reply may be half read. Hanging up stops the robot just as soon.
            link.close()
            run.unanswered = 0
            raise
        finally:
            run.stop()
    except OutsideFailure as error:
        stopped, failure = str(error), error
    ends = np.r_[stream.ends[stream.ends < run.tick], run.tick]
    taken, ticks = [view for _, view in views], [when for when, _ in views]
    sent, joints = np.array(run.sent), np.array(run.joints)
    return Motion(robot.joints, sent, joints, ends, stopped, list(alerts.values()), taken, ticks), failure


def _watch(
    robot: Robot, both: Array, action: int, settings: Settings, alerts: dict[tuple[str, str], str]
) -> str:
    """Compare (2, joints), measured and predicted. Adds to `alerts`, and returns why to stop, if at all."""
    apart = np.linalg.norm(np.diff(robot.tools(both)[0], axis=0)[0], axis=-1)
    squeeze = np.abs(np.diff(robot.closures(both), axis=0)[0])
    stopped = ""
    for arm, metres, closure in zip(robot.arms, apart, squeeze, strict=True):
        where = f"at action {action}, arm {arm}"
        astray = f"{where} was {metres * 1e3:.0f} mm from its prediction"
        if metres > settings.alert_m:
            alerts.setdefault((arm, "position"), astray)
        if closure > settings.alert_closure:
            alerts.setdefault((arm, "closure"), f"{where}'s closure was {closure:.2f} from its prediction")
        if metres > settings.stop_m:
            stopped = f"the monitor stopped the robot: {astray}"
    return stopped
