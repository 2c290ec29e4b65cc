"""Revise: select the decision's revisions by Eq. 2. The candidate takes effect only with an executed chunk."""

from dworld_cli.checks import acceptance
from dworld_cli.formats.records.reports import Acceptance, Ruling, amount
from dworld_cli.formats.records.twin import Pose
from dworld_cli.stages.plan import pending
from dworld_cli.stages.session import Session


def revise(session: Session) -> Acceptance:
    """Record which of the pending decision's revisions the measurements admit."""
    with session.record.writing():
        situation = session.situation
        candidate, report = acceptance.select(situation, pending(situation).revisions)
        report = report.replace(inputs=situation.hashes("twin", "observation", "decision"))
        session.record.append("revise", detail=summary(report), candidate=candidate, acceptance=report)
    return report


def summary(report: Acceptance) -> str:
    before, after = report.before, report.after
    largest = report.most_changed(0.2)[:3]
    effects = [
        f"{name} {amount(name, before[name].value)} -> {amount(name, after[name].value)}" for name in largest
    ]
    return "; ".join([*map(_ruling, report.changes), *effects]) or "no revisions"


def quantity(value: float | Pose) -> str:
    return f"({', '.join(f'{x:.3f}' for x in value.pos)})" if isinstance(value, Pose) else f"{value:.4g}"


def _ruling(ruling: Ruling) -> str:
    old, new = quantity(ruling.old), quantity(ruling.new)
    return f"{ruling.field} {old} -> {new} {'accepted' if ruling.accepted else f'refused ({ruling.objections[0]})'}"
