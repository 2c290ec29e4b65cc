"""Backing off along the path that the robot has just come, which is the only one known to be clear."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.model import PERIOD, Robot

STAGES_M = (0.025, 0.05, 0.075, 0.1)
"""The robot goes back so far, comes to rest and feels again."""
GRIPPING_M = (0.001, 0.005, 0.025, 0.05)
"""The same with a handle in its fingers, which it takes back with it."""
SPEED, CRAWL = 0.1, 0.02
"""[m/s] Between these, it goes as fast as it came: what the robot has moved may be in the way back."""
MOST_GIVE_RAD = 0.04
"""How far off the path a joint's target may end, in giving way to a load that backing off has left."""
_UNDER_WAY = 0.15
"""[rad/s]"""
_IN_PLACE_RAD = 0.01
_LEVER_M = 0.15
"""A joint's turn counts as a move of this much for each radian."""


def retraced(robot: Robot, sent: Array, rows: Array) -> Array:
    """The targets at these fractional rows of the (T + 1, joints) that were sent."""
    path = _reversible(robot, sent)
    return np.stack([np.interp(rows, np.arange(len(sent)), column) for column in path.T], -1)


def _reversible(robot: Robot, sent: Array) -> Array:
    """Fingers go back on what they did under way, and on a grasp that the arm has not yet moved away with.

    Any other grasp or release is not undone.
    """
    steps, path = np.diff(sent, axis=0, append=sent[-1:]), sent.copy()
    closing = np.diff(robot.closures(np.r_[sent, sent[-1:]]), axis=0) > 0
    for a, (arm, gripper) in enumerate(zip(robot.arms, robot.grippers, strict=True)):
        columns = robot.columns(arm)
        under_way = np.abs(steps[:, columns]).max(1) > _UNDER_WAY * PERIOD
        since = np.maximum.accumulate(np.abs(sent - sent[-1])[::-1, columns].max(1))[::-1]
        reversible = under_way | closing[:, a] & (since < _IN_PLACE_RAD)
        undone = sent[-1, gripper] - np.cumsum((steps[:, gripper] * reversible)[::-1])[::-1]
        path[:, gripper] = np.clip(undone, sent[:, gripper].min(), sent[:, gripper].max())
    return path


def returning(robot: Robot, rows: list[float]) -> Array:
    """The last rows of a retreat the other way round, from the first that differs, and then a rest."""
    ahead = [row for row in reversed(rows) if row > rows[-1]]
    return np.array(ahead + ahead[-1:] * _resting(robot))


def turning_point(rows: Array) -> int:
    """How many of a retreat's rows came before it turned round."""
    return next((int(i) + 1 for i in np.flatnonzero(np.diff(rows) > 0)), len(rows))


def rejoined(robot: Robot, held: Array, targets: Array) -> Array:
    """Those targets within the speed limits, from the `held` ones. A driver holds a blocked joint's back."""
    step = robot.speed_limits * PERIOD
    reached = accumulate(
        targets, lambda last, target: np.clip(target, last - step, last + step), initial=held
    )
    return np.array(list(reached))[1:]


def giving_way(robot: Robot, held: Array, goal: Array) -> Array:
    """Targets from the `held` ones to a `goal` beside them, and then a rest."""
    rest = _resting(robot)
    return rejoined(robot, held, np.r_[np.linspace(held, goal, rest + 1)[1:], np.tile(goal, (rest, 1))])


def steady(robot: Robot, sent: Array, rows: list[float]) -> bool:
    """Whether a retreat through these rows has kept to its speed for as long as the robot lags."""
    if len(rows) <= (lag := _resting(robot) // 2) + 1:
        return False
    tools = robot.tools(retraced(robot, sent[: -len(rows)], np.array(rows[-1 - lag :])))[0]
    return bool(np.linalg.norm(np.diff(tools, axis=0), axis=-1).max() < 1.1 * SPEED * PERIOD)


def _resting(robot: Robot) -> int:
    return math.ceil(2 * robot.profile.lag_s / PERIOD)


def stages(
    robot: Robot, sent: Array, measured: Array, speed: float = SPEED, lengths: Sequence[float] = STAGES_M
) -> Iterator[Array]:
    """Rows of `sent` to go back through, one each period; each stage ends at rest.

    The first begins as fast as the joints may, up to the `measured` joints: that takes the servos' push away.
    """
    turns = np.abs(np.diff(_reversible(robot, sent), axis=0, prepend=np.nan))
    turns[0] = 0
    tools = robot.tools(sent)[0]
    moves = np.linalg.norm(np.diff(tools, axis=0, prepend=tools[:1]), axis=-1).max(1)
    quick = (turns / robot.speed_limits).max(1) / (0.95 * PERIOD)
    metres = np.maximum(moves, _LEVER_M * np.delete(turns, robot.grippers, axis=1).max(1))
    # Only the recent path is searched: it may have passed the same place before.
    recent = np.flatnonzero(metres.sum() - np.cumsum(metres) <= STAGES_M[-1])
    apart = np.linalg.norm(np.delete(sent[recent] - measured, robot.grippers, axis=1), axis=1)
    here = recent[np.flatnonzero(apart <= apart.min() + 1e-9)[-1]]

    rows = np.arange(len(sent))
    paced = np.clip(1, metres / (speed * PERIOD), metres / (CRAWL * PERIOD))
    periods = np.cumsum(np.where(rows >= here, quick, np.maximum(quick, paced)) + 1e-9)
    along, now = np.cumsum(metres + 1e-12), periods[-1]
    rest = _resting(robot)
    for length in lengths:
        then = np.interp(along[here] - length, along, periods)
        clock = np.maximum(now - np.arange(1, math.ceil(now - then) + rest + 1), then)
        yield np.interp(clock, periods, rows)
        if (now := then) <= periods[0]:
            return
