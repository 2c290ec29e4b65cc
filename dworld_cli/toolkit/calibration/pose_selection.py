"""The poses that a calibration shows to the cameras."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import Camera
from dworld_cli.robot.control import joint_mapping
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.hand_eye import Fitter
from dworld_cli.toolkit.motion.looking import wrist_cameras

NUDGE_M, NUDGE_RAD = 0.04, 0.4
"""While its sign is unknown, a joint moves no part farther than this, nor turns more."""
HEADROOM_M, BLIND_HEADROOM_M = 0.06, 0.14
"""Under the tool; the second where no fixed camera sees the arm, whose zeros are known late."""
SPREAD_RAD = 1.1
MARGIN_RAD = 0.15
DRAWS = 1500


def _limits(robot: Robot, served: Robot, margin_rad: float) -> tuple[Array, Array]:
    """Inside both the model's ranges and those that the driver enforces by `served`'s calibration."""
    raw = joint_mapping.raw_joints(served, served.rig.range.T)
    enforced = np.sort(joint_mapping.model_joints(robot, raw), axis=0)
    low, high = np.maximum(enforced[0], robot.rig.range[:, 0]), np.minimum(enforced[1], robot.rig.range[:, 1])
    margin = np.minimum(margin_rad, (high - low) / 8)
    return low + margin, high - margin


def resting(robot: Robot, served: Robot) -> Array:
    """Home, as nearly as the driver will let it go."""
    return np.clip(robot.home, *_limits(robot, served, 0.0))


def headroom(robot: Robot) -> float:
    fixed = any(
        camera.depth and name not in wrist_cameras(robot) for name, camera in robot.profile.cameras.items()
    )
    return HEADROOM_M if fixed else BLIND_HEADROOM_M


def nudges(fitter: Fitter, estimates: Sequence[HandEyeEstimate], raw: Array) -> Array:
    """(joints,) how far each may move from `raw` while its sign is unknown, whichever estimate is true."""
    levers = np.full(len(raw), NUDGE_M / NUDGE_RAD)
    for columns in fitter.linkage.arms:
        for estimate in {tuple(each.signs[columns]): each for each in reversed(estimates)}.values():
            levers[columns] = np.maximum(levers, fitter.levers(estimate.joints(raw)))[columns]
    return NUDGE_M / levers


def reined(fitter: Fitter, goal: Array, still: Array, columns: list[int]) -> Array:
    """`goal` with these joints no more than a nudge from `still`, for an arm that is stretched out so far."""
    most, held = NUDGE_M / fitter.levers(goal)[columns], goal.copy()
    held[columns] = np.clip(goal[columns], still[columns] - most, still[columns] + most)
    return held


def spread(
    robot: Robot,
    served: Robot,
    shown: list[Array],
    tied: Mapping[int, Array],
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Poses of the next arm that give every depth camera something to go by, the newest to them first.

    A joint in `tied` takes one of its two values there.
    """
    low, high = _limits(robot, served, MARGIN_RAD)
    turn, index = divmod(len(shown), len(robot.arms))
    arm, columns = robot.arms[index], robot.columns(robot.arms[index])
    draws = np.tile(resting(robot, served), (DRAWS, 1))
    around = robot.home + rng.uniform(-SPREAD_RAD, SPREAD_RAD, draws.shape)
    draws[:, columns] = np.clip(around, low, high)[:, columns]
    for column, values in tied.items():
        draws[:, column] = np.clip(values[turn % 2], *np.array(_limits(robot, served, 0.0))[:, column])
    least = headroom(robot)
    # Only a base can show how a wrist camera's arm is turned about the vertical.
    for base_in_view in (True, False) if turn % 3 else (False,):
        pool = itertools.islice((row for row in draws if _telling(robot, arm, row, base_in_view, least)), 25)
        yield from sorted(pool, key=lambda joints: -np.linalg.norm(np.array(shown) - joints, axis=1).min())


def _telling(robot: Robot, arm: str, joints: Array, base_in_view: bool, headroom_m: float) -> bool:
    """Whether the tool is in the workspace and the fixed cameras' view, and wrist cameras see the table."""
    profile, data = robot.profile, robot.posed(joints)
    tool, box = robot.rig.frame(data, profile.arms[arm].tool), profile.workspace
    low, high = np.add(box.low, (0.03, 0.03, headroom_m + 0.02)), np.subtract(box.high, 0.05)
    if np.any(tool[:3, 3] < low) or np.any(tool[:3, 3] > high) or tool[2, 2] > -0.2:
        return False
    bases = data.xpos[list(robot.rig.shoulders.values())] * (1, 1, 0.2)
    for name, camera in profile.cameras.items():
        pose = robot.rig.frame(data, robot.mount(name))
        if camera.depth and not camera.mount.body and not _in_view(camera, pose, tool[None, :3, 3]):
            return False
        if camera.depth and wrist_cameras(robot).get(name) == arm:
            spot = pose[:2, 3] + pose[:2, 2] * pose[2, 3] / max(-pose[2, 2], 1e-3)
            over_table = np.all((spot > low[:2] - 0.15) & (spot < high[:2] + 0.15))
            if not over_table or (base_in_view and not _in_view(camera, pose, bases)):
                return False
    return True


def _in_view(camera: Camera, pose: Array, points: Array) -> bool:
    lens, (x, y, z) = camera.intrinsics, ((points - pose[:3, 3]) @ pose[:3, :3]).T
    inside = (abs(x) * lens.fx < 0.42 * lens.width * z) & (abs(y) * lens.fy < 0.42 * lens.height * z)
    return bool(np.any(inside & (z > 0.2)))
