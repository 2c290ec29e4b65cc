"""Replays of logs against the measurements: residuals for the fitter, and errors for people."""

from collections import defaultdict

import mujoco
import numpy as np

from dworld_cli.checks.fitting import softened
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.logs import Trial
from dworld_cli.robot.geometry import angle_between
from dworld_cli.twin.log_replay.initial_state import measured
from dworld_cli.twin.log_replay.transmissions import is_hinge

HINGE_UNIT, SLIDE_UNIT = 0.002, 0.0002
"""A joint's error that counts as one: [rad] and [m]."""
POSE_UNITS = np.array([0.001, 0.001, 0.0005, 0.025, 0.025, 0.025, 0.025])
"""The same for a pose. Height counts double: it tells a body's size, whichever way the body bounced."""
JOINT_KNEE, POSE_KNEE = 10.0, 1.0
"""Past this many units an error counts by its size and not its square, so that one odd bounce cannot rule."""
SAMPLE_S = 0.04
"""Rows closer than this say nothing new."""


def independent(window: Trial) -> int:
    """A toss's errors all follow from a few impacts, and a joint's change over about a second."""
    return len(window.bodies) + len(window.joints) * max(1, round(window.seconds))


class LogResiduals:
    """Weighted so that each independent measurement counts once, whatever the logs' rate."""

    def __init__(self, windows: list[Trial], model: mujoco.MjModel) -> None:
        cells, quats, scales, offset = [], [], [], 0
        for window in windows:
            joints, bodies = len(window.joints), len(window.bodies)
            table = offset + np.arange(len(window.time) * (joints + 7 * bodies)).reshape(len(window.time), -1)
            slots = ((window.time - window.time[0]) / SAMPLE_S + 1e-6).astype(int)
            used = table[np.diff(slots, append=-1) != 0]
            units = [HINGE_UNIT if is_hinge(model, joint) else SLIDE_UNIT for joint in window.joints]
            kinds = [joints, 7 * bodies]
            knees = np.repeat([JOINT_KNEE, POSE_KNEE], kinds)
            weights = np.sqrt(np.repeat([max(1, round(window.seconds)), 1], kinds) / len(used))
            cells.append(used.ravel())
            quats.append(used[:, joints:].reshape(-1, 7)[:, 3:])
            scales.append(np.tile([np.r_[units, np.tile(POSE_UNITS, bodies)], knees, weights], len(used)))
            offset += table.size
        self._cells, self._quats, self._scales = np.concatenate(cells), np.vstack(quats), np.hstack(scales)
        self._measured = np.concatenate([measured(window).ravel() for window in windows])
        self.size = len(self._cells)

    def __call__(self, predictions: list[Array]) -> Array:
        predicted = np.concatenate([prediction.ravel() for prediction in predictions])
        opposite = np.sum(predicted[self._quats] * self._measured[self._quats], axis=1) < 0
        predicted[self._quats[opposite]] *= -1
        units, knees, weights = self._scales
        gaps = (predicted - self._measured)[self._cells] / units
        return weights * softened(gaps, knees)


def display_unit(model: mujoco.MjModel, joint: str) -> tuple[str, float]:
    return ("deg", 180 / np.pi) if is_hinge(model, joint) else ("mm", 1e3)


def measures(windows: list[Trial], predictions: list[Array], model: mujoco.MjModel) -> dict[str, float]:
    """Means over the windows: of the joints' RMS error, and of each body's mean distance and angle."""
    found = defaultdict(list)
    for window, ours in zip(windows, predictions, strict=True):
        theirs, gaps = measured(window), defaultdict(list)
        for i, joint in enumerate(window.joints):
            unit, factor = display_unit(model, joint)
            gaps[f"joint_rms_{unit}"].append(factor * (ours[:, i] - theirs[:, i]))
        for name, values in gaps.items():
            found[name].append(np.sqrt(np.mean(np.square(values))))
        for i in range(len(window.joints), theirs.shape[1], 7):
            pos, quat = slice(i, i + 3), slice(i + 3, i + 7)
            turned = ours[:, quat] / np.linalg.norm(ours[:, quat], axis=1, keepdims=True)
            found["position_mm"].append(1e3 * np.linalg.norm(ours[:, pos] - theirs[:, pos], axis=1).mean())
            found["rotation_deg"].append(np.degrees(angle_between(theirs[:, quat], turned)).mean())
    return {name: float(np.mean(values)) for name, values in found.items()}
