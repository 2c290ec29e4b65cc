"""The harness against bare MuJoCo and bare imports, as ratios in one run. Needs OpenGL for the baselines.

python benchmarks/speed.py [--repeats N]
"""

import argparse
import copy
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import mujoco
import mujoco.rollout
import numpy as np

from dworld_cli.api import Decision, Situation, Twin
from dworld_cli.checks import residuals, scan
from dworld_cli.checks.fitting import cores
from dworld_cli.checks.gate import gate
from dworld_cli.checks.replay import recorded_paths
from dworld_cli.checks.review import start_of
from dworld_cli.formats.observation import View
from dworld_cli.formats.record import Journal, Record
from dworld_cli.twin.render import Rendering
from dworld_cli.twin.rollout import STEPS_PER_TICK
from dworld_cli.twin.world import SCENE_GROUP, World, world_spec

RECORD = Path(__file__).parents[1] / "records/ep12"
SCANNED = [
    "toaster.support",
    "toaster.travel",
    "toaster.lever_height",
    "bread.thickness",
    "bread.height",
    "bread.friction",
]
DWORLD = [sys.executable, "-m", "dworld_cli"]
Row = tuple[str, float, float, str]
"""The work, its time, the time of what it is held against, and how the answers compare."""


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        began, result = time.perf_counter(), work()
        times.append(time.perf_counter() - began)
    return statistics.median(times), result


class Drawn:
    """Depth and segmentation by `mujoco.Renderer`, without shadows or anti-aliasing, for one compiled model."""

    def __init__(self, world: World, view: View) -> None:
        self.world, self.model, camera = world, copy.copy(world.model), view.camera
        visual = self.model.vis
        visual.global_.offwidth, visual.global_.offheight = camera.width, camera.height
        visual.quality.offsamples = visual.quality.shadowsize = 0
        visual.global_.fovy = np.degrees(2 * np.arctan(camera.height / 2 / camera.fy))
        self.renderer, self.options = (
            mujoco.Renderer(self.model, camera.height, camera.width),
            mujoco.MjvOption(),
        )
        self.options.geomgroup[:], self.options.sitegroup[:] = np.arange(6) == SCENE_GROUP, 0

    def sights(
        self, world: World, data: mujoco.MjData, view: View, settings: Any
    ) -> dict[str, residuals.Sight]:
        self.model.geom_size[:] = world.model.geom_size
        self.renderer.update_scene(data, scene_option=self.options)
        for eye in self.renderer.scene.camera:
            eye.pos, eye.forward, eye.up = (
                view.origin,
                view.camera_to_world[:3, 2],
                -view.camera_to_world[:3, 1],
            )
        self.renderer.enable_depth_rendering()
        depth = self.renderer.render()
        self.renderer.enable_segmentation_rendering()
        geom = self.renderer.render()[..., 0]
        every = np.s_[:: residuals.STRIDE, :: residuals.STRIDE]
        valid = np.isfinite(view.depth[every])
        bodies = np.append(self.model.geom_bodyid, -1)[geom[every][valid]]
        return residuals.compared(world, Rendering(depth[every][valid], bodies), view, settings)


def depth_residuals(situation: Situation, repeats: int) -> Row:
    world, view = World(situation.current, situation.robot), situation.observation.depth_views[0]
    data, drawn = world.posed(), Drawn(world, view)
    ours, seen = timed(lambda: residuals.sights(world, data, view, situation.settings), 5 * repeats)
    theirs, reference = timed(lambda: drawn.sights(world, data, view, situation.settings), 5 * repeats)
    apart = max(abs(seen[name].offset - reference[name].offset) for name in seen | reference)
    return "depth residuals, one view", ours, theirs, f"within {apart * 1e3:.3f} mm"


def plain_scan(situation: Situation, drawn: Drawn) -> dict[str, tuple[float, float]]:
    """Compile each candidate, roll all of them out together with `mujoco.rollout`, and draw each end."""
    robot, settings, twin = situation.machine, situation.settings, situation.current
    jobs = [(name, value) for name in SCANNED for value in scan.grid(twin.parameters[name])]
    worlds = [World(twin.with_values({name: value}), robot) for name, value in jobs]
    models = [world_spec(world.twin, robot).compile() for world in worlds]
    datas, rig = [mujoco.MjData(models[0]) for _ in range(cores())], worlds[0].rig
    found: list[scan.Entries] = [{} for _ in jobs]
    for j, executed in enumerate(situation.chunks):
        motion, (measured, free) = executed.motion, recorded_paths(robot, executed.motion)
        start = np.zeros((len(jobs), mujoco.mj_stateSize(models[0], mujoco.mjtState.mjSTATE_FULLPHYSICS)))
        start[:, 1 : 1 + models[0].nq] = worlds[0].qpos(executed.twin.state, motion.joints[0])
        control = np.zeros((len(motion.sent) - 1, models[0].nu))
        control[:, rig.ctrl] = motion.sent[1:]
        states, _ = mujoco.rollout.rollout(models, datas, start, control.repeat(STEPS_PER_TICK, 0))
        for world, entries, qpos in zip(worlds, found, states[:, :, 1 : 1 + models[0].nq], strict=True):
            predicted = residuals.Track.of(robot, qpos[motion.ends * STEPS_PER_TICK - 1][:, rig.qpos])
            own = residuals.motion_residuals(robot.arms, measured, predicted, free, settings)
            if executed is situation.chunks[-1]:
                data, views = world.posed(qpos[-1]), situation.observation.depth_views
                own |= residuals.depth_residuals(
                    [drawn.sights(world, data, view, settings) for view in views], settings
                )
            entries |= {(j, name): entry for name, entry in own.items()}
    results = dict(zip(jobs, found, strict=True))
    return {
        name: scan.interval(
            twin.parameters[name], {v: entries for (n, v), entries in results.items() if n == name}
        ).interval
        for name in SCANNED
    }


