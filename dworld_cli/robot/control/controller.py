"""From a chunk's actions to the one stream of joint targets that the gate, the robot and replays share."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.records.decision import ACTION_PERIODS, Action
from dworld_cli.robot.control import ik
from dworld_cli.robot.control.dynamics import drag_limited_s
from dworld_cli.robot.model import PERIOD, Robot

ACTION_TICKS = ACTION_PERIODS
"""Control periods in one action: 5 Hz."""
SETTLE_LAGS = 1.8
"""Time for the servos to come to rest at a chunk's end and before a capture, in the profile's `lag_s`."""
PACE_STEPS = 4
"""An action is paced in this many parts."""
POSTURE_STEP = 0.5
"""[rad] by which a target's `posture` may move a joint in one action. A leap to another branch would fling the tool."""
Pace = Callable[[Array, Array], Array]
"""Gets (N + 1, joints) and the (N,) periods that each step would take; returns those that it is to take."""


class Unreachable(Refused):
    def __init__(self, action: int, arm: str, solution: ik.IkSolution) -> None:
        super().__init__(
            f"arm {arm} cannot reach its target within its joint limits: it stays "
            f"{solution.miss_m * 1e3:.1f} mm and {solution.miss_rad:.3f} rad away"
        )
        self.action, self.arm, self.solution = action, arm, solution


@dataclass(frozen=True, eq=False)
class Stream:
    targets: Array
    """(T + 1, joints). Row 0 is what the servos hold already; row k is sent in period k."""
    ends: Array
    """(H,) the row at which each action is measured; the last is T."""
    slowed_s: float = 0.0
    """How much of its time the pace has added."""

    @property
    def seconds(self) -> float:
        return (len(self.targets) - 1) * PERIOD

    def action_at(self, tick: int) -> int:
        return min(int(np.searchsorted(self.ends, tick)), len(self.ends) - 1)


def waypoints(robot: Robot, start: Array, actions: Sequence[Action]) -> Array:
    """(H + 1, joints): `start`, and the joint targets at the end of each action."""
    rows = [start]
    for index, action in enumerate(actions):
        row = rows[-1].copy()
        row[[robot.joints.index(joint) for joint in action.joints]] = list(action.joints.values())
        for arm, target in action.arms.items():
            columns = robot.columns(arm)
            seed = row[columns]
            if target.posture:
                wanted = np.clip(
                    [target.posture.get(robot.joints[c], row[c]) for c in columns],
                    *robot.rig.range[columns].T,
                )
                seed = seed + (wanted - seed).clip(-POSTURE_STEP, POSTURE_STEP)
            solution = ik.solve(robot, arm, tuple(seed), target.pos, target.quat)
            if not solution.reached:
                raise Unreachable(index, arm, solution)
            row[columns] = solution.joints
            robot.set_closure(row, arm, target.closure)
        rows.append(row)
    return np.array(rows)


def _least_ticks(robot: Robot, actions: Sequence[Action], points: Array) -> Array:
    """For each action, its own periods or what the joints' speed and torque limits need."""
    needed = np.max(np.abs(np.diff(points, axis=0)) / robot.speed_limits, axis=1) / PERIOD
    needed = np.maximum(needed, drag_limited_s(robot, points) / PERIOD)
    return np.maximum([action.periods for action in actions], np.ceil(needed - 1e-3))


def _lines(points: Array, least: Array, pace: Pace | None) -> Iterator[Array]:
    """For each action, its targets along the straight line to its waypoint."""
    steps, parts = np.diff(points, axis=0), np.linspace(0, 1, PACE_STEPS + 1)
    even = least[:, None].repeat(PACE_STEPS, 1) / PACE_STEPS
    path = np.vstack([points[:1], *(points[:-1, None] + parts[1:, None] * steps[:, None])])
    paced = pace(path, even.ravel()).reshape(even.shape) if pace and len(steps) else even
    for before, after, planned, periods in zip(points[:-1], points[1:], even, paced, strict=True):
        ticks = math.ceil(periods.sum() - 1e-9)
        if ticks == planned.sum():
            yield np.linspace(before, after, ticks + 1)[1:]
        else:
            shares = np.interp(
                np.linspace(0, periods.sum(), ticks + 1)[1:], np.r_[0, periods.cumsum()], parts
            )
            yield before + shares[:, None] * (after - before)


def smoothing_ticks(robot: Robot) -> int:
    """A moving average this long turns the largest possible jump in speed into the acceleration limit."""
    return math.ceil(2 * robot.profile.joint_speed / robot.profile.joint_acceleration / PERIOD)


def braking_ticks(robot: Robot) -> int:
    """What a stream has after its last action, for the robot to come to rest."""
    return smoothing_ticks(robot) + round(SETTLE_LAGS * robot.profile.lag_s / PERIOD)


def blended(robot: Robot, running: Array, following: Stream) -> Stream:
    """Superposition: `following` begins where the targets `running` begin to brake, and the two add up.

    A moving average is linear, so the sum is the stream of both chunks' actions, and is within the same limits.
    """
    first = len(running) - 1 - braking_ticks(robot)
    targets = np.vstack([running[: first + 1], following.targets[1:]])
    targets[first + 1 : len(running)] += running[first + 1 :] - running[-1]
    return Stream(targets, first + following.ends)


def joint_stream(robot: Robot, start: Array, actions: Sequence[Action], pace: Pace | None = None) -> Stream:
    """`start` is the last commanded targets, not the measured joints: those would sag and drop a grip."""
    window, rest = smoothing_ticks(robot), braking_ticks(robot)
    points = waypoints(robot, start, actions)
    lines = list(_lines(points, least := _least_ticks(robot, actions, points), pace))
    pieces, ends, tick = [np.tile(start, (window, 1))], [], 0
    for action, line in zip(actions, lines, strict=True):
        dwell = rest if action.capture else 0
        pieces += [line, np.tile(line[-1], (dwell, 1))]
        tick += len(line) + dwell
        ends.append(tick if dwell else tick + window // 2)
    if not (actions and actions[-1].capture):
        pieces.append(np.tile(points[-1], (rest, 1)))
    targets = np.lib.stride_tricks.sliding_window_view(np.vstack(pieces), window, axis=0).mean(-1)
    targets[0], targets[-1] = start, points[-1]
    return Stream(
        targets,
        np.array([*ends[:-1], len(targets) - 1]),
        PERIOD * (sum(map(len, lines)) - float(least.sum())),
    )
