"""CPU time and peak memory of each command and of the Python API, on a usual input and on one ten times its size.

python benchmarks/scaling.py [--only bodies rounds ...] [--keep DIR]

A ratio above 10 means that the work grows faster than its input.
"""

import argparse
import itertools
import json
import math
import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import mujoco
import numpy as np
import trimesh

from dworld_cli import api
from dworld_cli.formats.observation import Intrinsics
from dworld_cli.robot.conversion.loading import load_robot

ROOT = Path(__file__).parents[1]
SIZES = (1, 10)
ARM = ROOT / "examples/arm"
RED, GREEN, BLUE = "0.8 0.1 0.1", "0.1 0.6 0.2", "0.1 0.2 0.8"
Step = str | tuple[str, Callable[[], object]]
"""A command, or a name and a call that is made in this process."""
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
    "sense record --check --out check",
    "diff record record",
    *EXPORTS,
    "export record --format video --out video.mp4",
    "export record --format gym --goal 'pick up the blue block' --out gym",
    "export record --format lerobot --camera head --width 160 --out recorded",
]


def _scene(*bodies: str) -> None:
    table = '<geom type="box" size="0.6 0.4 0.02" pos="0 0 -0.02" rgba="0.6 0.55 0.5 1"/>'
    Path("scene.xml").write_text(f"<mujoco><worldbody>{table}{''.join(bodies)}</worldbody></mujoco>")


def _block(x: float, y: float, rgb: str, z: float = 0.015) -> str:
    return f'<body pos="{x} {y} {z}"><freejoint/><geom type="box" size="0.013 0.013 0.015" rgba="{rgb} 1"/></body>'


def bodies(size: int) -> list[Step]:
    """Six blocks for each size, of which the red one is to be picked up."""
    grid = itertools.product(np.arange(-4, 5) * 0.055, repeat=2)
    places = sorted((place for place in grid if np.hypot(*place) > 0.11), key=lambda place: np.hypot(*place))
    others = zip(
        places[: 6 * size - 1], itertools.chain([BLUE], itertools.cycle([GREEN, "0.9 0.8 0.1"])), strict=False
    )
    _scene(_block(0, 0, RED), *(_block(*place, rgb) for place, rgb in others))
    starting = "--task 'pick up the red block' --scene scene.xml"
    stages = [f"{stage} staged" for stage in ("sense", "plan", "revise", "gate", "execute")]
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
    chunk = {"actions": actions, "expect": expect, "may_touch": ["red_block"]}
    return api.Decision.model_validate({"chunk": chunk})


def _nodding(count: int, rebuilding: bool) -> api.Session:
    """Over a task that is done already, so that the completion check does all of its work."""
    _scene(_block(0, 0.05, GREEN), _block(0, 0.05, RED, 0.045), _block(0.1, -0.1, BLUE))
    task, settings = (
        "put the red block on the green block",
        api.Settings(max_rounds=99, max_reconstructions=99),
    )
    session = api.start(Path("record"), api.Options(task=task, scene="scene.xml", settings=settings))
    twin, _ = api.sense(session)
    for _ in range(count):
        api.plan(session, _nod(session.situation))
        api.gate(session, twins=0)
        api.execute(session)
        if rebuilding:
            api.sense(session, twin)
    return session


def rounds(size: int) -> Iterator[Step]:
    """Four rounds for each size, then one more from Python and one by the commands."""
    with _nodding(4 * size, rebuilding=False) as session:
        decision = _nod(session.situation)
        yield "api.review", lambda: api.review(session.situation, decision)
        yield "api.plan", lambda: api.plan(session, decision)
        for stage in api.revise, api.gate, api.execute, api.scan, api.scan_jointly:
            yield f"api.{stage.__name__}", partial(stage, session)
        yield "api.summarise", lambda: api.summarise(session.record)
        _nod(session.situation).save(Path("decision.json"))
    yield from ["plan record --from decision.json", "revise record", "gate record", "execute record"]
    yield from [*AFTERWARDS, "observe record", "sense record"]
    with api.Session(Path("record")) as session:
        for stage in api.observe, api.sense, api.check:
            yield f"api.{stage.__name__}", partial(stage, session)


def reconstructions(size: int) -> Iterator[Step]:
    """Four rounds for each size, with a new twin after each."""
    _nodding(4 * size, rebuilding=True).close()
    yield from ["sense record --check --out check", "show record --verify"]
    with api.Session(Path("record")) as session:
        yield "api.run_episode", lambda: api.run_episode(session, resume=True)