def scanning(situation: Situation, repeats: int) -> Row:
    drawn = Drawn(World(situation.current, situation.robot), situation.observation.depth_views[0])
    ours, report = timed(lambda: scan.scan(situation, SCANNED), repeats)
    theirs, reference = timed(lambda: plain_scan(situation, drawn), repeats)
    same = sum(report.parameters[name].interval == reference[name] for name in SCANNED)
    return "scan of 6 parameters", ours, theirs, f"{same} of 6 intervals the same"


def gating(record: Record, repeats: int) -> Iterator[Row]:
    """Against the same steps of the same twin, with its sleeping bodies and without the gate's sensors."""
    for index in (i + 1 for i, entry in enumerate(record.entries) if entry.stage == "intent"):
        situation = Situation(record, index)
        twin, decision = situation.required("gated", Twin, ""), situation.required("decision", Decision, "")
        start, bare = start_of(situation, twin), World(twin, situation.robot)
        ours, trial = timed(lambda s=start, d=decision: gate(s, d.chunk, d.goal), 5 * repeats)

        def steps(world: World = bare, qpos: Any = start.qpos, targets: Any = trial.stream.targets) -> Any:
            data, control = mujoco.MjData(world.model), np.zeros((len(targets) - 1, world.model.nu))
            control[:, world.rig.ctrl] = targets[1:]
            state = np.r_[0, qpos, np.zeros(world.model.nv)]
            return mujoco.rollout.rollout(world.model, data, state, control.repeat(STEPS_PER_TICK, 0))[0][
                0, -1
            ]

        theirs, end = timed(steps, 5 * repeats)
        apart = np.abs(end[1 : 1 + bare.model.nq] - trial.rollout.qpos[-1]).max()
        yield f"gate {decision.chunk.label!r}", ours, theirs, f"end within {apart:.1g}"


def processes(record: Record, repeats: int, scratch: Path) -> Iterator[Row]:
    def wall(command: Callable[[], list[Any]]) -> float:
        runs = [[str(word) for word in command()] for _ in range(repeats)]
        return timed(lambda: subprocess.run(runs.pop(), check=True, capture_output=True), repeats)[0]

    def cut_before(stage: str) -> Path:
        """A copy of the record in which that stage is due, in the first round that has a revision."""
        first = next(i for i, entry in enumerate(record.entries) if entry.stage == "revise")
        folder = shutil.copytree(RECORD, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True)
        Journal(entries=record.entries[: first + (stage != "revise")]).save(Path(folder, "journal.json"))
        return Path(folder)

    light, heavy = (
        wall(lambda m=modules: [sys.executable, "-c", f"import {m}"])
        for modules in ("typer, rich.console", "mujoco, h5py, pydantic, typer")
    )
    yield "dworld --help", wall(lambda: [*DWORLD, "--help"]), light, ""
    for stage in ("gate", "revise"):
        yield f"dworld {stage}", wall(lambda s=stage: [*DWORLD, s, cut_before(s)]), heavy, ""
    yield (
        "dworld export",
        wall(lambda: [*DWORLD, "export", RECORD, "--format", "mjcf", "--out", tempfile.mkdtemp(dir=scratch)]),
        heavy,
        "",
    )
    episodes = [
        json.loads(
            subprocess.check_output(
                [*DWORLD, "episode", "--task", "toast bread", "--seed", str(seed), "--json"],
                cwd=scratch,
                stderr=subprocess.DEVNULL,
            )
        )
        for seed in range(2000, 2000 + repeats)
    ]
    worst = max(episode["wall_s"] / episode["motion_s"] for episode in episodes)
    yield (
        "toast episode",
        *(statistics.mean(e[key] for e in episodes) for key in ("wall_s", "motion_s")),
        f"worst {worst:.2f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, record = parser.parse_args().repeats, Record(RECORD)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DWORLD_HOME"] = scratch
        rows = [
            depth_residuals(Situation(record), repeats),
            scanning(Situation(record), repeats),
            *gating(record, repeats),
        ]
        for name, ours, theirs, answers in (*rows, *processes(record, repeats, Path(scratch))):
            print(
                f"{name:32} {ours * 1e3:8.1f} ms against {theirs * 1e3:8.1f} ms = {ours / theirs:5.2f}  {answers}"
            )
