"""An MCP server through which a user's own coding agent takes the agents' roles.

The episode's ordinary loop runs in a thread, and waits whenever it would ask a model. The client's tool
calls are the model's replies, so the gate and the acceptance test decide as they always do.
"""

import base64
import contextlib
import json
import os
import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from dworld_cli import __version__
from dworld_cli.agents.llm import prompts
from dworld_cli.agents.llm.agent import Agent
from dworld_cli.agents.llm.backends.external import External
from dworld_cli.agents.llm.background import in_background
from dworld_cli.agents.llm.prompts import paging
from dworld_cli.agents.llm.tools import catalogue
from dworld_cli.agents.llm.tools.definition import Output, tool
from dworld_cli.episode import run_episode
from dworld_cli.formats.document import Model, validated
from dworld_cli.formats.errors import BadInput, DworldError, unknown
from dworld_cli.formats.records.journal import Entry
from dworld_cli.stages.session import Session
from dworld_cli.stages.summary import summarise

PATIENCE_S = 45.0
"""Many clients give up on a call after a minute."""

Opener = Callable[[str, Agent], Session]
"""From the client's task and the agent that stands for the client, to a started or resumed episode."""


class _Run:
    """One episode, in its own thread."""

    def __init__(self, host: "Host", task: str) -> None:
        self.external, self.stop = External(), ""
        self.ended: Future[None] = in_background(lambda: self._run(host, task))

    def _run(self, host: "Host", task: str) -> None:
        try:
            with host.opener(task, Agent(self.external)) as session:
                session.stop_reason = lambda: self.stop
                run_episode(session, host.report, resume=host.resume)
            ending = Output(f"The episode has ended: {json.dumps(summarise(session.record))}")
        except Exception as error:
            # The client is waiting, and has to hear even of a fault in dworld.
            cause = str(error) if isinstance(error, DworldError) else repr(error)
            ending = Output(f"Error: {cause}. No episode is running now.", failed=True)
        text = f"{self.external.news(None).text}\n\n{ending.text}".strip()
        self.external.turns.put(Output(text, result=True, failed=ending.failed))

    def halt(self, reason: str) -> None:
        self.stop = reason
        self.external.calls.put(None)


class Host:
    def __init__(self, opener: Opener, report: Callable[[int, Entry], None], resume: bool) -> None:
        self.opener, self.report, self.resume = opener, report, resume
        self.run: _Run | None = None
        self.last = Output("No episode is running; call `start`.")
        self.owed = False
        """Whether the last call's result is still to come."""
        self.rest = ""
        """What did not fit into the last reply."""
        self._one_at_a_time = threading.Lock()

    def call(self, name: str, arguments: dict[str, Any]) -> Output:
        if name == stop.name and (run := self.run):
            # Ahead of the lock, which a call holds while the robot moves.
            run.halt("the external agent stopped the episode")
        with self._one_at_a_time:
            output = self._answer(name, arguments)
            text, self.rest = paging.first_page(output.text)
            return replace(output, text=text)

    def _answer(self, name: str, arguments: dict[str, Any]) -> Output:
        try:
            if name not in TOOLS:
                raise unknown("tool", name, TOOLS)
            if TOOLS[name] in catalogue.EXTERNAL:
                return self._pass_on(name, arguments)
            return TOOLS[name].run(self, validated(TOOLS[name].arguments, json.dumps(arguments), name))
        except BadInput as error:
            return Output(f"Error: {error}", failed=True)

    def _pass_on(self, name: str, arguments: dict[str, Any]) -> Output:
        if self.run is None:
            raise BadInput("no episode is running; call `start`")
        if self.owed:
            raise BadInput("the last call is still at work; call `wait`")
        self.run.external.calls.put((name, arguments))
        return self.next_turn()

    def next_turn(self) -> Output:
        assert self.run
        self.owed = True
        try:
            self.last = self.run.external.turns.get(timeout=PATIENCE_S)
        except queue.Empty:
            return Output("Still at work; call `wait`.")
        self.run, self.owed = None if self.last.result else self.run, False
        return self.last

    def close(self) -> None:
        """Stop the robot and let the record be finished."""
        if run := self.run:
            run.halt("the MCP client went away")
            with contextlib.suppress(TimeoutError):
                run.ended.result(PATIENCE_S)


class Start(Model):
    """Start an episode, or resume the one that the user named. Returns your instructions and first job."""

    task: str = ""
    """What the robot should do, in words. Leave it out if the user gave it to the server."""


@tool(Start)
def start(host: Host, arguments: Start) -> Output:
    if host.run:
        raise BadInput("an episode is running; finish it or call `stop`")
    host.run = _Run(host, arguments.task)
    return host.next_turn()


class Wait(Model):
    """Get the result of a call that was still at work, the rest of a long one, or the last one again."""


@tool(Wait)
def wait(host: Host, arguments: Wait) -> Output:
    return host.next_turn() if host.owed else Output(host.rest) if host.rest else host.last


class Recall(Model):
    """Read your instructions for the current job, or its brief, again. Nothing changes."""

    section: str = ""
    """A heading, or "job" for the whole brief with its images. Without one: the start, and the other headings."""


@tool(Recall)
def instructions(host: Host, arguments: Recall) -> Output:
    if host.run is None:
        raise BadInput("no episode is running; call `start`")
    return host.run.external.recall(arguments.section)


class Stop(Model):
    """Stop the robot and end the episode."""


@tool(Stop)
def stop(host: Host, arguments: Stop) -> Output:
    while host.run:
        host.run.halt("the external agent stopped the episode")
        host.next_turn()
    return host.last


TOOLS = {each.name: each for each in (start, instructions, *catalogue.EXTERNAL, wait, stop)}


def _server(host: Host) -> Server:
    async def list_tools(context: object, parameters: object) -> types.ListToolsResult:
        schemas = [each.schema() for each in TOOLS.values()]
        listed = [
            types.Tool(name=s["name"], description=s["description"], input_schema=s["parameters"])
            for s in schemas
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        output = await anyio.to_thread.run_sync(
            host.call, call.name, call.arguments or {}, abandon_on_cancel=True
        )
        content: list[Any] = [types.TextContent(text=output.text)]
        content += [
            types.ImageContent(data=base64.b64encode(image).decode(), mime_type="image/jpeg")
            for image in output.images
        ]
        return types.CallToolResult(content=content, is_error=output.failed)

    return Server(
        "dworld",
        version=__version__,
        instructions=prompts.render("external"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def serve(host: Host) -> None:
    """Serve one client on standard input and output, until it goes away."""

    async def run() -> None:
        server = _server(host)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    def terminate(number: int, frame: object) -> None:
        host.close()
        os._exit(128 + number)  # The thread that reads standard input cannot be ended.

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, terminate)
    try:
        anyio.run(run)
    finally:
        host.close()
