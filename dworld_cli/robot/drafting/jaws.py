"""A gripper's stroke, tool frame and pads, measured on the shape of its fingers."""

from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.optimize import brentq

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput
from dworld_cli.formats.robot import Gripper, LinkPose, Pad
from dworld_cli.robot import geometry
from dworld_cli.robot.conversion import meshes
from dworld_cli.robot.conversion.collision_geoms import looks_and_colliders
from dworld_cli.robot.drafting import kinematic_tree
from dworld_cli.robot.drafting.kinematic_tree import Limb
from dworld_cli.robot.model import tied_joints

PAD_LENGTH_M, PAD_THICKNESS_M = 0.018, 0.006
WIDEST_SWING = 0.9
"""[rad] of a pad that turns as it opens. Any wider, it would push a body out and not pinch it."""
NARROWEST_M = 0.01
_ALIGNED = np.cos(np.radians(35))


@dataclass(frozen=True, eq=False)
class _Tip:
    """The end of a finger, in the tool's axes."""

    body: int
    low: Array
    high: Array


class _Hand:
    """The hand at any value of its commanded joint."""

    def __init__(self, model: mujoco.MjModel, limb: Limb) -> None:
        self.model, self.limb, self.data = model, limb, mujoco.MjData(model)
        self.lines = kinematic_tree.coupling(model, limb)
        self.leader = next(iter(self.lines))
        self.palm = kinematic_tree.welded(model, limb.joints[-1:])
        self.fingers = [kinematic_tree.welded(model, finger) for finger in limb.fingers]
        self.fingers = [bodies for bodies in self.fingers if len(self.shape(bodies))]
        self.fixed_jaw = len(self.fingers) == 1

    def pose(self, value: float) -> None:
        for joint, (offset, ratio) in self.lines.items():
            self.data.qpos[self.model.jnt_qposadr[joint]] = offset + ratio * value
        mujoco.mj_kinematics(self.model, self.data)

    def shape(self, bodies: list[int]) -> Array:
        return kinematic_tree.shape(self.model, self.data, bodies)

    def farthest(self, bodies: list[int], start: Array) -> Array:
        """The middle of the end that is farthest from `start`."""
        points = self.shape(bodies).reshape(-1, 3)
        if not len(points):
            raise BadInput("found no gripper: the links at the arm's end have no shape")
        distances = np.linalg.norm(points - start, axis=1)
        end = points[distances > distances.max() - 0.003]
        return (end.min(0) + end.max(0)) / 2

    def ends(self, value: float) -> Array:
        """(jaws, 3) roughly where each jaw ends. A fixed one comes first."""
        self.pose(value)
        wrist = self.data.xanchor[self.limb.joints[-1]]
        if self.fixed_jaw:
            hinged = self.model.jnt_type[self.leader] == mujoco.mjtJoint.mjJNT_HINGE
            pivot = self.data.xanchor[self.leader] if hinged else wrist
            return np.array([self.farthest(self.palm, wrist), self.farthest(self.fingers[0], pivot)])
        return np.array([self.farthest(bodies, wrist) for bodies in self.fingers])

    def spread(self, value: float) -> float:
        """How far apart the jaws end, without a linkage's struts."""
        ends = self.ends(value)
        wrist = self.data.xanchor[self.limb.joints[-1]]
        outwards = (ends - wrist) @ (way := ends.mean(0) - wrist) / np.linalg.norm(way)
        foremost = outwards >= min(outwards.max() - PAD_LENGTH_M, np.sort(outwards)[-2:][0])
        return float(np.linalg.norm(np.ptp(ends[foremost], axis=0)))

    def tips(self, value: float, axes: Array) -> tuple[list[_Tip], list[_Tip]]:
        """Those on the tool's -y side, and on its +y side. A linkage's struts end short of them."""
        self.pose(value)
        jaws = [self.palm, *self.fingers] if self.fixed_jaw else self.fingers
        shapes = [{body: own @ axes for body in jaw if len(own := self.shape([body]))} for jaw in jaws]
        ends = np.array([max(own[..., 2].max() for own in jaw.values()) for jaw in shapes])
        sides = [np.vstack(list(jaw.values()))[..., 1].mean() for jaw in shapes]
        found: tuple[list[_Tip], list[_Tip]] = [], []
        for i, (jaw, end) in enumerate(zip(shapes, ends, strict=True)):
            if not self.fixed_jaw and end < ends.max() - PAD_LENGTH_M:
                continue
            upper = bool(i) if self.fixed_jaw else bool(sides[i] > (min(sides) + max(sides)) / 2)
            slabs = {
                body: meshes.between(own, own[..., 2], end - PAD_LENGTH_M, end + 1)
                for body, own in jaw.items()
            }
            inwards = -1 if upper else 1
            body = max(
                (body for body in slabs if len(slabs[body])), key=lambda b: (inwards * slabs[b][:, 1]).max()
            )
            found[upper].append(_Tip(body, slabs[body].min(0), slabs[body].max(0)))
        if not all(found):
            raise BadInput("found no gripper: no two fingers face each other")
        return found

    def faces(self, value: float, axes: Array) -> tuple[float, float]:
        """The y of the two inner faces."""
        lower, upper = self.tips(value, axes)
        return max(tip.high[1] for tip in lower), min(tip.low[1] for tip in upper)


