"""An episode in figures, from its journal."""

from typing import Any

from dworld_cli.agents.llm.transcript import usage
from dworld_cli.formats.records.journal import OFFLINE, Entry, Record
from dworld_cli.formats.records.motion import Contact, Motion
from dworld_cli.formats.records.progress import progress
from dworld_cli.formats.records.reports import Acceptance

_SHARES = {"plan": "plan_s", "splice": "act_s", "execute": "act_s", "sense": "sense_s", "check": "sense_s"}


def share_of(entry: Entry) -> str:
    """The term of Eq. 5 that an entry's time counts towards."""
    return _SHARES.get(entry.stage, "harness_s")


def contacts(record: Record) -> list[Contact]:
    """Every one that the twin did not predict, oldest first."""
    motions = (
        record.read(entry.files["motion"], Motion) for entry in record.entries if "motion" in entry.files
    )
    return [motion.contact for motion in motions if motion.contact]


def summarise(record: Record) -> dict[str, Any]:
    """The figures of `episode --json`."""
    state = progress(record.setup, record.entries)
    applied, selected = 0, 0
    time = dict.fromkeys(("plan_s", "act_s", "sense_s", "harness_s"), 0.0)
    for entry in record.entries:
        # Revisions take effect only with an executed chunk.
        if entry.stage == "plan":
            selected = 0
        elif entry.stage == "revise":
            selected = sum(
                change.accepted for change in record.read(entry.files["acceptance"], Acceptance).changes
            )
        elif "execution" in entry.files:
            applied += selected
        if entry.stage not in OFFLINE:
            time[share_of(entry)] += entry.seconds
    return {
        "status": state.status,
        "reason": state.reason,
        "record": str(record.folder),
        "next": state.next,
        "rounds": state.rounds,
        "chunks": state.chunks,
        "planning_calls": sum(entry.calls_plan for entry in record.entries),
        "revisions_accepted": applied,
        "reconstructions": state.reconstructions,
        "contacts": [each.model_dump(mode="json") | {"text": str(each)} for each in contacts(record)],
        "motion_s": round(sum(entry.motion_s for entry in record.entries), 2),
        "time": {share: round(seconds, 2) for share, seconds in time.items()},
        "usage": dict(usage(record.folder)),
        **_policys_share(record),
    }


def _policys_share(record: Record) -> dict[str, Any]:
    if record.setup.policy is None:
        return {}
    from dworld_cli.agents.policy.plan import policy_account
    from dworld_cli.checks.situation import Situation

    return {"policy": policy_account(Situation(record))}
