"""Demonstrations and policies, against the simulator's true world and against LeRobot's own writer.

usage: policies.py [--seeds N...] [--episodes N] [--lerobot PYTHON]

For each seed of the scene `bowl`: one observation, a twin, and varied starts. In each start, with the true things moved
as the twin's were, it replays the demonstration, and runs a careless copy of it with every chunk gated in the twin.
Times are CPU times.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from dworld_cli import api
from dworld_cli.agents.policy.chunks import implied_contacts, joint_actions
from dworld_cli.bench.truth import paired
from dworld_cli.checks.gate.splicing import Course
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.formats.exports.environment import Variation
from dworld_cli.formats.policy import Conventions
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PERIOD
from dworld_cli.simulator.scenes import bowl
from dworld_cli.simulator.world import SimulatedRobot
from dworld_cli.workflows.export import export, practice_scene, subject_of
from dworld_cli.workflows.policies import demonstrations, imaging
from dworld_cli.workflows.policies.expert import demonstrate
from dworld_cli.workflows.policies.randomisation import drawn_scene
from dworld_cli.workflows.policies.task import TaskScene

((TASK, JUDGE),) = bowl.TASKS.items()
FPS, CHUNK_FRAMES, OVERLAP, CARELESS_RAD = 25, 38, 12, 0.15
"""A chunk is what the default horizon and lead leave of an answer."""
THEIR_WRITER = """
import sys, time, numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
frames, joints = np.load(sys.argv[1]), np.zeros(14, np.float32)
features = {name: {"dtype": "float32", "shape": (14,), "names": None} for name in ("action", "observation.state")}
features["observation.images.head"] = {"dtype": "video", "shape": frames.shape[1:], "names": ["height", "width", "channels"]}
import os
began = sum(os.times()[:4])
dataset = LeRobotDataset.create("local/twin", 30, features, root=sys.argv[2])
for frame in frames:
    dataset.add_frame({"action": joints, "observation.state": joints, "observation.images.head": frame, "task": "task"})
