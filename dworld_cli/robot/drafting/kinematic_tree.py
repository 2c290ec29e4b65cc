"""Finding a model's arms in its tree of joints, and how each gripper's joints move together."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.optimize import least_squares

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.robot.conversion import meshes
from dworld_cli.robot.conversion.collision_geoms import looks_and_colliders

FEWEST_JOINTS = 4
"""In a row, of an arm. A finger has fewer."""
_STILL = 0.02
"""A joint that moves less than this for each unit of its leader is held."""
_SPRING_WEIGHT, _STAYING_WEIGHT = 1e-3, 1e-5


@dataclass(frozen=True)
class Limb:
    """Joints by id."""

    joints: list[int]
    """From base to wrist."""
    fingers: list[list[int]]
    """Each finger's joints, the one on the hand first."""


def limbs(model: mujoco.MjModel) -> list[Limb]:
    """An arm runs along the tree until it forks into fingers; without a fork, its last joint is a jaw."""
    children: dict[int, list[int]] = {joint: [] for joint in range(-1, model.njnt)}
    for joint, parent in enumerate(model.dof_parentid[model.jnt_dofadr]):
        children[int(model.dof_jntid[parent]) if parent >= 0 else -1].append(joint)

    def depth(joint: int) -> int:
        return 1 + max(map(depth, children[joint]), default=0)

    def below(joint: int) -> list[int]:
        return [joint, *(each for child in children[joint] for each in below(child))]

    def follow(chain: list[int]) -> Iterator[Limb]:
        forks = children[chain[-1]]
        long = [joint for joint in forks if depth(joint) >= FEWEST_JOINTS]
        if len(long) > 1:
            yield from (limb for joint in long for limb in follow([joint]))
        elif long or len(forks) == 1:
            yield from follow([*chain, *(long or forks)])
        else:
            yield Limb(chain, [below(joint) for joint in forks]) if forks else Limb(chain[:-1], [chain[-1:]])

    found = [limb for root in children[-1] if depth(root) > FEWEST_JOINTS for limb in follow([root])]
    if not (found := [limb for limb in found if len(limb.joints) >= FEWEST_JOINTS]):
        raise BadInput(f"has no arm: no chain of {FEWEST_JOINTS} joints or more that ends in a gripper")
    for joint in map(model.joint, robot_joints(model, found)):
        name = joint.name or f"of {model.body(joint.bodyid[0]).name}"
        if joint.type[0] in (mujoco.mjtJoint.mjJNT_FREE, mujoco.mjtJoint.mjJNT_BALL):
            raise BadInput(
                f"the joint {name!r} is free or a ball; a robot has a fixed base, hinges and slides"
            )
        if not joint.name:
            raise BadInput(f"the joint {name!r} has no name, and a profile has to name it")
    return found


def robot_bodies(model: mujoco.MjModel, found: list[Limb]) -> Array:
    roots = model.body_rootid[model.jnt_bodyid[[limb.joints[0] for limb in found]]]
    return np.flatnonzero(np.isin(model.body_rootid, roots))


def robot_joints(model: mujoco.MjModel, found: list[Limb]) -> list[int]:
    return np.flatnonzero(np.isin(model.jnt_bodyid, robot_bodies(model, found))).tolist()


def welded(model: mujoco.MjModel, joints: list[int]) -> list[int]:
    """The bodies that these joints move directly."""
    return np.flatnonzero(np.isin(model.body_weldid, model.jnt_bodyid[joints])).tolist()


def shape(model: mujoco.MjModel, data: mujoco.MjData, bodies: list[int]) -> Array:
    """(F, 3, 3) triangles in the world, of the bodies as they look."""
    geoms = [geom for body in bodies for geom in looks_and_colliders(model, body)[0]]
    return meshes.triangles(model, data, np.array(geoms, int))


def stroke(model: mujoco.MjModel, joint: int) -> Array:
    """A finger's range, or the part of it that its position actuator can reach."""
    spans = [model.jnt_range[joint]] if model.jnt_limited[joint] else []
    direct = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (model.actuator_trnid[:, 0] == joint)
    for i in np.flatnonzero(direct & (model.actuator_ctrllimited > 0) & (model.actuator_biasprm[:, 1] < 0)):
        gain = -model.actuator_gainprm[i, 0] / model.actuator_biasprm[i, 1] / model.actuator_gear[i, 0]
        spans.append(np.sort(model.actuator_ctrlrange[i] * gain))
    if spans:
        both = np.array([np.max(spans, 0)[0], np.min(spans, 0)[1]])
        # A little less is a margin that the model's author left, and the fingers still meet only at the end.
        return both if 0 < both[1] - both[0] < 0.75 * np.ptp(spans[0]) else spans[0].copy()
    raise BadInput(
        f"found no gripper: the joint {model.joint(joint).name!r}, where one would be, has no range"
    )


