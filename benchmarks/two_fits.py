"""Each of perception's two methods on the other's data, which is why there are two.

usage: DWORLD_OUTSIDE=... python benchmarks/two_fits.py
"""

import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

from desks import score
from staging import Stage

from dworld_cli.formats.observation import Observation
from dworld_cli.toolkit.perception.frame.draft import draft_twin
from dworld_cli.toolkit.perception.multiview.building import build_twin
from dworld_cli.twin.world import World
from dworld_cli.workflows.import_rgbd import import_rgbd

METHODS = {"frame": draft_twin, "multiview": build_twin}


def on_real_frames(scratch: Path) -> None:
    """Every fourth of the labelled frames."""
    scores = {name: [] for name in METHODS}
    for labels in sorted(Path(os.environ["DWORLD_OUTSIDE"]).glob("rgbd/*/objects.png"))[::4]:
        frame = labels.parent
        files = ([frame / name] for name in ("color.jpg", "depth.png", "camera.json"))
        views = import_rgbd(scratch / frame.name, *files).current("observation", Observation).views
        for name, method in METHODS.items():
            scores[name].append(score(method(views), views[0], cv2.imread(labels, cv2.IMREAD_UNCHANGED)))
    for name, rows in scores.items():
        overlap, found = (np.mean([row[key] for row in rows]) for key in ("overlap_f", "found"))
        print(f"{name:10} {len(rows)} real frames: overlap F {overlap:.2f}, found {found:.2f}", flush=True)


def on_robot_views() -> None:
    """The largest error among the three sizes of the body nearest to each block."""
    errors = {name: [] for name in METHODS}
    for seed in range(200, 210):
        stage = Stage("blocks", seed)
        views = stage.observe().views
        for name, method in METHODS.items():
            world = World(method(views))
            places = world.posed().geom_xpos[world.geoms]
            for block in ("red_block", "green_block", "blue_block"):
                geom = world.geoms[np.linalg.norm(places - stage.truth.geom(block).xpos, axis=1).argmin()]
                off = np.sort(world.model.geom_aabb[geom, 3:]) - np.sort(stage.model.geom(block).size)
                errors[name].append(2e3 * np.abs(off).max())
    for name, values in errors.items():
        print(
            f"{name:10} {len(values)} blocks: median {np.median(values):.1f} mm, worst {max(values):.1f} mm"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DWORLD_HOME"] = folder
        on_robot_views()
        on_real_frames(Path(folder))
