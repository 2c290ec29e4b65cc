"""The part of a robot that calibration needs: links with a skin, the joints that are read, and cameras."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, unknown
from dworld_cli.formats.observation import Intrinsics, pixel_rays
from dworld_cli.robot import geometry, rays
from dworld_cli.robot.model import PREFIX, Robot
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate

_READABLE = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)


@dataclass(frozen=True, eq=False)
class Linkage:
    model: mujoco.MjModel
    """As cameras see it."""
    names: list[str]
    joints: Array
    """Their ids in `model`. Every array of joints is in this order."""
    place: Callable[[Array, Array], None]
    """Writes joints into a `qpos`."""
    home: Array
    arms: list[list[int]]
    """The columns of each arm's joints, without its gripper."""
    tools: list[int]
    """Each arm's tool, as a site."""
    carriers: dict[str, int]
    """The body of each depth camera; 0 for the world."""
    given: HandEyeEstimate
    """What is believed before calibration."""
    on_table: bool = False
    """Whether z = 0 is known to be a table's top."""

    @classmethod
    def of(cls, robot: Robot, cameras: Iterable[str] | None = None) -> Self:
        """With these cameras, or else all that have depth."""
        names = cameras or [name for name, camera in robot.profile.cameras.items() if camera.depth]
        mounts, model = {name: robot.mount(name) for name in names}, robot.skinned
        return cls(
            model,
            robot.joints,
            model.dof_jntid[robot.rig.dofs],
            robot.rig.place,
            robot.home,
            [robot.columns(arm) for arm in robot.arms],
            list(robot.rig.tools.values()),
            {name: model.body(PREFIX + m.body).id if m.body else 0 for name, m in mounts.items()},
            HandEyeEstimate(
                {n: geometry.pose_matrix(m) for n, m in mounts.items()}, robot.signs, robot.offsets
            ),
            on_table=True,
        )

    @classmethod
    def bare(cls, spec: mujoco.MjSpec, read: Sequence[str] | int, camera: str, pose: Array) -> Self:
        """One arm without a profile, before a fixed camera. `read` names its joints, or counts the first."""
        model = spec.compile()
        known = [model.joint(i).name for i in range(model.njnt) if model.jnt_type[i] in _READABLE]
        if not np.any(np.isin(model.geom_group, rays.VISIBLE) & (model.geom_bodyid > 0)):
            raise BadInput("its links have no geom in groups 0 to 2, which is what cameras see")
        if isinstance(read, int) and read > len(known):
            raise BadInput(f"has {len(known)} joints, and the frames have readings of {read}")
        names = known[:read] if isinstance(read, int) else sorted(read, key=partial(_index, known))
        if not all(names):
            raise BadInput("each joint that is read needs a name")
        tool = spec.joint(names[-1]).parent.add_site()
        # A scene's floor is no part of the arm.
        for geom in spec.worldbody.geoms:
            spec.delete(geom)
        model = spec.compile()
        joints, count = np.array([model.joint(name).id for name in names]), len(names)

        def place(qpos: Array, values: Array) -> None:
            qpos[model.jnt_qposadr[joints]] = values

        given = HandEyeEstimate({camera: pose}, np.ones(count), np.zeros(count))
        home = model.qpos0[model.jnt_qposadr[joints]]
        return cls(model, names, joints, place, home, [list(range(count))], [tool.id], {camera: 0}, given)

    @property
    def arm_columns(self) -> list[int]:
        return [column for arm in self.arms for column in arm]

    def posed(self, joints: Array, data: mujoco.MjData | None = None) -> mujoco.MjData:
        """After kinematics, in `data` if it is given."""
        data = data or mujoco.MjData(self.model)
        self.place(data.qpos, joints)
        mujoco.mj_kinematics(self.model, data)
        return data

    def depth(self, joints: Array, camera: Intrinsics, pose: Array, stride: int = 1) -> Array:
        """Of the robot alone [m], for `image[::stride, ::stride]`; infinite beside it."""
        directions = pixel_rays(camera, stride) @ pose[:3, :3].T
        return rays.cast(self.model, self.posed(joints), pose[:3, 3], directions).depth


def _index(known: list[str], name: str) -> int:
    if name not in known:
        raise unknown("joint", name, known)
    return known.index(name)
