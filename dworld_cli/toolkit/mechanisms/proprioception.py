"""What the robot's own joints say of a stroke: how far along a joint the hand went, and whether it had hold."""

from dataclasses import dataclass

import numpy as np

from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.mechanism import JointHypothesis, JointKind, PartRole
from dworld_cli.formats.records.motion import Motion
from dworld_cli.robot import geometry
from dworld_cli.toolkit.perception.mechanisms import boxes

SHUT = 0.99
RESISTED_M, STILL_M = 0.003, 0.001
STILL_CLOSURE = 1e-4
LEAST_TICKS = 5
"""Closing fingers trail their command for fewer control periods than this."""


@dataclass(frozen=True, eq=False)
class HandPath:
    told: float
    """The farthest that it was sent with its fingers shut [m or rad]."""
    measured: float
    """The farthest that it got with something between them; or at all, if it never had anything."""
    held: bool
    """Whether it had something between them, or was held back by what it pushed."""
    way: Array
    """(N, 3) places of the tool while it had something between them, in the joint's frame."""
    pried: float
    """By how much its fingers were forced apart meanwhile [m]."""
    opposed: float
    """If the monitor stopped it while it had hold: the cosine between the force and the way back. Else 0."""


def hand_path(situation: Situation, motion: Motion, frame: Array, joint: JointHypothesis) -> HandPath:
    """`frame` is the (4, 4) pose in the world of the frame that `joint` is given in."""
    robot = situation.machine
    sent = robot.closures(motion.sent)
    squeezing = sent - robot.closures(motion.joints) > situation.settings.held_closure
    # A light grip is told to close only a little past the handle.
    lasting = squeezing & (np.abs(np.diff(sent, axis=0, prepend=0)) < STILL_CLOSURE)
    shut = sent > SHUT * (1 if sent.max() > SHUT or not lasting.any() else sent[lasting].max())
    arm = int((shut & squeezing if sent.max() <= SHUT else shut).sum(0).argmax())
    holding = shut[:, arm] & squeezing[:, arm]
    # Slow fingers go on closing on nothing well after they were told to shut.
    closing = np.diff(robot.closures(motion.joints)[:, arm], prepend=1) > STILL_CLOSURE
    held = bool((holding & ~closing).sum() > LEAST_TICKS)

    def farthest(rows: Array) -> float:
        if not len(rows):
            return 0.0
        places, quats = (each[:, arm] for each in robot.tools(rows))
        way = boxes.moved(np.linalg.inv(frame), places)
        if joint.kind is not JointKind.HINGE:
            amounts = (way - way[0]) @ joint.axis
        else:
            # A knob may be held on its axis, and a door's handle may pivot between the pads.
            pads = geometry.rotation(quats)[:, :, 1] @ frame[:3, :3]
            arms = np.cross(
                joint.axis,
                pads if joint.role is PartRole.KNOB and _across(pads, joint) else way - joint.pivot,
            )
            amounts = np.unwrap(np.arctan2(np.cross(arms[0], arms) @ joint.axis, arms @ arms[0]))
        return float(amounts[np.abs(amounts).argmax()])

    measured = farthest(motion.joints[holding if held else shut[:, arm]])
    told = farthest(motion.sent[shut[:, arm]])
    resisted = joint.role is PartRole.BUTTON and abs(told - measured) > RESISTED_M
    way = robot.tools(motion.joints[holding][::LEAST_TICKS])[0][:, arm] if held else np.zeros((0, 3))
    felt = held or resisted or motion.contact is not None
    closures = robot.closures(motion.joints)[holding, arm][LEAST_TICKS:]
    pried = float(np.ptp(closures)) * robot.profile.arms[robot.arms[arm]].gripper.opening_m if held else 0.0
    opposed, last = 0.0, motion.last_forward
    if held and motion.contact and motion.contact.direction and holding[last]:
        earlier, stopped = robot.tools(motion.sent[[max(last - LEAST_TICKS, 0), last]])[0][:, arm]
        opposed = (
            (earlier - stopped) @ motion.contact.direction / max(np.linalg.norm(earlier - stopped), STILL_M)
        )
    return HandPath(told, measured, felt, boxes.moved(np.linalg.inv(frame), way), pried, float(opposed))


def _across(pads: Array, joint: JointHypothesis) -> bool:
    return bool(abs(pads[0] @ joint.axis) < 0.7)
