"""The one agent loop: ask, run the tools that were called, and go on until a job's result is submitted."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dworld_cli.agents.llm import prompts
from dworld_cli.agents.llm.agent_context import AgentContext
from dworld_cli.agents.llm.backends.model_backend import ContextFull, ConversationRefused
from dworld_cli.agents.llm.backends.retrying import ask
from dworld_cli.agents.llm.prompts.deduplication import without_repeats, without_seen_images
from dworld_cli.agents.llm.tools.definition import Output, Tool
from dworld_cli.agents.llm.transcript import Conversation, Ending, Message
from dworld_cli.formats.document import validated
from dworld_cli.formats.errors import BadInput, DworldError, OutsideFailure, Stopped, unknown
from dworld_cli.formats.records.outcomes import Status

FRUITLESS_REPLIES = 4
"""Replies in a row without one well-formed tool call, after which the model is given up on."""
CALLS_A_REPLY = 8
FRESH_STARTS = 2
"""In one job, after refusals by the provider or the model."""


@dataclass(frozen=True)
class Job:
    name: str
    brief: Output
    submit: Tool
    """The tool that ends it."""
    most_requests: int | None = None
    """If fewer than the setting `max_requests` are to do."""


def work(context: AgentContext, system: list[str], tools: Sequence[Tool], job: Job) -> Any:
    """Carry the agent's conversation on with `job`, and return what it submits."""
    for folder in context.name, "transcripts/images":
        context.place(folder)
    conversation = Conversation(context.folder, context.name)
    opening = [Message(role="system", text=text) for text in system]
    images = [conversation.store(image) for image in job.brief.images]
    brief = Message(role="user", text=job.brief.text, images=images, job=job.name)
    schemas = [{"type": "function", "function": tool.schema()} for tool in tools]
    # A brief that had no reply is out of date.
    while conversation.messages and conversation.messages[-1].job:
        conversation.messages.pop()
    conversation.add(*(_unanswered(conversation) if conversation.messages else opening))
    conversation.add(_shortened(context, conversation, brief))
    requests, refusals, problems = 0, 0, list[str]()
    untried = False
    """Whether a refused conversation has just given way to a fresh one."""
    most = min(context.settings.max_requests, job.most_requests or context.settings.max_requests)
    while requests < most or not context.backend.capped:
        requests += 1
        if context.backend.full(conversation):
            conversation.start_afresh(*opening, _hand_off(context, conversation, schemas), brief)
        try:
            reply = ask(context, conversation, schemas)
        except ConversationRefused as error:
            too_long = isinstance(error, ContextFull)
            refusals += not too_long
            if conversation.replies and refusals <= FRESH_STARTS:
                conversation.start_afresh(*opening, _resume(context, conversation, ""), brief)
                untried = not too_long
                continue
            if untried:
                # The history was not the cause, and is worth keeping.
                conversation.go_back()
            cause = f"{context.name}: the model's context cannot hold the opening prompt: " * too_long
            raise OutsideFailure(f"{cause}{error}") from None
        untried = False
        if reply.ending is Ending.REFUSED:
            refusals += 1
            if refusals > FRESH_STARTS:
                said = f": {reply.text[:200]!r}" if reply.text else ""
                raise Stopped(
                    Status.MODEL_FAILED, f"{context.name}: the model or its provider's filter refused{said}"
                )
            # With a refusal in its history, a model goes on refusing.
            conversation.start_afresh(*opening, _resume(context, conversation, ""), brief)
            continue
        result, problem = _act(context, conversation, tools, job, reply)
        if result is not None:
            return result
        problems = [*problems, problem] if problem else []
        if len(problems) >= FRUITLESS_REPLIES and context.backend.capped:
            raise Stopped(Status.MODEL_FAILED, f"{context.name}: {len(problems)} replies in a row {problem}")
    raise Stopped(
        Status.REQUEST_CAP, f"{context.name} submitted nothing in {requests} requests (the cap max_requests)"
    )


def _news(context: AgentContext, conversation: Conversation, text: str) -> str:
    # An external agent reads both conversations, and none from before a resume: its backend shortens.
    if not context.backend.capped:
        return text
    return without_repeats(text, (old.text for old in conversation.messages if old.role != "assistant"))


def _shortened(context: AgentContext, conversation: Conversation, brief: Message) -> Message:
    seen = {name for old in conversation.messages for name in old.images} if context.backend.capped else ()
    return without_seen_images(brief.replace(text=_news(context, conversation, brief.text)), seen)