def episodes(size: int) -> list[Step]:
    """One demonstration, trial of a policy or benchmark seed for each size."""
    _scene(_block(0, 0, RED))
    task = "pick up the red block"
    with api.start(Path("record"), api.Options(task=task, scene="scene.xml")) as session:
        api.sense(session)
    seen = "--camera head --width 160"
    return [
        f"export record --format lerobot --episodes N --jobs 1 {seen} --out data",
        f"evaluate record --policy examples.policy:make --policy-option chunks=5 --episodes N --videos 0 {seen}",
        "bench --scene bowl --task 'put the red block in the bowl' --seeds 1-N --condition default --jobs 1",
    ]


def triangles(size: int) -> list[Step]:
    """The example arm with a forearm of 20,000 triangles for each size."""
    sides = round(100 * size**0.5)
    forearm = trimesh.creation.capsule(0.2, 0.017, (sides, sides))
    forearm.export("forearm.stl")
    skin = '<geom type="mesh" mesh="forearm" pos="0.1 0 0" euler="0 90 0"/>'
    text = (ARM / "arm.xml").read_text().replace('<geom size="0.017" fromto="0 0 0 0.2 0 0"/>', skin)
    Path("arm.xml").write_text(
        text.replace("<worldbody>", '<asset><mesh file="forearm.stl"/></asset><worldbody>')
    )
    robot = f"--robot {shlex.quote(str(ARM / 'arm.json'))} --robot-model arm.xml"
    return [
        "profile arm.xml --out drafted.json",
        f"serve --describe description.json {robot}",
        f"doctor {robot}",
        f"calibrate --out calibrated.json {robot}",
    ]


def frames(size: int) -> list[Step]:
    """Nine depth frames of the example arm for each size."""
    arms = runpy.run_path(str(ROOT / "tests/support/arm_frames.py"))
    arms["record"](load_robot(str(ARM / "arm.json")), "blocks", Path(), 9 * size)
    return ["calibrate --robot robot.json --out calibrated.json front/[0-9]*"]


def pixels(size: int) -> list[Step]:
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


def rows(size: int) -> list[Step]:
    """A minute of a servo's log at 50 Hz for each size."""
    logbook = runpy.run_path(str(ROOT / "tests/support/logbook.py"))
    logbook["saved"](Path(), logbook["ARM_GUESS"], *logbook["swings"](seconds=60 * size))
    return [
        "import logs record --model model.xml log.csv",
        "refit record",
        "show record --html page.html",
        EXPORTS[0],
    ]


def measured(step: Step, size: int) -> tuple[str, int, float, float]:
    """Its name, exit code and CPU seconds, and a command's peak memory [MB]. In a command, N is the size."""
    if not isinstance(step, str):
        began = time.process_time()
        step[1]()
        return step[0], 0, time.process_time() - began, math.nan
    words = shlex.split(re.sub(r"\bN\b", str(size), step))
    words = [each for word in words for each in (sorted(Path().glob(word)) if "*" in word else [word])]
    meter = [sys.executable, "-c", METER, sys.executable, "-m", "dworld_cli", *words]
    return step, *json.loads(subprocess.check_output(meter, stderr=subprocess.DEVNULL))


def compared(prepare: Callable[[int], Iterable[Step]], scratch: Path) -> Iterator[str]:
    results = []
    for size in SIZES:
        (folder := scratch / f"{prepare.__name__}{size}").mkdir(parents=True)
        os.environ["DWORLD_HOME"] = str(folder / "home")
        with chdir(folder):
            results.append([measured(step, size) for step in prepare(size)])
    for (name, code, seconds, memory), (_, large_code, large_seconds, large_memory) in zip(
        *results, strict=True
    ):
        yield (
            f"{prepare.__name__:15} {name[:40]:40} {seconds:6.2f} -> {large_seconds:6.2f} s = {large_seconds / seconds:4.1f}x"
            + ("" if math.isnan(memory) else f"  {memory:4.0f} -> {large_memory:5.0f} MB")
            + (f"  exit {code}, {large_code}" if code or large_code else "")
        )


if __name__ == "__main__":
    kinds = bodies, rounds, reconstructions, episodes, pixels, rows, triangles, frames
    inputs = {prepare.__name__: prepare for prepare in kinds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=inputs)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the inputs and results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.keep or Path(temporary)).absolute()
        os.environ["PYTHONPATH"] = str(ROOT)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # Or the first command to need a module would pay for compiling it.
        subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "dworld_cli"], check=True)
        for name in arguments.only or inputs:
            print(*compared(inputs[name], scratch), sep="\n", flush=True)
