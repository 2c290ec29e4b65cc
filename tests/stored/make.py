"""Write the files in `0.1.0/`. It is run once, with that release (commit 2ddf1d0) first on PYTHONPATH:

    python tests/stored/make.py tests/stored/0.1.0

The robot has one small camera, so that the files are small.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import dworld_cli
from dworld_cli import api

RELEASE = Path(dworld_cli.__file__).parents[1]
SCENE = """<mujoco><option fricmix="min"/><worldbody><light pos="0 0 2" dir="0.2 0.1 -1" directional="true"/>
<body name="table"><geom name="table" type="box" size="0.6 0.4 0.02" pos="0 0 -0.02" rgba="0.6 0.55 0.5 1"/></body>
<body name="block" pos="-0.08 -0.1 0"><freejoint name="block"/>
<geom name="block" type="box" size="0.02 0.02 0.02" pos="0 0 0.02" rgba="0.8 0.1 0.1 1"/></body>
</worldbody></mujoco>"""
PUCK = """<mujoco><worldbody><geom type="plane" size="2 2 0.1" friction="0"/><body name="puck" pos="0 0 0.02">
<freejoint/><geom name="puck" type="box" size="0.04 0.04 0.02" friction="0.6"/></body></worldbody></mujoco>"""


def dworld(*arguments):
    subprocess.run([sys.executable, "-m", "dworld_cli", *map(str, arguments)], check=True)


def small_robot():
    profiles = RELEASE / "dworld_cli/robot/profiles"
    profile = json.loads((profiles / "default.json").read_text())
    lens = {"width": 128, "height": 72, "fx": 200.0, "fy": 200.0, "cx": 63.5, "cy": 35.5}
    profile["cameras"] = {"head": profile["cameras"]["head"] | {"intrinsics": lens, "depth": True}}
    shutil.copy(profiles / "default.xml", ".")
    Path("small.json").write_text(json.dumps(profile))


def run(session, stops, revisions, **declared):
    """One chunk of the left arm, which points down at each (x, y, z, closure, actions to get there)."""
    situation = session.situation
    robot = situation.machine
    (pos, _), (quat, _) = (part[0] for part in robot.tools(situation.targets[None]))
    here, actions = np.r_[pos, robot.closures(situation.targets)[0], quat], []
    for *stop, count in stops:
        there = (
            np.r_[stop, 0, 0, np.sign(here[6]), 0] if abs(here[6]) > abs(here[5]) else np.r_[stop, 0, 1, 0, 0]
        )
        for row in np.linspace(here, there, count + 1)[1:].tolist():
            actions.append({"arms": {"left": {"pos": row[:3], "closure": row[3], "quat": row[4:]}}})
        here = there
    changes = [
        {"field": f, "value": v, "reason": "a guess", "evidence": "none"} for f, v in revisions.items()
    ]
    decision = {"chunk": {"label": "by hand", "actions": actions, **declared}, "revisions": changes}
    api.plan(session, api.Decision.model_validate(decision))
    assert (verdict := api.gate(session)).passed, verdict.refusals
    api.execute(session)


def careless(out):
    """What that release passed and later ones refuse: a squeeze in a softened twin, and a drop from 15 cm."""
    Path("scene.xml").write_text(SCENE)
    api.Twin(mjcf=SCENE).save(Path("twin.json"))
    options = api.Options("pick up the block", "scene.xml", robot="small.json", twin=Path("twin.json"))
    with api.start(out / "careless", options) as session:
        x, y = -0.08, -0.1
        press = [(x, y, 0.15, 1, 9), (x, y, 0.06, 1, 4), (x, y, 0.005, 1, 8), (x, y, 0.1, 1, 4)]
        run(session, press, {"geom.block.solref[0]": 0.1}, may_touch=["block", "table"])
        drop = [
            (x, y, 0.1, 0, 7),
            (x, y, 0.025, 0, 5),
            (x, y, 0.025, 1, 7),
            (x, y, 0.18, 1, 5),
            (x, y, 0.18, 0, 7),
        ]
        run(session, drop, {"geom.block.solref[0]": 0.02, "body.block.mass": 0.05}, moves=["block"])
        api.scan(session)
        api.scan_jointly(session, ["body.block.mass"], 4)
        with session.record.writing():
            session.record.append("operator", "", "mind the block")
            api.observe(session)
            session.record.append("stop", "stopped", "the operator typed stop")


def imported(out):
    desk = RELEASE / "examples/desk"
    for name in "color.jpg", "depth.png":
        cv2.imwrite(name, cv2.imread(str(desk / name), cv2.IMREAD_UNCHANGED)[::4, ::4])
    lens = json.loads((desk / "camera.json").read_text())
    lens |= {name: lens[name] / 4 for name in ("fx", "fy", "cx", "cy")}
    Path("camera.json").write_text(json.dumps(lens | {name: lens[name] // 4 for name in ("width", "height")}))
    dworld(
        "import",
        "rgbd",
        out / "desk",
        "--rgb",
        "color.jpg",
        "--depth",
        "depth.png",
        "--camera",
        "camera.json",
    )
    dworld("sense", out / "desk")

    times = np.arange(30) / 100
    rows = [f"{t},{t - 1.5 * t * t:.6f},0,0.02,1,0,0,0" for t in times]
    header = ",".join(["time", *(f"puck.{name}" for name in ("x", "y", "z", "qw", "qx", "qy", "qz"))])
    Path("puck.csv").write_text("\n".join([header, *rows]))
    Path("puck.xml").write_text(PUCK)
    dworld("import", "logs", out / "puck", "--model", "puck.xml", "puck.csv")
    dworld("refit", out / "puck", "--param", "geom.puck.friction[0]=0.1:1")


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    os.environ["DWORLD_HOME"] = str(out / "home")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        small_robot()
        careless(out)
        imported(out)
        dworld("export", RELEASE / "records/ep12", "--format", "gym", "--out", out / "environment")
        dworld("library", "add", RELEASE / "records/ep12")
        arm = RELEASE / "examples/arm/arm.json"
        dworld("calibrate", "--robot", arm, "--flaw", "offset_deg=3", "--out", out / "calibrated.json")
    for path in [*out.rglob("*.png"), *out.rglob(".lock")]:
        path.unlink()
    for path in (out / "home").iterdir():
        if path.name not in ("library", "units"):
            shutil.rmtree(path)