def _act(
    context: AgentContext, conversation: Conversation, tools: Sequence[Tool], job: Job, reply: Message
) -> tuple[Any, str]:
    """Answer each call in order. Returns the job's result, if any, and what made the reply useless."""
    if reply.ending is Ending.CUT_OFF:
        # Half of a call's arguments may be valid, and mean something else.
        notice = "Your reply was cut off at its length limit, and nothing in it was run. Send less at a time."
        answers = [Message(role="tool", text=notice, answers=call["id"]) for call in reply.calls]
        conversation.add(*answers or [Message(role="user", text=notice)])
        return None, "were cut off at the model's limit on its output or its context"
    if not reply.calls:
        conversation.add(Message(role="user", text=prompts.render("nudge", submit=job.submit.name)))
        return None, f"were prose with no tool call; the last: {reply.text[:200]!r}"
    result, failed, malformed = None, False, []
    for number, call in enumerate(reply.calls):
        started = time.time()
        try:
            tool, arguments = _parse(call, tools)
        except BadInput as error:
            malformed.append(str(error))
            output, failed = Output(f"Error: {error}"), True
        else:
            if result is not None or number >= CALLS_A_REPLY:
                output = Output(f"Not run: it follows a submission, or the first {CALLS_A_REPLY} calls.")
            elif tool is job.submit and failed:
                # Otherwise a script that crashed would get last round's file submitted.
                output = Output("Not submitted: an earlier call of this reply failed.")
            else:
                output = _run(context, tool, arguments, job)
                result, failed = output.result, failed or output.failed
        images = [conversation.store(image) for image in output.images]
        text, span = _news(context, conversation, output.text), (started, time.time())
        conversation.add(
            Message(role="tool", text=text, images=images, answers=call["id"], span=span, entry=reply.entry)
        )
    useless = len(malformed) == len(reply.calls)
    return result, f"held only malformed tool calls; the last: {malformed[-1][:300]}" if useless else ""


def _parse(call: dict[str, Any], tools: Sequence[Tool]) -> tuple[Tool, Any]:
    by_name, function = {tool.name: tool for tool in tools}, call.get("function", {})
    if (name := function.get("name", "")) not in by_name:
        raise unknown("tool", name, by_name)
    tool = by_name[name]
    try:
        return tool, validated(tool.arguments, function.get("arguments") or "{}", name)
    except BadInput as error:
        raise BadInput(f"{error}. Its arguments: {', '.join(tool.arguments.model_fields)}") from error


def _run(context: AgentContext, tool: Tool, arguments: Any, job: Job) -> Output:
    context.seconds_left()
    try:
        if tool.name.startswith("submit") and tool is not job.submit:
            raise BadInput(f"this job ends with {job.submit.name}")
        return tool.run(context, arguments)
    except (Stopped, OutsideFailure):
        raise
    except Exception as error:
        # A model can write a twin that breaks MuJoCo or a check in ways that no validation foresees.
        return Output(f"Error: {error if isinstance(error, DworldError) else repr(error)}", failed=True)


def _unanswered(conversation: Conversation) -> list[Message]:
    """Providers refuse a tool call with no answer, as a cap or a kill leaves behind."""
    waiting: list[str] = []
    for message in conversation.messages:
        if message.role == "assistant":
            waiting = [call["id"] for call in message.calls]
        elif message.answers in waiting:
            waiting.remove(message.answers)
    return [Message(role="tool", text="Interrupted.", answers=call) for call in waiting]


def _hand_off(context: AgentContext, conversation: Conversation, schemas: list[dict[str, Any]]) -> Message:
    """Have the agent sum up a full conversation, and return what opens the next one."""
    conversation.add(Message(role="user", text=prompts.render("hand_off"), job="hand-off"))
    try:
        summary = ask(context, conversation, schemas).text
    except ConversationRefused:
        summary = ""
    return _resume(context, conversation, summary)


def _resume(context: AgentContext, conversation: Conversation, summary: str) -> Message:
    said = (reply.text for reply in conversation.replies if reply.text and reply.ending is Ending.WHOLE)
    summary = summary or "\n".join(said)[-2000:]
    return Message(
        role="user", text=prompts.render("resume", summary=summary, notes=context.notes(context.name))
    )
