"""An external agent in the model's place: the loop waits for its tool calls, which come one at a time."""

import base64
import json
import queue
import uuid
from typing import Any

from dworld_cli.agents.llm.prompts.deduplication import without_repeats
from dworld_cli.agents.llm.tools.definition import Output
from dworld_cli.agents.llm.transcript import Conversation, Message
from dworld_cli.formats.errors import Stopped

EXTERNAL = "external"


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

    def full(self, conversation: Conversation) -> bool:
        return False

    def reply(self, conversation: Conversation, tools: list[dict[str, Any]], seconds: float) -> Message:
        self.turns.put(self.news(conversation))
        if (call := self.calls.get()) is None:
            raise Stopped("stopped", "the external agent stopped the episode or went away")
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        tool_call = {"id": uuid.uuid4().hex[:12], "type": "function", "function": function}
        return Message(role="assistant", reply={"role": "assistant", "tool_calls": [tool_call]})

    def news(self, conversation: Conversation | None) -> Output:
        """The last call's result and, when another job has opened, its instructions and brief."""
        parts = [(self._last, message) for message in self._last.messages[self._told :]] if self._last else []
        if conversation and conversation is not self._last:
            system = [message for message in conversation.messages if message.role == "system"]
            fresh = [message for message in system if message.text not in self._instructed]
            self._instructed |= {message.text for message in fresh}
            parts += [(conversation, message) for message in (*fresh, conversation.messages[-1])]
        self._last, self._told = conversation, len(conversation.messages) if conversation else 0
        text = "\n\n".join(message.text for _, message in parts if message.text)
        self._said.append(without_repeats(text, self._said))
        return Output(
            self._said[-1],
            [base64.b64decode(owner.image(name)) for owner, message in parts for name in message.images],
            failed=any(message.text.startswith("Error: ") for _, message in parts),
        )
