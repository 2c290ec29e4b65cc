from dworld_cli.cli.shell import LOOP, Folder, Out, Result, command
from dworld_cli.cli.staging import Round, at_decision, staged


@command("gate", LOOP)
def gate(folder: Folder, round_number: Round = None, out: Out = None) -> Result:
    """Simulate the decision's chunk in the revised twin; exit 1 if it is refused."""
    from dworld_cli.stages.gate import gate

    with at_decision(folder, out, round_number) as session:
        verdict = gate(session)
        return staged(folder, session, verdict, ok=verdict.passed)
