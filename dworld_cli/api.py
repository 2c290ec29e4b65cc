"""The public Python API: the stages behind the commands, and the documents that they exchange."""

from dworld_cli.agents.policy.client import RemotePolicy
from dworld_cli.checks.review import review
from dworld_cli.checks.situation import Situation
from dworld_cli.episode import run_episode
from dworld_cli.formats.errors import BadInput, DworldError, OutsideFailure, Refused
from dworld_cli.formats.policy import PolicyOptions, PolicySetup
from dworld_cli.formats.records import predicates
from dworld_cli.formats.records.decision import Action, Change, Chunk, Completion, Decision, Target
from dworld_cli.formats.records.twin import Twin
from dworld_cli.formats.settings import Settings
from dworld_cli.robot.control.consent import Consent
from dworld_cli.stages.execute import execute
from dworld_cli.stages.gate import gate
from dworld_cli.stages.observe import observe
from dworld_cli.stages.plan import plan
from dworld_cli.stages.revise import revise
from dworld_cli.stages.scan import scan, scan_jointly
from dworld_cli.stages.sense import check, sense
from dworld_cli.stages.session import Session
from dworld_cli.stages.start import Options, start
from dworld_cli.stages.summary import summarise

__all__ = [
    "Action", "BadInput", "Change", "Chunk", "Completion", "Consent", "Decision", "DworldError", "Options",
    "OutsideFailure", "PolicyOptions", "PolicySetup", "Refused", "RemotePolicy",
    "Session", "Settings", "Situation", "Target", "Twin", "check", "execute",
    "gate", "observe", "plan", "predicates", "review", "revise", "run_episode", "scan", "scan_jointly", "sense",
    "start", "summarise",
]  # fmt: skip
