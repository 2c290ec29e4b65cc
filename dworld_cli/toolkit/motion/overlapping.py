"""Letting one arm set off while another is still on its way home."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.records.decision import Action
from dworld_cli.robot.control.controller import waypoints
from dworld_cli.twin import distance

APART_M = 0.08
_HOME_RAD = 0.02


def overlapped(start: ChunkStart, actions: Sequence[Action]) -> list[Action]:
    """The same paths. Where one arm parks and then another moves, they do so at once, as far as they stay apart."""
    if len({arm for action in actions for arm in action.arms}) < 2:
        return list(actions)
    done, parking = list[Action](), 0
    for run in (list(run) for _, run in groupby(actions, lambda action: action.arms.keys())):
        free = next((i + 1 for i, action in enumerate(run) if action.capture), len(run))
        shared = min(parking, free) if done and not done[-1].arms.keys() & run[0].arms.keys() else 0
        while shared and not _apart(start, done[:-shared], merged := _merged(done[-shared:], run)):
            shared = shared * 2 // 3
        done = [*done[:-shared], *merged, *run[shared:]] if shared else [*done, *run]
        parking = _parking(start, done, run[shared:])
    return done


def _merged(first: Sequence[Action], second: Sequence[Action]) -> list[Action]:
    return [other.replace(arms=one.arms | other.arms) for one, other in zip(first, second, strict=False)]


def _parking(start: ChunkStart, done: Sequence[Action], run: Sequence[Action]) -> int:
    """How many of the last actions, which are those of `run`, only bring arms home."""
    robot = start.robot
    if not run or not (columns := [column for arm in run[0].arms for column in robot.columns(arm)]):
        return 0
    if np.abs(waypoints(robot, start.targets, done)[-1] - robot.home)[columns].max() > _HOME_RAD:
        return 0
    return next((i for i, action in enumerate(reversed(run)) if action.capture), len(run))


def _apart(start: ChunkStart, before: Sequence[Action], together: Sequence[Action]) -> bool:
    world, qpos = start.world, start.qpos.copy()
    assert world.rig
    one, *others = (world.geoms_of(arm) for arm in together[0].arms)
    for joints in (
        waypoints(start.robot, start.targets, [*before, *together])[-len(together) :] if others else ()
    ):
        world.rig.place(qpos, joints)
        if (
            distance.gap(world.model, world.posed(qpos, world.scratch), one, np.concatenate(others), APART_M)
            < APART_M
        ):
            return False
    return True
