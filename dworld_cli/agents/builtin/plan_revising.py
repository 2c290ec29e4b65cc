"""How built-in Plan explains the latest record: greedy selection among hypotheses, all ranked by one score.

First come the causes for which the record has direct evidence, then fitted parameters for what those leave
unexplained. Where the cameras show a body is a measurement, and is added to whichever hypothesis leads.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dworld_cli.agents.builtin import plan_belief
from dworld_cli.checks import acceptance, belief, revision
from dworld_cli.checks.evidence import RevisedTwin
from dworld_cli.checks.grips import gripped
from dworld_cli.checks.residuals.continuation import BYSTANDER_EXCESS
from dworld_cli.checks.residuals.replay import replay_latest
from dworld_cli.checks.review import start_of
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.records.decision import Change
from dworld_cli.formats.records.predicates import Apart
from dworld_cli.formats.records.reports import Residuals
from dworld_cli.formats.records.twin import Pose, Twin
from dworld_cli.toolkit.language import grounding
from dworld_cli.toolkit.language.task_parser import Unreadable
from dworld_cli.toolkit.mechanisms import parts
from dworld_cli.toolkit.motion.search import holds
from dworld_cli.toolkit.revision import (
    cloth_revision,
    failure_detection,
    joint_revision,
    parameter_revision,
    remeasurement,
    state_correction,
)
from dworld_cli.toolkit.revision.hypotheses import Explanation, Ranking
from dworld_cli.toolkit.skills import Step
from dworld_cli.twin.fields import ATTACHED

RESTING_EXCESS = 2
"""In tolerances: the least depth residual for which a body that has not moved is given another size."""


def revisions(situation: Situation) -> tuple[list[Change], list[str]]:
    """What explains the latest record, and the bodies that the cameras find nowhere."""
    chunks = [executed.chunk for executed in situation.chunks if not executed.chunk.surveys]
    if situation.current.viewpoints and len(chunks) == 1 and chunks[0].only_looks:
        return _remeasured(situation), []
    inquiry = _Inquiry(situation)
    best = inquiry.ranking().best([*inquiry.diagnoses(), Explanation()])
    best = inquiry.articulated(best)
    cloth_revision.require_match(situation, inquiry.ranking().outcome(best)[0])
    # A body that the chunk did not move is likelier misplaced than misshapen, so it is put right first.
    resting = inquiry.doubted(best) - inquiry.top_levels(inquiry.latest.moved())
    best = inquiry.located(best, resting)
    fitting = cloth_revision.repeatable(inquiry.latest) and (bodies := inquiry.misshapen(best, resting))
    if fitting and (landed := inquiry.landed(best, resting)):
        return list(landed.changes), []
    if attached := inquiry.attached(best, resting):
        return list(attached.changes), []
    leader = inquiry.ranking(bodies).best([inquiry.fitted(best, bodies), best]) if fitting else best
    best = inquiry.first_admitted([leader] if leader is best else [leader, best], resting)
    stranded = _carried_off(situation, _refused(situation, best.changes)) & inquiry.concerned
    # What the cameras show of a lost bystander bars the way as it is, so the task need not wait for it.
    lost = [name for name in best.lost if name in inquiry.concerned | inquiry.playing]
    return list(best.changes), [*lost, *sorted(stranded)]


class _Inquiry:
    def __init__(self, situation: Situation) -> None:
        self.situation, self.latest = situation, replay_latest(situation, situation.current)
        self.last = situation.chunks[-1] if situation.chunks else None
        self.arms, self.steps = set(situation.machine.arms), _steps(situation, situation.current)
        self.concerned = self.top_levels([name for s in self.steps for name in (s.object, s.target, s.other)])
        """The bodies of the task."""
        self.playing = belief.dealt_with(self.latest.world, self.last.chunk) if self.last else set()
        """Those of the last chunk."""

    def top_levels(self, names: Collection[str]) -> set[str]:
        return parameter_revision.top_levels(self.latest.world, names)

    def ranking(self, bodies: Collection[str] = ()) -> Ranking:
        return Ranking(
            self.situation, self.latest, frozenset({*self.arms, *self.concerned, *self.playing, *bodies})
        )

    def diagnoses(self) -> Iterator[Explanation]:
        situation, felt = self.situation, frozenset(self.arms | self.playing)
        if missed := failure_detection.empty_handed(situation):
            yield Explanation(explains=felt).plus(*missed)
        if longer := failure_detection.unstopped(situation):
            yield Explanation(explains=felt).plus(longer)
        if shorter := failure_detection.stopped_short(situation):
            yield Explanation(doubts=frozenset(self.playing)).plus(shorter)
        if levelled := cloth_revision.levelling(situation, self.latest):
            yield Explanation().plus(levelled)
        if centred := plan_belief.centred(situation, self.latest.world, self.steps):
            yield Explanation(explains=felt, doubts=frozenset(self.concerned)).plus(centred)

    def articulated(self, hypothesis: Explanation) -> Explanation:
        """Sense's mechanisms are measured, and not fitted. What one does to the hand on it needs no other cause."""
        if not (cases := set(self.situation.current.mechanisms)):
            return hypothesis
        lids = {part.name for part in parts.every_shutter(self.latest.world) if part.lifts_off}
        worked = (
            self.last
            and self.last.chunk.purpose
            and self.last.chunk.purpose.skill in ("open", "close", "turn", "press")
        )
        explains = hypothesis.explains | cases | ((self.arms | lids) if worked else set())
        hypothesis = replace(hypothesis, explains=frozenset(explains), doubts=hypothesis.doubts - cases)
        return hypothesis.plus(joint_revision.revisions(self.situation))

    def _troubled(self, residuals: Residuals, excess: float = 1.0) -> set[str]:
        return parameter_revision.troubled(residuals, self.latest.world, excess)

    def _suspects(self, residuals: Residuals) -> set[str]:
        """A bystander is only roughly drawn, so it takes more to suspect one."""
        slightly, plainly = self._troubled(residuals), self._troubled(residuals, BYSTANDER_EXCESS)
        felt = self.playing if slightly & self.arms else set()
        return self.top_levels(plainly) | self.top_levels(slightly) & (self.concerned | self.playing) | felt

    def doubted(self, hypothesis: Explanation) -> set[str]:
        """The bodies that may be elsewhere than the twin has them."""
        # What was set down and is far from its place may have found its support gone.
        astray = self.top_levels(self._troubled(self.latest.residuals, BYSTANDER_EXCESS)) & self.playing
        doubted = (
            self.concerned if self.situation.objection else self.concerned & self.playing if astray else set()
        )
        left = self.ranking().outcome(hypothesis)[1]
        return (self._suspects(left) | doubted) - hypothesis.explains | hypothesis.doubts

    def located(self, hypothesis: Explanation, bodies: set[str]) -> Explanation:
        twin = self.ranking().outcome(hypothesis)[0]
        changes, lost = state_correction.correct_state(self.situation, twin, bodies)
        seen = hypothesis.plus(changes, lost)
        if self.situation.gripping.any() or not (changes and _refused(self.situation, seen.changes)):
            return seen
        rested = seen.plus(state_correction.settled(self.situation, twin, changes))
        return seen if _refused(self.situation, rested.changes) else rested

    def _admitted(self, hypothesis: Explanation) -> bool:
        """Whether it finds every body, and the harness takes all its changes."""
        return not (hypothesis.lost or _refused(self.situation, hypothesis.changes))

    def first_admitted(self, hypotheses: Sequence[Explanation], resting: set[str]) -> Explanation:
        """With the bodies where they are seen; the first anyway, if none is. A size that is fitted to make up for
        a slip may leave the fingers nothing to hold there."""
        refused = []
        for hypothesis in hypotheses:
            seen = self.located(hypothesis, self.doubted(hypothesis) - resting)
            if self._admitted(seen):
                return seen
            refused.append(seen)
        return refused[0]

    def attached(self, hypothesis: Explanation, resting: set[str]) -> Explanation | None:
        """With a load attached to the hand, if the twin's fingers would not keep it where it is seen."""
        situation, world = self.situation, self.latest.world
        for name in sorted(set(gripped(situation, world).values()) - set(world.attached)):
            seen = self.located(hypothesis, self.doubted(hypothesis) & {name} - resting)
            twin = acceptance.select(situation, seen.changes)[0] if seen.changes else situation.current
            if (
                self._admitted(seen)
                and name not in RevisedTwin(situation, twin, replay_latest(situation, twin)).drifts
            ):
                continue
            reason, evidence = "its shape is too rough for the pads to hold", "it hangs still in the fingers"
            change = Change(
                field=f"body.{name}.{ATTACHED}", value=1, range=(1, 1), reason=reason, evidence=evidence
            )
            seen = self.located(welded := hypothesis.plus([change]), self.doubted(welded) - resting | {name})
            if self._admitted(seen):
                return seen
        return None

    def landed(self, hypothesis: Explanation, resting: set[str]) -> Explanation | None:
        """With a body where it has come to rest, if the chunk has put it right. No parameter of its way matters then."""
        if self.situation.gripping.any() or not (self.steps and self.last and self.last.chunk.moves):
            return None
        seen = self.located(hypothesis, self.doubted(hypothesis) - resting)
        if not self._admitted(seen):
            return None
        start = start_of(self.situation, acceptance.select(self.situation, seen.changes)[0])
        goal = grounding.ground(self.situation.task, start.world.twin, self.situation).goal
        released = any(isinstance(each, Apart) for each in self.last.chunk.expect)
        return seen if holds(start, goal) or (released and holds(start, self.last.chunk.expect)) else None

    def misshapen(self, hypothesis: Explanation, resting: set[str]) -> set[str]:
        """The bodies whose parameters may explain what a hypothesis leaves."""
        twin, left = self.ranking().outcome(hypothesis)
        depths, last = parameter_revision.without_outlines(left), self.last
        # A side seen at a slant turns a camera's mounting error into more depth than the tolerance allows.
        slight = resting - self.top_levels(self._troubled(depths, RESTING_EXCESS))
        slight -= self.playing if self._troubled(depths) & self.arms else set()
        # What lies somewhere else altogether says nothing about its size either.
        elsewhere = _carried_off(self.situation, hypothesis.changes)
        missed = last and last.report and any(outcome.margin <= 0 for outcome in last.report.expectations)
        if not ((unexplained := self._suspects(depths) - slight - elsewhere) or missed):
            return set()
        # Any size will do for a body that no camera shows, even one that makes it vanish.
        # One that was touched, or that holds something, is known by that.
        known = {*twin.cavity_owners.values(), *self.top_levels(last.chunk.touches if last else ())}
        unseen = state_correction.out_of_sight(self.situation, twin, resting - known)
        return (unexplained | self.playing) - {*unseen, *hypothesis.lost, *elsewhere, *hypothesis.explains}

    def fitted(self, hypothesis: Explanation, bodies: set[str]) -> Explanation:
        situation, rng = self.situation, np.random.default_rng(len(self.situation.entries))
        twin = revision.with_parameters(situation.current, hypothesis.changes)
        changes = parameter_revision.fit_parameters(situation, twin, bodies, rng)
        return hypothesis.plus(changes, fitted=len(changes))


def _refused(situation: Situation, changes: Sequence[Change]) -> list[Change]:
    rulings = acceptance.select(situation, changes)[1].changes if changes else []
    return [change for change, ruling in zip(changes, rulings, strict=True) if not ruling.accepted]


def _carried_off(situation: Situation, changes: Sequence[Change]) -> set[str]:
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


def _steps(situation: Situation, twin: Twin) -> list[Step]:
    try:
        return [s for s in grounding.ground(situation.task, twin, situation).steps if not s.untraceable]
    except (Ungrounded, Unreadable):
        return []
