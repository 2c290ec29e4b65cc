"""Somebody reaches in while the robot works, stays a while and withdraws. No agent is told.

In MJCF: `<custom><numeric name="reach:JOINT" data="SECONDS SPEED STAY"/></custom>`, for a slide joint with a
range. After that many seconds of the robot's motion it runs to its upper end [m/s], and after STAY more, back.
"""

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.robot.model import PERIOD
from dworld_cli.simulator.disturbances import FROM_ROBOT_M
from dworld_cli.twin import distance

PREFIX = "reach:"


def scheduled(model: mujoco.MjModel) -> dict[str, Array]:
    """By joint."""
    sliding = (model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE.value) & model.jnt_limited.astype(bool)
    slides, reaches = [model.joint(i).name for i in np.flatnonzero(sliding)], {}
    for numeric in (model.numeric(i) for i in range(model.nnumeric)):
        if numeric.name.startswith(PREFIX):
            if (joint := numeric.name.removeprefix(PREFIX)) not in slides:
                raise BadInput(
                    f"<numeric name={numeric.name!r}>: {unknown('slide joint with a range', joint, slides)}"
                )
            if len(numeric.data) != 3 or not np.all((numeric.data >= 0) & np.isfinite(numeric.data)):
                raise BadInput(
                    f"<numeric name={numeric.name!r}> takes three numbers, none negative: seconds speed stay"
                )
            reaches[joint] = numeric.data
    return reaches


def advance(
    model: mujoco.MjModel, data: mujoco.MjData, robot: Array, name: str, reach: Array, now: float
) -> None:
    """One control period of it. The hand stops short of the robot, whose geoms `robot` flags."""
    joint, (start, speed, stay) = model.joint(name), reach
    if now < start:
        return
    solid = (model.geom_contype | model.geom_conaffinity) > 0
    own = np.flatnonzero(solid & (model.geom_bodyid == joint.bodyid[0]))
    way = -1 if now > start + stay else 1
    if (
        way < 0
        or distance.gap(model, data, own, np.flatnonzero(solid & robot)) > FROM_ROBOT_M + speed * PERIOD
    ):
        data.joint(name).qpos[:] = np.clip(data.joint(name).qpos + way * speed * PERIOD, *joint.range)
