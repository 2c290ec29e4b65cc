"""The harness against bare MuJoCo and bare imports, as ratios in one run. Needs OpenGL for the baselines.

python benchmarks/speed.py [--repeats N] [--cpu] [--only depth scan gate processes episodes]
"""

import argparse
import copy
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import mujoco
import mujoco.rollout
import numpy as np
from scipy import ndimage

from dworld_cli.api import Decision, Situation, Twin
from dworld_cli.checks.belief import parameters_of
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.checks.identification import scan
from dworld_cli.checks.residuals import metrics
from dworld_cli.checks.residuals.replay import recorded_paths
from dworld_cli.checks.review import start_of
from dworld_cli.cores import cores
from dworld_cli.formats.observation import View
from dworld_cli.formats.records.journal import Journal, Record
from dworld_cli.twin.depth_rasteriser import UNREAD
from dworld_cli.twin.rollout import STEPS_PER_TICK, Rollout
from dworld_cli.twin.world import SCENE_GROUP, World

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


def cpu_seconds() -> float:
    """Of this process and of those that it has waited for."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


clock: Callable[[], float] = time.perf_counter


def each_timed(work: Callable[[Any], Any], inputs: Iterable[Any]) -> tuple[list[float], list[Any]]:
    """Making an input is not timed."""
    times, results = [], []
    for given in inputs:
        began = clock()
        results.append(work(given))
        times.append(clock() - began)
    return times, results


def timed(work: Callable[[Any], Any], inputs: Iterable[Any]) -> tuple[float, Any]:
    times, results = each_timed(work, inputs)
    return statistics.median(times), results[-1]


class Drawn:
    """Depth and segmentation by `mujoco.Renderer`, without shadows or anti-aliasing, for one compiled model."""

    def __init__(self, world: World, view: View) -> None:
        self.world, self.model, camera = world, copy.copy(world.model), view.camera
        visual = self.model.vis
        visual.global_.offwidth, visual.global_.offheight = camera.width, camera.height
        visual.quality.offsamples = visual.quality.shadowsize = 0
        # With the default 28 sides, a can's drawn surface lies up to 0.2 mm inside its true one.
        visual.quality.numslices = 64
        visual.global_.fovy = np.degrees(2 * np.arctan(camera.height / 2 / camera.fy))
        self.renderer, self.options = (
            mujoco.Renderer(self.model, camera.height, camera.width),
            mujoco.MjvOption(),
        )
        self.options.geomgroup[:], self.options.sitegroup[:] = np.arange(6) == SCENE_GROUP, 0

    def sights(
        self, world: World, data: mujoco.MjData, view: View, settings: Any
    ) -> dict[str, metrics.BodyPixels]:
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
        every = np.s_[:: metrics.STRIDE, :: metrics.STRIDE]
        measured = view.depth[every]
        bodies = np.append(self.model.geom_bodyid, -1).astype(np.int16)[geom[every]]
        bodies[np.isnan(measured)] = UNREAD
        windows = {body: window for body, window in enumerate(ndimage.find_objects(bodies + 1)) if window}
        found = metrics.compared(1 / depth[every], bodies, windows, measured, view, settings)
        return {name: sight for name, body in world.seen_as.items() if (sight := found.get(body))}


def depth_residuals(situation: Situation, repeats: int) -> Iterator[Row]:
    """No candidate comes twice, and each changes the shape or place of something that the view shows."""
    twin, view, settings = situation.current, situation.observation.depth_views[0], situation.settings
    world, rng = World(twin, situation.robot), np.random.default_rng(0)
    drawn, shown = Drawn(world, view), metrics.sights(world, world.posed(), view, settings)
    shapes = [
        name
        for name in parameters_of(world, shown)
        if any(".size" in bound.field or ".pos" in bound.field for bound in twin.parameters[name].bindings)
    ]
    values = (
        {name: rng.uniform(*twin.parameters[name].range) for name in shapes} for _ in range(5 * repeats)
    )
    worlds = [World(twin.with_values(each), situation.robot) for each in values]
    posed = [(candidate, candidate.posed(), view, settings) for candidate in worlds]
    ours, seen = each_timed(lambda given: metrics.sights(*given), posed)
    theirs, references = each_timed(lambda given: drawn.sights(*given), posed)
    apart = max(
        abs(one[name].offset - other[name].offset)
        for one, other in zip(seen, references, strict=True)
        for name in one | other
    )
    yield (
        "depth residuals",
        *map(statistics.mean, (ours, theirs)),
        f"within {apart * 1e3:.3f} mm",
    )


def plain_scan(situation: Situation, drawn: Drawn) -> dict[str, tuple[float, float]]:
    """Compile each candidate, roll all of them out together with `mujoco.rollout`, and draw each end."""
    robot, settings, twin = situation.machine, situation.settings, situation.current
    grids = {name: scan.grid(twin.parameters[name]) for name in SCANNED}
    jobs = [(), *((n, v) for n, grid in grids.items() for v in grid if v != twin.parameters[n].value)]
    worlds = [World(twin.with_values(dict([job] if job else [])), robot) for job in jobs]
    models = [world.model for world in worlds]
    for model in models:
        # Sleep is no part of a state, so it cannot be used where rollouts share their data.
        model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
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
            predicted = metrics.Track.of(robot, qpos[motion.ends * STEPS_PER_TICK - 1][:, rig.qpos])
            own = metrics.motion_residuals(robot.arms, measured, predicted, free, settings)
            if executed is situation.chunks[-1]:
                data, views = world.posed(qpos[-1]), situation.observation.depth_views
                own |= metrics.depth_residuals(
                    [drawn.sights(world, data, view, settings) for view in views], settings
                )
            entries |= {(j, name): entry for name, entry in own.items()}
    results = dict(zip(jobs, found, strict=True))
    return {
        name: scan.interval(
            twin.parameters[name], {v: results.get((name, v), results[()]) for v in grids[name]}
        ).interval
        for name in SCANNED
    }


def unscanned() -> Situation:
    """With its files read, and nothing computed from them yet."""
    situation = Situation(Record(RECORD))
    assert situation.chunks and situation.current and situation.machine
    return situation


def scanning(situation: Situation, repeats: int) -> Iterator[Row]:
    drawn = Drawn(World(situation.current, situation.robot), situation.observation.depth_views[0])
    ours, report = timed(lambda fresh: scan.scan(fresh, SCANNED), (unscanned() for _ in range(repeats)))
    theirs, reference = timed(lambda fresh: plain_scan(fresh, drawn), (unscanned() for _ in range(repeats)))
    same = sum(report.parameters[name].interval == reference[name] for name in SCANNED)
    yield "scan of 6 parameters", ours, theirs, f"{same} of 6 intervals the same"


def gating(record: Record, repeats: int) -> Iterator[Row]:
    """Against the same steps of the same twin, with its sleeping bodies and without the gate's sensors."""
    for index in (i + 1 for i, entry in enumerate(record.entries) if entry.stage == "intent"):
        situation = Situation(record, index)
        twin, decision = situation.required("gated", Twin, ""), situation.required("decision", Decision, "")
        start, bare = start_of(situation, twin), World(twin, situation.robot)

        def afresh(given: Any) -> Any:
            record.memo.forget(Rollout)
            return gate(*given)

        ours, trial = timed(afresh, [(start, decision.chunk, decision.goal)] * 5 * repeats)

        def steps(world: World, qpos: Any = start.qpos, targets: Any = trial.stream.targets) -> Any:
            data, control = mujoco.MjData(world.model), np.zeros((len(targets) - 1, world.model.nu))
            control[:, world.rig.ctrl] = targets[1:]
            state = np.r_[0, qpos, np.zeros(world.model.nv)]
            return mujoco.rollout.rollout(world.model, data, state, control.repeat(STEPS_PER_TICK, 0))[0][
                0, -1
            ]

        theirs, end = timed(steps, [bare] * 5 * repeats)
        apart = np.abs(end[1 : 1 + bare.model.nq] - trial.rollout.qpos[-1]).max()
        yield f"gate {decision.chunk.label!r}", ours, theirs, f"end within {apart:.1g}"


