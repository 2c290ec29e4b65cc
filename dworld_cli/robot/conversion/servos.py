"""Turning whatever drives a model's joints into one position servo for each joint that a profile names."""

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.robot import LONGEST_DELAY_S, Profile, Servo
from dworld_cli.robot.model import PERIOD, PREFIX, tied_joints

RESPONSE = 45.0
"""Natural frequency of the servo that stands in for a torque motor's controller [rad/s]."""
DEAD_BAND = 0.005
"""The most by which dry friction may hold such a servo off its target [rad]."""
_PHYSICS_STEP_S = 0.002
LAG_MARGIN = 1.25
GUESSED_BLOW = 1.6
"""A torque-controlled Panda has met an edge this much harder than its stand-in servos would."""
GUESSED_CONTACT = 5e5
"""[N/m] With `GUESSED_BLOW`, it covers that Panda's wrist on a steel peg, with the arm stretched out."""
STIFFEST_FINGER = 4000.0
"""[N/m]"""


def couplings(model: mujoco.MjModel, profile: Profile) -> dict[str, tuple[str, float, float]]:
    """For each joint that follows a commanded one: the leader, an offset and a ratio."""
    tied = tied_joints(model, [model.joint(name).id for name in profile.joints])
    found = {
        model.joint(own).name: (model.joint(leader).name, offset, ratio)
        for own, leader, offset, ratio in tied
    }
    for gripper in (arm.gripper for arm in profile.arms.values()):
        found |= {name: (gripper.joint, 0.0, ratio) for name, ratio in gripper.followers.items()}
    return found


def servos(model: mujoco.MjModel, data: mujoco.MjData, profile: Profile) -> dict[str, Servo]:
    """`data` holds the home pose, after `mj_forward`."""
    moments = np.zeros((model.nu, model.nv))
    mujoco.mju_sparse2dense(
        moments, data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind
    )
    followers, found = couplings(model, profile), {}
    grippers = {arm.gripper.joint: arm.gripper for arm in profile.arms.values()}
    for name in profile.joints:
        motion = np.zeros(model.nv)
        motion[model.joint(name).dofadr] = 1
        for follower, (leader, _, ratio) in followers.items():
            motion[model.joint(follower).dofadr] = ratio * (leader == name)
        momentum = np.zeros(model.nv)
        mujoco.mj_mulM(model, data, momentum, motion)
        # A stand-in servo is as stiff as if the joint's damping and friction were inertia too.
        losses = (
            model.joint(name).damping[0] / RESPONSE,
            model.joint(name).frictionloss[0] / DEAD_BAND / RESPONSE**2,
        )
        servo = _equivalent(model, moments @ motion, float(max(motion @ momentum, *losses)))
        if gripper := grippers.get(name):
            # One unit of the joint moves the pads this far apart.
            lever = gripper.opening_m / abs(gripper.open - gripper.closed)
            kp = STIFFEST_FINGER * lever**2 / 4
            servo = Servo(
                kp=kp,
                kv=kp * 0.015,
                force=gripper.force_n * lever,
                offset=servo.offset,
                delay_s=servo.delay_s,
            )
        else:
            servo = _steady(servo, float(motion @ momentum), profile.joint_speed)
        found[name] = profile.servos.get(name, servo)
    return found


def _equivalent(model: mujoco.MjModel, gears: Array, inertia: float) -> Servo:
    """The sum of the actuators as the joint feels them, through a gear or a tendon."""
    affine = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    kp, kv = (gears**2 * affine) @ -model.actuator_biasprm[:, 1:3]
    offset = (gears * affine) @ model.actuator_biasprm[:, 0] / kp if kp > 0 else 0.0
    if (delay := model.actuator_delay[gears != 0].max(initial=0)) > LONGEST_DELAY_S:
        raise BadInput(f"an actuator's delay is {delay:g} s; the limit is {LONGEST_DELAY_S:g} s")
    limits = np.where(model.actuator_forcelimited, np.abs(model.actuator_forcerange).max(1), np.inf)
    motors = model.actuator_ctrllimited.astype(bool) & ~affine
    strongest = np.abs(model.actuator_ctrlrange).max(1) * np.abs(model.actuator_gainprm[:, 0])
    limits = np.where(motors, np.minimum(limits, strongest), limits)
    force = float(np.abs(gears[gears != 0]) @ limits[gears != 0])
    if kp <= 0:
        kp, kv = RESPONSE**2 * inertia, 2 * RESPONSE * inertia
    limit = force if 0 < force < np.inf else None
    return Servo(kp=kp, kv=max(kv, 0.0), force=limit, offset=offset + 0.0, delay_s=delay)


def _steady(servo: Servo, inertia: float, speed: float) -> Servo:
    """A servo that would chatter, softened at the same lag until one period's step no longer saturates it.

    At its force limit a servo's damping is integrated explicitly, which is unstable past 2 inertia / step.
    """
    if servo.force is None or servo.kv * _PHYSICS_STEP_S < 2 * inertia:
        return servo
    share = min(1.0, servo.force / (servo.kp * speed * PERIOD))
    return servo.replace(kp=share * servo.kp, kv=share * servo.kv)


def wary_of_guesses(profile: Profile, source: mujoco.MjModel) -> Profile:
    """With headroom in guarded moves if neither the profile nor the source model says how stiff a joint is."""
    on_joints = source.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    driven = source.actuator_trnid[on_joints & (source.actuator_biasprm[:, 1] < 0), 0]
    joints = {joint for arm in profile.arms.values() for joint in arm.joints} - profile.servos.keys()
    if all(source.joint(name).id in driven for name in joints):
        return profile
    wary = {"blow_factor": GUESSED_BLOW, "contact_stiffness": GUESSED_CONTACT}
    return profile.replace(**{name: wary[name] for name in wary.keys() - profile.model_fields_set})


def allowing_for(profile: Profile, model: mujoco.MjModel) -> Profile:
    """With the prepared model's delay and offsets in the following-error limit, or that would hold it back."""
    own = [model.actuator(PREFIX + joint) for arm in profile.arms.values() for joint in arm.joints]
    offset = max(abs(servo.biasprm[0] / servo.gainprm[0]) for servo in own)
    lag_s = profile.lag_s
    if "lag_s" not in profile.model_fields_set:
        lags = ((model.joint(s.trnid[0]).damping[0] - s.biasprm[2]) / s.gainprm[0] for s in own)
        lag_s = max(lag_s, round(LAG_MARGIN * float(max(lags)), 3))
    return profile.replace(lead=profile.lead + offset, lag_s=lag_s + model.actuator_delay.max())
