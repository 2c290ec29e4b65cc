"""What a provider's error means for the agent loop: try again, start afresh, or give up."""

import contextlib
import re
import time
from email.utils import parsedate_to_datetime

from dworld_cli.agents.llm.backends.model_backend import ContextFull, ConversationRefused, NoReply
from dworld_cli.agents.llm.transcript import redact
from dworld_cli.formats.errors import OutsideFailure

TIMED_OUT = (408, 504, 524)
# litellm knows most providers' words for it, but not those of vLLM, llama.cpp and Ollama.
_TOO_LONG = re.compile(
    r"request_too_large|maximum model length|at most \d+ image|too many images|"
    r"exceeds? the (available )?context|context size has been exceeded",
    re.IGNORECASE,
)
_DELAY = re.compile(r"(?:retryDelay\W+|(?:retry|try again) in )(\d+(?:\.\d+)?) ?(ms|s)", re.IGNORECASE)


def classified(model: str, error: Exception, overflow: bool) -> OutsideFailure:
    """`overflow` is whether litellm took it for a full context."""
    status = getattr(error, "status_code", 500)
    detail = " ".join(redact(str(error), shortest=4).partition("Traceback")[0].split())[:400]
    cause = f"model {model}: status {status}: {detail}"
    if overflow or status == 413 or (status != 429 and _TOO_LONG.search(str(error))):
        return ContextFull(cause)
    if status in (409, 429, *TIMED_OUT) or status >= 500:
        return NoReply(cause, _asked_delay(error), crashed=status == 500)
    return ConversationRefused(cause) if status in (400, 422) else OutsideFailure(cause)


def _asked_delay(error: Exception) -> float | None:
    """[s], from a header or, as Gemini has it, from the body."""
    headers = getattr(error, "litellm_response_headers", None) or {}
    readers = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()),
        lambda: max(
            float(number) / (1000 if unit == "ms" else 1) for number, unit in _DELAY.findall(str(error))
        ),
    )
    for read in readers:
        with contextlib.suppress(KeyError, ValueError):
            if (delay := read()) >= 0:
                return delay
    return None
