from dworld_cli.cli.operator import Confirm, Yes, attending
from dworld_cli.cli.shell import LOOP, Folder, Result, command
from dworld_cli.cli.staging import opened, staged


@command("execute", LOOP)
def execute(folder: Folder, yes: Yes = False, confirm: Confirm = "first") -> Result:
    """Gate the chunk on a fresh reading, run it, and advance the twin; exit 1 if it did not run in full."""
    from dworld_cli.stages.execute import NotExecuted, execute

    with opened(folder) as session, attending(session) as operator:
        session.consent = operator.consent(yes, confirm)
        try:
            report = execute(session)
        except NotExecuted as refusal:
            return staged(
                folder, session, lines="nothing has moved", ok=False, executed=False, reason=str(refusal)
            )
        ran = session.record.entries[-1].detail
        if said := list(filter(None, operator.sentences())):
            with session.record.writing():
                for sentence in said:
                    session.record.append("operator", detail=sentence)
        return staged(folder, session, report, ran if said else "", ok=not report.stopped, executed=True)
