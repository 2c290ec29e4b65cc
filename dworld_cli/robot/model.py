"""The robot's MuJoCo model: attaching it to a scene, and finding its parts in the result."""

import threading
from collections.abc import Iterator
from functools import cached_property

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.mjcf import mjcf_errors
from dworld_cli.formats.observation import Reading
from dworld_cli.formats.robot import Encoder, LinkPose, Profile, RobotFile
from dworld_cli.formats.storage.memo import Memo
from dworld_cli.robot import geometry

ROOT, PREFIX = "robot", "robot/"
PERIOD = 0.02
"""Time between two joint targets [s]."""
FAR_JOINTS = 4
_ROOMY_BODIES = 1000


def tool_site(arm: str) -> str:
    return f"{PREFIX}tool:{arm}"


def hold(model: mujoco.MjModel, data: mujoco.MjData, actuator: int | None, target: float) -> None:
    """Start an actuator at rest on a target. Its delay line and filter would otherwise pull towards zero."""
    if samples := model.actuator_history[actuator, 0]:
        mujoco.mj_initCtrlHistory(model, data, actuator, None, np.full(samples, target))
    if model.actuator_actnum[actuator]:
        data.act[model.actuator_actadr[actuator]] = target


def tied_joints(model: mujoco.MjModel, leaders: list[int]) -> Iterator[tuple[int, int, float, float]]:
    """For each joint that an equality ties to one of `leaders`: its id, the leader's, an offset and a ratio."""
    for i in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0)):
        first, second, (offset, ratio) = model.eq_obj1id[i], model.eq_obj2id[i], model.eq_data[i, :2]
        if second in leaders and first not in leaders:
            yield first, second, offset, ratio
        elif first in leaders and second not in leaders and ratio:
            yield second, first, -offset / ratio, 1 / ratio


class Rig:
    """Where the robot's parts are in a compiled model. `joints` arrays follow `Profile.joints`."""

    def __init__(self, model: mujoco.MjModel, profile: Profile) -> None:
        self.model = model
        ids = [_find(model, "joint", name) for name in profile.joints]
        by_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
        servos = {model.actuator_trnid[i, 0]: i for i in np.flatnonzero(by_joint)}
        for name, joint in zip(profile.joints, ids, strict=True):
            if joint not in servos:
                raise BadInput(f"the robot's joint {name!r} has no position actuator")
        self.qpos, self.dofs = model.jnt_qposadr[ids], model.jnt_dofadr[ids]
        self.ctrl = np.array([servos[joint] for joint in ids])
        self.range = np.where(model.jnt_limited[ids, None], model.jnt_range[ids], [-1e3, 1e3])
        self.tools = {arm: model.site(tool_site(arm)).id for arm in profile.arms}
        self.shoulders = {
            name: model.joint(PREFIX + arm.joints[0]).bodyid[0] for name, arm in profile.arms.items()
        }
        self.bodies = model.body_rootid == model.body(ROOT).id
        self.geoms = self.bodies[model.geom_bodyid]
        self._couplings = list(tied_joints(model, ids))
        chains = np.zeros((model.nbody, len(ids)), bool)
        chains[model.jnt_bodyid[ids], np.arange(len(ids))] = True
        for body in np.flatnonzero(self.bodies):
            chains[body] |= chains[model.body_parentid[body]]
        self._chains = chains[model.geom_bodyid]
        """(geoms, joints) whether the joint moves the geom."""

    def neighbours(self, pairs: Array) -> Array:
        """Which (N, 2) geoms are the robot's, with so few joints between them that they are near in any pose."""
        between = np.logical_xor(*self._chains[pairs.T]).sum(1)
        return np.asarray(self.geoms[pairs].all(1) & (between < FAR_JOINTS))

    def place(self, qpos: Array, joints: Array) -> None:
        """Write the joints into `qpos`, with those that follow them, such as a second finger."""
        qpos[self.qpos] = joints
        address = self.model.jnt_qposadr
        for follower, leader, offset, slope in self._couplings:
            qpos[address[follower]] = offset + slope * qpos[address[leader]]

    def hold(self, data: mujoco.MjData, targets: Array) -> None:
        """Give the servos these targets as of long ago. One with a delay would otherwise start for zero."""
        data.ctrl[self.ctrl] = targets
        for servo in self.ctrl[self.model.actuator_history[self.ctrl, 0] > 0]:
            hold(self.model, data, servo, data.ctrl[servo])

    def frame(self, data: mujoco.MjData, frame: LinkPose) -> Array:
        """(4, 4) frame to world, after kinematics."""
        body = _find(self.model, "body", frame.body) if frame.body else 0
        return geometry.matrix(data.xpos[body], data.xmat[body]) @ geometry.pose_matrix(frame)


