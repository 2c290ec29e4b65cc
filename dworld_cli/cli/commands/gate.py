from typing import Annotated

import typer

from dworld_cli.cli.shell import LOOP, Folder, Out, Result, command
from dworld_cli.cli.staging import Round, at_decision, staged, without_opengl


@command("gate", LOOP)
def gate(
    folder: Folder,
    round_number: Round = None,
    twins: Annotated[
        int | None,
        typer.Option(min=0, max=1000, help="Sampled twins behind the confidence. Default: sampled_twins."),
    ] = None,
    corners: Annotated[
        int, typer.Option(min=0, max=4096, help="The most corners of the belief at which to check margins.")
    ] = 2,
    out: Out = None,
) -> Result:
    """Simulate the decision's chunk in the revised twin; exit 1 if it is refused."""
    without_opengl()
    from dworld_cli.stages.gate import gate

    with at_decision(folder, out, round_number) as session:
        verdict = gate(session, twins, corners)
        return staged(folder, session, verdict, ok=verdict.passed)