def processes(record: Record, repeats: int, scratch: Path) -> Iterator[Row]:
    def wall(command: Callable[[], list[Any]]) -> float:
        runs = [[str(word) for word in command()] for _ in range(repeats + 1)]
        # The first fills the bytecode cache.
        times, _ = each_timed(lambda run: subprocess.run(run, check=True, capture_output=True), runs)
        return statistics.median(times[1:])

    # The first round that has a revision, planned again so that its files are what `plan` writes today.
    first = next(i for i, entry in enumerate(record.entries) if entry.stage == "revise")
    planned = shutil.copytree(RECORD, scratch / "planned")
    Journal(entries=record.entries[: first - 1]).save(planned / "journal.json")
    subprocess.run([*DWORLD, "plan", planned], check=True, capture_output=True)
    revised = shutil.copytree(planned, scratch / "revised")
    subprocess.run([*DWORLD, "revise", revised], check=True, capture_output=True)

    def cut_before(stage: str) -> Path:
        """A copy of the record in which that stage is due."""
        due = planned if stage == "revise" else revised
        return Path(shutil.copytree(due, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True))

    light, heavy = (
        wall(lambda m=modules: [sys.executable, "-c", f"import {m}"])
        for modules in ("typer, rich.console", "mujoco, h5py, pydantic, typer")
    )
    yield "dworld --help", wall(lambda: [*DWORLD, "--help"]), light, ""
    for stage in ("gate", "revise"):
        yield f"dworld {stage}", wall(lambda s=stage: [*DWORLD, s, cut_before(s)]), heavy, ""


