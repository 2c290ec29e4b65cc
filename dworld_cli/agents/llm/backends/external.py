"""An external agent in the model's place: the loop waits for its tool calls, which come one at a time."""

import base64
import json
import queue
import uuid
from typing import Any

from dworld_cli.agents.llm.prompts import paging
from dworld_cli.agents.llm.prompts.deduplication import without_repeats, without_seen_images
from dworld_cli.agents.llm.tools.definition import Output
from dworld_cli.agents.llm.transcript import Conversation, Message
from dworld_cli.formats.errors import BadInput, Stopped, unknown
from dworld_cli.formats.records.outcomes import Status

EXTERNAL, JOB = "external", "job"


class External:
    """Both roles' backend. The episode's thread calls `reply`; the server uses `calls` and `turns`."""

    # The external agent pays for and manages its own context, and may wait on its user.
    capped = False

    def __init__(self) -> None:
        self.calls: queue.SimpleQueue[tuple[str, dict[str, Any]] | None] = queue.SimpleQueue()
        """A tool's name and arguments; None ends the episode."""
        self.turns: queue.SimpleQueue[Output] = queue.SimpleQueue()
        """All that the agent has not been told yet, each time that the loop needs a call."""
        self._instructed: set[str] = set()
        self._last: Conversation | None = None
        self._told = 0
        self._said: list[str] = []
        self._seen: set[str] = set()

    def full(self, conversation: Conversation) -> bool:
        return False

    def reply(self, conversation: Conversation, tools: list[dict[str, Any]], seconds: float) -> Message:
        self.turns.put(self.news(conversation))
        if (call := self.calls.get()) is None:
            raise Stopped(Status.STOPPED, "the external agent stopped the episode or went away")
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        tool_call = {"id": uuid.uuid4().hex[:12], "type": "function", "function": function}
        return Message(role="assistant", reply={"role": "assistant", "tool_calls": [tool_call]})

    def news(self, conversation: Conversation | None) -> Output:
        """The last call's result and, when another job has opened, its instructions and brief."""
        parts = [(self._last, message) for message in self._last.messages[self._told :]] if self._last else []
        self._seen |= {name for _, message in parts for name in message.images}
        result, fresh, brief = "\n\n".join(message.text for _, message in parts if message.text), [], ""
        if conversation and conversation is not self._last:
            fresh = [text for text in _instructions(conversation) if text not in self._instructed]
            self._instructed.update(fresh)
            parts.append((conversation, without_seen_images(conversation.messages[-1], self._seen)))
            self._seen.update(conversation.messages[-1].images)
            brief = parts[-1][1].text
        self._last, self._told = conversation, len(conversation.messages) if conversation else 0
        for text in result, brief:
            self._said.append(without_repeats(text, self._said))
        result, brief = self._said[-2:]
        return Output(
            "\n\n".join(filter(None, [result, paging.fitted(fresh, result + brief), brief])),
            [base64.b64decode(owner.image(name)) for owner, message in parts for name in message.images],
            failed=any(message.text.startswith("Error: ") for _, message in parts),
        )

    def recall(self, section: str) -> Output:
        """A part of the current role's instructions, or the current job's whole brief."""
        if (conversation := self._last) is None:
            raise BadInput("no job is open yet; call `wait`")
        if section.lower() == JOB:
            brief = next(message for message in reversed(conversation.messages) if message.job)
            return Output(brief.text, [base64.b64decode(conversation.image(name)) for name in brief.images])
        if not section:
            return Output(paging.fitted(_instructions(conversation), ""))
        every = paging.sections(_instructions(conversation))
        if not (found := [text for name, text in every.items() if name.lower() == section.lower()]):
            raise unknown("section", section, [*every, JOB])
        return Output(found[0])


def _instructions(conversation: Conversation) -> list[str]:
    return [message.text for message in conversation.messages if message.role == "system"]
