"""A policy in the twin, over varied starts and sampled twins. The gate judges every chunk, and stops none."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest

from dworld_cli.agents.policy.chunks import implied_contacts, joint_actions
from dworld_cli.agents.policy.client import PolicyClient
from dworld_cli.agents.policy.lookahead import Lookahead
from dworld_cli.checks.gate.splicing import Course
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, gate
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.exports.environment import Variation
from dworld_cli.formats.policy import PolicySetup
from dworld_cli.formats.records.decision import Chunk
from dworld_cli.formats.records.reports import Refusal
from dworld_cli.formats.robot import Camera
from dworld_cli.formats.storage.output_folder import require_replaceable, write_folder
from dworld_cli.robot.model import PERIOD
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.export import video
from dworld_cli.workflows.policies.imaging import TwinCameras
from dworld_cli.workflows.policies.plot import start_plot
from dworld_cli.workflows.policies.randomisation import drawn_scene
from dworld_cli.workflows.policies.task import WATCHED_TICKS, GoalTracker, TaskScene

RESULTS, PLOT, VIDEOS = "results.json", "starts.png", "episode-*.mp4"
FRAME_TICKS = 5
_NOT_A_DEMONSTRATION = 1
"""Keeps these draws apart from those of a data set with the same seed."""


@dataclass
class PolicyRun:
    episode: int
    success: bool = False
    ending: str = "out of chunks"
    chunks: int = 0
    motion_s: float = 0.0
    refusals: dict[int, list[Refusal]] = field(default_factory=dict)
    """By chunk, from 0."""
    start: dict[str, list[float]] = field(default_factory=dict)
    """Where each of the task's loose bodies stood [m]."""
    parameters: dict[str, float] = field(default_factory=dict)


def run_policy(
    scene: TaskScene, policy: PolicyClient, look: Callable[[Array], Mapping[str, Array]], episode: int
) -> tuple[PolicyRun, Array]:
    """One episode, chunk by chunk as on the robot, and its (T, nq) motion. `look` gives the images for a `qpos`."""
    task, start, goal = scene.environment, scene.chunk_start(), GoalTracker(scene)
    world, declared = start.world, implied_contacts(start.world, task.goal)
    assert world.rig
    places = {
        name: start.qpos[world.free[name] :][:3].tolist() for name in declared.may_touch if name in world.free
    }
    result, motion = PolicyRun(episode, start=places, parameters=scene.twin.values), [start.qpos[None]]

    def counted(trial: GateTrial) -> GateTrial:
        if not trial.verdict.passed:
            result.refusals[result.chunks] = trial.verdict.refusals
        result.chunks += 1
        return trial

    policy.reset()
    frame = 0
    while (left := policy.options.chunks - result.chunks) and not (goal.reached or goal.broken):
        targets = policy.targets(look(start.qpos), start.qpos[world.rig.qpos], task.task, frame)
        course = Course.of(counted(_from_rest(scene, start, declared, targets, policy.options.fps)))
        lookahead = Lookahead(policy, task.goal, left, frame)
        while not _diverged(course) and (tick := lookahead.due(course)) is not None:
            trial = lookahead.ask(course, tick, look(course.qpos[tick]), course.joints[tick])
            if trial is None or counted(trial).rollout is None:
                break
            course = course.then(tick, trial)
        if _diverged(course):
            result.ending = "the simulation diverged"
            break
        motion.append(course.qpos[1:])
        goal.follow(course.qpos[::-WATCHED_TICKS][::-1])
        start, frame = course.trial.end, frame + len(course.stream.ends)
    if goal.reached or goal.broken:
        result.success = goal.reached
        result.ending = "reached the goal" if goal.reached else "broke what must always hold"
    whole = np.vstack(motion)
    result.motion_s = round((len(whole) - 1) * PERIOD, 2)
    return result, whole


def _from_rest(scene: TaskScene, start: ChunkStart, declared: Chunk, targets: Array, fps: int) -> GateTrial:
    """With a stream and a rollout, whatever the verdict."""

    def chunk(rows: Array) -> Chunk:
        return declared.replace(actions=joint_actions(start.robot, start.targets, rows, fps, start.settings))

    if (trial := gate(start, chunk(targets), scene.environment.goal)).rollout:
        return trial
    # With no gate, the servos would go as far as their stops.
    possible = chunk(targets.clip(*start.robot.rig.range.clip(-2 * np.pi, 2 * np.pi).T))
    stream = start.stream(possible)
    return replace(trial, chunk=possible, stream=stream, rollout=start.rollout(start.world, stream))


def _diverged(course: Course) -> bool:
    assert course.trial.rollout
    return course.trial.rollout.diverged


def evaluate(
    scene: TaskScene,
    setup: PolicySetup,
    out: Path,
    episodes: int,
    cameras: Mapping[str, Camera],
    variation: Variation,
    seed: int = 0,
    videos: int = 2,
    report: Callable[[PolicyRun], None] = lambda run: None,
) -> dict[str, Any]:
    """Writes the figures, a plot, and the first `videos` of the successes and of the failures."""
    require_replaceable(out, [RESULTS, PLOT, *(path.name for path in out.glob(VIDEOS))])
    policy, runs, films = PolicyClient(setup, scene.robot), list[PolicyRun](), {}
    with Renderer() as renderer:
        for episode in range(episodes):
            rng = np.random.default_rng([seed, episode, _NOT_A_DEMONSTRATION])
            drawn = drawn_scene(scene, variation, rng)
            eyes = TwinCameras(drawn.world, scene.appearance, cameras, variation, rng)
            run, motion = run_policy(drawn, policy, partial(eyes.images, renderer), episode)
            if sum(other.success == run.success for other in runs) < videos:
                view = video.overview(*video.framing(drawn.world.model, motion))
                frames = renderer.images((eyes.model, qpos, view) for qpos in motion[::FRAME_TICKS])
                name = VIDEOS.replace("*", f"{episode:03d}-{'success' if run.success else 'failure'}")
                films[name] = video.encoded(frames, "mp4v", 1 / (FRAME_TICKS * PERIOD))
            runs.append(run)
            report(run)
    results = _figures(runs) | {
        "task": scene.environment.task,
        "seed": seed,
        "variation": variation.model_dump(),
    }
    results |= {"policy": setup.model_dump(mode="json"), "videos": list(films)}
    listed = json.dumps(results | {"runs": list(map(asdict, runs))}, indent=1, default=Refusal.model_dump)
    outcomes = [(run.start, run.success, bool(run.refusals)) for run in runs]
    write_folder(out, {RESULTS: listed.encode(), PLOT: start_plot(outcomes), **films}, superseded=[VIDEOS])
    return results


def _figures(runs: list[PolicyRun]) -> dict[str, Any]:
    def share(count: int) -> dict[str, Any]:
        interval = binomtest(count, len(runs)).proportion_ci(method="wilson")
        return {"count": count, "interval": [round(float(end), 4) for end in interval]}

    refused = [refusals for run in runs for refusals in run.refusals.values()]
    checks = Counter(
        check for refusals in refused for check in dict.fromkeys(each.check for each in refusals)
    )
    return {
        "episodes": len(runs),
        "success": share(sum(run.success for run in runs)),
        "success_unrefused": share(sum(run.success and not run.refusals for run in runs)),
        "chunks": sum(run.chunks for run in runs),
        "refused_chunks": len(refused),
        "refused_by": dict(checks.most_common()),
    }
