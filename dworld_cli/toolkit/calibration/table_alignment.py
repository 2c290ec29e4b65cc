"""What the table alone says to a camera on an arm: its mount, and most of that arm's signs and zeros.

An image gives just the table's tilt and distance, so every combination of signs can be fitted at once.
None of this shows a joint that only turns the arm about the vertical.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.robot import geometry
from dworld_cli.toolkit.calibration.depth_samples import Sighting
from dworld_cli.toolkit.calibration.estimate import HandEyeEstimate
from dworld_cli.toolkit.calibration.hand_eye import CAMERA_M, CAMERA_RAD, PLAY, Fitter

PLANE_NOISE = np.array([0.004, 0.004, 0.004, 0.002])
"""Of the table's normal [rad] and distance [m]."""
RULED_OUT = 12.0
"""In cost, which is a negative log likelihood: odds of 160 000 to 1."""
WORST_FIT = 6.0
"""The cost of one image, on average, beyond which the robot is not what its model says. 1.5 is usual."""
_TAIL = 10.0
"""Student's degrees of freedom: one image of something other than the table cannot decide a sign."""


@dataclass(frozen=True, eq=False)
class _Chain:
    """The joints from the base to a camera's body, in the world, with all of them at zero."""

    axes: Array
    anchors: Array
    hinged: Array
    carrier: Array

    def placed(self, joints: Array) -> tuple[Array, Array, Array]:
        """(..., J) -> the body's pose (..., 4, 4), and each joint's axis and anchor (..., J, 3)."""
        pose, axes, anchors = np.tile(np.eye(4), (*joints.shape[:-1], 1, 1)), [], []
        for i, (axis, anchor) in enumerate(zip(self.axes, self.anchors, strict=True)):
            axes.append(pose[..., :3, :3] @ axis)
            anchors.append(pose[..., :3, :3] @ anchor + pose[..., :3, 3])
            along = joints[..., i, None] * axis
            move = _matrices(np.zeros_like(along), along) if self.hinged[i] else _matrices(along, 0 * along)
            move[..., :3, 3] += anchor - move[..., :3, :3] @ anchor
            pose = pose @ move
        return pose @ self.carrier, np.stack(axes, -2), np.stack(anchors, -2)


def _matrices(shifts: Array, turns: Array) -> Array:
    poses = np.tile(np.eye(4), (*shifts.shape[:-1], 1, 1))
    poses[..., :3, :3] = geometry.turn_about(turns)
    poses[..., :3, 3] = shifts
    return poses


def _linearised(chain: _Chain, joints: Array, mounts: Array, planes: Array) -> tuple[Array, Array]:
    """Errors (H, N, 4) of the table's normal and height, and their derivatives (H, N, 4, J + 6)."""
    carrier, axes, anchors = chain.placed(joints)
    camera = carrier @ mounts[:, None]
    turn, place = camera[..., :3, :3], camera[..., :3, 3]
    up = np.einsum("hnij,nj->hni", turn, planes[:, :3])
    errors = np.concatenate([up - (0, 0, 1), place[..., 2:] - planes[:, 3:]], -1)
    own, hinged = turn.swapaxes(-1, -2), chain.hinged[:, None]
    turns = np.concatenate([axes * hinged, 0 * own, own], -2)
    shifts = np.where(hinged, np.cross(axes, place[..., None, :] - anchors), axes)
    rises = np.concatenate([shifts, own, 0 * own], -2)[..., 2:]
    return errors, np.concatenate([np.cross(turns, up[..., None, :]), rises], -1).swapaxes(-1, -2)


def levelled(
    fitter: Fitter, estimate: HandEyeEstimate, sightings: Sequence[Sighting], columns: Sequence[int]
) -> list[HandEyeEstimate]:
    """From one camera's sightings: an estimate for each way to sign `columns` that is still open, best first.

    The other joints are taken as `estimate` has them.
    """
    name, start = sightings[0].camera, fitter.start
    carrying, count = fitter.carrying(name), len(fitter.carrying(name))
    chain = _Chain(*fitter.axes_at_zero(carrying), fitter.carrier(name))
    free = np.isin(carrying, columns)
    flips = np.ones((2 ** free.sum(), count))
    flips[:, free] = list(itertools.product((1, -1), repeat=free.sum()))
    signs = flips * np.where(free, start.signs[carrying], estimate.signs[carrying])
    zeros = np.where(free, start.offsets[carrying] * flips, estimate.offsets[carrying])
    doubt = np.r_[np.where(free, fitter.zero_doubt[carrying], 1e-7), [CAMERA_M] * 3, [CAMERA_RAD] * 3]
    raw = np.array([seen.raw[carrying] for seen in sightings if seen.plane is not None])
    planes = np.array([seen.plane for seen in sightings if seen.plane is not None])

    moved = np.zeros((len(signs), count + 6))
    for tail in [np.inf] * 6 + [_TAIL] * 6:
        mounts = start.mounts[name] @ _matrices(moved[:, count:-3], moved[:, -3:])
        joints = raw * signs[:, None] + (zeros + moved[:, :count])[:, None]
        errors, rows = _linearised(chain, joints, mounts, planes)
        play = rows[..., :count] * PLAY * fitter.zero_doubt[carrying]
        weights = np.linalg.inv(play @ play.swapaxes(-1, -2) + np.diag(PLANE_NOISE**2))
        squares = np.einsum("hni,hnij,hnj->hn", errors, weights, errors)
        misfits = (_TAIL + 3) / 2 * np.log1p(squares / _TAIL).sum(1)
        costs = misfits + np.square(moved / doubt).sum(1) / 2
        weighed = rows.swapaxes(-1, -2) @ weights / (1 + squares / tail)[..., None, None]
        normal = (weighed @ rows).sum(1) + np.diag(doubt**-2)
        pull = (weighed @ errors[..., None]).sum(1) + (moved / doubt**2)[..., None]
        step = -np.linalg.solve(normal, pull)[..., 0]
        step /= np.maximum(1, np.abs(step).max(1, keepdims=True) / 0.3)
        # The step is in the camera's frame as it now stands.
        change = np.linalg.inv(start.mounts[name]) @ mounts @ _matrices(step[:, count:-3], step[:, -3:])
        turns = np.array([geometry.turn_between(np.eye(3), turn) for turn in change[:, :3, :3]])
        moved = np.c_[moved[:, :count] + step[:, :count], change[:, :3, 3], turns]

    if (misfit := misfits[costs.argmin()] / len(planes)) > WORST_FIT:
        raise Refused(
            f"to camera {name!r} the table does not move as the robot's model says, with any signs of its "
            "joints: check the model, the joints' order and units, the camera's body and the depth's unit"
        )
    found = []
    # Among equals, the fewest reversed joints come first.
    for i in np.argsort(costs + 0.5 * (flips < 0).sum(1)):
        if costs[i] < costs.min() + RULED_OUT * max(1.0, misfit / 2):
            every, offsets = estimate.signs.copy(), estimate.offsets.copy()
            every[carrying], offsets[carrying] = signs[i], zeros[i] + moved[i, :count]
            found.append(HandEyeEstimate(estimate.mounts | {name: mounts[i]}, every, offsets))
    return found
