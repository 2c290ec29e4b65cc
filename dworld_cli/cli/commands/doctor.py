from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dworld_cli.cli.operator import Operator, Yes
from dworld_cli.cli.shell import ROBOT, Result, RobotModel, command
from dworld_cli.cli.starting import chosen_model
from dworld_cli.formats.errors import BadInput, OutsideFailure

if TYPE_CHECKING:
    from dworld_cli.robot.conformance import ConformanceResult


@command("doctor", ROBOT)
def doctor(
    robot: Annotated[
        str | None,
        typer.Option(metavar="NAME|PROFILE|URL", help="Check this robot too; a name is simulated."),
    ] = None,
    robot_model: RobotModel = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Send this model one small request. Default: $DWORLD_MODEL."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write the robot with its measured tolerance.")
    ] = None,
    yes: Yes = False,
) -> Result:
    """Check rendering, the sandbox, the model and the robot, and say how to fix each; exit 1 if any fails."""
    from dworld_cli.robot.conformance import ConformanceResult
    from dworld_cli.workflows.doctor import installation

    if (out or robot_model) and not robot:
        raise BadInput("--out and --robot-model need --robot")
    if out and (out.exists() or out.suffix.lower() != ".json"):
        raise BadInput(f"--out: {out} must be a new file that ends in .json")
    findings, written = list(installation.check(chosen_model(model))), None
    if robot:
        from dworld_cli.workflows.doctor.robot import Examination

        operator = Operator()
        examination = Examination(robot, robot_model, operator.consent(yes), lambda: operator.stop)
        with operator.signals():
            try:
                findings.extend(examination.findings())
            except OutsideFailure as error:
                fix = "start the server, or put right what its driver reports"
                findings.append(ConformanceResult("robot", False, str(error), fix))
        if out and examination.measured:
            examination.measured.save(written := out)
    else:
        findings.append(ConformanceResult("robot", None, "name one with --robot"))
    ok = all(finding.ok is not False for finding in findings)
    lines = [
        *map(_line, findings),
        *([f"wrote {out}" if written else f"{out} was not written"] if out else []),
    ]
    fields = {"ok": ok, "checks": [asdict(finding) for finding in findings], "robot": written}
    return Result(fields, "\n".join(lines), ok)


def _line(finding: "ConformanceResult") -> str:
    verdict = {True: "ok", False: "FAILED", None: "skipped"}[finding.ok]
    line = f"{verdict:<8}{finding.check}" + (f": {finding.detail}" if finding.detail else "")
    return line + (f"\n{'':<8}fix: {finding.fix}" if finding.fix else "")
