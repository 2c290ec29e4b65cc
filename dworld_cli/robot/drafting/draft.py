"""A whole profile for a model, checked as a written one would be."""

import math
from collections.abc import Mapping

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.observation import Intrinsics
from dworld_cli.formats.records.twin import Pose
from dworld_cli.formats.robot import Arm, Box, Camera, LinkPose, Profile, RobotFile
from dworld_cli.robot import geometry
from dworld_cli.robot.conversion.loading import converted
from dworld_cli.robot.drafting import jaws, kinematic_tree
from dworld_cli.robot.drafting.kinematic_tree import Limb
from dworld_cli.robot.drafting.posture import RESTING, Posture
from dworld_cli.robot.model import Robot, tied_joints

LENS = Intrinsics(width=640, height=480, fx=460.0, fy=460.0, cx=319.5, cy=239.5)
BLOCKED_N = 25.0
"""With which a blocked arm may push at full reach, from its `lead` alone."""
_LEANING = 1.2
"""How much farther an arm gets with a slanted hand than with an upright one."""
_LEAST_LEAD, _SPARE_TORQUE = 0.01, 0.5
_DEFAULTS = {name: field.default for name, field in Profile.model_fields.items()}


def draft(
    model: mujoco.MjModel, name: str, path: str, speeds: Mapping[str, float], table_z: float | None = None
) -> tuple[Profile, RobotFile]:
    """The profile to write, and the robot that it gives. `speeds` are the joints' own limits, where known."""
    limbs, data = kinematic_tree.limbs(model), mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    table_z = _underside(model, data, limbs) if table_z is None else table_z
    hands = [jaws.measured(model, limb) for limb in limbs]
    postures = [
        Posture(model, limb.joints, tool, table_z) for limb, (tool, _) in zip(limbs, hands, strict=True)
    ]
    working = [posture.working() for posture in postures]
    arms = {
        key: Arm(
            joints=[model.joint(j).name for j in limb.joints], home=list(home), tool=tool, gripper=gripper
        )
        for key, limb, (tool, gripper), home in zip(_names(model, limbs), limbs, hands, working, strict=True)
    }
    _hold_the_rest(model, limbs, arms)
    workspace, camera = _surroundings(postures, [math.inf] * len(postures))
    slowest = min(speeds.get(joint) or math.inf for arm in arms.values() for joint in arm.joints)
    profile = Profile(
        name=name,
        model=path,
        base=Pose(pos=geometry.vec3((0, 0, round(-table_z, 4)))),
        arms=arms,
        cameras={"front": camera},
        workspace=workspace,
        joint_speed=min(_DEFAULTS["joint_speed"], slowest),
        # Where the model has no servos, the robot's own controller is what holds the arm up.
        compensates_gravity=bool(model.body_gravcomp.any() or not model.actuator_biasprm[:, 1].any()),
    )
    homes, failures = [posture.homes(each) for posture, each in zip(postures, working, strict=True)], []
    for i in range(len(RESTING)):
        rested = {
            key: arm.replace(home=(np.round(options[i], 2) + 0.0).tolist())
            for (key, arm), options in zip(arms.items(), homes, strict=True)
        }
        try:
            measured = converted(model, profile.replace(arms=rested)).profile.arms.values()
            workspace, camera = _surroundings(postures, [arm.span_m[1] for arm in measured if arm.span_m])
            fitted = profile.replace(arms=rested, workspace=workspace, cameras={"front": camera})
            file = converted(model, fitted)
        except BadInput as error:
            failures.append(error)
            continue
        paced = _pace(Robot(file), postures, np.concatenate([np.r_[each, 0] for each in working]))
        return fitted.replace(**paced), file.replace(profile=file.profile.replace(**paced))
    raise BadInput(
        f"no draft passes the checks with the table top at the model's z = {table_z:.3g}; give --table-z, or "
        f"write the profile by hand: {failures[0]}"
    )


def _underside(model: mujoco.MjModel, data: mujoco.MjData, limbs: list[Limb]) -> float:
    """The height on which the robot's fixed parts stand."""
    fixed = [body for body in kinematic_tree.robot_bodies(model, limbs) if not model.body_weldid[body]]
    if not len(heights := kinematic_tree.shape(model, data, fixed)[..., 2]):
        return 0.0
    # A cable or a clamp may hang far below a mounting face at the base's origin.
    origin = data.xpos[fixed[0], 2]
    mounted = heights.min() < origin - 0.01 and (np.abs(heights - origin) < 0.001).all(1).any()
    return float(origin if mounted else heights.min())


