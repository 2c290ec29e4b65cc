"""Tool poses as (4, 4) matrices, the joints that reach them, and boxes around bodies."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array
from dworld_cli.robot import geometry
from dworld_cli.robot.control import ik
from dworld_cli.robot.model import Robot
from dworld_cli.twin import polytopes
from dworld_cli.twin.world import World

UP = np.array([0.0, 0.0, 1.0])
LEANS = (0.15, 0.3, 0.5, 0.8, 1.1)
NEARLY_M = 0.005
POSE_JOINTS = 6
"""An arm with fewer cannot take every pose, and one with more is redundant."""
LINK_M = 0.25
"""About how far a hand moves for a radian of the arm's larger joints."""


def unit(vector: ArrayLike) -> Array:
    return np.asarray(vector, float) / max(float(np.linalg.norm(vector)), 1e-12)


def level(vector: ArrayLike) -> Array:
    """The horizontal direction of a vector."""
    return unit(np.multiply(vector, (1, 1, 0)))


def tool_pose(pos: ArrayLike, closing: ArrayLike, approach: ArrayLike = -UP) -> Array:
    """The gripper points along `approach`, and its fingers close along `closing`, as nearly as they can."""
    z = unit(approach)
    x = unit(np.cross(unit(closing), z))
    return geometry.matrix(pos, np.stack([x, np.cross(z, x), z], 1))


def shifted(pose: Array, offset: ArrayLike) -> Array:
    """Moved in the world, not turned."""
    return geometry.matrix(pose[:3, 3] + offset, pose[:3, :3])


def between(start: Array, end: Array, share: float) -> Array:
    turn = geometry.turn_about(share * geometry.turn_between(start[:3, :3], end[:3, :3]))
    return geometry.matrix((1 - share) * start[:3, 3] + share * end[:3, 3], turn @ start[:3, :3])


def tool_of(robot: Robot, arm: str, joints: Array) -> Array:
    """The pose of an arm's tool for the robot's `joints`."""
    return robot.rig.frame(robot.glimpsed(joints), robot.profile.arms[arm].tool)


def base_of(robot: Robot, arm: str) -> Array:
    return robot.glimpsed(robot.home).xpos[robot.rig.shoulders[arm]].copy()


def near_side(robot: Robot, point: Array) -> Array:
    """From a point to the base of the arm that is nearest to it."""
    return min(
        (base_of(robot, arm) - point for arm in robot.arms), key=lambda way: float(np.linalg.norm(way))
    )


def _anchors(robot: Robot, arm: str) -> tuple[Array, Array, Array]:
    """At home: where each of an arm's joints is, the first one's axis, and the tool's pose."""
    joints, tool = robot.model.dof_jntid[robot.rig.dofs[robot.columns(arm)]], tool_of(robot, arm, robot.home)
    data = robot.glimpsed(robot.home)
    return data.xanchor[joints], data.xaxis[joints[0]].copy(), tool


def _slides(robot: Robot, arm: str) -> Array:
    joints = robot.model.dof_jntid[robot.rig.dofs[robot.columns(arm)]]
    return np.asarray(robot.model.jnt_type[joints] == mujoco.mjtJoint.mjJNT_SLIDE.value)


def levers(robot: Robot, arm: str) -> Array:
    """For each of the robot's joints, about how far a unit of it moves this arm's hand [m]."""
    anchors, _, tool = _anchors(robot, arm)
    links = np.linalg.norm(np.diff(np.vstack([anchors, tool[:3, 3]]), axis=0), axis=1)
    found = np.zeros(len(robot.joints))
    found[robot.columns(arm)] = np.where(_slides(robot, arm), 1.0, np.cumsum(links[::-1])[::-1].clip(0.1))
    return found


def within_span(robot: Robot, arm: str, places: Array, frames: Array, lean: float = 0.0) -> Array:
    """For (..., 3) tool positions and (..., 3, 3) axes: false where the wrist is beyond the stretched arm."""
    anchors, axis, tool = _anchors(robot, arm)
    if len(anchors) < 2 or _slides(robot, arm).any():
        return np.ones(places.shape[:-1], bool)
    wrist = (anchors[-1] - tool[:3, 3]) @ tool[:3, :3]
    anchors[0] += axis * ((anchors[1] - anchors[0]) @ axis)
    span = np.linalg.norm(np.diff(anchors, axis=0), axis=1).sum() + lean * np.linalg.norm(wrist)
    return np.linalg.norm(places + frames @ wrist - anchors[0], axis=-1) <= span + 2 * NEARLY_M