def measured(model: mujoco.MjModel, limb: Limb) -> tuple[LinkPose, Gripper]:
    hand = _Hand(model, limb)
    stroke = kinematic_tree.stroke(model, hand.leader)
    spreads = [hand.spread(value) for value in stroke]
    closed, opened = (float(value) for value in stroke[np.argsort(spreads)])
    # A range may let the fingers pass through each other, and part again.
    between = {value: hand.spread(value) for value in np.linspace(closed, opened, 9)[1:-1].tolist()}
    if min(between.values()) < min(spreads) - NARROWEST_M:
        closed = min(between, key=between.__getitem__)
        spreads.append(between[closed])
    if max(spreads) - min(spreads) < NARROWEST_M or (hand.fixed_jaw and min(spreads) > max(spreads) / 2):
        raise BadInput(
            f"found no gripper: nothing opens or closes as {model.joint(hand.leader).name!r}, the arm's last "
            f"joint, goes from {stroke[0]:.3g} to {stroke[1]:.3g}; the model needs a gripper whose fingers move"
        )
    axes = _tool_axes(hand, closed, opened)

    def gap(value: float) -> float:
        return float(np.diff(hand.faces(value, axes))[0])

    if gap(closed) < -1e-4 < 0 < gap(halfway := (closed + opened) / 2):
        closed = brentq(gap, closed, halfway, xtol=1e-4)
    lower, upper = hand.tips(closed, axes)
    faces, tips = hand.faces(closed, axes), [*lower, *upper]
    end = min(tip.high[2] for tip in tips)
    across = np.mean([np.mean([(tip.low[0] + tip.high[0]) / 2 for tip in side]) for side in (lower, upper)])
    centre = np.array([across, faces[0] if hand.fixed_jaw else np.mean(faces), end - PAD_LENGTH_M / 2])
    tool = _on_body(hand, _carrier(hand), axes @ centre, axes)
    pads = [_pad(hand, tip, tip in upper, axes) for tip in tips]

    turn = hand.data.xmat[upper[0].body].reshape(3, 3).copy()
    hand.pose(closed + (step := (opened - closed) / 10))
    rate = np.linalg.norm(geometry.turn_between(turn, hand.data.xmat[upper[0].body].reshape(3, 3)) / step)
    if rate * abs(opened - closed) * (1 if hand.fixed_jaw else 2) > WIDEST_SWING:
        opened = closed + np.sign(step) * WIDEST_SWING / rate / (1 if hand.fixed_jaw else 2)
    hand.pose(opened)
    places = [hand.data.body(pad.body) for pad in pads]
    ys = [
        (body.xpos + body.xmat.reshape(3, 3) @ pad.pos) @ axes[:, 1]
        for body, pad in zip(places, pads, strict=True)
    ]
    tied = {joint for joint, *_ in tied_joints(model, [hand.leader])}
    # A finger of boxes and capsules grasps as it is.
    meshed = any(
        (model.geom_type[looks_and_colliders(model, tip.body)[0]] == mujoco.mjtGeom.mjGEOM_MESH).any()
        for tip in tips
    )
    return tool, Gripper(
        joint=model.joint(hand.leader).name,
        open=_within(opened, stroke),
        closed=_within(closed, stroke),
        opening_m=round(float(np.ptp(ys)) - PAD_THICKNESS_M, 4),
        fixed_jaw=hand.fixed_jaw,
        followers={
            model.joint(joint).name: round(ratio, 2)
            for joint, (_, ratio) in hand.lines.items()
            if joint not in {hand.leader, *tied}
        },
        pads=pads if meshed else [],
    )