dataset.save_episode()
dataset.finalize()
print(sum(os.times()[:4]) - began)
"""


def true_start(handle: str, scene: TaskScene, drawn: TaskScene, pairs: dict[str, str]) -> SimulatedRobot:
    world = SimulatedRobot.resume(handle)
    for name, true in pairs.items():
        before, after = (geometry.pose_matrix(each.twin.state.bodies[name]) for each in (scene, drawn))
        qpos = world.data.joint(world.model.body(true).jntadr[0]).qpos
        pose = after @ np.linalg.inv(before) @ geometry.matrix(qpos[:3], geometry.rotation(qpos[3:]))
        qpos[:] = *pose[:3, 3], *geometry.quaternion(pose[:3, :3])
    world.rig.place(world.data.qpos, drawn.joints)
    world.rig.hold(world.data, drawn.targets)
    return world


def played(world: SimulatedRobot, targets: np.ndarray) -> float:
    """The largest net force [N] of the scene on the robot."""
    model, data, most, wrench = world.model, world.data, 0.0, np.zeros(6)
    for row in targets:
        world.step(row)
        net = np.zeros(3)
        sides = np.diff(world.rig.geoms[data.contact.geom].astype(int))[:, 0]
        for contact in np.flatnonzero(sides):
            mujoco.mj_contactForce(model, data, contact, wrench)
            net += sides[contact] * wrench[:3] @ data.contact.frame[contact].reshape(3, 3)
        most = max(most, float(np.linalg.norm(net)))
    return most


def gated(drawn: TaskScene, frames: np.ndarray, tally: Counter, kind: str) -> np.ndarray:
    """The targets that pass, a spliced chunk at a time, up to the first refusal."""
    start, task, course, tick = drawn.chunk_start(), drawn.environment, None, 0
    declared = implied_contacts(start.world, task.goal)
    for first in range(0, len(frames), CHUNK_FRAMES):
        if course:
            start = course.start_at(tick := course.ends[-1 - OVERLAP])
        actions = joint_actions(drawn.robot, start.targets, frames[first:][:CHUNK_FRAMES], FPS, task.settings)
        began = time.process_time()
        trial = gate(start, declared.replace(actions=actions), task.goal)
        tally[f"{kind} gate ms"] += 1e3 * (time.process_time() - began)
        tally[f"{kind} seconds"] += len(actions) / FPS
        tally[f"{kind} chunks"] += 1
        if not trial.verdict.passed:
            tally.update([f"{kind} refused", f"{kind} refused by {trial.verdict.refusals[0].check}"])
            break
        course = course.then(tick, trial) if course else Course.of(trial)
    return course.stream.targets if course else start.targets[None]


def trials(record: Path, seed: int, episodes: int, tally: Counter) -> None:
    truth = record.with_suffix(".json")
    with api.start(record, api.Options(task=TASK, scene="bowl", seed=seed, truth_out=truth)) as session:
        api.sense(session)
    scene = practice_scene(subject_of(session.record, None, with_robot=True)[0], [])
    handle, pairs = (
        session.record.setup.link.removeprefix("sim:"),
        paired(scene.world, json.loads(truth.read_text())),
    )
    for episode in range(episodes):
        rng = np.random.default_rng([seed, episode])
        drawn = drawn_scene(scene, Variation(), rng)
        tally["draws"] += 1
        try:
            targets = demonstrate(drawn).targets
        except api.Refused as obstacle:
            tally[f"no demonstration: {obstacle}"] += 1
            continue
        played(world := true_start(handle, scene, drawn, pairs), targets)
        tally.update({"demonstrations": 1, "succeed in the true world": int(JUDGE(world.model, world.data))})
        frames = targets[2 :: round(1 / FPS / PERIOD)]
        gated(drawn, frames, tally, "good")
        astray = np.linspace(0, 1, len(frames))[:, None] ** 0.5 * rng.normal(0, CARELESS_RAD, frames.shape[1])
        astray[:, scene.robot.grippers] = 0
        nominal = replace(drawn, twin=scene.twin.replace(state=drawn.twin.state))
        for kind, sent in (
            ("gated", gated(nominal, frames + astray, tally, "bad")),
            ("ungated", frames + astray),
        ):
            world = true_start(handle, scene, drawn, pairs)
            force = played(world, sent if kind == "gated" else sent.repeat(2, 0))
            tally[f"bad {kind}: past the force cap"] += force > scene.environment.settings.contact_force
            tally[f"bad {kind}: a body lost"] += any(
                world.data.body(true).xpos[2] < -0.05 for true in pairs.values()
            )


def writers(record: Path, python: str, scratch: Path) -> None:
    """One episode of the head camera, at its own size."""
    subject, _ = subject_of(api.Session(record).record, None, with_robot=True)
    scene, cameras = (
        practice_scene(subject, []),
        imaging.chosen_cameras(subject.machine, subject.cameras, ["head"]),
    )
    began = time.process_time()
    written = demonstrations.write_demonstrations(
        scene, scratch / "ours", 1, cameras, Conventions(), Variation.none()
    )
    ours = time.process_time() - began
    model = mujoco.MjModel.from_xml_path(str(export(subject.record, scratch / "scene").path))
    motion, data, lens, frames = demonstrate(scene).qpos, mujoco.MjData(model), cameras["head"].intrinsics, []
    began = time.process_time()
    with mujoco.Renderer(model, lens.height, lens.width) as renderer:
        for tick in np.linspace(0, len(motion) - 1, written.frames).astype(int):
            data.qpos[:] = motion[tick]
            mujoco.mj_fwdKinematics(model, data)
            renderer.update_scene(data, "head")
            frames.append(renderer.render())
    drawing = time.process_time() - began
    np.save(scratch / "frames.npy", frames)
    command = [python, "-c", THEIR_WRITER, scratch / "frames.npy", scratch / "theirs"]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise SystemExit(done.stderr)
    writing = float(done.stdout.split()[-1])
    print(f"{written.frames} frames: {ours:.1f} s with the planning; mujoco.Renderer {drawing:.1f} s")
    print(f"and LeRobot's writer {writing:.1f} s: {(drawing + writing) / ours:.1f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(9460, 9468))
    parser.add_argument("--episodes", type=int, default=5)
    parser.add_argument(
        "--lerobot", help="A Python with lerobot[dataset]. It also needs MUJOCO_GL, such as egl."
    )
    given, counts = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as temporary:
        for each in given.seeds:
            trials(Path(temporary, str(each)), each, given.episodes, counts)
        for name, count in sorted(counts.items()):
            print(f"{name}: {count:.0f}")
        if counts["good seconds"]:
            print(
                f"the gate takes {counts['good gate ms'] / counts['good seconds']:.1f} ms for a second of actions"
            )
        if given.lerobot:
            writers(Path(temporary, str(given.seeds[0])), given.lerobot, Path(temporary))
