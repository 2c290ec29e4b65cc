"""Collision checking: how much room an arm, its hand or a load would have, without simulating anything."""

import copy
from collections.abc import Sequence
from enum import Flag, auto

import mujoco
import numpy as np

from dworld_cli.checks.gate import sweeping
from dworld_cli.checks.gate.occupancy import FEWEST_POINTS
from dworld_cli.checks.gate.verdict import ChunkStart
from dworld_cli.formats.arrays import Array
from dworld_cli.twin import distance, polytopes

AMPLE_M = 0.015
_DISABLED = mujoco.mjtDisableBit.mjDSBL_MIDPHASE.value | mujoco.mjtDisableBit.mjDSBL_MULTICCD.value


class _Part(Flag):
    LINKS = auto()
    HAND = auto()
    LOAD = auto()


class CollisionChecker:
    """Distances [m] to the scene as it is at `start`, to the other arms, and to the points that the gate keeps
    the robot from. They are negative in a collision, and never more than `ample`."""

    def __init__(
        self,
        start: ChunkStart,
        arm: str = "",
        load: Sequence[str] = (),
        ignoring: Sequence[str] = (),
        ample: float = AMPLE_M,
        strays: int = FEWEST_POINTS - 1,
        alone: bool = False,
    ) -> None:
        """`load` moves with the arm's tool, from where both are at `start`. `ignoring` names bodies.
        The nearest few points, `strays` of them, do not count; nor, if it is `alone`, do the other
        arms, which would be parked first."""
        world, rig = start.world, start.world.rig
        assert rig
        self.start, self.arm, self.ample, self._strays, self._rig = start, arm, ample, strays, rig
        self.nearest = ""
        """The top-level body that was nearest in the last check; empty for a point or for nothing."""
        self._model = model = copy.copy(world.model)
        # Geoms are put in place one by one, which the bodies' bounding volumes would not follow.
        model.opt.disableflags |= _DISABLED
        model.opt.enableflags, model.opt.o_margin = mujoco.mjtEnableBit.mjENBL_OVERRIDE.value, ample
        model.flex_contype[:] = model.flex_conaffinity[:] = 0
        self._data = mujoco.MjData(model)
        self._data.qpos[:] = start.qpos
        mujoco.mj_kinematics(model, self._data)

        def flags(names: Sequence[str]) -> Array:
            flagged = np.zeros(model.ngeom, bool)
            for name in (name for name in names if name in world.bodies or name in rig.tools):
                flagged[world.geoms_of(name)] = True
            return flagged

        ignoring = [*ignoring, *(other for other in start.robot.arms if alone and other != arm)]
        own, carried = flags([arm]), flags(load)
        hand = links = own
        if arm:
            first, *_, last = model.dof_bodyid[rig.dofs[start.robot.columns(arm)]]
            hand = own & np.array([_under(model, body, last) for body in model.geom_bodyid])
            # The shoulder stands a fixed few millimetres off the table, which says nothing about a motion.
            links = own & ~hand & (model.geom_bodyid != first)
        self._parts = {_Part.LINKS: links, _Part.HAND: hand, _Part.LOAD: carried}
        self._hand, self._load = np.flatnonzero(hand), np.flatnonzero(carried)
        self._solid = (
            ((model.geom_contype | model.geom_conaffinity) > 0) & ~flags(ignoring) & ~carried & ~hand
        )
        self._selected, self._movers = _Part(0), np.zeros(0, int)
        self._grip = np.linalg.inv(self._tool()) if arm else np.eye(4)
        self._points = np.vstack([start.unexplained, sweeping.keep_out_points(start.robot.profile.keep_outs)])
        self._tree = None
        if len(self._points) >= FEWEST_POINTS:
            from scipy.spatial import KDTree

            self._tree = KDTree(self._points)

    def arm_room(self, joints: Array) -> float:
        """Of the arm and its load, with the robot at `joints`."""
        self._pose(joints)
        if len(self._load):
            self._move(self._load, self._tool() @ self._grip)
        return min(self._room(_Part.LINKS | _Part.HAND | _Part.LOAD), self._over_the_floor())

    def hand_room(self, pose: Array, closure: float) -> float:
        """Of the hand alone with its tool at `pose`, which needs no inverse kinematics."""
        joints = self.start.targets.copy()
        self.start.robot.set_closure(joints, self.arm, closure)
        self._pose(joints)
        self._move(self._hand, pose @ np.linalg.inv(self._tool()))
        return min(self._room(_Part.HAND), self._over_the_floor())

    def _over_the_floor(self) -> float:
        """The workspace ends above what no camera shows, such as a glass top. A slanted hand reaches lower than its tool."""
        profile = self.start.robot.profile
        floor = profile.workspace.low[2] - profile.arms[self.arm].gripper.reach_m
        data, hand = self._data, self._hand
        low = hand[data.geom_xpos[hand, 2] - self._model.geom_rbound[hand] < floor + self.ample]
        return (
            float(polytopes.vertices(self._model, data, low)[:, 2].min() - floor) if len(low) else self.ample
        )

    def load_room(self, motion: Array) -> float:
        """Of the load alone, after a rigid (4, 4) motion in the world."""
        mujoco.mj_kinematics(self._model, self._data)
        self._move(self._load, motion)
        return self._room(_Part.LOAD)

    def _pose(self, joints: Array) -> None:
        self._rig.place(self._data.qpos, joints)
        mujoco.mj_kinematics(self._model, self._data)

    def _tool(self) -> Array:
        site, pose = self._rig.tools[self.arm], np.eye(4)
        pose[:3, :3], pose[:3, 3] = self._data.site_xmat[site].reshape(3, 3), self._data.site_xpos[site]
        return pose

    def _move(self, geoms: Array, motion: Array) -> None:
        data, turn = self._data, motion[:3, :3]
        data.geom_xpos[geoms] = data.geom_xpos[geoms] @ turn.T + motion[:3, 3]
        data.geom_xmat[geoms] = (turn @ data.geom_xmat[geoms].reshape(-1, 3, 3)).reshape(-1, 9)

    def _select(self, parts: _Part) -> None:
        """Have MuJoCo pair these parts with the obstacles, and nothing else."""
        model, movers = self._model, np.any([self._parts[part] for part in parts], axis=0)
        obstacles = self._solid if _Part.LINKS in parts else self._solid & ~self._rig.geoms
        model.geom_contype[:], model.geom_conaffinity[:] = movers, obstacles
        for bits, flagged in ((model.body_contype, movers), (model.body_conaffinity, obstacles)):
            bits[:] = np.bincount(model.geom_bodyid[flagged], minlength=model.nbody) > 0
        self._selected, self._movers = parts, np.flatnonzero(movers)

    def _room(self, parts: _Part) -> float:
        model, data = self._model, self._data
        if parts != self._selected:
            self._select(parts)
        mujoco.mj_collision(model, data)
        room, self.nearest = self.ample, ""
        if data.ncon:
            pairs, gaps = data.contact.geom, data.contact.dist
            gaps = np.where(self._rig.neighbours(pairs) & (gaps > 0), room, gaps)
            if gaps[least := gaps.argmin()] < room:
                other = pairs[least, int(model.geom_contype[pairs[least, 0]])]
                room, self.nearest = gaps[least], model.body(model.body_rootid[model.geom_bodyid[other]]).name
        if (from_points := self._from_points()) < room:
            room, self.nearest = from_points, ""
        return float(room)

    def _from_points(self) -> float:
        if self._tree is None:
            return self.ample
        model, data, kept = self._model, self._data, self.start.settings.clearance_m
        reaches = model.geom_rbound[self._movers] + kept + self.ample
        near = self._tree.query_ball_point(data.geom_xpos[self._movers], reaches)
        if not any(near):
            return self.ample
        gaps = np.full(len(self._points), np.inf)
        for geom, rows in zip(self._movers, near, strict=True):
            if rows:
                apart = distance.point_distances(model, data, geom[None], self._points[rows])[0]
                gaps[rows] = np.minimum(gaps[rows], apart)
        return float(np.partition(gaps, self._strays)[self._strays]) - kept


def _under(model: mujoco.MjModel, body: int, ancestor: int) -> bool:
    while body > ancestor:
        body = model.body_parentid[body]
    return bool(body == ancestor)
