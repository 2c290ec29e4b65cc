"""One reply from a backend, with exponential back-off. Every try goes on the record, and so into the caps."""

import itertools
import random
import time
from typing import Any

from dworld_cli.agents.llm.agent_context import AgentContext
from dworld_cli.agents.llm.backends.model_backend import ConversationRefused, NoReply
from dworld_cli.agents.llm.transcript import Conversation, Message
from dworld_cli.formats.errors import OutsideFailure, Stopped
from dworld_cli.formats.records.outcomes import Status

LONGEST_BACK_OFF_S, LONGEST_ASKED_S = 60.0, 300.0


def ask(context: AgentContext, conversation: Conversation, tools: list[dict[str, Any]]) -> Message:
    """The next reply, added to the conversation."""
    entry, settings = len(context.situation.record.entries), context.settings
    failed_before = conversation.failures_in_a_row > settings.request_retries
    for retries in itertools.count():
        started, seconds = time.time(), context.seconds_left()
        try:
            reply = context.backend.reply(conversation, tools, seconds)
            break
        except NoReply as error:
            back_off = min(2**retries * random.uniform(0.75, 1.25), LONGEST_BACK_OFF_S)
            wait = back_off if error.delay_s is None else error.delay_s
            late = time.time() + wait >= started + seconds
            again = not late and retries < settings.request_retries and wait <= LONGEST_ASKED_S
            span = started, time.time() + wait * again
            conversation.lose(
                Message(role="assistant", text=str(error), request=error.billed, span=span, entry=entry)
            )
            if wait > LONGEST_ASKED_S:
                raise OutsideFailure(f"{error} (it asks for a wait of {wait:,.0f} s)") from None
            if late:
                cap = f"the cap max_model_s of {settings.max_model_s:g} s"
                raise Stopped(Status.TIME_CAP, f"{cap} leaves no time to try again: {error}") from None
            if not again:
                # A local server whose chat template chokes on the history says 500, on every resume.
                kind = ConversationRefused if error.crashed and failed_before else OutsideFailure
                raise kind(f"{error} (tried {retries + 1} times)") from None
        time.sleep(wait)
    request = reply.request and reply.request.replace(retries=retries)
    conversation.add(reply.replace(request=request, span=(started, time.time()), entry=entry))
    return conversation.messages[-1]
