"""Built-in Plan: explain the last measurement, then write the rest of the task as a trajectory of chunks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dworld_cli.agents.builtin import plan_belief, plan_mechanisms, plan_revising, plan_steps
from dworld_cli.agents.builtin.naming import ByLooks, Namer
from dworld_cli.agents.roles import Role
from dworld_cli.checks import acceptance, predicates
from dworld_cli.checks.gate.verdict import ChunkStart, GateTrial
from dworld_cli.checks.review import start_of
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.document import Vec3
from dworld_cli.formats.errors import BadInput, Refused, Stopped, Ungrounded
from dworld_cli.formats.records.decision import Aim, Change, Chunk, Decision, Next, Purpose
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.records.predicates import Predicate
from dworld_cli.formats.records.twin import Twin, Viewpoint
from dworld_cli.toolkit import skills
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.language.grounding import Grounded
from dworld_cli.toolkit.language.referring import UnknownWord
from dworld_cli.toolkit.language.spatial import Undecidable
from dworld_cli.toolkit.mechanisms import parts, strokes
from dworld_cli.toolkit.motion import looking, poses, surveying
from dworld_cli.toolkit.motion.path import NoPlan
from dworld_cli.toolkit.motion.search import COMFORTABLE_M, Search, barriers, held_by, holds, touching
from dworld_cli.toolkit.recognition.recogniser import Recogniser
from dworld_cli.toolkit.revision import remeasurement

MOST_LOOKS = 4
"""In a row. More would be the turn-off of Sec. 4.5: looking where only contact can tell."""
MOST_SEARCHES = 2
"""Looks for a thing that the task names and that no twin has had."""
MOST_ATTEMPTS = 5
SAME_BARRIER_M = 0.08


class _Exhausted(NoPlan):
    """No further view would earn the step another attempt."""


class BuiltinPlan:
    def __init__(self, namer: Namer | None = None) -> None:
        self.namer = namer

    def decide(self, situation: Situation) -> Decision:
        revising = situation.settings.feedback == "revision" and not _views_pending(situation)
        try:
            changes, lost = plan_revising.revisions(situation) if revising else ([], [])
        except remeasurement.Structural as mismatch:
            return reconstruction(situation, situation.current, [], [str(mismatch)])
        twin = acceptance.select(situation, changes)[0] if changes else situation.current
        start, search = start_of(situation, twin), Search.of(situation)
        if not situation.refusals:
            # Slowing down in unknown space seldom changes what a chunk does, and makes each rollout much longer.
            start = replace(start, settings=start.settings.replace(unseen_slowdown=1))
        grounded = self._grounded(situation, twin)
        reading = grounded.reading if isinstance(grounded, Grounded) else situation.reading
        goal: list[Predicate] = []
        try:
            try:
                trials, goal = _trajectory(situation, search, start, grounded, lost)
                notes = ""
            except Refused as obstacle:
                if isinstance(obstacle, _Exhausted) or _looks_in_a_row(situation) >= MOST_LOOKS:
                    raise
                look, changes = _look_again(situation, start, changes, search.barriers)
                trials, notes = [look], f"looking again: {obstacle}"
        except Refused as obstacle:
            return Decision(chunk=None, revisions=changes, notes=str(obstacle), reading=reading)
        first, *later = [
            *surveying.worthwhile(situation, trials),
            *plan_belief.with_confidence(situation, trials),
        ]
        return Decision(chunk=first, later=later, revisions=changes, goal=goal, notes=notes, reading=reading)

    def _grounded(self, situation: Situation, twin: Twin) -> Grounded | Ungrounded:
        """Or why the task has no meaning in this twin, if a further view may give it one."""
        namer = (
            self.namer if self.namer and not situation.begun and self.namer.needed(situation, twin) else None
        )
        if namer and _views_pending(situation):
            return Ungrounded("the bodies are named once Sense has had its views")
        try:
            return grounding.ground(
                situation.task, twin, situation, namer.read(situation, twin) if namer else None
            )
        except Ungrounded as error:
            unknown, searched = isinstance(error, UnknownWord), _looks_in_a_row(situation) >= MOST_SEARCHES
            if unknown and (searched or not namer):
                extra = (
                    "" if self.namer else ". With dworld-cli[vision], things are recognised by their looks"
                )
                raise BadInput(f"{error}{extra}") from error
            hopeless = searched or (isinstance(error, Undecidable) and not namer)
            if twin.mechanisms and not isinstance(error, Undecidable):
                hopeless &= not plan_mechanisms.to_search(
                    situation, start_of(situation, twin), everywhere=True
                )
            if hopeless and not situation.begun and not _views_pending(situation):
                raise Stopped(Status.STALLED, str(error)) from error
            return error


def make(role: Role, record: Record) -> BuiltinPlan:
    recogniser = Recogniser.of(record.setup.settings, record.memo)
    return BuiltinPlan(ByLooks(recogniser) if recogniser else None)


def reconstruction(situation: Situation, twin: Twin, changes: list[Change], reasons: list[str]) -> Decision:
    start = start_of(situation, twin) if twin.mechanisms else None
    # A sprung part may come back against a hand that has stopped beside it.
    held = touching(start, 2 * COMFORTABLE_M) if start else []
    still = Chunk(label="reconstruct", touches=held, may_touch=[*twin.state.cloths], next="reconstruct")
    # The new twin may draw the part through fingers that are still on it.
    with suppress(NoPlan):
        for freed in strokes.letting_go(Search(), start) if start else ():
            still = freed.chunk.replace(next="reconstruct")
    return Decision(chunk=still, revisions=changes, notes="; ".join(reasons), reading=situation.reading)


def _views_pending(situation: Situation) -> bool:
    return (
        bool(situation.current.viewpoints)
        and all(executed.chunk.surveys for executed in situation.chunks)
        and _looks_in_a_row(situation) < MOST_LOOKS - 1
    )


def _looks_in_a_row(situation: Situation) -> int:
    chunks = [executed.chunk for executed in reversed(situation.history) if not executed.chunk.surveys]
    return next((i for i, chunk in enumerate(chunks) if not chunk.only_looks), len(chunks))


def _trajectory(
    situation: Situation,
    search: Search,
    start: ChunkStart,
    grounded: Grounded | Ungrounded,
    lost: Sequence[str],
) -> tuple[list[GateTrial], list[Predicate]]:
    twin = start.world.twin
    if freed := strokes.letting_go(search, start):
        return freed, []
    if _views_pending(situation):
        revisable = situation.settings.feedback == "revision" and remeasurement.only_sizes_wanted(twin)
        # Only Sense knows to leave a held body in the fingers.
        revisable &= not any(held_by(start, body) for body in start.world.free)
        return [_look(search, start, twin.viewpoints, "continue" if revisable else "reconstruct")], []
    # A body that is knocked away sweeps through things too, and no look helps that.
    barred = (
        v for _, v in situation.refusals[-1:] if all(r.check == "unexplained_depth" for r in v.refusals)
    )
    if fresh := [point for verdict in barred for point in barriers(verdict)]:
        search.barriers += fresh
        # Plan's own chunks pass the gate, so it was the fresh view, which is not kept. It would refuse them again.
        raise NoPlan("a camera shows something in the way from where it is")
    # No further look from where it stands shows more of what the fingers feel.
    if lost := [name for name in lost if situation.chunks or not held_by(start, name)]:
        raise NoPlan(f"{', '.join(lost)} is not where the twin has it")
    if part := plan_mechanisms.to_search(situation, start, everywhere=isinstance(grounded, Ungrounded)):
        return _within_attempts(situation, plan_steps.searching(situation, search, start, part)), []
    if isinstance(grounded, Ungrounded):
        raise grounded
    search.goal = grounded.goal
    if trials := plan_steps.remaining(situation, search, start, grounded.steps):
        if plan_steps.waits(_within_attempts(situation, trials)):
            return trials, grounded.goal
        start = trials[-1].end
    if grounded.unverifiable:
        if not trials:
            raise Ungrounded(grounded.unverifiable)
        return [*trials, _look(search, start, [], "reconstruct")], grounded.goal
    objection = None if trials else situation.objection
    if objection and (not objection.viewpoints or _looks_in_a_row(situation) >= MOST_LOOKS):
        raise NoPlan(f"the twin has the task done, but Sense says: {'; '.join(objection.reasons)}")
    lasting = [step for step in grounded.steps if not step.passing]
    viewpoints = objection.viewpoints if objection else _result_views(start, lasting)
    try:
        return [*trials, _look(search, start, viewpoints, "done")], grounded.goal
    except NoPlan:
        if trials or objection:
            raise
        # The work may have left the arm where it can get to no view, and a fixed camera may show enough.
        return [_still_look(search, start, "done")], grounded.goal


def _within_attempts(situation: Situation, trials: list[GateTrial]) -> list[GateTrial]:
    first = trials[0].chunk
    probes = first.purpose is not None and first.purpose.aim is Aim.PROBE
    if not probes and sum(each.chunk.purpose == first.purpose for each in situation.history) >= MOST_ATTEMPTS:
        raise _Exhausted(f"{first.label} has failed {MOST_ATTEMPTS} times")
    return trials


def _look(search: Search, start: ChunkStart, viewpoints: Sequence[Viewpoint], then: Next) -> GateTrial:
    return plan_steps.meant_for(looking.look(search, start, viewpoints, then), Purpose(aim=Aim.LOOK))


def _still_look(search: Search, start: ChunkStart, then: Next) -> GateTrial:
    still = Chunk(label="look", next=then, purpose=Purpose(aim=Aim.LOOK))
    return search.first(start, [still], lambda chunk: chunk, "look")


def _look_again(
    situation: Situation, start: ChunkStart, changes: list[Change], blocked: Sequence[Vec3]
) -> tuple[GateTrial, list[Change]]:
    """Without the changes if they leave a body where it cannot rest: no motion passes while it falls. Failing
    that, from where the robot is."""
    try:
        viewpoints = _past(situation, start, blocked) or _survey(situation, start)
        return _look(Search(), start, viewpoints, "reconstruct"), changes
    except Refused:
        if changes:
            return _look_again(situation, start_of(situation, situation.current), [], blocked)
        if situation.history and not situation.chunks:
            raise
        return _still_look(Search(), start, "reconstruct"), []


def _result_views(start: ChunkStart, steps: Sequence[skills.Step]) -> list[Viewpoint]:
    """One view of each result, so that Sense can confirm it; none for what an earlier one shows already."""
    views: list[Viewpoint] = []
    data = start.world.posed(start.qpos)
    shut = (part for part in parts.every_shutter(start.world) if holds(start, part.shut()))
    shut_in = {name for part in shut for name in part.contents(start.qpos)}
    for step in reversed(steps):
        point = predicates.centre(start.world, data, step.object)
        if step.object in shut_in:
            continue
        if viewpoint := skills.named(step.skill).viewpoint:
            views.append(viewpoint(start, step))
        elif all(np.linalg.norm(point - view.look_at) > 0.12 for view in views):
            views.append(looking.viewpoint_on(point, looking.side_of_nearest_hand(start, point)))
    return views


def _past(situation: Situation, start: ChunkStart, blocked: Sequence[Vec3]) -> list[Viewpoint]:
    """Views of the places that barred the way. A false match of a stereo camera stands until one sees through it."""
    places: list[Array] = []
    for point in np.array(blocked):
        if all(np.linalg.norm(point - other) > SAME_BARRIER_M for other in places):
            places.append(point)
    turn = 0.8 * _looks_in_a_row(situation)
    return [
        looking.viewpoint_on(point, poses.turned(poses.near_side(start.robot, point), side * turn), 0.25, 0.7)
        for point, side in zip(places, (1, -1), strict=False)
    ]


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
