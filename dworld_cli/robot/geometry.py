"""Rotations and poses as arrays. Quaternions are wxyz; a pose matrix is (4, 4)."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Quat, Vec3
from dworld_cli.formats.records.twin import Pose


def vec3(values: ArrayLike) -> Vec3:
    """For a file: rounded to a micrometre."""
    x, y, z = (np.round(np.asarray(values, float), 6) + 0.0).tolist()
    return x, y, z


def quat4(values: ArrayLike) -> Quat:
    w, x, y, z = (np.round(np.asarray(values, float), 7) + 0.0).tolist()
    return w, x, y, z


def rotation(quat: ArrayLike) -> Array:
    """(..., 4) -> (..., 3, 3)."""
    unit = np.asarray(quat, float)
    if unit.ndim == 1:
        # Ten times as fast, and nearly every call is for one.
        turn = np.empty(9)
        mujoco.mju_quat2Mat(turn, unit / np.sqrt(unit @ unit))
        return turn.reshape(3, 3)
    w, x, y, z = np.moveaxis(unit / np.linalg.norm(unit, axis=-1, keepdims=True), -1, 0)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def quaternion(turn: Array) -> Array:
    """(3, 3) -> (4,)."""
    quat = np.zeros(4)
    mujoco.mju_mat2Quat(quat, np.ascontiguousarray(turn, float).ravel())
    return quat


def turn_about(vector: ArrayLike) -> Array:
    """(..., 3) -> (..., 3, 3): the rotation about `vector` by its length [rad]."""
    if np.ndim(vector) > 1:
        half = np.linalg.norm(vector, axis=-1, keepdims=True) / 2
        return rotation(np.concatenate([np.cos(half), np.sinc(half / np.pi) / 2 * vector], -1))
    quat = np.array([1.0, 0, 0, 0])
    mujoco.mju_quatIntegrate(quat, np.asarray(vector, float), 1)
    return rotation(quat)


def turn_between(start: Array, end: Array) -> Array:
    """The rotation vector, in the world frame, of the shortest turn from `start` to `end`."""
    vector = np.zeros(3)
    mujoco.mju_quat2Vel(vector, quaternion(end @ start.T), 1)
    return vector


def angle_between(first: ArrayLike, second: ArrayLike) -> Array:
    """[rad] between (..., 4) quaternions."""
    a, b = np.asarray(first, float), np.asarray(second, float)
    cosine = np.abs(np.sum(a * b, -1)) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return 2 * np.arccos(np.minimum(cosine, 1))


def unflipped(quats: Array) -> Array:
    """(T, ..., 4) with the signs that keep each near the one before. q and -q are one orientation."""
    flips = np.sum(quats[1:] * quats[:-1], axis=-1, keepdims=True) < 0
    return np.concatenate([quats[:1], quats[1:] * np.cumprod(np.where(flips, -1, 1), axis=0)])


def upright_camera(forward: Array) -> Array:
    """The (3, 3) axes of a camera that looks along `forward`, with a level x axis."""
    right = np.cross(forward, (0, 0, 1)) if forward[:2].any() else np.array([1.0, 0, 0])
    axes = np.stack([right, np.cross(forward, right), forward], 1)
    return axes / np.linalg.norm(axes, axis=0)


def matrix(pos: ArrayLike, turn: Array) -> Array:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = turn.reshape(3, 3), pos
    return pose


def pose_matrix(pose: Pose) -> Array:
    return matrix(pose.pos, rotation(pose.quat))


def as_pose(pose: Array) -> Pose:
    return Pose(pos=vec3(pose[:3, 3]), quat=quat4(quaternion(pose[:3, :3])))
