"""The built-in planner as the demonstrator. It knows the twin that it moves in, so it needs no look."""

import tempfile
from pathlib import Path

import numpy as np

from dworld_cli.agents.roles import make_agent
from dworld_cli.checks.gate.verdict import gate
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.journal import Record, Setup
from dworld_cli.robot.model import PERIOD
from dworld_cli.twin.rollout import Rollout, rollout
from dworld_cli.workflows.policies.task import WATCHED_TICKS, GoalTracker, TaskScene

LAST_HOLD_S = 0.5
"""A demonstration ends at rest, so that a policy learns to stop."""


def imagined(scene: TaskScene, folder: Path) -> Situation:
    """An episode in which Sense has just written this twin, and no camera has seen anything else."""
    environment = scene.environment
    settings = environment.settings.replace(sampled_twins=0, probing=False, unseen_slowdown=1.0)
    record = Record.create(
        folder,
        Setup(task=environment.task, names=environment.names, settings=settings),
        "sense",
        robot=scene.robot.file,
        observation=Observation([], scene.robot.reading(scene.joints, scene.targets)),
        twin=scene.twin.replace(viewpoints=[]),
    )
    return Situation(record)


def demonstrate(scene: TaskScene) -> Rollout:
    """One motion from the start to the goal. Raises `Refused` with the reason if there is none."""
    with tempfile.TemporaryDirectory() as folder:
        situation = imagined(scene, Path(folder, "record"))
        decision = make_agent("plan", situation.record).decide(situation)
        if not decision.chunk or decision.trajectory[-1].next != "done":
            raise Refused(decision.notes.removeprefix("looking again: ") or "Plan found no way to the goal")
    start = scene.chunk_start()
    pieces: list[Array] = [scene.targets[None]]
    for chunk in decision.trajectory:
        if chunk.only_looks and chunk.next == "done":
            break
        trial = gate(start, chunk, decision.goal)
        if not (trial.verdict.passed and trial.stream):
            raise Refused(f"{chunk.label}: {trial.verdict.refusals[0]}")
        pieces.append(trial.stream.targets[1:])
        start = trial.end
    pieces.append(np.tile(start.targets, (round(LAST_HOLD_S / PERIOD), 1)))
    # The gate starts each chunk from rest; the demonstration is one simulation.
    return successful(scene, np.vstack(pieces))


def successful(scene: TaskScene, targets: Array) -> Rollout:
    """Raises `Refused` unless these targets reach the goal."""
    run, goal = rollout(scene.world, scene.start, targets), GoalTracker(scene)
    goal.follow(run.qpos[::-WATCHED_TICKS][::-1])
    if run.diverged or not goal.reached:
        raise Refused("the planned motion does not reach the goal")
    return run
