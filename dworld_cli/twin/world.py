"""A compiled twin, with the robot if there is one, and the way between its state by name and MuJoCo's."""

import threading
from functools import cached_property

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.mjcf import mjcf_errors
from dworld_cli.formats.records.twin import Pose, State, Twin
from dworld_cli.robot import geometry
from dworld_cli.robot.model import Rig, Robot
from dworld_cli.twin import attachment, contacts, fields, mjcf_rules, rigid
from dworld_cli.twin.scene import scene_spec

TIMESTEP = 0.005
SCENE_GROUP, UNSEEN_GROUP, ROBOT_GROUP = 0, 3, 2
"""Only what collides is rendered, so that what depth confirms is what the robot would touch."""


def world_spec(twin: Twin, robot: Robot | None, stiff: bool = False) -> mujoco.MjSpec:
    """The twin's scene with every body and joint named, and the robot attached."""
    mjcf_rules.check_mjcf(twin.mjcf, frozenset(twin.assets))
    spec = scene_spec(twin)
    for prefix, elements in (("body", spec.bodies), ("joint", spec.joints)):
        for i, element in enumerate(elements):
            element.name = element.name or f"{prefix}#{i}"
    if stiff:
        rigid.stiffen(spec)
    if robot is not None:
        for collider in (*spec.geoms, *spec.flexes):
            # With other bits, a body could collide with the table and not with the robot.
            collider.contype = collider.conaffinity = int(bool(collider.contype or collider.conaffinity))
        with mjcf_errors("field mjcf"):
            robot.attach(spec, TIMESTEP)
    return spec


