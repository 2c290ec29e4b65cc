"""Scan: which values of the parameters the measurements still allow."""

from collections import Counter
from collections.abc import Callable, Sequence

from dworld_cli.checks import belief
from dworld_cli.checks.identification import scan as sets
from dworld_cli.formats.records.outcomes import StageOutcome
from dworld_cli.formats.records.reports import JointScan, Scan
from dworld_cli.stages.session import Session


def scan(
    session: Session,
    names: Sequence[str] = (),
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> Scan:
    """One parameter at a time (Eq. 3)."""
    with session.record.writing():
        report = sets.scan(session.situation, names, advance)
        informed = sum(interval.informative for interval in report.parameters.values())
        detail = f"the measurements constrain {informed} of {len(report.parameters)} parameters"
        session.record.append("scan", detail=detail, scan=report)
    return report


def scan_jointly(session: Session, names: Sequence[str] = (), tries: int = belief.TRIES) -> JointScan:
    """All at once (Eq. 6)."""
    with session.record.writing():
        report = belief.scan(session.situation, names, tries)
        session.record.append("scan", StageOutcome(report.outcome), _summary(report), joint=report)
    return report


def _summary(report: JointScan) -> str:
    if report.outcome == "reconstruct":
        return (
            "no twin of this structure agrees with the measurements, even with wider ranges, so it needs a "
            f"reconstruction (`dworld sense`); in the closest, {'; '.join(report.unexplained)}"
        )
    verdicts = Counter(marginal.verdict for marginal in report.parameters.values())
    wider = ", but only with wider ranges" if report.outcome == "widened" else ""
    counts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items()))
    aside = "".join(f"; {label!r} is set aside, as a body was elsewhere" for label in report.set_aside)
    return (
        f"{len(report.twins)} sampled twins agree with the measurements{wider}; parameters: {counts}{aside}"
    )
