"""The room that the robot keeps from itself, since a real arm strays a little from the twin's path."""

import copy
from collections.abc import Iterator

import mujoco
import numpy as np

from dworld_cli.checks.gate.sweeping import SWEEP_TICKS
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.reports import Refusal
from dworld_cli.robot.control.controller import Stream
from dworld_cli.robot.model import PREFIX, Robot
from dworld_cli.twin.rollout import Rollout

STEP_RAD = 0.004
"""No pose is checked that is nearer than this to the one before, which a guarded move has many of."""
SETTLING_M = 0.0005


def near_misses(robot: Robot, stream: Stream, run: Rollout, clearance: float | None) -> Iterator[Refusal]:
    """Refuse if distant links come within the clearance. Those that start within it may part, but not close in."""
    if clearance is None:
        return
    model = copy.copy(robot.model)
    model.opt.enableflags, model.opt.o_margin = mujoco.mjtEnableBit.mjENBL_OVERRIDE.value, clearance
    data, allowed = mujoco.MjData(model), clearance
    for tick in _spaced(run.joints):
        robot.rig.place(data.qpos, run.joints[tick])
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        pairs = data.contact.geom
        if not len(gaps := np.where(robot.rig.neighbours(pairs), np.inf, data.contact.dist)):
            continue
        if not tick:
            allowed = min(clearance, gaps.min() - SETTLING_M)
        elif gaps.min() < allowed:
            links = [model.body(b).name.removeprefix(PREFIX) for b in model.geom_bodyid[pairs[gaps.argmin()]]]
            yield Refusal(
                check="self_collision",
                message=f"{' and '.join(links)} come within {clearance * 1e3:g} mm of each other",
                action=stream.action_at(int(tick)),
                bodies=links,
                margin=gaps.min() - clearance,
            )
            return


def _spaced(joints: Array) -> Array:
    travelled = np.r_[0, np.abs(np.diff(joints[::SWEEP_TICKS], axis=0)).max(1, initial=0).cumsum()]
    return SWEEP_TICKS * np.unique(travelled // STEP_RAD, return_index=True)[1]
