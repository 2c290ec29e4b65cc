"""Built-in Plan: explain the last measurement, then write the rest of the task as a trajectory of chunks."""

from collections.abc import Sequence

import numpy as np

from dworld_cli.agents.builtin import plan_belief, plan_cloth, plan_revising
from dworld_cli.agents.roles import Role
from dworld_cli.checks import acceptance, predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.review import start_of
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import Refused
from dworld_cli.formats.records.decision import Change, Chunk, Decision
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.motion import looking, poses
from dworld_cli.toolkit.motion.path import NoPlan
from dworld_cli.toolkit.motion.search import Search, held_by, holds
from dworld_cli.toolkit.revision import remeasurement

MOST_LOOKS = 4
"""In a row. More would be the turn-off of Sec. 4.5: looking where only contact can tell."""
MOST_ATTEMPTS = 5


class _Exhausted(NoPlan):
    """No further view would earn the step another attempt."""


class BuiltinPlan:
    def decide(self, situation: Situation) -> Decision:
        revising = situation.settings.feedback == "revision" and not _views_pending(situation)
        try:
            changes, lost = plan_revising.revisions(situation) if revising else ([], [])
        except remeasurement.Structural as mismatch:
            return _reconstruction(situation.current, [], [str(mismatch)])
        twin = acceptance.select(situation, changes)[0] if changes else situation.current
        if not _views_pending(situation) and (reasons := plan_cloth.mismatches(situation, twin)):
            return _reconstruction(twin, changes, reasons)
        start, search = start_of(situation, twin), Search(situation.history)
        goal: list[Predicate] = []
        try:
            try:
                trials, goal = _trajectory(situation, search, start, lost)
                notes = ""
            except Refused as obstacle:
                if isinstance(obstacle, _Exhausted) or _looks_in_a_row(situation) >= MOST_LOOKS:
                    raise
                look, changes = _look_again(situation, start, changes)
                trials, notes = [look], f"looking again: {obstacle}"
        except Refused as obstacle:
            return Decision(chunk=None, revisions=changes, notes=str(obstacle))
        first, *later = plan_belief.with_confidence(situation, trials)
        return Decision(chunk=first, later=later, revisions=changes, goal=goal, notes=notes)


def make(role: Role, record: Record) -> BuiltinPlan:
    return BuiltinPlan()


def _reconstruction(twin: Twin, changes: list[Change], reasons: list[str]) -> Decision:
    still = Chunk(label="reconstruct", may_touch=[*twin.state.cloths], next="reconstruct")
    return Decision(chunk=still, revisions=changes, notes="; ".join(reasons))


def _views_pending(situation: Situation) -> bool:
    return (
        bool(situation.current.viewpoints)
        and not situation.chunks
        and _looks_in_a_row(situation) < MOST_LOOKS - 1
    )


def _looks_in_a_row(situation: Situation) -> int:
    chunks = [executed.chunk for executed in reversed(situation.history)]
    return next((i for i, chunk in enumerate(chunks) if not chunk.only_looks), len(chunks))


def _trajectory(
    situation: Situation, search: Search, start: ChunkStart, lost: Sequence[str]
) -> tuple[list[GateTrial], list[Predicate]]:
    twin = start.world.twin
    if _views_pending(situation):
        revisable = situation.settings.feedback == "revision" and remeasurement.only_sizes_wanted(twin)
        # Only Sense knows to leave a held body in the fingers.
        revisable &= not any(held_by(start, body) for body in start.world.free)
        return [looking.look(search, start, twin.viewpoints, "continue" if revisable else "reconstruct")], []
    if lost:
        raise NoPlan(f"{', '.join(lost)} is not where the twin has it")
    grounded = grounding.ground(situation.task, twin, situation)
    search.goal = grounded.goal
    trials: list[GateTrial] = []
    for step in grounded.steps:
        if trials or not _finished(search, start, step):
            planned = skills.named(step.skill).plan(search, start, step)
            if not trials and (probe := plan_belief.probe(situation, search, start, step, planned)):
                return [probe], grounded.goal
            trials += planned
            start = trials[-1].end
    if trials and search.attempts(trials[0].chunk.label) >= MOST_ATTEMPTS:
        raise _Exhausted(f"{trials[0].chunk.label} has failed {MOST_ATTEMPTS} times")
    objection = None if trials else situation.objection
    if objection and (not objection.viewpoints or _looks_in_a_row(situation) >= MOST_LOOKS):
        raise NoPlan(f"the twin has the task done, but Sense says: {'; '.join(objection.reasons)}")
    viewpoints = objection.viewpoints if objection else _result_views(start, grounded.steps)
    return [*trials, looking.look(search, start, viewpoints, "done")], grounded.goal


def _finished(search: Search, start: ChunkStart, step: skills.Step) -> bool:
    skill = skills.named(step.skill)
    if skill.unfinished(search, step):
        return False
    let_go = step.object not in {*start.world.free, *start.world.cloths} or not held_by(start, step.object)
    return holds(start, skill.goal(start.world, step)) and let_go != skill.keeps_hold


def _look_again(
    situation: Situation, start: ChunkStart, changes: list[Change]
) -> tuple[GateTrial, list[Change]]:
    """Without the changes if they leave a body where it cannot rest: no chunk passes while it falls."""
    try:
        return looking.look(Search(), start, _survey(situation, start), "reconstruct"), changes
    except Refused:
        if not changes:
            raise
        return _look_again(situation, start_of(situation, situation.current), [])


def _result_views(start: ChunkStart, steps: Sequence[skills.Step]) -> list[Viewpoint]:
    """One view of each result, so that Sense can confirm it; none for what an earlier one shows already."""
    views: list[Viewpoint] = []
    data = start.world.posed(start.qpos)
    for step in reversed(steps):
        point = predicates.centre(start.world, data, step.object)
        if viewpoint := skills.named(step.skill).viewpoint:
            views.append(viewpoint(start, step))
        elif all(np.linalg.norm(point - view.look_at) > 0.12 for view in views):
            views.append(looking.viewpoint_on(point, poses.near_side(start.robot, point)))
    return views


def _survey(situation: Situation, start: ChunkStart) -> list[Viewpoint]:
    """Views for a reconstruction when Plan is stuck: first from home, then of the table's quarters."""
    if not (looks := _looks_in_a_row(situation)):
        return []
    box = start.robot.profile.workspace
    middle, half = np.add(box.low, box.high) * (0.5, 0.5, 0), np.subtract(box.high, box.low) * (0.5, 0.5, 0)
    points = [middle + 0.3 * half * (x, y, 0) for x, y in ((-1, -1), (-1, 1), (1, 1), (1, -1))]
    return [
        looking.viewpoint_on(
            p, poses.turned(poses.near_side(start.robot, p), (-1) ** looks * 0.4), 0.38, 0.15 * looks
        )
        for p in points
    ]
