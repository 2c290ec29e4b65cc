"""The room behind the table: a floor, walls and furniture, which cameras see and nothing touches."""

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Robot

PREFIX = "dworld:room/"
"""Not just `room/`, which a scene that attaches a room of its own may well use."""
FLOOR_M = -0.76
HEIGHT_M = 2.6
AISLE_M = 0.35
"""The least distance from the furniture to anything of the scene or the robot."""


def _occupied(model: mujoco.MjModel, robot: Robot) -> tuple[Array, Array]:
    """The corners of the box around the scene, the workspace and the cameras."""
    data, posed = mujoco.MjData(model), robot.posed(robot.home)
    mujoco.mj_kinematics(model, data)
    finite = model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE
    turns, boxes = data.geom_xmat[finite].reshape(-1, 3, 3), model.geom_aabb[finite]
    middles = data.geom_xpos[finite] + np.einsum("gij,gj->gi", turns, boxes[:, :3])
    reaches = np.einsum("gij,gj->gi", np.abs(turns), boxes[:, 3:])
    cameras = [robot.rig.frame(posed, robot.mount(name))[:3, 3] for name in robot.profile.cameras]
    box = robot.profile.workspace
    points = np.vstack([middles - reaches, middles + reaches, posed.xpos, *cameras, box.low, box.high])
    return points.min(0), points.max(0)


def furnish(spec: mujoco.MjSpec, scene: mujoco.MjModel, robot: Robot, rng: np.random.Generator) -> None:
    """Add a room to `spec`, around `scene`, which is `spec` compiled."""
    low, high = _occupied(scene, robot)
    middle, floor = (low + high) / 2, min(FLOOR_M, low[2] - 0.01)

    def add(name: str, pos: Array, half: Array, yaw: float, grey: tuple[float, float], tint: float) -> None:
        colour = np.clip(rng.uniform(*grey) + rng.uniform(-tint, tint, 3), 0.03, 1)
        spec.worldbody.add_geom(
            name=PREFIX + name,
            type=mujoco.mjtGeom.mjGEOM_BOX,
            pos=pos,
            size=half,
            quat=(np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)),
            rgba=(*colour, 1),
            contype=0,
            conaffinity=0,
        )

    span = np.max(high[:2] - low[:2]) / 2 + 2.5
    add("floor", np.r_[middle[:2], floor - 0.05], np.array([span, span, 0.05]), 0, (0.2, 0.5), 0.03)
    for side in range(4):
        yaw = side * np.pi / 2
        out, along, up = geometry.turn_about([0, 0, yaw]).T
        clear, breadth = (high - low)[[side % 2, 1 - side % 2]] / 2 + AISLE_M
        wall, foot = clear + rng.uniform(0.4, 1.2), np.r_[middle[:2], floor]
        half = np.array([0.05, span, HEIGHT_M / 2])
        add(f"wall{side}", foot + (wall + half[0]) * out + half[2] * up, half, yaw, (0.5, 0.9), 0.04)
        for i in range(rng.integers(0, 3)):
            half = rng.uniform((0.1, 0.15, 0.2), (0.2, 0.5, 0.9))
            place = (wall - half[0]) * out + rng.uniform(-breadth, breadth) * along + half[2] * up
            add(f"furniture{side}.{i}", foot + place, half, yaw, (0.2, 0.7), 0.15)