def efforts(robot: Robot, arm: str, tool: Array, places: Array, frames: Array) -> Array:
    """About how far [rad] an arm's joints turn, from a tool's pose to (N, 3) places with (N, 3, 3) axes."""
    x, y, _ = (np.vstack([tool[:3, 3], places]) - base_of(robot, arm)).T
    swings = np.arctan2(y[1:], x[1:]) - np.arctan2(y[0], x[0])
    swung = geometry.rotation(np.c_[np.cos(swings / 2), np.zeros((len(swings), 2)), np.sin(swings / 2)])
    wrists = np.arccos(np.clip((np.sum(swung @ tool[:3, :3] * frames, (1, 2)) - 1) / 2, -1, 1))
    return wrists + np.linalg.norm(places - tool[:3, 3], axis=1) / LINK_M


def reach(robot: Robot, arm: str, pose: Array, joints: Array, slack_m: float = 0.0) -> Array | None:
    """`joints` with one arm at a pose, turned as little as may be; None if it cannot get there."""
    if not within_span(robot, arm, pose[:3, 3], pose[:3, :3]):
        return None
    columns = robot.columns(arm)
    for seed in (joints, robot.home):
        start, values = tool_of(robot, arm, seed), seed[columns]
        # In stages, so that the arm stays on its own branch of solutions.
        for share in (0.34, 0.67, 1.0):
            goal = geometry.as_pose(between(start, pose, share))
            solution = ik.solve(robot, arm, tuple(values), goal.pos, goal.quat)
            values = solution.joints
        if solution.reached or (solution.miss_m < slack_m and solution.miss_rad < 3 * ik.REACHED_RAD):
            reached = joints.copy()
            reached[columns] = values
            return reached
    return None


def attainable(robot: Robot, arm: str, pose: Array, joints: Array) -> Array:
    """The pose; or, if the arm has too few joints to take every pose, one within millimetres that it can take."""
    if len(columns := robot.columns(arm)) >= POSE_JOINTS:
        return pose
    goal, near = geometry.as_pose(pose), joints.copy()
    solution = ik.solve(robot, arm, tuple(joints[columns]), goal.pos, goal.quat)
    near[columns] = solution.joints
    return tool_of(robot, arm, near) if solution.miss_m < NEARLY_M else pose


def leaning(
    robot: Robot, arm: str, pose: Array, joints: Array, most: float = LEANS[-1], pivot: Array | None = None
) -> tuple[Array, Array] | None:
    """The pose and its joints, or else one that leans back towards the arm's base by up to `most` [rad].

    An arm reaches higher and farther with a slanted hand. It leans about `pivot`, by default the tool.
    """
    if (reached := reach(robot, arm, pose, joints)) is not None:
        return pose, reached
    pivot = pose[:3, 3] if pivot is None else pivot
    axis, columns = np.cross(level(pivot - base_of(robot, arm)), UP), robot.columns(arm)
    for angle in (angle for angle in (0.0,) * (len(columns) < POSE_JOINTS) + LEANS if angle <= most):
        turn = geometry.turn_about(angle * axis)
        leaned = geometry.matrix(pivot + turn @ (pose[:3, 3] - pivot), turn @ pose[:3, :3])
        if (reached := reach(robot, arm, leaned, joints, NEARLY_M)) is None:
            continue
        # Five joints lean only in the arm's own plane, so the pose takes the turn that they came to.
        leaned[:3, :3] = tool_of(robot, arm, reached)[:3, :3]
        goal = geometry.as_pose(leaned)
        if (solution := ik.solve(robot, arm, tuple(reached[columns]), goal.pos, goal.quat)).miss_m < 5e-4:
            reached[columns] = solution.joints
            return tool_of(robot, arm, reached), reached
    return None


