"""PSNR of exported twins, drawn by plain MuJoCo, against photos. Needs OpenGL, such as MUJOCO_GL=egl.

usage: appearance.py FOLDER...

A folder is a record, or a frame with color.jpg, depth.png and camera.json. An episode is scored at its end, on
the cameras that are at least 5 cm from every place that its textures were taken from.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import mujoco
import numpy as np

from dworld_cli import api
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.journal import Record
from dworld_cli.workflows.appearance.texturing import undisturbed
from dworld_cli.workflows.export import export
from dworld_cli.workflows.import_rgbd import import_rgbd

NOVEL_M = 0.05


def judged(folder: Path, scratch: Path) -> tuple[api.Situation, list[View]]:
    """A record, and the views that it is held against."""
    if (folder / "depth.png").exists():
        files = ([folder / name] for name in ("color.jpg", "depth.png", "camera.json"))
        folder = import_rgbd(scratch / "record", *files).folder
        with api.Session(folder) as session:
            api.sense(session)
    situation = api.Situation(Record(folder))
    views = situation.observation.views
    if situation.robot:
        used = np.array([view.origin for view in undisturbed(situation).still_views])
        views = [view for view in views if np.linalg.norm(used - view.origin, axis=1).min() > NOVEL_M]
    return situation, views


def scores(folder: Path, scratch: Path) -> dict[str, float]:
    situation, views = judged(folder, scratch)
    model = mujoco.MjModel.from_xml_path(str(export(situation.record, scratch / "scene").path))
    data, found = mujoco.MjData(model), {}
    mujoco.mj_resetDataKeyframe(model, data, model.key("current").id)
    mujoco.mj_forward(model, data)
    for view in views:
        with mujoco.Renderer(model, view.camera.height, view.camera.width) as renderer:
            renderer.update_scene(data, view.name)
            found[view.name] = cv2.PSNR(renderer.render(), view.rgb)
    return found


if __name__ == "__main__":
    for given in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as temporary:
            for camera, psnr in scores(given, Path(temporary)).items():
                print(f"{given.name:<16} {camera:<12} {psnr:.1f} dB", flush=True)
