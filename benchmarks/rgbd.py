"""Accuracy and time of `import rgbd`, `sense` and `export`.

usage: python benchmarks/rgbd.py [frames] [rooms] [growth]

`frames` reads DWORLD_OUTSIDE/rgbd/*/, each with color.jpg, depth.png, camera.json and perhaps objects.png.
"""

import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

from desks import FLOOR, SAMPLE, TABLE, random_frame, room, score, studio, thing
from running import dworld

from dworld_cli.formats.observation import Intrinsics, Observation, View
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.twin import Twin
from dworld_cli.toolkit.perception.mapping.table import table_frame
from dworld_cli.toolkit.perception.pipeline import build_twin


def commands(frame: Path) -> dict[str, float]:
    """Run the three commands as a user would, and score the twin."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, started, before = Path(scratch, "record"), time.perf_counter(), os.times()
        inputs = (
            "--rgb",
            frame / "color.jpg",
            "--depth",
            frame / "depth.png",
            "--camera",
            frame / "camera.json",
        )
        dworld("import", "rgbd", folder, *inputs)
        dworld("sense", folder)
        dworld("export", folder, "--format", "mjcf", "--out", Path(scratch, "scene"))
        times = {"wall_s": time.perf_counter() - started, "cpu_s": sum(os.times()[2:4]) - sum(before[2:4])}
        record, path = Record(folder), frame / "objects.png"
        labels = cv2.imread(path, cv2.IMREAD_UNCHANGED) if path.exists() else None
        view = record.current("observation", Observation).views[0]
        return score(record.current("twin", Twin), view, labels) | times


def report(name: str, values: dict[str, float]) -> dict[str, float]:
    print(
        f"{name:24}", json.dumps({key: round(float(value), 3) for key, value in values.items()}), flush=True
    )
    return values


def summary(scores: list[dict[str, float]]) -> dict[str, float]:
    columns = {key: np.array([one[key] for one in scores]) for key in scores[0]}
    means = {key: columns[key].mean() for key in ("overlap_f", "found")}
    medians = {key: np.median(columns[key]) for key in ("depth_mm", "wall_s", "cpu_s") if key in columns}
    return {"frames": len(scores), **means, **medians, "at_rest": (columns["drift_mm"] <= 2).sum()}


def frames() -> None:
    report("examples/desk", commands(SAMPLE))
    if not (outside := os.environ.get("DWORLD_OUTSIDE")):
        sys.exit("set DWORLD_OUTSIDE for the real frames")
    folders = sorted(path.parent for path in Path(outside).glob("rgbd/*/depth.png"))
    scores = [report(folder.name, commands(folder)) for folder in folders]
    labelled = [one for one in scores if "found" in one]
    report("labelled", summary(labelled) | {"slowest_s": max(one["wall_s"] for one in labelled)})


def rooms() -> None:
    """Rendered rooms with a floor, walls and furniture, whose pose is withheld."""
    for noise in (0.15, 0.4):
        scores, tables = [], 0
        for seed in range(1000, 1040):
            view, labels = random_frame(seed, studio.VGA, noise, count=6)
            found = replace(
                view, camera_to_world=table_frame([replace(view, camera_to_world=np.eye(4))], False)
            )
            tables += np.abs(found.camera_to_world[2] - view.camera_to_world[2]).max() < 0.01
            scores.append(score(build_twin([found]), found, labels))
        report(f"rooms, noise {noise}", summary(scores) | {"tables": tables})


def blocks(count: int, scale: int) -> View:
    places = [(-0.3 + 0.085 * (i % 8), -0.2 + 0.08 * (i // 8), 0.02) for i in range(count)]
    scene = room(
        TABLE, FLOOR, *(thing("box", (0.018, 0.014, 0.02), at, euler=(0, 0, 300 * at[0])) for at in places)
    )
    camera = Intrinsics(**{key: scale * value for key, value in studio.VGA})
    return studio.photograph(*scene, camera, studio.looking((0.1, -0.6, 0.6), (0, 0, 0)))[0]


def growth() -> None:
    """CPU time of drafting, against twelve blocks at 640x480."""
    times = []
    for count, scale in ((12, 1), (12, 1), (24, 1), (48, 1), (12, 2), (12, 4)):
        view, started = blocks(count, scale), time.process_time()
        bodies = len(build_twin([view]).state.bodies)
        times.append(time.process_time() - started)
        if len(times) > 1:  # The first run warms up.
            report(f"{count} blocks, {scale**2}x pixels", {"bodies": bodies, "ratio": times[-1] / times[1]})


if __name__ == "__main__":
    parts = {"frames": frames, "rooms": rooms, "growth": growth}
    for part in sys.argv[1:] or parts:
        parts[part]()
