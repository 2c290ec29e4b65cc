"""Observe: read every camera and the joints."""

from dworld_cli.checks.gate import freshness
from dworld_cli.formats.observation import Observation
from dworld_cli.formats.records.outcomes import StageOutcome
from dworld_cli.robot import cameras
from dworld_cli.stages.session import Session


def summary(observation: Observation) -> str:
    return f"observed with {', '.join(view.name for view in observation.views)}"


def observe(session: Session) -> Observation:
    """Record every camera and the joints, and whether they show a change."""
    with session.record.writing():
        situation = session.situation
        before, robot = situation.observation, situation.machine
        observation = cameras.observe(session.link, robot, before)
        changes = freshness.changes(before, observation, robot, situation.settings)
        detail = "; ".join(changes) or summary(observation)
        outcome = StageOutcome.CHANGED if changes else StageOutcome.NONE
        session.record.append("observe", outcome, detail, observation=observation)
    return observation
