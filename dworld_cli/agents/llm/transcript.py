"""Conversations as they are stored in a record, and the tokens, cost and time that they add up to."""

import base64
import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dworld_cli.formats.document import Document, Model
from dworld_cli.formats.storage import files

AGENTS = "agents"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS)(_|$)", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]+:[^/\s@]+(?=@)")


def encodable(text: object) -> object:
    """A model's reply, or the name of a file that it made, may hold half a character."""
    return text.encode(errors="replace").decode() if isinstance(text, str) else text


class Request(Model):
    """What one answer from a model took."""

    model: str
    input_tokens: int = 0
    """The cached ones included."""
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """None where litellm has no price for the model."""
    retries: int = 0


class Ending(StrEnum):
    """How a reply ended."""

    WHOLE = "whole"
    CUT_OFF = "cut off"
    REFUSED = "refused"


class Message(Model):
    role: Literal["system", "user", "assistant", "tool"]
    text: Annotated[str, BeforeValidator(encodable)] = ""
    images: list[Annotated[str, Field(pattern=r"^[0-9a-f]{16}\.jpg$")]] = []
    """Files in `images/` beside the transcript."""
    job: str = ""
    """On the message that opens a call: `reconstruct`, `confirm`, `answer`, `decide`, `hand-off`..."""
    reply: dict[str, Any] = {}
    """An assistant's message, whole: providers check its thinking blocks and signatures when it returns."""
    answers: str = ""
    """The id of the tool call that a tool's message answers."""
    request: Request | None = None
    ending: Ending = Ending.WHOLE
    span: tuple[float, float] | None = None
    """When the request or the tool started and ended [s since 1970]."""
    entry: int = 0
    """With a span, how many entries the journal had by then."""

    @property
    def calls(self) -> list[dict[str, Any]]:
        return self.reply.get("tool_calls") or []


class Transcript(Document):
    kind: Literal["transcript"] = "transcript"
    messages: list[Message] = []
    lost: list[Message] = []
    """Requests that had no reply. One that timed out is billed all the same, and has an estimate."""


def redact(text: str, shortest: int = 12) -> str:
    """Without the value of any variable that is named like a key. Providers quote keys in their errors.

    Values under `shortest` characters stay: local servers take any word for a key.
    """
    for name, value in os.environ.items():
        if len(value) >= shortest and _SECRET_NAME.search(name) and not value.isdigit():
            text = text.replace(value, f"[{name}]")
    return _URL_LOGIN.sub("[login]", text)


def transcript_path(record: Path, agent: str, number: int) -> Path:
    return record / AGENTS / "transcripts" / f"{agent}-{number}.json"


class Conversation:
    """An agent's latest conversation. Each change is on disk at once, so a later command carries it on."""

    def __init__(self, record: Path, agent: str) -> None:
        self.record, self.agent, self.number = record, agent, 1
        while transcript_path(record, agent, self.number + 1).exists():
            self.number += 1
        self._load()

    def _load(self) -> None:
        stored = Transcript.load(self.path) if self.path.exists() else Transcript()
        self.messages, self._lost = stored.messages, stored.lost

    @property
    def path(self) -> Path:
        return transcript_path(self.record, self.agent, self.number)

    def add(self, *messages: Message) -> None:
        self.messages += [Message.model_validate_json(redact(new.model_dump_json())) for new in messages]
        Transcript(messages=self.messages, lost=self._lost).save(self.path)

    def lose(self, failure: Message) -> None:
        self._lost.append(failure)
        self.add()

    @property
    def failures_in_a_row(self) -> int:
        latest = max((reply.span[1] for reply in self.replies if reply.span), default=0.0)
        return sum(failure.span is not None and failure.span[0] >= latest for failure in self._lost)

    @property
    def replies(self) -> list[Message]:
        return [message for message in self.messages if message.role == "assistant"]

    def start_afresh(self, *messages: Message) -> None:
        self.number, self.messages, self._lost = self.number + 1, [], []
        self.add(*messages)

    def go_back(self) -> None:
        """Undo `start_afresh`, before any reply."""
        path, lost = self.path, self._lost
        self.number -= 1
        self._load()
        self._lost += lost
        self.add()
        path.unlink()

    def store(self, jpeg: bytes) -> str:
        name = f"{files.digest(jpeg)}.jpg"
        files.write_bytes(self.path.parent / "images" / name, jpeg)
        return name

    def image(self, name: str) -> str:
        """A stored image in base64."""
        return base64.b64encode(files.read_bytes(self.path.parent / "images" / name)).decode()


class Usage(Model):
    requests: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    """None when some request's price is unknown."""
    priced_usd: float = 0.0
    """The cost of the requests whose price is known."""
    seconds: float = 0.0
    """Spent in requests and tools, with concurrent work counted once."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def transcripts(record: Path) -> dict[str, list[Message]]:
    """Every conversation of a record, by its file's stem."""
    return {name: transcript.messages for name, transcript in _stored(record).items()}


def _stored(record: Path) -> dict[str, Transcript]:
    return {
        path.stem: Transcript.load(path) for path in sorted((record / AGENTS / "transcripts").glob("*.json"))
    }


def usage(record: Path, since: int = 0) -> Usage:
    """The sum over every agent, from when the journal had `since` entries. All zero where no model ran."""
    messages = [message for each in _stored(record).values() for message in (*each.messages, *each.lost)]
    messages = [message for message in messages if message.entry >= since]
    requests = [message.request for message in messages if message.request]
    seconds = covered = 0.0
    for start, end in sorted(message.span for message in messages if message.span):
        seconds += max(0.0, end - max(start, covered))
        covered = max(covered, end)
    priced = round(sum(request.cost_usd or 0.0 for request in requests), 6)
    return Usage(
        requests=len(requests),
        input_tokens=sum(request.input_tokens for request in requests),
        cached_tokens=sum(request.cached_tokens for request in requests),
        output_tokens=sum(request.output_tokens for request in requests),
        cost_usd=None if any(request.cost_usd is None for request in requests) else priced,
        priced_usd=priced,
        seconds=round(seconds, 3),
    )
