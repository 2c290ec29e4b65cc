"""Asynchronous inference: asking a policy for its next chunk while the one before runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dworld_cli.agents.policy.chunks import goal_holds, joint_actions
from dworld_cli.agents.policy.client import PolicyClient
from dworld_cli.checks.gate.splicing import RUN_IN_TICKS, Course
from dworld_cli.checks.gate.verdict import GateTrial, gate
from dworld_cli.formats.arrays import Array
from dworld_cli.formats.records.predicates import Predicate


@dataclass(frozen=True, eq=False)
class Lookahead:
    """For one course."""

    policy: PolicyClient
    goal: Sequence[Predicate]
    chunks: int
    """How many the course may have."""
    frame: int
    """How many of the policy's actions ran before it."""

    def due(self, course: Course) -> int | None:
        """The tick at which to look and ask; None if the robot is to come to rest."""
        tick = int(course.ends[-1 - self._overlap(course)])
        if course.chunks >= self.chunks or tick > course.junction - RUN_IN_TICKS:
            return None
        start = course.trial.start
        return None if goal_holds(start.world, course.qpos[-1], self.goal, start.settings) else tick

    def ask(self, course: Course, tick: int, images: Mapping[str, Array], joints: Array) -> GateTrial | None:
        """The answer to what was seen at `due(course)`, gated. None if the course outlasts all of it."""
        start, overlap = course.start_at(tick), self._overlap(course)
        frame = self.frame + len(course.stream.ends) - overlap
        if not len(targets := self.policy.targets(images, joints, start.task, frame)[overlap:]):
            return None
        actions = joint_actions(start.robot, start.targets, targets, self.policy.options.fps, start.settings)
        return gate(start, course.trial.chunk.replace(actions=actions), self.goal)

    def _overlap(self, course: Course) -> int:
        return self.policy.options.overlap(len(course.trial.chunk.actions))
