"""What the loop needs from whoever answers it: a model, a stored transcript or an external agent."""

import math
from typing import Any, Protocol

from dworld_cli.agents.llm.transcript import Conversation, Message, Request, usage
from dworld_cli.formats.errors import OutsideFailure, Stopped
from dworld_cli.formats.records.journal import Record
from dworld_cli.formats.records.outcomes import Status
from dworld_cli.formats.settings import Settings


class ConversationRefused(OutsideFailure):
    """The provider will not take the conversation as it stands, and may take a fresh one."""


class ContextFull(ConversationRefused):
    """It is too long."""


class NoReply(OutsideFailure):
    """A failure that is worth another try."""

    def __init__(
        self, cause: str, delay_s: float | None = None, billed: Request | None = None, crashed: bool = False
    ) -> None:
        super().__init__(cause)
        self.delay_s, self.billed, self.crashed = delay_s, billed, crashed


class ModelBackend(Protocol):
    @property
    def capped(self) -> bool:
        """Whether the episode's caps on requests, tokens, money and time apply."""

    def full(self, conversation: Conversation) -> bool:
        """Whether it is time to start afresh."""

    def reply(self, conversation: Conversation, tools: list[dict[str, Any]], seconds: float) -> Message:
        """The next assistant's message, within `seconds`. It tries once."""


def seconds_left(backend: ModelBackend, record: Record, settings: Settings) -> float:
    """Time that the agents may still take. Ends the episode once any cap is reached.

    Caps count from the latest stop, which only the user's `--resume` gets past.
    """
    if not backend.capped:
        return math.inf
    stops = [i + 1 for i, entry in enumerate(record.entries) if entry.stage == "stop"]
    used = usage(record.folder, max(stops, default=0))
    caps = (
        (Status.TOKEN_CAP, "max_tokens", used.tokens, "tokens"),
        (Status.COST_CAP, "max_cost_usd", used.priced_usd, "USD"),
        (Status.TIME_CAP, "max_model_s", used.seconds, "s"),
    )
    for status, setting, spent, unit in caps:
        if spent >= (cap := getattr(settings, setting)):
            raise Stopped(status, f"the agents have used {spent:,} {unit}; the cap {setting} is {cap:,}")
    return settings.max_model_s - used.seconds