class World:
    def __init__(
        self, twin: Twin, robot: Robot | None = None, sensing: bool = False, stiff: bool = False
    ) -> None:
        """With `sensing`, rollouts report the robot's contacts. With `stiff`, the scene is made rigid."""
        self.twin, self.robot, self.stiff, self._scratch = twin, robot, stiff, threading.local()
        spec = world_spec(twin, robot, stiff)
        self.attached = attachment.add_welds(spec, robot, fields.attached(twin)) if robot else []
        self.sensed = contacts.add_sensors(spec, robot, self.attached) if robot and sensing else []
        with mjcf_errors("field mjcf"):
            self.model = model = spec.compile()
        self.rig = Rig(model, robot.profile) if robot else None
        if robot:
            # Most bodies lie still through most of a chunk; letting them sleep makes a rollout 3x faster.
            model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        own = np.flatnonzero(~self.rig.bodies) if self.rig else np.arange(model.nbody)
        solid = np.setdiff1d(own, model.flex_vertbodyid[model.flex_vertbodyid > 0])
        self.bodies = {model.body(i).name: int(i) for i in solid}
        """The scene's bodies, `world` among them, without the vertices of cloths."""
        joints = np.flatnonzero(np.isin(model.jnt_bodyid, solid))
        kinds = model.jnt_type[joints]
        free, ball = kinds == mujoco.mjtJoint.mjJNT_FREE, kinds == mujoco.mjtJoint.mjJNT_BALL
        if ball.any():
            raise BadInput("field mjcf: a ball joint has no place in the state; use three hinges")
        self.free = {model.body(model.jnt_bodyid[j]).name: int(model.jnt_qposadr[j]) for j in joints[free]}
        self.joints = {model.joint(j).name: int(model.jnt_qposadr[j]) for j in joints[~free]}
        self.cloths = {mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, i): i for i in range(model.nflex)}
        self._layouts: dict[str, tuple[Array, Array, Array]] = {}
        self.seen_as = self.bodies | {
            name: int(model.flex_vertbodyid[model.flex_vertadr[i]]) for name, i in self.cloths.items()
        }
        """The id that stands for each body and cloth in a rendering."""
        colliding = (model.geom_contype | model.geom_conaffinity) > 0
        self.geoms = np.flatnonzero(colliding & np.isin(model.geom_bodyid, own))
        """The scene's colliding geoms."""
        model.geom_group[:] = np.where(colliding, ROBOT_GROUP, UNSEEN_GROUP)
        model.geom_group[self.geoms] = SCENE_GROUP
        model.flex_group[:] = np.where(model.flex_contype | model.flex_conaffinity, SCENE_GROUP, UNSEEN_GROUP)
        # Rays pass through what is transparent.
        model.geom_rgba[:, 3] = model.mat_rgba[:, 3] = 1
        if stiff:
            rigid.add_weight(model, self.geoms)

    @cached_property
    def stiffened(self) -> "World":
        return World(self.twin, self.robot, bool(self.sensed), stiff=True)

    @cached_property
    def unrevised(self) -> "World":
        """Without the revisions that lack evidence."""
        return World(self.twin.with_values(self.twin.unrevised), self.robot, bool(self.sensed))

    def body(self, name: str) -> int:
        if name not in self.bodies:
            raise unknown("body", name, self.bodies)
        return self.bodies[name]

    @cached_property
    def _descends(self) -> Array:
        """[a, b] is true when body a is body b or lies under it."""
        descends = np.eye(self.model.nbody, dtype=bool)
        for body, parent in enumerate(self.model.body_parentid):
            if parent:
                descends[body] |= descends[parent]
        return descends

    def top_level(self, name: str) -> str:
        """The body that a part belongs to. A cloth is its own."""
        return name if name in self.cloths else self.model.body(self.model.body_rootid[self.body(name)]).name

    def is_fixed(self, name: str) -> bool:
        return name in self.bodies and not self.model.body_weldid[self.bodies[name]]

    def family(self, name: str) -> list[str]:
        """A body and its parts."""
        return [part for part, i in self.bodies.items() if self._descends[i, self.body(name)]]

    def moved_by(self, joint: str) -> str:
        """The body that a joint belongs to."""
        return self.model.body(self.model.joint(joint).bodyid[0]).name

    def own_geoms(self, name: str) -> Array:
        """The colliding geoms of a body, without its parts."""
        return self.geoms[self.model.geom_bodyid[self.geoms] == self.body(name)]

    def geoms_of(self, name: str) -> Array:
        """The colliding geoms of a body with its parts, or of an arm."""
        root = self.rig.shoulders[name] if self.rig and name in self.rig.shoulders else self.body(name)
        return np.flatnonzero(
            self._descends[self.model.geom_bodyid, root] & (self.model.geom_group != UNSEEN_GROUP)
        )

    def qpos(self, state: State | None = None, joints: Array | None = None) -> Array:
        """MuJoCo's positions for a state (by default the twin's) and the robot's joints (by default home)."""
        state, qpos = state or self.twin.state, self.model.qpos0.copy()
        for kind, named, known in (
            ("free body", state.bodies, self.free),
            ("joint", state.joints, self.joints),
            ("cloth", state.cloths, self.cloths),
        ):
            for name in named.keys() - known.keys():
                raise BadInput(f"field state: {unknown(kind, name, known)}")
        for name, pose in state.bodies.items():
            qpos[self.free[name] :][:7] = (*pose.pos, *pose.quat)
        for name, value in state.joints.items():
            qpos[self.joints[name]] = value
        for name, vertices in state.cloths.items():
            address, rest, axes = self._cloth_layout(name)
            if len(vertices) != len(rest):
                raise BadInput(f"field state.cloths.{name}: has {len(vertices)} vertices, not {len(rest)}")
            qpos[address] = np.einsum("vij,vi->vj", axes, np.array(vertices) - rest)
        if self.robot and self.rig:
            self.rig.place(qpos, self.robot.home if joints is None else joints)
        return qpos

    def state(self, qpos: Array) -> State:
        cloths = {}
        for name in self.cloths:
            address, rest, axes = self._cloth_layout(name)
            cloths[name] = [geometry.vec3(v) for v in rest + np.einsum("vij,vj->vi", axes, qpos[address])]
        return State(
            bodies={
                name: Pose(pos=geometry.vec3(qpos[i : i + 3]), quat=geometry.quat4(qpos[i + 3 : i + 7]))
                for name, i in self.free.items()
            },
            joints={name: round(float(qpos[i]), 6) + 0.0 for name, i in self.joints.items()},
            cloths=cloths,
        )

    def posed(self, qpos: Array | None = None, data: mujoco.MjData | None = None) -> mujoco.MjData:
        """Data with all poses computed for `qpos`, by default the twin's own state. Reuses `data` if given."""
        data = data or mujoco.MjData(self.model)
        data.qpos[:] = self.qpos() if qpos is None else qpos
        mujoco.mj_fwdKinematics(self.model, data)
        return data

    @property
    def scratch(self) -> mujoco.MjData:
        """This thread's data for poses that are read at once. New data costs as much as 20 steps."""
        if not hasattr(self._scratch, "data"):
            self._scratch.data = mujoco.MjData(self.model)
        return self._scratch.data

    def cloth_addresses(self, name: str) -> Array:
        """(vertices, 3) into `qpos`."""
        return self._cloth_layout(name)[0]

    def cloth_rest(self, name: str) -> Array:
        """(vertices, 3) where they are unstrained."""
        return self._cloth_layout(name)[1]

    def _cloth_layout(self, name: str) -> tuple[Array, Array, Array]:
        """For each vertex: its three slide joints' addresses, its place at zero, and their axes."""
        if name not in self._layouts:
            self._layouts[name] = self._measured_layout(name)
        return self._layouts[name]

    def _measured_layout(self, name: str) -> tuple[Array, Array, Array]:
        model, flex = self.model, self.cloths[name]
        bodies = model.flex_vertbodyid[model.flex_vertadr[flex] :][: model.flex_vertnum[flex]]
        if np.any(model.body_jntnum[bodies] != 3):
            raise BadInput(f"field mjcf: every vertex of the cloth {name!r} must be free to move")
        rest = self.posed(model.qpos0)
        address = model.jnt_qposadr[model.body_jntadr[bodies]][:, None] + np.arange(3)
        return address, rest.xpos[bodies].copy(), rest.xmat[bodies].reshape(-1, 3, 3).copy()