def _within(value: float, stroke: Array) -> float:
    return float(np.clip(round(value, 4), *stroke)) + 0.0


def _tool_axes(hand: _Hand, closed: float, opened: float) -> Array:
    """(3, 3) in the world. The way the fingers part gives y, and z is the hand's nearest axis to their ends."""
    shut = hand.ends(closed)
    body = hand.fingers[0][0]
    local = (shut[int(hand.fixed_jaw)] - hand.data.xpos[body]) @ hand.data.xmat[body].reshape(3, 3)
    hand.pose(closed + (opened - closed) / 100)
    parting = hand.data.xpos[body] + hand.data.xmat[body].reshape(3, 3) @ local - shut[int(hand.fixed_jaw)]
    wrist, first = hand.limb.joints[-1], hand.limb.fingers[0][0]
    own = np.vstack([hand.data.xaxis[wrist], *(hand.data.xmat[palm].reshape(3, 3).T for palm in hand.palm)])
    z = shut.mean(0) - hand.data.xanchor[wrist]
    z /= np.linalg.norm(z)
    z = next((axis * np.sign(axis @ z) for axis in own if abs(axis @ z) > _ALIGNED), z)
    hinged = hand.model.jnt_type[first] == mujoco.mjtJoint.mjJNT_HINGE
    y = (
        np.cross(z, hand.data.xaxis[first])
        if hinged
        else hand.data.xaxis[first] - z * (hand.data.xaxis[first] @ z)
    )
    if np.linalg.norm(y) < 0.5:
        raise BadInput("found no gripper: the fingers do not close across the hand")
    y *= (np.sign(y @ parting) or 1) / np.linalg.norm(y)
    return np.stack([np.cross(y, z), y, z], 1)


def _carrier(hand: _Hand) -> int:
    """The nearest body with a name that the fingers hang on."""
    body = hand.model.body_parentid[hand.model.jnt_bodyid[hand.limb.fingers[0][0]]]
    while not hand.model.body(body).name and body != hand.palm[0]:
        body = hand.model.body_parentid[body]
    return int(body)


def _on_body(hand: _Hand, body: int, point: Array, axes: Array) -> LinkPose:
    if not (name := hand.model.body(body).name):
        raise BadInput("the hand and its fingers need names, for a profile to give their frames")
    turn = hand.data.xmat[body].reshape(3, 3)
    pos, quat = np.round((point - hand.data.xpos[body]) @ turn, 4), geometry.quaternion(turn.T @ axes)
    return LinkPose(body=name, pos=geometry.vec3(pos), quat=geometry.quat4(np.round(quat, 6)))


def _pad(hand: _Hand, tip: _Tip, upper: bool, axes: Array) -> Pad:
    middle = (tip.low + tip.high) / 2
    middle[1] = tip.low[1] + PAD_THICKNESS_M / 2 if upper else tip.high[1] - PAD_THICKNESS_M / 2
    width, _, length = np.round(tip.high - tip.low, 4).tolist()
    return Pad(**dict(_on_body(hand, tip.body, axes @ middle, axes)), size_m=(width, PAD_THICKNESS_M, length))