@dataclass(frozen=True, eq=False)
class OrientedBox:
    """Around a body or a site, with its axes ordered so that the last points most nearly up."""

    centre: Array
    axes: Array
    """(3, 3), one in each column."""
    half: Array
    round: bool
    """Whether it looks the same from every side."""

    @classmethod
    def upright(cls, centre: Array, axes: Array, half: Array, round_about_z: bool) -> "OrientedBox":
        return cls(centre, axes, half, round_about_z).stance(UP)

    @property
    def narrow(self) -> Array:
        """The horizontal direction in which it is thinnest."""
        return level(self.axes[:, 0])

    @property
    def radius(self) -> float:
        """Of the circle around its footprint."""
        return float(self.half[1] if self.round else np.hypot(*self.half[:2]))

    def extent(self, direction: Array) -> float:
        """From its middle to its farthest point along a horizontal unit direction."""
        return self.radius if self.round else float(np.abs(direction @ self.axes) @ self.half)

    def along_height(self, share: float) -> Array:
        """The middle of its bottom for -1, and of its top for 1."""
        return self.centre + share * self.half[2] * self.axes[:, 2]

    def moved(self, motion: Array) -> "OrientedBox":
        """By a rigid (4, 4) motion in the world. Its axes keep their order."""
        turn = motion[:3, :3]
        return OrientedBox(turn @ self.centre + motion[:3, 3], turn @ self.axes, self.half, self.round)

    def stance(self, up: Array) -> "OrientedBox":
        """The same box, with its axes ordered for standing with the direction `up` on top."""
        vertical = int(np.abs(up @ self.axes).argmax())
        order = [*sorted((i for i in range(3) if i != vertical), key=lambda i: self.half[i]), vertical]
        signs = [1, 1, np.sign(up @ self.axes[:, vertical])]
        return OrientedBox(
            self.centre, self.axes[:, order] * signs, self.half[order], self.round and vertical == 2
        )

    @property
    def top(self) -> float:
        return float(self.centre[2] + np.abs(self.axes[2]) @ self.half)

    @property
    def bottom(self) -> float:
        return 2 * float(self.centre[2]) - self.top


def body_box(world: World, data: mujoco.MjData, name: str) -> OrientedBox:
    """In the frame of the body's geom if it has just one, else in the body's own or a much tighter one."""
    model, body = world.model, world.body(name)
    own = world.own_geoms(name)
    primitive = len(own) == 1 and model.geom_type[own[0]] != mujoco.mjtGeom.mjGEOM_MESH
    axes = (data.geom_xmat[own[0]] if primitive else data.xmat[body]).reshape(3, 3).copy()
    points = polytopes.vertices(model, data, own) if len(own) else data.xpos[[body]]
    if not primitive:
        vertical = axes[:, np.abs(axes[2]).argmax()]
        frames = [geometry.turn_about(angle * vertical) @ axes for angle in np.radians(np.arange(0, 90, 5))]
        volumes = np.ptp(np.hstack(frames).T @ points.T, axis=1).reshape(-1, 3).prod(1)
        axes = frames[volumes.argmin()] if volumes.min() < 0.8 * volumes[0] else axes
    local = points @ axes
    middle, half = (local.min(0) + local.max(0)) / 2, np.ptp(local, axis=0) / 2
    turned_out = np.linalg.norm((local - middle)[:, :2], axis=1).max() < 1.06 * half[:2].min()
    is_round = model.geom_type[own[0]] != mujoco.mjtGeom.mjGEOM_BOX if primitive else turned_out
    return OrientedBox.upright(axes @ middle, axes, half, bool(is_round))


def free_pose(world: World, qpos: Array, body: str) -> Array:
    """(4, 4) of a free body."""
    own = qpos[world.free[body] :]
    return geometry.matrix(own[:3], geometry.rotation(own[3:7]))


def with_moved(world: World, qpos: Array, bodies: Sequence[str], motion: Array) -> Array:
    """`qpos` with free bodies taken along by a rigid (4, 4) motion in the world."""
    qpos = qpos.copy()
    for body in (body for body in bodies if body in world.free):
        pose = motion @ free_pose(world, qpos, body)
        qpos[world.free[body] :][:7] = (*pose[:3, 3], *geometry.quaternion(pose[:3, :3]))
    return qpos


def site_box(world: World, data: mujoco.MjData, name: str) -> OrientedBox:
    site, pose = world.model.site(name), data.site(name)
    is_box = site.type[0] == mujoco.mjtGeom.mjGEOM_BOX
    half = site.size.copy() if is_box else site.size[[0, 0, 1]]
    return OrientedBox.upright(pose.xpos.copy(), pose.xmat.reshape(3, 3).copy(), half, not is_box)


def turned(direction: Array, angle: float) -> Array:
    """About the vertical."""
    return geometry.turn_about(angle * UP) @ direction
