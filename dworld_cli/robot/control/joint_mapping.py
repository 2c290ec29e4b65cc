"""Between the model's joints, in which dworld works, and the raw values that a driver reads and sends.

An encoder may count the other way, or from another zero. A servo that does not compensate for gravity
settles below its target by its load over its stiffness, so it is sent a target that much higher.
"""

from typing import Any

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.robot.client.link import Link
from dworld_cli.robot.model import Robot
from dworld_cli.robot.wire.messages import Message


def _sag(robot: Robot, joints: Array) -> Array:
    """(..., joints) how far each servo's target has to lead to hold the arm's weight there."""
    model, rig = robot.model, robot.rig
    data, load = mujoco.MjData(model), np.zeros(model.nv)
    leads = np.zeros((joints.size // len(robot.joints), len(robot.joints)))
    for lead, row in zip(leads, joints.reshape(leads.shape), strict=True):
        rig.place(data.qpos, row)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_rne(model, data, 0, load)
        lead[:] = load[rig.dofs] / model.actuator_gainprm[rig.ctrl, 0]
    leads[:, robot.grippers] = 0
    return leads.reshape(joints.shape)


def raw_targets(robot: Robot, targets: Array) -> Array:
    if robot.sags:
        targets = np.clip(targets + _sag(robot, targets), *robot.rig.range.T)
    return raw_joints(robot, targets)


def raw_joints(robot: Robot, joints: Array) -> Array:
    return (joints - robot.offsets) * robot.signs


def model_joints(robot: Robot, raw: Array) -> Array:
    return raw * robot.signs + robot.offsets


def model_targets(robot: Robot, raw: Array) -> Array:
    targets = led = model_joints(robot, raw)
    for _ in range(5 * robot.sags):
        targets = led - _sag(robot, targets)
    return targets


def outgoing(robot: Robot, fields: Message) -> Message:
    return fields | {"targets": raw_targets(robot, fields["targets"])} if "targets" in fields else fields


def incoming(robot: Robot, reply: Message) -> Message:
    """What has the wrong shape is left for the caller to refuse."""
    reply = dict(reply)
    for key, convert in (("joints", model_joints), ("targets", model_targets), ("sent", model_targets)):
        if np.shape(reply.get(key, []))[-1:] == (len(robot.joints),):
            reply[key] = convert(robot, np.asarray(reply[key], float))
    return reply


def ask(link: Link, robot: Robot, op: str, **fields: Any) -> Message:
    """`link.ask` in the model's joints."""
    return incoming(robot, link.ask(op, **outgoing(robot, fields)))
