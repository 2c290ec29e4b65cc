"""Answers from an earlier record's transcripts. The tools run again; no model is called."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dworld_cli.agents.llm.backends.model_backend import ContextFull
from dworld_cli.agents.llm.transcript import AGENTS, Conversation, Message, Transcript, transcript_path
from dworld_cli.formats.errors import BadInput, Stopped
from dworld_cli.formats.records.outcomes import Status


@dataclass(frozen=True)
class TranscriptReplay:
    source: Path
    capped = True

    def __post_init__(self) -> None:
        if not any((self.source / AGENTS / "transcripts").glob("*.json")):
            raise BadInput(f"{self.source}: has no transcripts to replay")

    def full(self, conversation: Conversation) -> bool:
        return self._next(conversation)[0] == "hand-off"

    def reply(self, conversation: Conversation, tools: list[dict[str, Any]], seconds: float) -> Message:
        job, reply = self._next(conversation)
        if (
            reply is None
            and transcript_path(self.source, conversation.agent, conversation.number + 1).exists()
        ):
            raise ContextFull
        wanted = next(message.job for message in reversed(conversation.messages) if message.job)
        if reply is None or job != wanted:
            raise Stopped(
                Status.REPLAY_DIVERGED,
                f"{self.source}: {conversation.path.name} has no reply {len(conversation.replies) + 1} "
                f"for the job {wanted!r}; a replay needs the same task, scene, seed and settings",
            )
        return reply.replace(request=None)

    def _next(self, conversation: Conversation) -> tuple[str, Message | None]:
        """The stored reply at this place in this conversation, and the job that it was given for."""
        path = transcript_path(self.source, conversation.agent, conversation.number)
        job, replies = "", []
        for message in Transcript.load(path).messages if path.exists() else []:
            job = message.job or job
            if message.role == "assistant":
                replies.append((job, message))
        place = len(conversation.replies)
        return replies[place] if place < len(replies) else (job, None)
