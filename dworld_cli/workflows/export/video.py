"""A twin's motion as a video. A twin without motion is circled."""

import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import mujoco
import numpy as np

from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import OutsideFailure
from dworld_cli.formats.observation import Intrinsics, View
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PERIOD
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.export.subject import ExportSource

LENS = Intrinsics(width=640, height=360, fx=620, fy=620, cx=319.5, cy=179.5)
TICKS = 2
"""Rows of the motion in one frame."""
CIRCLING_FRAMES = 100
AZIMUTH, ELEVATION = np.radians(-70), np.radians(33)


def video_files(subject: ExportSource) -> dict[str, bytes]:
    framed = framing(subject.model, subject.motion)
    if len(subject.motion) > 1:
        shots = [(qpos, AZIMUTH) for qpos in subject.motion[::TICKS]]
    else:
        shots = [
            (subject.motion[0], AZIMUTH + turn) for turn in np.linspace(0, 2 * np.pi, CIRCLING_FRAMES, False)
        ]
    with Renderer() as renderer:
        images = renderer.images((subject.drawn, qpos, overview(*framed, turn)) for qpos, turn in shots)
        return {"video.mp4": encoded(images, "mp4v", 1 / (TICKS * PERIOD))}


def encoded(images: Iterable[Array], codec: str, rate: float) -> bytes:
    """An MP4 file of equally large RGB images at `rate` [Hz]. Browsers play the codec `vp09`, and not `mp4v`."""
    import cv2

    first = next(images := iter(images))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video.mp4")
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), rate, first.shape[1::-1])
        if not writer.isOpened():
            raise OutsideFailure(f"this build of OpenCV cannot write {codec} video")
        count = 0
        for image in chain([first], images):
            writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
            count += 1
        writer.release()
        # OpenCV's writer reports no failure, so the file is played back.
        player = cv2.VideoCapture(str(path))
        kept = sum(1 for _ in iter(player.grab, False))
        player.release()
        if kept != count:
            raise OutsideFailure(
                f"cannot write the video in {path.parents[1]}: {kept} of {count} frames were kept; is it full?"
            )
        return path.read_bytes()


def framing(model: mujoco.MjModel, motion: Array) -> tuple[Array, float]:
    """The middle and the radius [m] of everything that can move, over a (T, nq) motion."""
    data, geoms = mujoco.MjData(model), np.flatnonzero(model.body_weldid[model.geom_bodyid] > 0)
    points = [np.zeros((0, 3))]
    for qpos in motion[::10]:
        data.qpos[:] = qpos
        mujoco.mj_fwdKinematics(model, data)
        points += [data.geom_xpos[geoms] + side * model.geom_rbound[geoms, None] / 2 for side in (-1, 1)]
        points.append(data.flexvert_xpos.copy())
    if not len(cloud := np.vstack(points)):
        return np.zeros(3), 1.0
    return (cloud.min(0) + cloud.max(0)) / 2, max(0.15, float(np.linalg.norm(np.ptp(cloud, axis=0))) / 2)


def overview(middle: Array, radius: float, azimuth: float = AZIMUTH) -> View:
    """From above and aside, with the whole of a sphere in sight."""
    back = np.array(
        [np.cos(azimuth) * np.cos(ELEVATION), np.sin(azimuth) * np.cos(ELEVATION), np.sin(ELEVATION)]
    )
    return View("video", LENS, geometry.matrix(middle + 2.5 * radius * back, geometry.upright_camera(-back)))
