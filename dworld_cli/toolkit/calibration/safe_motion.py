"""Slow motions in joint space, which have to pass the gate whichever of the open estimates is true."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, gate_stream
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.control.consent import CALIBRATION_SPEED
from dworld_cli.robot.control.controller import ACTION_TICKS, SETTLE_LAGS, Stream
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.toolkit.calibration.depth_samples import Sighting
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.hand_eye import EXPLAINED_M, Fitter
from dworld_cli.twin.world import World

OBSTACLE_M = 0.04
"""A point this far from a roughly fitted robot is something else, and is kept clear of."""
APART_JOINTS = 5
"""Parts with this many joints between them, whose errors add up, are given room like the table."""
_TABLE = Twin(mjcf='<mujoco><worldbody><geom type="plane" size="2 2 0.1"/></worldbody></mujoco>')
_SAMPLES, _POINTS = 16, 300


@dataclass(frozen=True, eq=False)
class Possibility:
    """One way that the robot may truly be."""

    estimate: HandEyeEstimate
    obstacles: Array
    """(N, 3) what the cameras then saw besides the robot and the table."""


def possibilities(
    fitter: Fitter,
    estimates: Sequence[HandEyeEstimate],
    sightings: Sequence[Sighting],
    slack: tuple[float, float],
) -> tuple[list[Possibility], float]:
    """Also the share of the points above the table that the first estimate explains.

    `slack` is how far from the model a wrist camera may see the robot: [m], and more for each metre of range.
    """
    obstacles, astray = [[np.zeros((0, 3))] for _ in estimates], [np.zeros(0, bool)]
    for seen in (seen for seen in sightings if len(seen.above)):
        ranges = np.linalg.norm(seen.above, axis=1)
        allowed = slack[0] + slack[1] * ranges if seen.camera in fitter.riding else 0 * ranges + EXPLAINED_M
        matches, robots = [fitter.match(each, seen) for each in estimates], np.zeros(len(ranges), bool)
        # By a wrong estimate the robot itself would be in its own way.
        for match in matches:
            robots[match.kept] |= match.distances < np.maximum(allowed[match.kept], OBSTACLE_M)
        for points, match in zip(obstacles, matches, strict=True):
            points.append(match.points[~robots[match.kept]])
        astray.append(matches[0].distances > allowed[matches[0].kept])
    # A wrist camera may see none of the robot, which speaks neither for nor against.
    share = 1 - np.concatenate(astray).sum() / max(sum(map(len, astray)), 200)
    return [Possibility(*pair) for pair in zip(estimates, map(np.vstack, obstacles), strict=True)], share


def eased(robot: Robot, start: Array, goal: Array) -> Stream:
    """A straight line in joint space. Inverse kinematics would move a redundant arm's other joints too."""
    way = robot.tools(np.linspace(start, goal, _SAMPLES))[0]
    length = np.linalg.norm(np.diff(way, axis=0), axis=-1).sum(0).max()
    seconds = max(
        np.max(np.abs(goal - start) / robot.speed_limits) / CALIBRATION_SPEED,
        length / Settings().max_step_m * ACTION_TICKS * PERIOD,
    )
    ticks, window = max(1, math.ceil(seconds / PERIOD)), 2 * ACTION_TICKS
    rest = round(SETTLE_LAGS * robot.profile.lag_s / PERIOD)
    shares = np.convolve(np.ones(ticks) / ticks, np.ones(window) / window).cumsum()
    targets = start + np.r_[0, np.minimum(shares, 1), np.ones(rest)][:, None] * (goal - start)
    return Stream(targets, np.r_[ACTION_TICKS : len(targets) - 1 : ACTION_TICKS, len(targets) - 1])


class Mover:
    def __init__(self, fitter: Fitter, robot: Robot) -> None:
        self._fitter, self._robot, self._world = fitter, robot, World(_TABLE, robot, sensing=True)
        moves = fitter.moves[fitter.skin.bodies[:_POINTS]]
        moves[:, robot.grippers] = 0
        self._distant = cdist(moves, moves, "cityblock") >= APART_JOINTS

    def plan(
        self,
        robot: Robot,
        cases: Sequence[Possibility],
        raw: dict[str, Array],
        goals: Iterable[Array],
        headroom_m: float = 0.0,
    ) -> GateTrial | None:
        """To the first of the goals to which the way is clear in every possibility.

        `robot` is as the first of them has it, and `raw` is the driver's reading.
        """
        best, start = cases[0].estimate, joint_mapping.model_targets(robot, raw["targets"])
        for goal in goals:
            ways = [each.estimate.joints(best.raw(np.array([start, goal]))) for each in cases]
            if headroom_m and not all(self._roomy(way, headroom_m) for way in ways):
                continue
            stream, trials = eased(robot, start, goal), []
            for each in cases:
                own = replace(stream, targets=each.estimate.joints(best.raw(stream.targets)))
                qpos = self._world.qpos(joints=each.estimate.joints(raw["joints"]))
                here = ChunkStart(self._world, Settings(), qpos, own.targets[0], each.obstacles)
                trials.append(gate_stream(here, Chunk(), own))
                if not trials[-1].verdict.passed:
                    break
            else:
                return trials[0]
        return None

    def _roomy(self, ends: Array, headroom_m: float) -> bool:
        """The gate asks only that nothing touches, which is too little while the zeros are in doubt."""
        way = np.linspace(ends[0], ends[1], _SAMPLES)
        heights = self._robot.tools(way)[0][..., 2]
        if np.any(heights < np.minimum(headroom_m, heights[0] - 0.001)):
            return False
        skins = (self._fitter.placed(joints, _POINTS)[0] for joints in way)
        gaps = np.array([cdist(skin, skin)[self._distant].min(initial=np.inf) for skin in skins])
        return bool(gaps.min() >= min(headroom_m, gaps[0] - 0.005))
