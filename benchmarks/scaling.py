"""CPU time and peak memory of each command, on a usual input and on one ten times its size.

python benchmarks/scaling.py [--only bodies rounds pixels rows] [--keep DIR]

A ratio above 10 means that a command grows faster than its input.
"""

import argparse
import itertools
import json
import os
import runpy
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import mujoco
import numpy as np

from dworld_cli import api
from dworld_cli.formats.observation import Intrinsics

ROOT = Path(__file__).parents[1]
SIZES = (1, 10)
# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
METER = """import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([code, used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)])"""
EXPORTS = [f"export record --format {kind} --out {kind}" for kind in ("mjcf", "gltf")]
AFTERWARDS = [
    "scan record --out scan",
    "scan record --joint --out joint",
    "refit record --out refit",
    "show record",
    "show record --verify",
    "show record --html page.html",
    "diff record record",
    *EXPORTS,
    "export record --format video --out video.mp4",
]


def bodies(size: int) -> list[str]:
    """Six blocks for each size, of which the red one is to be picked up."""
    grid = itertools.product(np.arange(-4, 5) * 0.055, repeat=2)
    places = sorted((place for place in grid if np.hypot(*place) > 0.11), key=lambda place: np.hypot(*place))
    colours = itertools.chain(["0.8 0.1 0.1"], itertools.cycle(["0.1 0.2 0.8", "0.1 0.6 0.2", "0.9 0.8 0.1"]))
    blocks = "".join(
        f'<body pos="{x} {y} 0.015"><freejoint/><geom type="box" size="0.013 0.013 0.015" rgba="{rgb} 1"/></body>'
        for (x, y), rgb in zip([(0, 0), *places[: 6 * size - 1]], colours, strict=False)
    )
    table = '<geom type="box" size="0.6 0.4 0.02" pos="0 0 -0.02" rgba="0.6 0.55 0.5 1"/>'
    Path("scene.xml").write_text(f"<mujoco><worldbody>{table}{blocks}</worldbody></mujoco>")
    starting = "--task 'pick up the red block' --scene scene.xml"
    stages = [f"{stage} staged" for stage in ("sense", "plan", "gate", "execute")]
    return [
        f"observe staged {starting}",
        *stages,
        f"episode --out record {starting}",
        *AFTERWARDS,
        "library add record",
    ]


def _nod(situation: api.Situation) -> api.Decision:
    """Up or down in turn. It names a body, so that every chunk is evidence about that one."""
    (x, y, z), quat = (part[0, 0].tolist() for part in situation.machine.tools(situation.targets[None]))
    step = 0.01 if len(situation.history) % 2 else -0.01
    actions = [
        {"arms": {"left": {"pos": (x, y, z + step * i), "quat": quat, "closure": 0}}} for i in range(1, 6)
    ]
    expect = [{"kind": "near", "subject": "left", "point": (x, y, z + 5 * step), "within": 0.005}]
    chunk = {"actions": actions, "expect": expect, "may_touch": [*situation.current.state.bodies][:1]}
    return api.Decision.model_validate({"chunk": chunk})


def rounds(size: int) -> list[str]:
    """Four rounds for each size, and then one more by the commands."""
    options = api.Options(task="pick up the red block", scene="blocks", settings=api.Settings(max_rounds=100))
    with api.start(Path("record"), options) as session:
        api.sense(session)
        for _ in range(4 * size):
            api.plan(session, _nod(session.situation))
            api.gate(session, twins=0)
            api.execute(session)
        _nod(session.situation).save(Path("decision.json"))
    stages = ["plan record --from decision.json", "gate record", "execute record"]
    return [*stages, *AFTERWARDS, "observe record", "sense record"]


def pixels(size: int) -> list[str]:
    """The example desk, at 640x480 for each size."""
    desk, scale = runpy.run_path(str(ROOT / "examples/desk/make.py")), size**0.5
    camera = Intrinsics(**{name: round(value * scale) for name, value in desk["VGA"]})
    model = mujoco.MjModel.from_xml_path(str(ROOT / "examples/desk/desk.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    view, _ = desk["photograph"](model, data, camera, desk["looking"]((0.1, -0.62, 0.46), (0, 0.08, 0.04)))
    desk["save"](view, Path())
    importing = "import rgbd record --rgb color.jpg --depth depth.png --camera camera.json"
    return [importing, "sense record", "show record --html page.html", *EXPORTS]


def rows(size: int) -> list[str]:
    """A minute of a servo's log at 50 Hz for each size."""
    logbook = runpy.run_path(str(ROOT / "tests/support/logbook.py"))
    logbook["saved"](Path(), logbook["ARM_GUESS"], *logbook["swings"](seconds=60 * size))
    return [
        "import logs record --model model.xml log.csv",
        "refit record",
        "show record --html page.html",
        EXPORTS[0],
    ]


def measured(command: str) -> tuple[int, float, float]:
    """The exit code, CPU seconds, and the peak memory of its largest process [MB]."""
    words = [sys.executable, "-c", METER, sys.executable, "-m", "dworld_cli", *shlex.split(command)]
    return tuple(json.loads(subprocess.check_output(words, stderr=subprocess.DEVNULL)))


def compared(prepare: Callable[[int], list[str]], scratch: Path) -> Iterator[str]:
    results = []
    for size in SIZES:
        (folder := scratch / f"{prepare.__name__}{size}").mkdir(parents=True)
        os.environ["DWORLD_HOME"] = str(folder / "home")
        with chdir(folder):
            results.append({command: measured(command) for command in prepare(size)})
    for command, (code, seconds, memory) in results[0].items():
        large_code, large_seconds, large_memory = results[1][command]
        yield (
            f"{prepare.__name__:7} {command[:40]:40} {seconds:5.1f} -> {large_seconds:6.1f} s = {large_seconds / seconds:4.1f}x"
            f"  {memory:4.0f} -> {large_memory:5.0f} MB = {large_memory / memory:4.1f}x"
            + (f"  exit {code}, {large_code}" if code or large_code else "")
        )


if __name__ == "__main__":
    inputs = {prepare.__name__: prepare for prepare in (bodies, rounds, pixels, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=inputs)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the inputs and results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.keep or Path(temporary)).absolute()
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{temporary}/bytecode")
        for name in arguments.only or inputs:
            print(*compared(inputs[name], scratch), sep="\n", flush=True)