def coupling(model: mujoco.MjModel, limb: Limb) -> dict[int, tuple[float, float]]:
    """An offset and a ratio for each of the gripper's joints. The first is the one to command."""
    joints = [joint for finger in limb.fingers for joint in finger]
    linked = copy.copy(model)
    linked.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    data = mujoco.MjData(linked)
    mujoco.mj_forward(linked, data)
    driven = {int(model.dof_jntid[dof]) for dof in data.moment_colind[: data.moment_rownnz.sum()]}
    mimics = set(model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT].tolist())
    roots = [finger[0] for finger in limb.fingers]
    leaders = sorted(joints, key=lambda j: (j not in driven, j in mimics and not driven, j not in roots))
    lines = _linkage(linked, data, leaders[0], joints)
    tips = {
        finger[0]: points.reshape(-1, 3).mean(0)
        for finger in limb.fingers
        if len(points := shape(model, data, welded(model, finger)))
    }
    if not tips:
        raise BadInput("found no gripper: the links at the arm's end have no shape")

    def outwards(root: int) -> float:
        """Whether a finger leaves the others as its first joint grows."""
        axis = data.xaxis[root]
        hinged = model.jnt_type[root] == mujoco.mjtJoint.mjJNT_HINGE
        velocity = np.cross(axis, tips[root] - data.xanchor[root]) if hinged else axis
        return float(np.sign(velocity @ (tips[root] - np.mean(list(tips.values()), 0)))) or 1.0

    # Fingers with a motor each, or on one tendon, are tied by nothing: they mirror the first that moves.
    first = next((root for root in tips if lines[root][1]), None)
    for finger in (finger for finger in limb.fingers if finger[0] in tips and first is not None):
        if not any(lines[joint][1] for joint in finger):
            assert first is not None
            sweeps = np.ptp(stroke(model, finger[0])) / np.ptp(stroke(model, first))
            ratio = lines[first][1] * sweeps * outwards(first) * outwards(finger[0])
            own = _linkage(linked, data, finger[0], joints)
            lines |= {joint: (offset, slope * ratio) for joint, (offset, slope) in own.items() if slope}
    return lines


def _linkage(
    model: mujoco.MjModel, data: mujoco.MjData, leader: int, joints: list[int]
) -> dict[int, tuple[float, float]]:
    """Loop closure by least squares at three points of the stroke, and a line through each joint's values.

    What the equalities leave free goes where its spring pulls it.
    """
    others = [joint for joint in joints if joint != leader]
    if not others:
        return {leader: (0.0, 1.0)}
    address, values = model.jnt_qposadr[others], np.quantile(stroke(model, leader), (0.25, 0.5, 0.75))
    low, high = np.where(model.jnt_limited[others, None], model.jnt_range[others], [-np.inf, np.inf]).T
    rest, springs = np.clip(model.qpos0[address], low, high), np.sqrt(model.jnt_stiffness[others])

    def gaps(positions: Array, value: float) -> Array:
        data.qpos[address], data.qpos[model.jnt_qposadr[leader]] = positions, value
        mujoco.mj_fwdPosition(model, data)
        stretch = springs * (positions - model.qpos_spring[address])
        return np.r_[data.efc_pos[: data.ne], _SPRING_WEIGHT * stretch, _STAYING_WEIGHT * (positions - rest)]

    solved = [
        least_squares(gaps, rest, bounds=(low, high), args=(value,), method="dogbox", gtol=1e-14).x
        for value in values
    ]
    data.qpos[:] = model.qpos0
    mujoco.mj_fwdPosition(model, data)
    ratios, offsets = np.polyfit(values, solved, 1)
    return {leader: (0.0, 1.0)} | {
        joint: (float(offset), float(ratio) if abs(ratio) > _STILL else 0.0)
        for joint, offset, ratio in zip(others, offsets, ratios, strict=True)
    }