def _find(model: mujoco.MjModel, kind: str, name: str) -> int:
    element = getattr(model, kind)
    try:
        return int(element(PREFIX + name).id)
    except KeyError:
        names = (element(i).name for i in range(model.njnt if kind == "joint" else model.nbody))
        raise unknown(
            f"robot {kind}", name, (n[len(PREFIX) :] for n in names if n.startswith(PREFIX))
        ) from None


class Robot:
    def __init__(self, file: RobotFile, memo: Memo | None = None) -> None:
        """`memo` is that of its record, if it has one."""
        self.file, self.profile, self.memo = file, file.profile, memo or Memo()
        self.joints = self.profile.joints
        self.arms = list(self.profile.arms)
        with mjcf_errors("the robot's model"):
            self._whole = mujoco.MjSpec.from_string(file.mjcf)
            option = self._whole.option
            # MuJoCo sizes a link's drag by its inertia, so mere air can brake a light wrist with newton metres.
            self._air, option.density, option.viscosity = (option.density, option.viscosity), 0, 0
            for name, arm in self.profile.arms.items():
                if (hand := self._whole.body(arm.tool.body)) is None:
                    raise unknown("robot body", arm.tool.body, (body.name for body in self._whole.bodies))
                hand.add_site(
                    name=tool_site(name)[len(PREFIX) :], pos=arm.tool.pos, quat=arm.tool.quat, group=4
                )
            for geom in self._whole.geoms:
                # A contact with the robot then has the pads' friction and stiffness, whatever it touches.
                geom.priority = 1
            self._spec = self._whole.copy()
            self._spec.discard_visual()
            self.sags = any(body.gravcomp < 1 for body in self._spec.bodies if body.joints)
            """Whether its servos bear its weight. `corrections` makes up for that, so twins leave it out."""
            for body in self._spec.bodies[1:]:
                body.gravcomp = 1
            self.model = self.attach(mujoco.MjSpec(), timestep=0.005).compile()
        self.rig = Rig(self.model, self.profile)
        self._scratch = threading.local()
        encoders = [file.calibration.joints.get(joint, Encoder()) for joint in self.joints]
        self.signs, self.offsets = np.array([(encoder.sign, encoder.offset) for encoder in encoders]).T
        self.grippers = np.array([self.joints.index(arm.gripper.joint) for arm in self.profile.arms.values()])
        """The column of each arm's gripper."""
        self._stroke = np.array(
            [(arm.gripper.open, arm.gripper.closed) for arm in self.profile.arms.values()]
        )

    def attach(self, scene: mujoco.MjSpec, timestep: float, whole: bool = False) -> mujoco.MjSpec:
        """Add the robot to a scene, with the options under which its grasps hold.

        The `whole` robot has its skin and its weight, which a twin does without.
        """
        if scene.compiler.settotalmass > 0:
            raise BadInput(
                "the scene's settotalmass would weigh the robot too; give its bodies their own masses"
            )
        if (bodies := len(scene.bodies)) > _ROOMY_BODIES:
            # The broad phase lists pairs of bodies, which MuJoCo's own guess at its memory leaves out.
            scene.memory = max(scene.memory, 2**25 + 16 * bodies**2)
        root = scene.worldbody.add_body(name=ROOT, pos=self.profile.base.pos, quat=self.profile.base.quat)
        scene.attach((self._whole if whole else self._spec).copy(), prefix=PREFIX, frame=root.add_frame())
        for servo in scene.actuators:
            if servo.delay and servo.name.startswith(PREFIX):
                servo.nsample = int(servo.delay / timestep) + 3
        option, integrators = scene.option, mujoco.mjtIntegrator
        option.timestep = timestep
        option.density, option.viscosity = option.density or self._air[0], option.viscosity or self._air[1]
        option.integrator = integrators.mjINT_DISCRETE if scene.flexes else integrators.mjINT_IMPLICITFAST
        # With MuJoCo's defaults a pinched object creeps at 9 mm/s.
        option.cone, option.noslip_iterations = mujoco.mjtCone.mjCONE_ELLIPTIC, 2
        option.impratio = max(option.impratio, 10)
        if scene.flexes:
            option.enableflags |= int(mujoco.mjtEnableBit.mjENBL_PRIMALNOSLIP)
            option.solver, option.tolerance = mujoco.mjtSolver.mjSOL_CG, 1e-6
        return scene

    @cached_property
    def skinned(self) -> mujoco.MjModel:
        """As cameras see it. Its bodies and joints are numbered as in `model`."""
        return self.attach(mujoco.MjSpec(), timestep=0.005, whole=True).compile()

    @property
    def calibrated(self) -> bool:
        """Whether a real robot was measured for it."""
        calibration = self.file.calibration
        needed = {name for name, camera in self.profile.cameras.items() if camera.depth}
        return (
            bool(calibration.cameras) and needed <= calibration.cameras.keys() and not calibration.simulated
        )

    def columns(self, arm: str) -> list[int]:
        """The columns of an arm's joints, without its gripper."""
        if arm not in self.profile.arms:
            raise unknown("arm", arm, self.arms)
        return [self.joints.index(joint) for joint in self.profile.arms[arm].joints]

    @cached_property
    def home(self) -> Array:
        return np.array(self.profile.home, float)

    @cached_property
    def speed_limits(self) -> Array:
        limits = np.full(len(self.joints), self.profile.joint_speed)
        rates = [arm.gripper.speed for arm in self.profile.arms.values()]
        limits[self.grippers] = np.ptp(self._stroke, axis=1) * rates
        return limits

    def vector(self, values: dict[str, float]) -> Array:
        if missing := [joint for joint in self.joints if joint not in values]:
            raise BadInput(f"the robot's reading lacks the joints {', '.join(missing)}")
        return np.array([values[joint] for joint in self.joints])

    def reading(self, joints: Array, targets: Array) -> Reading:
        measured, commanded = (dict(zip(self.joints, row.tolist(), strict=True)) for row in (joints, targets))
        return Reading(joints=measured, targets=commanded)

    def closures(self, joints: Array) -> Array:
        """(..., joints) -> (..., arms): 0 is open and 1 is closed."""
        opened, closed = self._stroke.T
        return (joints[..., self.grippers] - opened) / (closed - opened)

    def gripping(self, joints: Array, targets: Array, least: float) -> Array:
        """(arms,) whether the fingers fall short of the closure that they were told by more than `least`."""
        return self.closures(targets) - self.closures(joints) > least

    def set_closure(self, joints: Array, arm: str, closure: float) -> None:
        """Write an arm's closure into `joints`."""
        gripper = self.profile.arms[arm].gripper
        joints[self.grippers[self.arms.index(arm)]] = gripper.open + closure * (gripper.closed - gripper.open)

    def posed(self, joints: Array, skinned: bool = False) -> mujoco.MjData:
        model = self.skinned if skinned else self.model
        data = mujoco.MjData(model)
        self.rig.place(data.qpos, joints)
        mujoco.mj_kinematics(model, data)
        return data

    def glimpsed(self, joints: Array) -> mujoco.MjData:
        """As `posed`, in data that this thread's next call overwrites. New data costs 100 times as much."""
        if not hasattr(self._scratch, "data"):
            self._scratch.data = mujoco.MjData(self.model)
        data: mujoco.MjData = self._scratch.data
        self.rig.place(data.qpos, joints)
        mujoco.mj_kinematics(self.model, data)
        return data

    def tools(self, joints: Array) -> tuple[Array, Array]:
        """(N, joints) -> positions (N, arms, 3) and quaternions (N, arms, 4) of the tool frames."""
        data, sites = self.glimpsed(self.home), np.array(list(self.rig.tools.values()))
        pos, quat = np.zeros((len(joints), len(sites), 3)), np.zeros((len(joints), len(sites), 4))
        qpos, places, turns = data.qpos, data.site_xpos, [data.site_xmat[site] for site in sites]
        for i, row in enumerate(joints):
            qpos[self.rig.qpos] = row
            mujoco.mj_kinematics(self.model, data)
            places.take(sites, 0, pos[i])
            for a, turn in enumerate(turns):
                mujoco.mju_mat2Quat(quat[i, a], turn)
        return pos, quat

    def mount(self, camera: str) -> LinkPose:
        """A camera's mount, as calibrated."""
        if camera not in self.profile.cameras:
            raise unknown("camera", camera, self.profile.cameras)
        nominal, measured = self.profile.cameras[camera].mount, self.file.calibration.cameras.get(camera)
        return nominal if measured is None else nominal.replace(pos=measured.pos, quat=measured.quat)
