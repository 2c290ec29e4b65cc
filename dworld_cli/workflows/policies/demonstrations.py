"""Demonstrations in a twin, or a record's own motion, as a LeRobot data set."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dworld_cli.agents.policy.units import JointUnits
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, Refused
from dworld_cli.formats.exports.environment import Variation
from dworld_cli.formats.exports.lerobot_dataset import DatasetSetup, EpisodeNote, Recording, writing
from dworld_cli.formats.policy import Conventions
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.robot import Camera
from dworld_cli.formats.storage import files
from dworld_cli.robot import geometry
from dworld_cli.robot.model import PERIOD, Robot
from dworld_cli.twin.world import World
from dworld_cli.workflows.appearance.renderer import Renderer
from dworld_cli.workflows.export import video
from dworld_cli.workflows.export.subject import replayed_chunks
from dworld_cli.workflows.policies.expert import demonstrate, successful
from dworld_cli.workflows.policies.imaging import TwinCameras
from dworld_cli.workflows.policies.noise import disturbed
from dworld_cli.workflows.policies.randomisation import drawn_scene
from dworld_cli.workflows.policies.task import TaskScene

MOST_FAILURES = 15
"""In a row."""
MOST_NOISE_M = 0.1
Spread = Callable[[Sequence[Callable[[], Any]]], Iterable[Any]]
"""Runs jobs, and yields their results in any order."""


@dataclass(frozen=True)
class Written:
    episodes: int
    frames: int
    attempts: int
    """Draws that it took, with those that the planner failed in."""


def one_by_one(jobs: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    return (job() for job in jobs)


def write_demonstrations(
    scene: TaskScene,
    out: Path,
    episodes: int,
    cameras: Mapping[str, Camera],
    conventions: Conventions,
    variation: Variation,
    seed: int = 0,
    spread: Spread = one_by_one,
    report: Callable[[int], None] = lambda done: None,
    noise_m: float = 0.0,
) -> Written:
    """The first `episodes` draws that succeed. What `out` holds of them already is kept."""
    environment = scene.environment
    if not environment.task:
        raise BadInput('demonstrations need a task in words, such as --task "pick up the green box"')
    if not 0 <= noise_m <= MOST_NOISE_M:
        raise BadInput(f"the noise is 0 to {MOST_NOISE_M} m, not {noise_m}")
    made_from = scene.twin.model_dump_json(exclude={"dworld"}) + environment.model_dump_json(
        exclude={"dworld"}
    )
    source = {
        "seed": seed,
        "noise": noise_m,
        **variation.model_dump(),
        "the twin": files.digest(made_from.encode()),
    }
    source["the robot"] = files.digest(scene.robot.profile.model_dump_json(exclude={"dworld"}).encode())
    job = partial(_attempt, scene, cameras, conventions, variation, noise_m, seed)
    with writing(out, _setup(scene.robot, environment.task, cameras, conventions, source)) as dataset:
        notes, failures = dataset.notes, list[str]()
        due = notes[-1].attempt + 1 if notes else 0
        while missing := max(0, episodes - len(notes)):
            report(len(notes))
            early: dict[int, Recording | str] = {}
            for attempt, result in spread([partial(job, due + i) for i in range(missing + len(failures))]):
                early[attempt] = result
                # In the order of the draws, so that the data set does not depend on which core was faster.
                while due in early and len(notes) < episodes and len(failures) < MOST_FAILURES:
                    if isinstance(result := early.pop(due), str):
                        failures.append(result)
                    else:
                        dataset.add(result)
                        failures.clear()
                        report(len(notes))
                    due += 1
                if len(notes) == episodes:
                    break
                if len(failures) >= MOST_FAILURES:
                    kept = f"; {out} has {len(notes)} episodes" if notes else ""
                    commonest = Counter(failures).most_common(1)[0][0]
                    raise Refused(f"the planner failed in {len(failures)} draws in a row: {commonest}{kept}")
    return Written(len(notes), sum(note.frames for note in notes), notes[-1].attempt + 1)


def _setup(
    robot: Robot, task: str, cameras: Mapping[str, Camera], conventions: Conventions, source: dict[str, Any]
) -> DatasetSetup:
    return DatasetSetup(
        task=task,
        robot=robot.profile.name,
        fps=conventions.fps,
        names=JointUnits(robot, conventions).names,
        cameras={
            name: (camera.intrinsics.height, camera.intrinsics.width) for name, camera in cameras.items()
        },
        source=conventions.model_dump(mode="json") | source,
    )


def _attempt(
    scene: TaskScene,
    cameras: Mapping[str, Camera],
    conventions: Conventions,
    variation: Variation,
    noise_m: float,
    seed: int,
    attempt: int,
) -> tuple[int, Recording | str]:
    """A demonstration, or why there is none."""
    rng = np.random.default_rng([seed, attempt])
    scene = drawn_scene(scene, variation, rng)
    world = scene.world
    try:
        run = demonstrate(scene)
        seen = successful(scene, disturbed(run, noise_m, rng)) if noise_m else run
    except Refused as obstacle:
        return attempt, str(obstacle)
    clip = Clip(world, TwinCameras(world, scene.appearance, cameras, variation, rng), seen.qpos, run.targets)
    note = EpisodeNote(frames=0, attempt=attempt, parameters=world.twin.values, start=world.twin.state)
    return attempt, recording([clip], list(cameras), conventions, note)


def write_recorded(
    record: Record, out: Path, cameras: Mapping[str, Camera], conventions: Conventions
) -> Written:
    """One episode: the targets that were sent and the joints that were measured, with images of the twin."""
    clips, rng = [], np.random.default_rng(0)
    for ran, run, appearance in replayed_chunks(record):
        assert run.world.rig
        qpos = run.qpos.copy()
        for row, joints in zip(qpos, ran.motion.joints, strict=True):
            run.world.rig.place(row, joints)
        eyes = TwinCameras(run.world, appearance, cameras, Variation.none(), rng)
        clips.append(Clip(run.world, eyes, qpos, ran.motion.sent))
    if not (clips := [clip for clip in clips if len(clip.qpos) > 1]):
        raise BadInput(
            f"{record.folder}: the robot has not moved in it; give --episodes N for demonstrations"
        )
    robot = clips[0].world.robot
    assert robot
    motions = "".join(entry.files["motion"].hash for entry in record.entries if "motion" in entry.files)
    source = {"the motion": files.digest(motions.encode())}
    with writing(out, _setup(robot, record.setup.task, cameras, conventions, source)) as dataset:
        if not dataset.notes:
            dataset.add(recording(clips, list(cameras), conventions, EpisodeNote(frames=0)))
    return Written(1, dataset.notes[0].frames, 1)


@dataclass(frozen=True, eq=False)
class Clip:
    world: World
    cameras: TwinCameras
    qpos: Array
    """(T + 1, nq), a row for each control period."""
    targets: Array

    def at(self, fps: int) -> tuple[Array, Array]:
        """The positions at each frame, and the targets that are due by the next."""
        ticks, qpos = np.arange(len(self.qpos)), self.qpos.copy()
        for first in self.world.free.values():
            qpos[:, first + 3 : first + 7] = geometry.unflipped(qpos[:, first + 3 : first + 7])
        times = np.arange(0, ticks[-1] - 1e-6, step := 1 / fps / PERIOD)
        return (
            np.transpose([np.interp(times, ticks, column) for column in qpos.T]),
            np.transpose([np.interp(times + step, ticks, column) for column in self.targets.T]),
        )


def recording(
    clips: Sequence[Clip], cameras: list[str], conventions: Conventions, note: EpisodeNote
) -> Recording:
    sampled = [(clip, *clip.at(conventions.fps)) for clip in clips]
    histograms = {name: np.zeros((3, 256), int) for name in cameras}

    def images(renderer: Renderer, name: str) -> Iterator[Array]:
        for clip, rows, _ in sampled:
            for qpos in rows:
                yield (image := clip.cameras.image(renderer, name, qpos))
                levels = image[::8, ::8] + np.array([0, 256, 512])
                histograms[name] += np.bincount(levels.ravel(), minlength=768).reshape(3, 256)

    with Renderer() as renderer:
        videos = {name: video.encoded(images(renderer, name), "mp4v", conventions.fps) for name in cameras}
    robot = clips[0].world.robot
    assert robot
    units = JointUnits(robot, conventions)
    joints = np.vstack([rows[:, clip.world.rig.qpos] for clip, rows, _ in sampled if clip.world.rig])
    actions = units.actions(np.vstack([targets for *_, targets in sampled]))
    note = note.replace(frames=len(joints), histograms={name: h.tolist() for name, h in histograms.items()})
    return Recording(note, units.state(joints), actions, videos)
