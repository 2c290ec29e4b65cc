"""From one observation to a policy that works outside the twin that it was trained in. It needs torch.

usage: run.py OUT [--layouts FIRST COUNT] [--jobs N]

The simulator plays the robot. Run it from the repository's root; with the same OUT it goes on where it stopped.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

SCENE, TASK = Path(__file__).with_name("scene.xml"), "put the red block in the bowl"
IMAGES = "--camera", "head", "--camera", "left_wrist", "--width", 160
RATE = "--policy-option", "fps=10"
MOUNTS = "--vary", "camera_m=0.002", "--vary", "camera_rad=0.005"
POLICY = "--policy", "examples.learning.keypoints:make", *RATE, "--policy-option", "chunks=9"
SHIFT_M, TURN_DEG = 0.05, 28


def python(*arguments: object) -> str:
    """Exit code 1 is a result too: a check has said no."""
    done = subprocess.run([sys.executable, "-m", *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    if done.returncode > 1 or (done.returncode and "episode" not in arguments):
        sys.exit(done.returncode)
    return done.stdout


def learn(out: Path, jobs: int) -> None:
    record, data, dworld = out / "record", out / "data", partial(python, "dworld_cli")
    if not record.exists():
        dworld("observe", record, "--task", TASK, "--scene", SCENE)
    if not data.exists():
        print(dworld("sense", record))
    if not (out / "weights.pt").exists():
        drawn = "--episodes", 240, "--noise", 0.025, *MOUNTS, "--jobs", jobs
        print(dworld("export", record, "--format", "lerobot", *drawn, *IMAGES, *RATE, "--out", data))
        python("examples.learning.keypoints", data, out / "weights.pt")
    if not (out / "evaluation/results.json").exists():
        print(dworld("evaluate", record, *POLICY, *IMAGES, *MOUNTS, "--out", out / "evaluation"))


def laid_out(layout: int) -> bytes:
    """The same table, light and robot, with each thing somewhere else."""
    rng, scene = np.random.default_rng(layout), ElementTree.parse(SCENE).getroot()
    for body in scene.iter("body"):
        place = np.array(body.attrib["pos"].split(), float) + np.r_[rng.uniform(-SHIFT_M, SHIFT_M, 2), 0]
        body.attrib |= {"pos": " ".join(map(str, place)), "euler": f"0 0 {rng.uniform(-TURN_DEG, TURN_DEG)}"}
    return ElementTree.tostring(scene)


def in_bowl(truth: dict) -> bool:
    x, y, z = np.subtract(*(truth["properties"][name]["centre"] for name in ("red_block", "bowl")))
    return bool(np.hypot(x, y) < 0.06 and abs(z) < 0.01)


def trial(out: Path, layout: int) -> dict:
    """One episode under the gate. It counts only if the block truly lies in the bowl, with no help from Plan."""
    folder = out / f"layout-{layout}"
    scene, truth, result = (folder / name for name in ("scene.xml", "truth.json", "result.json"))
    if not result.exists():
        shutil.rmtree(folder / "record", ignore_errors=True)
        folder.mkdir(exist_ok=True)
        scene.write_bytes(laid_out(layout))
        world = "--task", TASK, "--scene", scene, "--truth-out", truth, "--set", "sampled_twins=0"
        result.write_text(
            python("dworld_cli", "episode", *world, *POLICY, "--out", folder / "record", "--json")
        )
    account = json.loads(result.read_text())["policy"]
    return account | {"success": in_bowl(json.loads(truth.read_text())) and not account["plan_chunks"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--layouts", type=int, nargs=2, default=(9400, 30), metavar=("FIRST", "COUNT"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args()
    os.environ |= {"WEIGHTS": str(given.out / "weights.pt"), "PYTHONPATH": str(SCENE.parents[2])}
    learn(given.out, given.jobs)
    with ThreadPoolExecutor(given.jobs) as pool:
        trials = list(pool.map(partial(trial, given.out), range(given.layouts[0], sum(given.layouts))))
    total = {name: sum(each[name] for each in trials) for name in ("success", "chunks", "refused", "pauses")}
    print(f"in the true world the policy alone succeeded in {total['success']} of {len(trials)} layouts")
    print(
        "{chunks} of its chunks ran, with {pauses} pauses between them, and {refused} were refused".format(
            **total
        )
    )
