from dworld_cli.cli.shell import LOOP, Folder, Out, Result, command
from dworld_cli.cli.staging import Round, at_decision, staged, without_opengl


@command("revise", LOOP)
def revise(folder: Folder, round_number: Round = None, out: Out = None) -> Result:
    """Accept or refuse the decision's revisions by replay (Eq. 2). A refusal does not refuse the plan."""
    without_opengl()
    from dworld_cli.stages.revise import revise

    with at_decision(folder, out, round_number) as session:
        return staged(folder, session, revise(session))
