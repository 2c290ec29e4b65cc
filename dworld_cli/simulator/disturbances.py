"""Somebody moves a body while the robot works. The scene says which, when and how far; no agent is told.

In MJCF: `<custom><numeric name="move:BODY" data="SECONDS DX DY DZ DEGREES"/></custom>`. The seconds are
those of the robot's motion, since time stands still in between.
"""

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.twin import distance

PREFIX = "move:"
FROM_ROBOT_M = 0.03
"""Nobody reaches in beside the fingers."""


def scheduled(model: mujoco.MjModel) -> dict[str, Array]:
    """By body."""
    free = [model.body(body).name for body in model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]]
    moves = {}
    for numeric in (model.numeric(i) for i in range(model.nnumeric)):
        if numeric.name.startswith(PREFIX):
            if (body := numeric.name.removeprefix(PREFIX)) not in free:
                raise BadInput(f"<numeric name={numeric.name!r}>: {unknown('free body', body, free)}")
            if len(numeric.data) != 5 or not np.isfinite(numeric.data).all():
                raise BadInput(
                    f"<numeric name={numeric.name!r}> takes five numbers: seconds dx dy dz degrees"
                )
            moves[body] = numeric.data
    return moves


def attempt(model: mujoco.MjModel, data: mujoco.MjData, robot: Array, name: str, move: Array) -> bool:
    """Move the body, unless the robot or a loose body is at it or at its new place. `robot` flags geoms."""
    body, trial = model.body(name), mujoco.MjData(model)
    joint, roots = int(body.jntadr[0]), model.body_rootid[model.geom_bodyid]
    solid = (model.geom_contype | model.geom_conaffinity) > 0
    own = np.flatnonzero(solid & (roots == body.id))
    loose = solid & ~robot & (roots != body.id) & (model.body_weldid[model.geom_bodyid] > 0)

    def free() -> bool:
        mujoco.mj_kinematics(model, trial)
        return all(
            distance.gap(model, trial, own, np.flatnonzero(others), 2 * least) > least
            for others, least in ((solid & robot, FROM_ROBOT_M), (loose, 0.002))
        )

    trial.qpos[:], pose = data.qpos, trial.joint(joint).qpos
    if not free():
        return False
    half = np.radians(move[4]) / 2
    pose[:3] += move[1:4]
    mujoco.mju_mulQuat(pose[3:], np.array([np.cos(half), 0, 0, np.sin(half)]), pose[3:].copy())
    if not free():
        return False
    data.joint(joint).qpos[:], data.joint(joint).qvel[:] = pose, 0
    return True
