"""The files from which `dworld_cli.gym` builds a Gymnasium environment."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dworld_cli.agents.policy.chunks import with_release
from dworld_cli.checks import predicates
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.errors import BadInput, Ungrounded, naming
from dworld_cli.formats.exports.environment import Demonstration, Environment, read_goal
from dworld_cli.formats.records.decision import Decision, TaskReading
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.refit import latest_refit, scan_in
from dworld_cli.toolkit.language.grounding import ground
from dworld_cli.twin import distance
from dworld_cli.workflows.export.subject import ExportSource
from dworld_cli.workflows.policies.task import TaskScene


def environment_files(subject: ExportSource, goals: Sequence[str]) -> dict[str, bytes]:
    return task_scene(subject, goals).files() | {"demonstration.h5": Demonstration(_sent(subject)).encode()}


def _sent(subject: ExportSource) -> Array:
    return np.vstack(
        [np.zeros((0, len(subject.machine.joints))), *(ran.motion.sent[1:] for ran in subject.chunks)]
    )


def task_scene(subject: ExportSource, goals: Sequence[str]) -> TaskScene:
    """Each of `goals` is a task in words, predicates as JSON, or a JSON file of them. By default, the record's."""
    robot = subject.machine
    assert subject.world.rig
    goal = [predicate for text in goals for predicate in _read_goal(text, subject)] or _recorded_goal(subject)
    if not goal and subject.record.setup.task:
        goal = _read_goal(subject.record.setup.task, subject)
    if not goal:
        raise BadInput(
            "an environment takes its reward from a goal, and this record has none. Give --task in words, "
            """or --goal with predicates such as '{"kind": "on", "body": "A", "support": "B"}'"""
        )
    chunks, world, settings = subject.chunks, subject.world, subject.situation.settings
    start = subject.start_of(chunks[0]) if chunks else subject.present
    with naming("the goal"):
        outcomes = predicates.outcomes(world, [start], goal, settings)
    if all(outcome.margin >= 0 for outcome in outcomes):
        raise BadInput("the goal holds from the start, so every action would earn the reward")
    if subject.record.setup.source == "rgbd":
        _require_room(subject)
    joints = start[subject.world.rig.qpos]
    environment = Environment(
        task=" and ".join(filter(_in_words, goals)) if goals else subject.record.setup.task,
        goal=goal,
        belief=_belief(subject),
        joints=joints.tolist(),
        targets=(chunks[0].motion.sent[0] if chunks else joints).tolist(),
        steps=max(1500, 2 * len(_sent(subject))),
        cameras=subject.cameras,
        names=_names(subject),
        settings=settings,
    )
    twin = subject.twin.replace(state=world.state(start))
    return TaskScene(environment, twin, robot, subject.appearance)


def practice_scene(subject: ExportSource, goals: Sequence[str]) -> TaskScene:
    """From the robot's home, where `episode --policy` starts a policy, unless it holds something."""
    scene = task_scene(subject, goals)
    goal = with_release(scene.environment.goal, scene.robot.arms)
    scene = replace(scene, environment=scene.environment.replace(goal=goal))
    return scene if scene.holding else scene.starting_at(scene.robot.home)


def _names(subject: ExportSource) -> dict[str, list[str]]:
    """The bodies that the episode has found, or been told, that words mean."""
    reading = subject.situation.reading
    return (reading.names if reading else {}) | subject.record.setup.names


def _in_words(goal: str) -> bool:
    return not (goal.casefold().endswith(".json") or goal.lstrip().startswith(("{", "[")))


def _read_goal(text: str, subject: ExportSource) -> list[Predicate]:
    if not _in_words(text):
        return read_goal(text)
    try:
        return ground(
            text, subject.twin, reading=TaskReading(names=_names(subject)), robot=subject.robot
        ).goal
    except Ungrounded as error:
        raise BadInput(f"--goal: {error}") from error


def _recorded_goal(subject: ExportSource) -> list[Predicate]:
    decisions = (entry.files.get("decision") for entry in reversed(subject.record.entries))
    return next(
        (goal for file in decisions if file and (goal := subject.record.read(file, Decision).goal)), []
    )


def _require_room(subject: ExportSource) -> None:
    world, robot = subject.world, subject.robot
    assert robot
    data = world.posed()
    for arm in robot.arms:
        for name in world.free:
            if distance.gap(world.model, data, world.geoms_of(arm), world.geoms_of(name), 0.01) < 0:
                raise BadInput(f"at this --base, the arm {arm} stands in {name}")


def _belief(subject: ExportSource) -> dict[str, tuple[float, float]]:
    """For each uncertain parameter, the refit's interval, or else the last scan's, or else Sense's range."""
    parameters = subject.twin.parameters
    intervals = {name: parameter.range for name, parameter in parameters.items()}
    for entry in subject.situation.since("sense"):
        if report := scan_in(subject.record, entry):
            intervals |= {name: found.interval for name, found in report.parameters.items()}
    if refit := latest_refit(subject.record):
        intervals |= {name: fitted.interval for name, fitted in refit[0].parameters.items()}
    values = subject.twin.values
    return {
        n: (min(low, values[n]), max(high, values[n]))
        for n, (low, high) in intervals.items()
        if n in values and low < high
    }
