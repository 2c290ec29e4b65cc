"""Writing chunks and trying them in the gate."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dworld_cli.agents.llm.kit.context import now
from dworld_cli.agents.llm.prompts import describe
from dworld_cli.checks import acceptance, predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial, gate
from dworld_cli.checks.review import start_of
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.decision import Change, Chunk
from dworld_cli.formats.records.twin import Viewpoint
from dworld_cli.robot import geometry
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.motion import looking, poses
from dworld_cli.toolkit.motion.search import Search
from dworld_cli.toolkit.skills import Step

SKILLS = list(skills.NAMES)


def begin(revisions: Sequence[Change] = ()) -> ChunkStart:
    """The start of the next chunk: the robot as it stands, in the twin with those revisions that pass."""
    twin = now().current
    if revisions:
        twin, report = acceptance.select(now(), revisions)
        print(describe.acceptance(report), *describe.out_of_range(now().current, revisions), sep="\n")
    return start_of(now(), twin)


def pose_of(start: ChunkStart, name: str) -> Array:
    """(4, 4) of an arm's tool, or of a body's axes at the centre of its bounding box, at `start`."""
    world, data = start.world, start.world.posed(start.qpos)
    if name in start.robot.arms:
        return poses.tool_of(start.robot, name, start.targets)
    return geometry.matrix(predicates.centre(world, data, name), data.xmat[world.body(name)])


def rotated(pose: Array, axis: ArrayLike, angle: float, about: ArrayLike | None = None) -> Array:
    """A pose turned about a world axis through the point `about`, by default its own position."""
    turn = geometry.turn_about(poses.unit(axis) * angle)
    pivot = pose[:3, 3] if about is None else np.asarray(about, float)
    return geometry.matrix(pivot + turn @ (pose[:3, 3] - pivot), turn @ pose[:3, :3])


def attempt(start: ChunkStart, chunk: Chunk) -> GateTrial:
    """Gate a chunk and print how it ends. A trial has `.chunk`, `.verdict` and `.end`, the next start."""
    trial = gate(start, chunk)
    print(describe.trial(trial))
    return trial


def search(start: ChunkStart, options: Iterable[Any], write: Callable[[Any], Chunk]) -> GateTrial:
    """The first option whose chunk, `write(option)`, passes the gate. Prints why each one before it failed,
    and raises if all do."""
    telling = Search(tell=lambda option, why: print(f"{option}: {why}"))
    trial = telling.first(start, options, write, f"pass the gate in {start.settings.rollouts} rollouts")
    print(f"{trial.chunk.label!r} passes")
    return trial


def skill(
    start: ChunkStart, name: str, body: str, target: str = "", arm: str = "", value: float | None = None
) -> list[GateTrial]:
    """Consecutive trials of a built-in skill. Raises with the cause if it fails."""
    chosen = skills.named(name)
    arms = tuple(sorted(start.robot.arms, key=lambda other: other != arm)) if arm else ()
    origin = predicates.centre(start.world, start.world.posed(start.qpos), body)
    step = Step(name, body, target, geometry.vec3(origin), arms, value=value)
    step.require_suited(start.world)
    chosen.goal(start.world, step)
    return chosen.plan(Search.of(now()), start, step)


def look(start: ChunkStart, viewpoints: Sequence[Viewpoint]) -> GateTrial:
    """A chunk that takes wrist cameras to the viewpoints, or with none parks the arms; its next is
    "reconstruct". An arm that holds something stays."""
    return looking.look(Search(now().history), start, viewpoints, "reconstruct")
