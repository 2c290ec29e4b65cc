"""Which actuator moves which joint: directly, by a tendon, or through an equality."""

from dataclasses import dataclass

import mujoco
import numpy as np

from dworld_cli.formats.records.logs import ServoMapping, Trial
from dworld_cli.robot.model import tied_joints

_SINGLE = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)


def is_hinge(model: mujoco.MjModel, joint: str | int) -> bool:
    return bool(model.joint(joint).type[0] == int(mujoco.mjtJoint.mjJNT_HINGE))


def single_joints(model: mujoco.MjModel) -> list[int]:
    """The hinges and slides."""
    return np.flatnonzero(np.isin(model.jnt_type, _SINGLE)).tolist()


@dataclass(frozen=True)
class Drive:
    """An actuator, as one of the joints that it moves sees it."""

    actuator: int
    direct: bool
    servo: ServoMapping | None
    """If its control sets this joint's position."""


class Transmissions:
    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        data = mujoco.MjData(model)
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
            stage(model, data)
        moments = np.zeros((model.nout, model.nv))
        mujoco.mju_sparse2dense(
            moments, data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind
        )
        self._drives: dict[int, Drive] = {}
        self.moved: dict[int, list[int]] = {actuator: [] for actuator in range(model.nactuator)}
        """The joints of each actuator, those that it pulls on itself first."""
        for joint in single_joints(model):
            tied = {joint: 1.0} | {int(other): ratio for other, _, _, ratio in tied_joints(model, [joint])}
            motion = np.zeros(model.nv)
            motion[model.jnt_dofadr[list(tied)]] = list(tied.values())
            rows = moments[model.actuator_outadr]
            for actuator in np.flatnonzero(np.abs(rows @ motion) > 1e-9).tolist():
                own = self.moved[actuator]
                pulled = rows[actuator, model.jnt_dofadr[joint]] != 0
                own.insert(sum(rows[actuator, model.jnt_dofadr[own]] != 0) if pulled else len(own), joint)
                on_joint = model.actuator_trntype[actuator] == int(mujoco.mjtTrn.mjTRN_JOINT)
                alone = not rows[actuator, motion == 0].any()
                servo = self._servo(actuator, joint, float(rows[actuator] @ motion)) if alone else None
                drive = Drive(actuator, bool(on_joint and pulled), servo)
                if joint not in self._drives or self._rank(drive, joint) > self._rank(
                    self._drives[joint], joint
                ):
                    self._drives[joint] = drive

    def _rank(self, drive: Drive, joint: int) -> tuple[bool, bool]:
        return self.model.actuator(drive.actuator).name == self.model.joint(joint).name != "", drive.direct

    def _servo(self, actuator: int, joint: int, lever: float) -> ServoMapping | None:
        """`lever` is the actuator's change of length for one unit of the joint."""
        model = self.model
        gain, stiffness = model.actuator_gainprm[actuator, 0], -model.actuator_biasprm[actuator, 1]
        affine = model.actuator_biastype[actuator] == int(mujoco.mjtBias.mjBIAS_AFFINE)
        if not (affine and gain and stiffness > 0) or integrates(model, actuator):
            return None
        length = model.actuator_length0[model.actuator_outadr[actuator]]
        at_zero = length - lever * model.qpos0[model.jnt_qposadr[joint]]
        return ServoMapping(float(stiffness * lever / gain), float(stiffness * at_zero / gain), lever)

    def of(self, joint: str | int) -> Drive | None:
        """The actuator of the joint's name if that moves it, else the first that does, a direct one before others."""
        return self._drives.get(self.model.joint(joint).id)

    def actuator(self, name: str) -> int | None:
        """Where the column `NAME.target` goes: to the actuator of that name, or else to that joint's."""
        if (named := mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_ACTUATOR, name)) >= 0:
            return named
        return drive.actuator if (drive := self.of(name)) else None

    def targets(self, trial: Trial) -> dict[int, str]:
        """The column of each actuator that the trial logs."""
        found = {name: self.actuator(name) for name in trial.having("target")}
        return {actuator: f"{name}.target" for name, actuator in found.items() if actuator is not None}

    def servos(self, trial: Trial) -> dict[str, tuple[ServoMapping, str]]:
        """For each logged joint under a logged position servo: the servo, and the column of its control."""
        targets, drives = self.targets(trial), {joint: self.of(joint) for joint in trial.joints}
        return {
            joint: (drive.servo, targets[drive.actuator])
            for joint, drive in drives.items()
            if drive and drive.servo and drive.actuator in targets
        }


def integrates(model: mujoco.MjModel, actuator: int) -> bool:
    """Whether the control is the rate of the actuator's set point, as for `<intvelocity>`."""
    return bool(model.actuator_dyntype[actuator] == int(mujoco.mjtDyn.mjDYN_INTEGRATOR))
