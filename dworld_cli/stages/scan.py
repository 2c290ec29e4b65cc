"""Scan: which values of each parameter the measurements still allow."""

from collections.abc import Sequence

from dworld_cli.checks import scan as sets
from dworld_cli.formats.reports import Scan
from dworld_cli.stages.session import Session


def scan(session: Session, names: Sequence[str] = ()) -> Scan:
    with session.record.writing():
        report = sets.scan(session.situation, names)
        informed = sum(interval.informative for interval in report.parameters.values())
        detail = f"the measurements constrain {informed} of {len(report.parameters)} parameters"
        session.record.append("scan", detail=detail, scan=report)
    return report
