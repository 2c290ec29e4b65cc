"""Which way an arm faces, and poses for it to rest in: drawn back, elbow up, the tool pointing down."""

import mujoco
import numpy as np
from scipy.optimize import least_squares

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.robot import LinkPose
from dworld_cli.robot import geometry

WORKING = (0.5, 0.08)
"""How far out and how high the tool works, as shares of the arm's length."""
RESTING = ((0.33, 0.33), (0.4, 0.35), (0.45, 0.3), (0.5, 0.25))
"""The same for home poses, best first."""
_SEEDS, _CLEAR_OF_LIMIT = 12, 0.1


class Posture:
    """One arm of a model. Points are in the model's frame, whose table top is at `table_z`."""

    def __init__(self, model: mujoco.MjModel, joints: list[int], tool: LinkPose, table_z: float) -> None:
        self._model, self._data, self._joints, self._tool = model, mujoco.MjData(model), joints, tool
        self._address = model.jnt_qposadr[joints]
        low, high = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.pi, np.pi]).T
        margin = _CLEAR_OF_LIMIT * np.minimum(high - low, 2 * np.pi)
        self._low, self._high = low + margin, high - margin
        zero = np.clip(model.qpos0[self._address], self._low, self._high)
        roomy = np.minimum(zero - low, high - zero) > 0.2 * (high - low)
        self._neutral = np.where(roomy, zero, (low + high) / 2)
        self._keys = [np.clip(key, self._low, self._high) for key in model.key_qpos[:, self._address]]
        samples = np.random.default_rng(0).uniform(self._low, self._high, (300, len(joints)))
        points = np.array([self.tool(sample)[:3, 3] for sample in samples])
        self.base = np.r_[self._data.xanchor[joints[0]][:2], table_z]
        self.length = float(np.linalg.norm((points - self.base)[:, :2], axis=1).max())
        self._seeds = [*self._keys[:1], self._neutral, *samples[:_SEEDS] / 2 + self._neutral / 2]
        self.forward = self._facing()

    def tool(self, values: Array) -> Array:
        """(4, 4)"""
        self._data.qpos[self._address] = values
        mujoco.mj_kinematics(self._model, self._data)
        hand = self._data.body(self._tool.body)
        return geometry.matrix(hand.xpos, hand.xmat) @ geometry.pose_matrix(self._tool)

    def _facing(self) -> Array:
        """Where the model's own pose leans, squared to its base; without a lean, along the base's x."""
        start = self._keys[0] if self._keys else self._neutral
        lean = (self.tool(np.r_[self._neutral[0], start[1:]])[:3, 3] - self.base) * (1, 1, 0)
        frame = self._data.xmat[self._model.body_rootid[self._model.jnt_bodyid[self._joints[0]]]].reshape(
            3, 3
        )
        level = [axis * (1, 1, 0) for axis in (*frame.T, *-frame.T) if abs(axis[2]) < 0.8]
        best = (
            max(level, key=lambda axis: axis @ lean)
            if np.linalg.norm(lean) > 0.15 * self.length
            else level[0]
        )
        return best / np.linalg.norm(best)

    def _point(self, out: float, up: float) -> Array:
        return self.base + self.length * (out * self.forward + (0, 0, up))

    def _solved(self, seed: Array, point: Array, upright: float) -> tuple[float, Array]:
        """Inverse kinematics by bounded least squares, drawn weakly to the neutral pose. Also its cost."""

        def errors(values: Array) -> Array:
            pose = self.tool(values)
            down = upright * (pose[:3, 2] - (0, 0, -1))
            return np.r_[(pose[:3, 3] - point) / self.length, down, 0.005 * (values - self._neutral)]

        found = least_squares(errors, seed, bounds=(self._low, self._high), max_nfev=40)
        return float(np.linalg.norm(found.fun[:6])), found.x

    def _awkwardness(self, miss: float, values: Array) -> float:
        self.tool(values)
        anchors = (self._data.xanchor[self._joints] - self.base) / self.length
        turned = np.abs(values - self._neutral)
        return float(20 * miss + 0.05 * turned.sum() + 0.3 * turned[0] - 3 * anchors[:, 2].mean())

    def working(self) -> Array:
        """The joints over the middle of the table, on the branch of solutions that keeps the arm highest."""
        found = [self._solved(seed, self._point(*WORKING), 0.3) for seed in self._seeds]
        return min(found, key=lambda each: self._awkwardness(*each))[1]

    def homes(self, working: Array) -> list[Array]:
        """On the same branch. An arm that cannot point down from so high leans its hand."""
        return [self._solved(working, self._point(*shares), 0.05)[1] for shares in RESTING]
