"""What the operator is shown of a chunk before saying yes to it."""

from pathlib import Path

import numpy as np

from dworld_cli.checks.gate.verdict import GateTrial
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Observation, View, encode_image
from dworld_cli.formats.storage import files
from dworld_cli.robot.model import PERIOD

_COLOURS = [(255, 60, 200), (0, 210, 255)]
_HEIGHT = 360


def preview(trial: GateTrial, observation: Observation, picture: Path) -> str:
    """A few lines about a chunk that has passed the gate. Draws the tools' paths into `picture`."""
    assert trial.stream
    robot, chunk, targets = trial.start.robot, trial.chunk, trial.stream.targets
    paths, closures = robot.tools(targets)[0].swapaxes(0, 1), robot.closures(targets).T
    lines = [f"chunk {chunk.label!r} has passed the gate: {trial.stream.seconds:.1f} s of motion"]
    for arm, path, closure in zip(robot.arms, paths, closures, strict=True):
        if not np.ptp(targets[:, robot.columns(arm)], axis=0).max() > 1e-3 and np.ptp(closure) < 0.01:
            lines.append(f"  arm {arm} stays still")
            continue
        first, last = ("({:.2f}, {:.2f}, {:.2f})".format(*point) for point in path[[0, -1]])
        speed = np.linalg.norm(np.diff(path, axis=0), axis=1).max() / PERIOD
        lines.append(
            f"  arm {arm}: {first} to {last} m, down to {path[:, 2].min() * 100:.1f} cm above the table, "
            f"at up to {speed:.2f} m/s; closure {closure[0]:.2f} to {closure[-1]:.2f}"
        )
    declared = {"moves": chunk.moves, "touches": chunk.touches, "may touch": chunk.may_touch}
    said = [f"{verb} {', '.join(names)}" for verb, names in declared.items() if names]
    lines.append(f"  it {'; '.join(said) or 'touches nothing'}")
    if panels := [_drawn(view, paths) for view in observation.views if view.image]:
        files.write_bytes(picture, encode_image(np.hstack(panels)))
        lines.append(f"  its path in the cameras' images: {picture}")
    return "\n".join(lines)


def _drawn(view: View, paths: Array) -> Array:
    import cv2

    scale = _HEIGHT / view.camera.height
    image = cv2.resize(view.rgb, (round(view.camera.width * scale), _HEIGHT))
    for index, path in enumerate(paths):
        projected, colour = view.project(path), _COLOURS[index % len(_COLOURS)]
        ahead = projected[:, 2] > 0.02
        pixels = np.rint(projected[:, :2].clip(-1e5, 1e5) * scale).astype(np.int32)
        for i in np.flatnonzero(ahead[1:] & ahead[:-1]):
            cv2.line(image, pixels[i].tolist(), pixels[i + 1].tolist(), colour, 2, cv2.LINE_AA)
        if ahead[-1]:
            cv2.circle(image, pixels[-1].tolist(), 6, colour, -1, cv2.LINE_AA)
    return image
