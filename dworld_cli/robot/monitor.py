"""Running a stream on the robot, piece by piece, under the monitor of Sec. 4.4."""

import uuid
from collections.abc import Callable, Mapping

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.motion import Motion
from dworld_cli.formats.observation import View
from dworld_cli.formats.settings import Settings
from dworld_cli.robot import cameras
from dworld_cli.robot.controller import Stream
from dworld_cli.robot.link import Link
from dworld_cli.robot.model import Robot

PIECE_TICKS = 5
"""The robot can be stopped every tenth of a second."""


def run_stream(
    link: Link,
    robot: Robot,
    stream: Stream,
    predicted: Array,
    captures: Mapping[int, list[str]],
    settings: Settings,
    stop_reason: Callable[[], str],
) -> tuple[Motion, OutsideFailure | None]:
    """Returns what ran, also when the robot failed part of the way, and then that failure.

    `predicted` is (T + 1, joints) from the gate's rollout, starting at the measured joints. `captures` names
    cameras by tick. `stop_reason` is asked before each piece, and a text from it ends the chunk.
    """
    total, chunk_id = len(stream.targets) - 1, uuid.uuid4().hex
    sent, joints = [stream.targets[:1]], [predicted[:1]]
    views: list[tuple[int, View]] = []
    alerts: dict[tuple[str, str], str] = {}
    tick, stopped, failure = 0, "", None
    try:
        for end in sorted({*range(PIECE_TICKS, total, PIECE_TICKS), *captures, total}):
            if stopped := stop_reason():
                break
            reply = link.ask("move", chunk=chunk_id, start=tick, targets=stream.targets[tick + 1 : end + 1])
            if not all(
                np.shape(reply.get(key)) == (end - tick, len(robot.joints)) and np.isfinite(reply[key]).all()
                for key in ("sent", "joints")
            ):
                raise OutsideFailure("the robot's reply to 'move' does not hold a reading for every target")
            sent.append(reply["sent"])
            joints.append(reply["joints"])
            tick, both = end, np.array([reply["joints"][-1], predicted[end]])
            apart = np.linalg.norm(np.diff(robot.tools(both)[0], axis=0)[0], axis=-1)
            squeeze = np.abs(np.diff(robot.closures(both), axis=0)[0])
            for arm, metres, closure in zip(robot.arms, apart, squeeze, strict=True):
                where = f"at action {stream.action_at(tick)}, arm {arm}"
                if metres > settings.alert_m:
                    alerts.setdefault(
                        (arm, "position"), f"{where} was {metres * 1e3:.0f} mm from its prediction"
                    )
                if closure > settings.alert_closure:
                    alerts.setdefault(
                        (arm, "closure"), f"{where}'s closure was {closure:.2f} from its prediction"
                    )
                if metres > settings.stop_m:
                    stopped = f"the monitor stopped the robot: {where} was {metres * 1e3:.0f} mm from its prediction"
            if stopped:
                break
            views += [(tick, cameras.capture(link, robot, name)) for name in captures.get(tick, ())]
    except OutsideFailure as error:
        stopped, failure = str(error), error
    ends = np.r_[stream.ends[stream.ends < tick], tick]
    taken, ticks = [view for _, view in views], [when for when, _ in views]
    return Motion(
        robot.joints, np.vstack(sent), np.vstack(joints), ends, stopped, list(alerts.values()), taken, ticks
    ), failure