def _names(model: mujoco.MjModel, limbs: list[Limb]) -> list[str]:
    sides = [
        next((side for side in ("left", "right") if side in model.joint(limb.joints[0]).name.lower()), "")
        for limb in limbs
    ]
    if len(limbs) == 1:
        return ["arm"]
    return (
        sides if all(sides) and len(set(sides)) == len(sides) else [f"arm{i + 1}" for i in range(len(limbs))]
    )


def _hold_the_rest(model: mujoco.MjModel, limbs: list[Limb], arms: dict[str, Arm]) -> None:
    """A torso, a head or a rail under two arms stays at zero."""
    used = {joint for limb in limbs for joints in (limb.joints, *limb.fingers) for joint in joints}
    used |= {joint for joint, *_ in tied_joints(model, list(used))}
    held = {model.joint(j).name: 0.0 for j in kinematic_tree.robot_joints(model, limbs) if j not in used}
    key, arm = next(iter(arms.items()))
    arms[key] = arm.replace(gripper=arm.gripper.replace(followers=arm.gripper.followers | held))


def _surroundings(postures: list[Posture], spans: list[float]) -> tuple[Box, Camera]:
    """A box over the table before the arms, and a camera that looks at it from beyond. `spans` are how far each grasps."""
    length = max(posture.length for posture in postures)
    corners = [
        posture.base + posture.length * (out * posture.forward + aside * np.cross((0, 0, 1), posture.forward))
        for posture, span in zip(postures, spans, strict=True)
        for out in (0.1, min(0.8, _LEANING * span / posture.length))
        for aside in (-0.5, 0.5)
    ]
    low, high = np.min(corners, 0), np.max(corners, 0)
    low[2], high[2] = -0.01, 0.75 * length
    middle, away = (low + high) * (0.5, 0.5, 0), np.mean([posture.forward for posture in postures], 0)
    # Arms that face each other are seen from the side.
    away = away if np.linalg.norm(away) > 0.5 else np.cross(postures[0].forward, (0, 0, 1))
    distance = float(np.clip(length, 0.6, 0.8))
    eye = middle + distance * (0.55 * away / np.linalg.norm(away) + (0, 0, 0.75))
    pos, target, low, high = (
        geometry.vec3(np.round(p, 2)) for p in (eye, np.add(middle, (0, 0, 0.07)), low, high)
    )
    return Box(low=low, high=high), Camera(mount=LinkPose(pos=pos), look_at=target, intrinsics=LENS)


def _pace(robot: Robot, postures: list[Posture], working: Array) -> dict[str, float]:
    """An acceleration that the motors can give over the table, and a lead that does not let stiff ones crush."""
    model, rig, data = robot.model, robot.rig, robot.posed(working)
    mujoco.mj_forward(model, data)
    columns = [column for arm in robot.arms for column in robot.columns(arm)]
    dofs, servos = rig.dofs[columns], rig.ctrl[columns]
    joints = model.dof_jntid[dofs]
    torques = np.minimum(
        np.where(model.actuator_forcelimited[servos], model.actuator_forcerange[servos, 1], np.inf),
        np.where(model.jnt_actfrclimited[joints], model.jnt_actfrcrange[joints, 1], np.inf),
    )
    inertias, stiffness = (
        data.M[model.M_rowadr[dofs] + model.M_rownnz[dofs] - 1],
        model.actuator_gainprm[servos, 0],
    )
    acceleration = (_SPARE_TORQUE * (torques - np.abs(data.qfrc_bias[dofs])) / inertias).min()
    blocked = BLOCKED_N * max(posture.length for posture in postures)
    lead = (blocked / stiffness[torques > blocked]).min(initial=np.inf)
    stiction = 3 * (model.dof_frictionloss[dofs] / stiffness).max()
    return {
        "joint_acceleration": float(round(np.clip(acceleration, 5, _DEFAULTS["joint_acceleration"]))),
        "lead": round(float(max(np.clip(lead, _LEAST_LEAD, _DEFAULTS["lead"]), stiction)), 3),
    }
