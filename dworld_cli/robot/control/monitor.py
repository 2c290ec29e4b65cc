"""Running a stream on the robot under the monitor of Sec. 4.4, which hears from it in every period."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.motion import Motion
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import cameras
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.control import consent, joint_mapping, unloading
from dworld_cli.robot.control.contact_guard import ContactGuard
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.control.streaming import Keep, Streamer
from dworld_cli.robot.model import Robot

DEVIATION_TICKS = 5
"""The tools are held against their prediction every tenth of a second."""


class Guard(Protocol):
    """Something that may stop the robot and have it back off."""

    def cameras(self, tick: int) -> Sequence[str]:
        """Those whose newest frames it wants at that tick."""

    def check(self, run: Streamer) -> str:
        """After each period: why to stop, if at all."""


Guarded = tuple[ContactGuard, *tuple[Guard, ...]]
"""Touch comes first, as every retreat goes by it."""


class Leg(NamedTuple):
    """A stream that has grown, with all its rows from the start."""

    stream: Stream
    predicted: Array
    guards: Guarded


class Splicer(Protocol):
    """Something that may lengthen the stream while it runs. `queued` is the last row that is on its way."""

    def sent(self, run: Streamer, queued: int) -> None:
        """After each target, so that it can ask for the images of that moment."""

    def holds_back(self, run: Streamer, queued: int) -> bool:
        """Whether the next target is to wait for a period, as it may yet change."""

    def spliced(self, run: Streamer, queued: int) -> Leg | None:
        """Just before the next target goes out: a gated stream with the same rows up to `queued`."""


def run_stream(
    link: Link,
    robot: Robot,
    stream: Stream,
    predicted: Array,
    captures: Mapping[int, list[str]],
    settings: Settings,
    stop_reason: Callable[[], str],
    keep: Keep = lambda sent, joints, back_to: None,
    guards: Guarded | tuple[()] = (),
    splicer: Splicer | None = None,
) -> tuple[Motion, OutsideFailure | None]:
    """Returns what ran, also when the robot failed part of the way, and then that failure.

    `predicted` is (T + 1, joints) from the gate's rollout, starting at the measured joints. `captures` names
    cameras by tick. `stop_reason` is asked before each period, and a text from it ends the chunk.
    """
    consent.require_may_run(link, robot, stream.targets)
    raw, run = (
        joint_mapping.raw_targets(robot, stream.targets),
        Streamer(link, robot, stream.targets[0], predicted[0], keep),
    )
    views: list[tuple[int, View]] = []
    alerts: dict[tuple[str, str], str] = {}
    total, queued, stopped, failure = len(raw) - 1, 0, "", None
    try:
        try:
            while run.tick < total and not (stopped := stop_reason()):
                # Nothing is sent past a capture until it has been taken.
                while queued < total and run.has_room and not (run.waiting and queued in captures):
                    if splicer and splicer.holds_back(run, queued):
                        break
                    if splicer and (leg := splicer.spliced(run, queued)):
                        stream, predicted, guards = leg
                        consent.require_may_run(link, robot, ahead := stream.targets[queued:])
                        raw = np.vstack([raw[:queued], joint_mapping.raw_targets(robot, ahead)])
                        total = len(raw) - 1
                    run.send(raw[queued := queued + 1])
                    if splicer:
                        splicer.sent(run, queued)
                    for camera in (name for guard in guards for name in guard.cameras(queued)):
                        run.glance(camera)
                run.advance()
                tick, action = run.tick, stream.action_at(run.tick)
                if guards and (danger := next(filter(None, (guard.check(run) for guard in guards)), "")):
                    stopped = f"the monitor stopped the robot at action {action}: {danger}"
                    unloading.back_off(run, robot, guards[0])
                elif not tick % DEVIATION_TICKS or tick == total:
                    both = np.array([run.joints[-1], predicted[tick]])
                    stopped = _deviation(robot, both, action, settings, alerts)
                if stopped:
                    break
                views += [(tick, cameras.capture(link, robot, name)) for name in captures.get(tick, ())]
        except KeyboardInterrupt:
            run.hang_up()
            raise
        finally:
            run.stop()
    except OutsideFailure as error:
        stopped, failure = "; ".join(filter(None, [stopped, str(error)])), error
    ends = np.r_[stream.ends[stream.ends < run.tick - len(run.retreat)], run.tick]
    taken, ticks = [view for _, view in views], [when for when, _ in views]
    sent, joints, back = np.array(run.sent), np.array(run.joints), np.array(run.retreat)
    return Motion(
        robot.joints, sent, joints, ends, stopped, list(alerts.values()), taken, ticks, retreat=back
    ), failure


def _deviation(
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
