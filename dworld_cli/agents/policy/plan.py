"""A learned policy as Plan. Its chunks go through the same stages as any other, and Plan does what it leaves."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dworld_cli.agents.policy.chunks import goal_holds, implied_contacts, joint_actions
from dworld_cli.agents.policy.client import PolicyClient
from dworld_cli.agents.policy.lookahead import Lookahead
from dworld_cli.agents.roles import Plan
from dworld_cli.checks.review import review
from dworld_cli.checks.situation import Situation
from dworld_cli.formats.errors import Ungrounded
from dworld_cli.formats.policy import PolicySetup
from dworld_cli.formats.records.decision import Aim, Chunk, Decision, PolicyEnd, Purpose
from dworld_cli.formats.records.journal import Entry
from dworld_cli.formats.records.outcomes import StageOutcome
from dworld_cli.robot.model import Robot
from dworld_cli.toolkit.language.grounding import ground
from dworld_cli.twin.world import World

HOMING_STEP_RAD, HOMING_FPS = 0.04, 25
MOST_REFUSALS = 2
"""In a row: the policy is asked once more, and then Plan takes over."""
ENDS = {
    PolicyEnd.REACHED: "the policy has reached the goal in the twin",
    PolicyEnd.REFUSED: f"the gate refused the policy {MOST_REFUSALS} times in a row",
    PolicyEnd.STOPPED: "the monitor stopped the policy",
    PolicyEnd.SPENT: "the policy has had all its chunks",
}


class PolicyPlan:
    """Whose turn it is follows from the journal, so an episode can be resumed or run stage by stage."""

    def __init__(self, setup: PolicySetup, robot: Robot, planner: Plan) -> None:
        self._policy, self._planner = PolicyClient(setup, robot), planner

    def decide(self, situation: Situation) -> Decision:
        earlier = _decisions(situation, situation.entries)
        begun = any(map(_is_policys, earlier))
        if begun and not _is_policys(earlier[-1]):
            return self._planner.decide(situation)
        standing = next(filter(_is_policys, _decisions(situation, situation.since("sense"))), None)
        if begun and (why := self._why_over(situation, standing)):
            decision = self._planner.decide(situation)
            return decision.replace(
                policy_end=why, notes="; ".join(filter(None, [ENDS[why], decision.notes]))
            )

        # Plan reads the task, looks where Sense asks, and keeps the twin in step with what the cameras see.
        advice = Decision(chunk=None)
        if standing is None or any(ran.report and ran.report.discrepancies for ran in situation.chunks[-1:]):
            advice = self._planner.decide(situation)
        if standing is None:
            if not begun and _is_first_look(advice):
                return advice.replace(later=[])
            try:
                goal = advice.goal or ground(situation.task, situation.current, situation).goal
            except Ungrounded:
                return advice
            declared = implied_contacts(World(situation.current), goal)
            standing = Decision(chunk=declared, goal=goal, reading=advice.reading)
        assert standing.chunk
        decision = standing.replace(revisions=advice.revisions)
        if not begun:
            if homing := _homing(situation, decision, earlier):
                return homing
            self._policy.reset()
        images = {view.name: view.rgb for view in situation.observation.views if view.image}
        targets = self._policy.targets(images, situation.joints, situation.task, _played(situation)[1])
        robot, fps = situation.machine, self._policy.options.fps
        actions = joint_actions(robot, situation.targets, targets, fps, situation.settings)
        return decision.replace(chunk=standing.chunk.replace(actions=actions))

    def lookahead(self, situation: Situation, decision: Decision) -> Lookahead | None:
        """None for a decision of Plan's."""
        chunks, frames = _played(situation)
        left = self._policy.options.chunks - chunks
        return Lookahead(self._policy, decision.goal, left, frames) if _is_policys(decision) else None

    def _why_over(self, situation: Situation, standing: Decision | None) -> PolicyEnd | None:
        if len(situation.refusals) >= MOST_REFUSALS:
            return PolicyEnd.REFUSED
        if any(
            ran.motion.stopped and (ran.motion.alerts or ran.motion.retreat.size)
            for ran in situation.history[-1:]
        ):
            return PolicyEnd.STOPPED
        if standing:
            world = World(situation.current, situation.machine)
            if goal_holds(world, world.qpos(joints=situation.joints), standing.goal, situation.settings):
                return PolicyEnd.REACHED
        return PolicyEnd.SPENT if _played(situation)[0] >= self._policy.options.chunks else None


def _played(situation: Situation) -> tuple[int, int]:
    """How many of the policy's chunks and actions have run."""
    own = [ran for ran in situation.history if ran.chunk.has_aim(Aim.POLICY)]
    return sum(1 + ran.spliced for ran in own), sum(len(ran.motion.ends) for ran in own)


def _decisions(situation: Situation, entries: Sequence[Entry]) -> list[Decision]:
    return [
        situation.record.read(entry.files["decision"], Decision) for entry in entries if entry.stage == "plan"
    ]


def _is_policys(decision: Decision) -> bool:
    return bool(decision.chunk and decision.chunk.has_aim(Aim.POLICY))


def _is_first_look(decision: Decision) -> bool:
    """At the way ahead, or where Sense asked. Plan gives a reason for any other, and the policy may do without that."""
    chunk = decision.chunk
    return bool(chunk and chunk.only_looks and not decision.notes and (chunk.surveys or not decision.goal))


def _homing(situation: Situation, decision: Decision, earlier: list[Decision]) -> Decision | None:
    """Back to where demonstrations start, if the straight way there passes the gate."""
    robot, start = situation.machine, situation.targets
    steps = math.floor(np.abs(robot.home - start).max() / HOMING_STEP_RAD)
    if (
        not steps
        or situation.gripping.any()
        or any(d.chunk and d.chunk.has_aim(Aim.HOME) for d in earlier[-1:])
    ):
        return None
    way = np.linspace(start, robot.home, steps + 2)[1:]
    chunk = Chunk(
        label="home",
        purpose=Purpose(aim=Aim.HOME),
        actions=joint_actions(robot, start, way, HOMING_FPS, situation.settings),
    )
    homing = decision.replace(chunk=chunk)
    return homing if review(situation, homing)[1].verdict.passed else None


def policy_account(situation: Situation) -> dict[str, Any]:
    """Who did what, so that Plan's work is not taken for the policy's."""
    decisions, chunks = _decisions(situation, situation.entries), [ran.chunk for ran in situation.history]
    refused = [
        index for index, entry in enumerate(situation.entries) if entry.outcome == StageOutcome.REFUSED
    ]
    why = next((decision.policy_end for decision in decisions if decision.policy_end), None)
    return {
        "chunks": _played(situation)[0],
        "pauses": max(0, sum(chunk.has_aim(Aim.POLICY) for chunk in chunks) - 1),
        "refused": sum(
            _is_policys(_decisions(situation, situation.entries[:index])[-1]) for index in refused
        ),
        "reached_goal": why is PolicyEnd.REACHED,
        "handed_over": ENDS[why] if why else "",
        "plan_chunks": sum(not (chunk.has_aim(Aim.POLICY) or chunk.only_looks) for chunk in chunks),
    }
