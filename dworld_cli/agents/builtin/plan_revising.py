"""How built-in Plan explains the latest record: which bodies it suspects, and what it revises first."""

import math

import numpy as np

from dworld_cli.agents.builtin import plan_belief, plan_cloth
from dworld_cli.checks import acceptance, belief, revision
from dworld_cli.checks.residuals.continuation import BYSTANDER_EXCESS
from dworld_cli.checks.residuals.replay import replay_latest
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.reports import Residuals
from dworld_cli.formats.records.twin import Pose, Twin
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.language.task_parser import Unreadable
from dworld_cli.toolkit.revision import failure_detection, parameter_revision, remeasurement, state_correction
from dworld_cli.toolkit.skills import Step

RESTING_EXCESS = 2
"""In tolerances: the least depth residual for which a body that has not moved is given another size."""


def revisions(situation: Situation) -> tuple[list[Change], list[str]]:
    """What explains the latest record, and the bodies that the cameras find nowhere."""
    twin, arms = situation.current, set(situation.machine.arms)
    if twin.viewpoints and len(situation.chunks) == 1 and situation.chunks[0].chunk.only_looks:
        return _remeasured(situation), []
    if missed_it := failure_detection.empty_handed(situation):
        return missed_it
    if longer := failure_detection.unstopped(situation):
        return longer, []
    latest = replay_latest(situation, twin)
    world, last = latest.world, situation.chunks[-1] if situation.chunks else None
    if (levelled := plan_cloth.levelling(situation, latest)) or plan_cloth.in_folds(latest):
        return levelled, []
    steps = _steps(situation, twin)
    concerned = parameter_revision.top_levels(
        world, [name for step in steps for name in (step.object, step.target)]
    )
    if centred := plan_belief.centred(situation, world, steps):
        corrections, lost = state_correction.correct_state(
            situation, acceptance.select(situation, centred)[0], concerned
        )
        return centred + corrections, lost
    playing = belief.dealt_with(world, last.chunk) if last else set()

    def suspects(residuals: Residuals) -> set[str]:
        """A bystander is only roughly drawn, so it takes more to suspect one."""
        slightly, plainly = (
            parameter_revision.troubled(residuals, world, excess) for excess in (1, BYSTANDER_EXCESS)
        )
        felt = playing if slightly & arms else set()
        return (
            parameter_revision.top_levels(world, plainly)
            | parameter_revision.top_levels(world, slightly) & (concerned | playing)
            | felt
        )

    # What was set down and is far from its place may have found its support gone.
    astray = (
        parameter_revision.top_levels(
            world, parameter_revision.troubled(latest.residuals, world, BYSTANDER_EXCESS)
        )
        & playing
    )
    doubted = concerned if situation.objection else concerned & playing if astray else set()
    # A body that the chunk did not move is likelier misplaced than misshapen, so it is put right first.
    resting = (suspects(latest.residuals) | doubted) - parameter_revision.top_levels(world, latest.moved())
    changes, lost = state_correction.correct_state(situation, twin, resting)
    revised, residuals = _selected(situation, changes, latest.residuals)
    missed = bool(last and last.report and any(outcome.margin <= 0 for outcome in last.report.expectations))
    depths = parameter_revision.without_outlines(residuals)
    # A side seen at a slant turns a camera's mounting error into more depth than the tolerance allows.
    slight = resting - parameter_revision.top_levels(
        world, parameter_revision.troubled(depths, world, RESTING_EXCESS)
    )
    slight -= playing if parameter_revision.troubled(depths, world) & arms else set()
    # What lies somewhere else altogether says nothing about its size either.
    elsewhere = _carried_off(situation, changes)
    if (unexplained := suspects(depths) - slight - elsewhere) or missed:
        rng = np.random.default_rng(len(situation.entries))
        # Any size will do for a body that no camera shows, even one that makes it vanish.
        # One that was touched, or that holds something, is known by that.
        known = {
            *twin.cavity_owners.values(),
            *parameter_revision.top_levels(world, last.chunk.touches if last else ()),
        }
        unseen = state_correction.out_of_sight(situation, revised, resting - known)
        bodies = (unexplained | playing) - {*unseen, *lost, *elsewhere}
        if fitted := parameter_revision.fit_parameters(situation, twin, bodies, rng):
            changes = fitted + changes
            revised, residuals = _selected(situation, changes, latest.residuals)
    corrections, gone = state_correction.correct_state(
        situation, revised, (suspects(residuals) | doubted) - resting
    )
    changes += corrections
    stranded = _carried_off(situation, _refused(situation, changes)) & concerned
    return changes, lost + gone + sorted(stranded)


def _refused(situation: Situation, changes: list[Change]) -> list[Change]:
    rulings = acceptance.select(situation, changes)[1].changes if changes else []
    return [change for change, ruling in zip(changes, rulings, strict=True) if not ruling.accepted]


def _carried_off(situation: Situation, changes: list[Change]) -> set[str]:
    """The bodies that these corrections take far from where the twin has them."""
    places = {revision.BODY + name: pose.pos for name, pose in situation.current.state.bodies.items()}
    return {
        change.field.removeprefix(revision.BODY)
        for change in changes
        if isinstance(change.value, Pose)
        and change.field in places
        and math.dist(change.value.pos, places[change.field]) > situation.settings.carried_off_m
    }


def _remeasured(situation: Situation) -> list[Change]:
    changes = remeasurement.remeasured(situation.current, situation.still_views)
    rulings = acceptance.select(situation, changes)[1].changes
    if objections := [text for ruling in rulings for text in ruling.objections]:
        raise remeasurement.Structural(f"the sizes that the look gave were refused: {objections[0]}")
    return changes


def _selected(situation: Situation, changes: list[Change], residuals: Residuals) -> tuple[Twin, Residuals]:
    if not changes:
        return situation.current, residuals
    twin, report = acceptance.select(situation, changes)
    return twin, report.after


def _steps(situation: Situation, twin: Twin) -> list[Step]:
    try:
        return grounding.ground(situation.task, twin, situation).steps
    except (Ungrounded, Unreadable):
        return []