def toasting(repeats: int, scratch: Path) -> Iterator[Row]:
    """The first seed runs twice, and fills the bytecode cache."""
    episodes = [
        json.loads(
            subprocess.check_output(
                [*DWORLD, "episode", "--task", "toast bread", "--seed", str(seed), "--json"],
                cwd=scratch,
                stderr=subprocess.DEVNULL,
            )
        )
        for seed in (2000, *range(2000, 2000 + repeats))
    ][1:]
    worst = max(episode["wall_s"] / episode["motion_s"] for episode in episodes)
    yield (
        "toast episode",
        *(statistics.mean(e[key] for e in episodes) for key in ("wall_s", "motion_s")),
        f"worst {worst:.2f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="CPU time of all threads, for a busy machine")
    parser.add_argument("--only", nargs="+")
    arguments, record = parser.parse_args(), Record(RECORD)
    repeats, clock = arguments.repeats, cpu_seconds if arguments.cpu else clock
    with tempfile.TemporaryDirectory() as scratch:
        # As installed. Without bytecode, compiling NumPy would swell every time and flatter every ratio.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"DWORLD_HOME": scratch, "PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
        parts = {
            "depth": depth_residuals(Situation(record), repeats),
            "scan": scanning(Situation(record), repeats),
            "gate": gating(record, repeats),
            "processes": processes(record, repeats, Path(scratch)),
            "episodes": toasting(repeats, Path(scratch)),
        }
        for name, ours, theirs, answers in (row for part in arguments.only or parts for row in parts[part]):
            times = f"{ours * 1e3:8.2f} ms against {theirs * 1e3:8.2f} ms"
            faster = f" ({theirs / ours:.1f}x faster)" if ours < theirs / 3 else ""
            print(
                f"{name:34} {times} = {ours / theirs:5.2f}{faster}  {answers}",
                flush=True,
            )
