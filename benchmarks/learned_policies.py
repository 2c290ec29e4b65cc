"""Trained policies of graded quality: in the twin against the true world, and the worst of them under the gate.

usage: PYTHONPATH=. learned_policies.py OUT {correlation,harm} [--layouts FIRST COUNT]

OUT is the folder of examples/learning/run.py. The policies are trained on fewer of its demonstrations, or more briefly.
`correlation` runs each from the same starts in both worlds, with no gate. `harm` runs whole episodes.
"""

import argparse
import json
import os
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
from policies import true_start

from dworld_cli import api
from dworld_cli.agents.policy.chunks import joint_actions
from dworld_cli.agents.policy.client import PolicyClient
from dworld_cli.formats.exports.environment import Variation
from dworld_cli.formats.policy import PolicyOptions, PolicySetup
from dworld_cli.robot.control.controller import blended, joint_stream
from dworld_cli.simulator.imaging.cameras import Cameras
from dworld_cli.simulator.scenes.judging import released
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.export import practice_scene, subject_of
from dworld_cli.workflows.policies.evaluation import run_policy
from dworld_cli.workflows.policies.imaging import TwinCameras, chosen_cameras
from dworld_cli.workflows.policies.randomisation import drawn_scene
from examples.learning import keypoints, run

GRADES = {"1": (1, 3000), "early": (240, 100)} | {
    str(count): (count, 3000) for count in (2, 4, 8, 16, 32, 64)
}
"""Demonstrations, and steps of training. The example's own policy comes last."""
CAMERAS, OPTIONS = ("head", "left_wrist"), PolicyOptions(fps=10, chunks=8)


def graded(out: Path) -> list[Path]:
    data = cache(lambda: keypoints.Demonstrations(out / "data"))
    for name, (count, steps) in GRADES.items():
        if not (path := out / f"weights-{name}.pt").exists():
            keypoints.train(data(), path, count, steps)
    return [*(out / f"weights-{name}.pt" for name in GRADES), out / "weights.pt"]


def in_true_world(world: SimulatedRobot, cameras: Cameras, policy: PolicyClient) -> bool:
    """Chunks are asked for and spliced as in the twin."""
    robot, rng, rows, overlap = world.robot, np.random.default_rng(0), world.targets()[None], 0
    for _ in range(OPTIONS.chunks):
        data = world.posed()
        poses = {name: world.rig.frame(data, world.hidden.mounts[name]) for name in CAMERAS}
        images = {name: cameras.expose(name, data, pose).frame(True, rng).rgb for name, pose in poses.items()}
        targets = policy.targets(images, world.read(), run.TASK)[overlap:]
        actions = joint_actions(robot, rows[-1], targets, OPTIONS.fps, api.Settings())
        stream = joint_stream(robot, rows[-1], actions)
        stream, overlap = blended(robot, rows, stream) if overlap else stream, OPTIONS.overlap(len(actions))
        tick = stream.ends[-1 - overlap]
        for row in stream.targets[1 : tick + 1]:
            world.step(row)
        rows = stream.targets[tick:]
        if run.in_bowl(world.truth()) and released(world.model, world.data, "red_block"):
            return True
    for row in rows[1:]:
        world.step(row)
    return run.in_bowl(world.truth()) and released(world.model, world.data, "red_block")


def correlation(out: Path, layouts: range) -> None:
    subject, _ = subject_of(api.Session(out / "record").record, None, with_robot=True)
    scene, robot, handle = (
        practice_scene(subject, []),
        subject.machine,
        subject.record.setup.link.removeprefix("sim:"),
    )
    variation, policies = Variation(camera_m=0.002, camera_rad=0.005), {}
    for weights in graded(out):
        os.environ["WEIGHTS"] = str(weights)
        setup = PolicySetup(address="examples.learning.keypoints:make", options=OPTIONS)
        policies[weights.stem] = PolicyClient(setup, robot)
    # The true cameras are half as wide as the robot's, and give no depth, which no policy here reads.
    world, halved = SimulatedRobot.resume(handle), chosen_cameras(robot, {}, (), 320)
    profile = robot.profile.replace(
        cameras={name: each.replace(depth=False) for name, each in halved.items()}
    )
    true_cameras = Cameras(world.model, world.rig.geoms, profile, world.hidden.seed)
    cameras, successes = chosen_cameras(robot, subject.cameras, CAMERAS, 160), np.zeros((len(policies), 2))
    with Renderer() as renderer:
        for layout in layouts:
            rng = np.random.default_rng(layout)
            drawn = drawn_scene(scene, variation, rng)
            look = partial(
                TwinCameras(drawn.world, scene.appearance, cameras, variation, rng).images, renderer
            )
            for row, policy in zip(successes, policies.values(), strict=True):
                world = true_start(handle, scene, drawn, {name: name for name in scene.world.free})
                row += (
                    run_policy(drawn, policy, look, layout)[0].success,
                    in_true_world(world, true_cameras, policy),
                )
    for name, (twin, true) in zip(policies, successes, strict=True):
        print(f"{name:<12} twin {twin:.0f}, true world {true:.0f} of {len(layouts)}")
    apart = np.abs(np.diff(successes)).mean() / len(layouts)
    print(f"r = {np.corrcoef(successes.T)[0, 1]:.3f}; {100 * apart:.1f} points apart on average")


def harm(out: Path, layouts: range) -> None:
    os.environ["WEIGHTS"], tally, peak = str(graded(out)[0]), Counter(), 0.0
    (out := out / "harm").mkdir(exist_ok=True)
    for layout in layouts:
        account = run.trial(out, layout)
        truth = json.loads((out / f"layout-{layout}/truth.json").read_text())
        peak = max(peak, force := max((touch["force_n"] for touch in truth["touches"]), default=0))
        tally.update({name: account[name] for name in ("success", "chunks", "refused")})
        tally["past the force cap"] += force > api.Settings().contact_force
        tally["a body lost"] += any(body["pos"][2] < -0.05 for body in truth["bodies"].values())
        tally["done in the end"] += run.in_bowl(truth)
    print(f"of {len(layouts)} episodes: {dict(tally)}; the largest force was {peak:.0f} N")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("part", choices=("correlation", "harm"))
parser.add_argument("--layouts", type=int, nargs=2, default=(9430, 30), metavar=("FIRST", "COUNT"))
given = parser.parse_args()
{"correlation": correlation, "harm": harm}[given.part](given.out, range(given.layouts[0], sum(given.layouts)))
