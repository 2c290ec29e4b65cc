"""Running a retreat by feel, until the load of a contact is gone."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.control import joint_mapping, retreat
from dworld_cli.robot.control.collision_detection import Load
from dworld_cli.robot.control.contact_guard import ContactGuard
from dworld_cli.robot.control.streaming import Streamer
from dworld_cli.robot.model import Robot

PRESSING, OVERSHOOT = 0.5, 0.25
"""Shares of the force cap: a retreat turns round past the first, and a lagging robot may add the second."""


def back_off(run: Streamer, robot: Robot, touch: ContactGuard) -> None:
    """An operator's stop does not cut it short: that would leave the robot pushing."""
    run.stop()
    _retrace(run, robot, touch)
    _give_way(run, robot, touch)


def _retrace(run: Streamer, robot: Robot, touch: ContactGuard) -> None:
    """What the robot was handling may have moved, and now stand in the way by which it came. So it crawls there,
    and feels its whole load: the twin's force is of the way out, and says nothing of the way back."""
    sent, least, best = np.array(run.sent), np.inf, 0
    speed = retreat.CRAWL if touch.handling(run) else retreat.SPEED
    lengths = retreat.GRIPPING_M if (anchored := touch.anchored(run)) else retreat.STAGES_M
    for stage in retreat.stages(robot, sent, run.joints[-1], speed, lengths):
        for load in _loads(run, robot, touch, stage, retreat.retraced(robot, sent, stage)):
            if load.whole <= least:
                least, best = load.whole, len(run.retreat) - 1
            presses = load.resists and load.whole > max(least + touch.least_felt, PRESSING * touch.cap)
            # A part that has come back to where it was taken hold of goes no farther.
            slack = anchored and load.whole < touch.least_felt
            # The brisk start of a retreat feels like a load too.
            if (presses or slack) and retreat.steady(robot, np.array(run.sent), run.retreat):
                if presses:
                    _turn_round(run, robot, touch, sent, best, load.whole)
                else:
                    run.stop()
                    _ease(run, robot, touch, run.sent[-1])
                return
        if touch.clear(run):
            return


def _give_way(run: Streamer, robot: Robot, touch: ContactGuard) -> None:
    """Admittance control, for a load that the path does not undo: the targets go to where it holds the joints.

    The arm itself then moves only by what springs back. A load that does not fall with that is a weight.
    """
    on_path, before = run.sent[-1], np.inf
    while not touch.clear(run) and touch.load_left < before - touch.least_felt / 2:
        before, off = touch.load_left, run.sent[-1] + touch.deflection(run) - on_path
        off /= max(1, np.abs(off).max() / retreat.MOST_GIVE_RAD)
        _ease(run, robot, touch, on_path + off)


def _ease(run: Streamer, robot: Robot, touch: ContactGuard, targets: Array) -> None:
    """To targets at or beside the place that the retreat has come to, and to rest."""
    way = retreat.giving_way(robot, run.sent[-1], targets)
    list(_loads(run, robot, touch, np.full(len(way), run.retreat[-1]), way))


def _turn_round(run: Streamer, robot: Robot, touch: ContactGuard, sent: Array, best: int, met: float) -> None:
    """Towards the retreat's `best` period, for as long as the load that it has `met` falls.

    What it pressed on may have given way, and then the least load comes sooner.
    """
    run.stop()
    path, least = retreat.returning(robot, run.retreat[best:]), met + OVERSHOOT * touch.cap
    way = retreat.rejoined(robot, run.sent[-1], retreat.retraced(robot, sent, path))
    for load, *_ in _loads(run, robot, touch, path, way):
        if load < met - touch.least_felt:
            least = min(least, load)
        if not touch.least_felt < load <= least + touch.least_felt:
            break
    run.stop()


def _loads(run: Streamer, robot: Robot, touch: ContactGuard, path: Array, way: Array) -> Iterator[Load]:
    """After each of the targets `way`, which go back to the rows `path`."""
    rows = deque(zip(way, path.tolist(), strict=True))
    while rows or run.waiting:
        while rows and run.has_room:
            targets, row = rows.popleft()
            run.send(joint_mapping.raw_targets(robot, targets), row)
        run.advance()
        yield touch.greatest_load(run)
