"""Run a toast episode and draw it for the README: python docs/animation.py docs/images/episode.gif [SEED]

A record holds no video, so the left side sends the recorded targets to the same simulated world again. It plays
at twice the speed, and looks at six times.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dworld_cli import api
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.observation import Intrinsics
from dworld_cli.formats.records.journal import Record
from dworld_cli.robot.model import PERIOD
from dworld_cli.simulator.imaging.cameras import Cameras
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.workflows.appearance.dressing import dressed_model
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.export import video
from dworld_cli.workflows.export.subject import replayed_chunks

TASK, SCENE = "toast bread", "toaster"
LENS = Intrinsics(width=800, height=560, fx=900, fy=900, cx=399.5, cy=279.5)
"""Twice the size that is shown, which smooths the edges."""
VIEW = replace(video.overview(np.array([0, 0, 0.14]), 0.37, np.radians(-118)), camera=LENS)
TICKS, SPEED, BAR = 9, 2, 26


def frames(record: Record, seed: int) -> Iterator[Image.Image]:
    robot = api.Situation(record).machine
    world = SimulatedRobot.create(SCENE, seed, robot.file)
    profile = robot.profile.replace(cameras={"aside": robot.profile.cameras["head"].replace(intrinsics=LENS)})
    cameras = Cameras(world.model, world.rig.geoms, profile, seed)
    with Renderer() as renderer:
        for ran, run, look in replayed_chunks(record):
            model = dressed_model(ran.twin, robot, look)
            for tick, targets in enumerate(ran.motion.sent[1:], 1):
                world.step(targets)
                if tick % (TICKS * (3 if ran.chunk.only_looks else 1)) == 0:
                    true = cameras.expose("aside", world.posed(), VIEW.camera_to_world).rgb
                    yield captioned(true, renderer.image(model, run.qpos[tick], VIEW), ran.chunk.label)
    if not world.truth()["solved"][TASK]:
        sys.exit("the replay did not make toast")


def captioned(true: Array, twin: Array, label: str) -> Image.Image:
    both = Image.fromarray(np.hstack([true, np.full((LENS.height, 8, 3), 32, np.uint8), twin])).reduce(2)
    page, font = Image.new("RGB", (both.width, both.height + BAR), "#202020"), ImageFont.load_default(15)
    page.paste(both, (0, BAR))
    for x, text, anchor in (
        (8, "simulated robot", "lm"),
        (page.width / 2, label, "mm"),
        (page.width - 8, "twin from its cameras", "rm"),
    ):
        ImageDraw.Draw(page).text((x, BAR / 2), text, "white", font, anchor)
    return page


def save(pages: list[Image.Image], path: Path) -> None:
    """With one palette, and only the pixels that visibly change, which keeps the file small."""
    palette = Image.fromarray(np.vstack(pages[::8])).quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=3)
    shown, steady = np.array(pages[0], int), []
    for page in map(np.asarray, pages):
        shown = np.where(np.abs(page - shown).max(2, keepdims=True) > 8, page, shown)
        steady.append(
            Image.fromarray(shown.astype(np.uint8)).quantize(palette=palette, dither=Image.Dither.NONE)
        )
    durations = [round(1000 * TICKS * PERIOD / SPEED)] * (len(pages) - 1) + [1500]
    steady[0].save(path, save_all=True, append_images=steady[1:], duration=durations, loop=0, optimize=True)


if __name__ == "__main__":
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DWORLD_HOME"] = folder
        with api.start(Path(folder, "record"), api.Options(task=TASK, scene=SCENE, seed=seed)) as session:
            if (status := api.run_episode(session).status) != "success":
                sys.exit(f"the episode ended as {status}")
        save(list(frames(session.record, seed)), Path(sys.argv[1]))
