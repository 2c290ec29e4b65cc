"""Points on the surface of the arms and of what they carry, and where those points go."""

from dataclasses import dataclass
from typing import Self

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.model import PREFIX, Robot
from dworld_cli.twin import distance
from dworld_cli.twin.world import World

SPACING_M = 0.014
GRASPED_M = 0.003
"""A body this near to the middle of closing fingers is taken to go along with them."""
_CLOSING = 0.05


def _skin(model: mujoco.MjModel, geom: int) -> tuple[Array, Array]:
    """Points and outward normals in a geom's frame: its box's faces, projected along its distance field."""
    middle, half = model.geom_aabb[geom].reshape(2, 3)
    lines = [np.linspace(-size, size, int(np.clip(2 * size / SPACING_M, 1, 40)) + 2) for size in half]
    faces = [
        np.stack(np.meshgrid(*lines[:i], lines[i][[0, -1]] * 1.05, *lines[i + 1 :]), -1) for i in range(3)
    ]
    points = middle + np.vstack([face.reshape(-1, 3) for face in faces])
    for _ in range(2):
        field = distance.local_distances(
            model, geom, points[:, None] + np.r_[np.zeros((1, 3)), 1e-5 * np.eye(3)]
        )
        normals = field[:, 1:] - field[:, :1]
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)
        points = points - (field[:, :1] - 1e-4) * normals
    _, kept = np.unique(np.c_[np.rint(points / SPACING_M), np.rint(normals)], axis=0, return_index=True)
    return points[kept], normals[kept]


def _in_world(model: mujoco.MjModel, data: mujoco.MjData, geoms: Array) -> Array:
    """(2, P, 3) points and normals on these geoms."""
    parts = [np.array(_skin(model, geom)) @ data.geom_xmat[geom].reshape(3, 3).T for geom in geoms]
    for part, geom in zip(parts, geoms, strict=True):
        part[0] += data.geom_xpos[geom]
    return np.concatenate(parts, 1)


@dataclass(frozen=True, eq=False)
class LinkSurface:
    """Surface points that move with one link."""

    name: str
    """Of the link or the load."""
    arm: str
    link: int
    """A body of the robot's own model."""
    columns: Array
    """The arm's joints that move it."""
    points: Array
    normals: Array
    """Both (P, 3), in the link's frame."""
    rows: range | None = None
    """For a load, the rows of a path over which it is carried."""

    @classmethod
    def on(
        cls,
        robot: Robot,
        joints: Array,
        name: str,
        arm: str,
        link: int,
        skin: Array,
        rows: range | None = None,
    ) -> Self:
        """From (2, P, 3) points and normals in the world, with the robot at `joints`."""
        model, data, above = robot.model, robot.glimpsed(joints), [link]
        while above[-1]:
            above.append(model.body_parentid[above[-1]])
        columns = np.array(
            [c for c in robot.columns(arm) if model.dof_bodyid[robot.rig.dofs[c]] in above], int
        )
        axes = data.xmat[link].reshape(3, 3)
        return cls(name, arm, link, columns, (skin[0] - data.xpos[link]) @ axes, skin[1] @ axes, rows)


def robot_shells(robot: Robot) -> list[LinkSurface]:
    """One for each link that an arm moves."""
    model, data, shells = robot.model, robot.posed(robot.home), []
    solid = (model.geom_contype | model.geom_conaffinity) > 0
    arms = {shoulder: arm for arm, shoulder in robot.rig.shoulders.items()}
    for link in range(1, model.nbody):
        if arm := arms.get(link) or arms.get(model.body_parentid[link]):
            arms[link] = arm
            if len(geoms := np.flatnonzero(solid & (model.geom_bodyid == link))):
                shells.append(
                    LinkSurface.on(
                        robot,
                        robot.home,
                        model.body(link).name.removeprefix(PREFIX),
                        arm,
                        link,
                        _in_world(model, data, geoms),
                    )
                )
    return shells


def load_shells(world: World, qpos: Array, targets: Array) -> list[LinkSurface]:
    """The free bodies that the fingers hold at `qpos` or close on along (N, joints), until they open again."""
    robot, shells = world.robot, []
    assert robot
    data, tools, closures = world.posed(qpos, world.scratch), robot.tools(targets)[0], robot.closures(targets)
    for name in world.free:
        if not len(geoms := world.geoms_of(name)):
            continue
        apart = distance.point_distances(world.model, data, geoms, tools.reshape(-1, 3)).min(0)
        for a, grasped in enumerate(((apart.reshape(closures.shape) < GRASPED_M) & (closures > _CLOSING)).T):
            if grasped.any():
                first, arm = int(grasped.argmax()), robot.arms[a]
                opened = closures[first:, a] < np.maximum.accumulate(closures[first:, a]) / 2
                rows = range(first, first + int(np.r_[opened, True].argmax()))
                hand = robot.model.site_bodyid[robot.rig.tools[arm]]
                shells.append(
                    LinkSurface.on(
                        robot, targets[first], name, arm, hand, _in_world(world.model, data, geoms), rows
                    )
                )
    return shells


class LinkPoses:
    """The frames of the robot's links along (N, joints)."""

    def __init__(self, robot: Robot, joints: Array) -> None:
        count = robot.model.nbody
        self._places, self._axes = np.empty((len(joints), count, 3)), np.empty((len(joints), count, 9))
        for i, row in enumerate(joints):
            data = robot.glimpsed(row)
            self._places[i], self._axes[i] = data.xpos, data.xmat

    def turned(self, shell: LinkSurface, vectors: Array) -> Array:
        """(P, 3) in a shell's frame -> (N, P, 3)."""
        return vectors @ self._axes[:, shell.link].reshape(-1, 3, 3).swapaxes(1, 2)

    def points(self, shell: LinkSurface) -> Array:
        """(N, P, 3)"""
        return self.turned(shell, shell.points) + self._places[:, shell.link, None]

    def rows(self, shell: LinkSurface) -> Array:
        """Those at which a shell is there and has moved since the row before."""
        moved = np.abs(np.diff(np.c_[self._places[:, shell.link], self._axes[:, shell.link]], axis=0)).max(1)
        rows = 1 + np.flatnonzero(moved > 1e-4)
        return rows if shell.rows is None else rows[(rows >= shell.rows.start) & (rows < shell.rows.stop)]
