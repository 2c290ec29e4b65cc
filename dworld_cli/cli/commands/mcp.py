from pathlib import Path
from typing import Annotated, Any

import typer

from dworld_cli.cli.narration import Narrator
from dworld_cli.cli.operator import Yes
from dworld_cli.cli.shell import ROBOT, Result, command
from dworld_cli.cli.starting import Given, NewRecord, options_from, refuse_options, with_starting_options
from dworld_cli.formats.errors import BadInput


@command("mcp", ROBOT)
@with_starting_options
def mcp(
    given: Given,
    out: NewRecord = None,
    resume: Annotated[Path | None, typer.Option(metavar="DIR", help="Carry on with this record.")] = None,
    yes: Yes = False,
) -> Result:
    """Serve the agents' tools over MCP, so that your own coding agent is Sense and Plan with no API key.

    It speaks on standard input and output. The agent gives the task, unless --task does.
    """
    from dworld_cli.agents.llm.agent import Agent
    from dworld_cli.agents.llm.backends.external import EXTERNAL
    from dworld_cli.agents.llm.sandbox.run import require_sandbox
    from dworld_cli.formats.records.journal import Record, require_unused
    from dworld_cli.formats.storage.folders import named_or_numbered
    from dworld_cli.mcp_server import Host, serve
    from dworld_cli.robot.control.consent import Consent
    from dworld_cli.stages.session import Session
    from dworld_cli.stages.start import start

    def roles(agent: Agent, named: object) -> dict[str, Any]:
        return {role: agent for role in ("sense", "plan") if getattr(named, role) == EXTERNAL}

    def opener(task: str, agent: Agent) -> Session:
        if resume:
            session = Session(resume, **roles(agent, Record(resume).setup))
            session.consent = consent
            return session
        if not (task := given.get("task", task)).strip():
            raise BadInput("`start` needs the task")
        options = options_from(external | given | {"task": task})
        with named_or_numbered(out, "ep") as folder:
            return start(folder, options, consent=consent, **roles(agent, options))

    consent = Consent(given=yes)  # Standard input is the client's, so there is nobody to ask.
    external = {"sense": EXTERNAL, "plan": EXTERNAL}
    # Refuse now what can be refused, while the user is there to read it.
    if resume:
        refuse_options(given, resume, out)
    elif out:
        require_unused(out)
    named = Record(resume).setup if resume else options_from(external | given | {"task": ""})
    if "model" in given or EXTERNAL not in (named.sense, named.plan):
        raise BadInput(
            "that leaves the MCP client no role; use `dworld episode`, or give only one of --sense and --plan"
        )
    require_sandbox()
    serve(Host(opener, Narrator(), resume is not None))
    return Result({}, "")
