"""Inverse kinematics for one arm, by mink."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Quat, Vec3
from dworld_cli.robot.model import Robot, tool_site

REACHED_M, REACHED_RAD = 0.002, 0.03
_CONVERGED_M, _CONVERGED_RAD = 1e-4, 1e-3
_ITERATIONS = 12
_solving = threading.Lock()


@dataclass(frozen=True, eq=False)
class Solution:
    joints: Array
    miss_m: float
    miss_rad: float

    @property
    def reached(self) -> bool:
        return self.miss_m <= REACHED_M and self.miss_rad <= REACHED_RAD


@lru_cache(maxsize=8)
def _problem(robot: Robot, arm: str) -> tuple[Any, Any, Any]:
    import mink

    task = mink.FrameTask(tool_site(arm), "site", position_cost=1.0, orientation_cost=0.2, lm_damping=0.05)
    return mink.Configuration(robot.model), task, mink.ConfigurationLimit(robot.model)


# Plan, the gate and execute each turn the same chunk into joints; only the first pays for it.
@lru_cache(maxsize=20_000)
def solve(robot: Robot, arm: str, start: tuple[float, ...], pos: Vec3, quat: Quat) -> Solution:
    """The arm's joints that bring its tool nearest to a pose, going downhill from `start`."""
    import mink

    address = robot.rig.qpos[robot.columns(arm)]
    qpos = robot.model.qpos0.copy()
    robot.rig.place(qpos, robot.home)
    qpos[address] = start
    with _solving:
        configuration, task, limit = _problem(robot, arm)
        configuration.update(qpos)
        task.set_target(mink.SE3(np.array([*np.divide(quat, np.linalg.norm(quat)), *pos])))
        for remaining in range(_ITERATIONS, -1, -1):
            miss_m, miss_rad = np.linalg.norm(task.compute_error(configuration).reshape(2, 3), axis=1)
            if not remaining or (miss_m < _CONVERGED_M and miss_rad < _CONVERGED_RAD):
                break
            step = mink.solve_ik(configuration, [task], 1.0, "daqp", damping=1e-6, limits=[limit])
            configuration.integrate_inplace(step, 1.0)
        return Solution(configuration.q[address], float(miss_m), float(miss_rad))
