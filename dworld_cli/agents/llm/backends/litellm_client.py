"""A model behind litellm: the wire messages, prompt caching, retries with back-off, tokens and cost."""

import json
import os
import random
import time
import warnings
from concurrent.futures import Future
from functools import cache
from typing import Any

from dworld_cli.agents.llm.backends.model_backend import ContextFull
from dworld_cli.agents.llm.background import in_background
from dworld_cli.agents.llm.transcript import Conversation, Message, Request, redact
from dworld_cli.formats.errors import BadInput, DworldError, OutsideFailure, Stopped
from dworld_cli.formats.settings import Settings

MAX_IMAGES = 70  # Claude takes 100 a request, and one reply's tools may add some.
MAX_WAIT_S = 60.0


@cache
def load_litellm() -> Any:
    # Otherwise the import fetches tables from the network and loads the current folder's .env.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    # These are about litellm's own types, and would land among the episode's progress.
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings|Items? .* on TypedDict")
    import litellm

    litellm.suppress_debug_info = True
    return litellm


class Client:
    capped = True

    def __init__(self, model: str, settings: Settings) -> None:
        self.model, self.settings, self.context_tokens = model, settings, settings.context_tokens
        litellm = load_litellm()
        try:
            provider = litellm.get_llm_provider(model)[1]
        except litellm.BadRequestError as error:
            raise BadInput(
                f"unknown agent {model!r}; give builtin, package.module:factory, replay:RECORD, or a "
                "litellm model as PROVIDER/NAME, such as anthropic/claude-sonnet-4-5"
            ) from error
        # Other providers have ways to log in that litellm's check does not know.
        missing = litellm.validate_environment(model)["missing_keys"]
        if missing and provider in ("openai", "anthropic"):
            raise BadInput(f"model {model}: set {', '.join(missing)} in the environment")
        listed = litellm.model_cost.get(model) or litellm.model_cost.get(model.partition("/")[2]) or {}
        if window := listed.get("max_input_tokens"):
            self.context_tokens = min(self.context_tokens, int(0.75 * window))
        # The other providers cache a repeated prefix unasked.
        self.marks_cache = provider == "anthropic" or "claude" in model.lower()

    def full(self, conversation: Conversation) -> bool:
        last = conversation.replies[-1].request if conversation.replies else None
        images = sum(len(message.images) for message in conversation.messages)
        return last is not None and (
            last.input_tokens + last.output_tokens >= self.context_tokens or images >= MAX_IMAGES
        )

    def reply(self, conversation: Conversation, tools: list[dict[str, Any]], seconds: float) -> Message:
        options: dict[str, Any] = {"messages": wire_messages(conversation), "tools": tools, "max_retries": 0}
        if self.marks_cache:
            points = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
            options["cache_control_injection_points"] = points
        deadline, retries = time.monotonic() + seconds, 0
        while True:
            try:
                timeout = min(self.settings.request_timeout_s, deadline - time.monotonic())
                return self._message(
                    self._send(options, timeout).result(timeout), options["messages"], retries
                )
            except DworldError:
                raise  # The operator's, from a signal handler.
            except Exception as error:
                cause, wait = self._cause(error), _wait(error, retries)
                if time.monotonic() + wait >= deadline:
                    cap = f"the cap max_model_s of {self.settings.max_model_s:g} s"
                    raise Stopped("time_cap", f"{cap} leaves no time to try again: {cause}") from None
                if retries == self.settings.request_retries:
                    raise OutsideFailure(f"{cause} (tried {retries + 1} times)") from None
            time.sleep(wait)
            retries += 1

    def _send(self, options: dict[str, Any], timeout: float) -> Future[Any]:
        """In a thread: litellm's time-out is for each read, so a server that trickles would never end."""
        return in_background(lambda: load_litellm().completion(self.model, timeout=timeout, **options))

    def _cause(self, error: Exception) -> str:
        """Describe a failure that is worth another try, and raise any other."""
        litellm, status = load_litellm(), getattr(error, "status_code", 500)
        if (
            isinstance(error, litellm.ContextWindowExceededError)
            or status == 413
            or "request_too_large" in str(error)
        ):
            raise ContextFull from None
        if isinstance(error, TimeoutError | litellm.Timeout):
            return f"model {self.model}: the request timed out"
        detail = " ".join(redact(str(error), shortest=4).partition("Traceback")[0].split())[:400]
        cause = f"model {self.model}: status {status}: {detail}"
        if status in (408, 409, 429) or status >= 500:
            return cause
        raise OutsideFailure(cause) from None

    def _message(self, response: Any, sent: list[dict[str, Any]], retries: int) -> Message:
        whole = json.dumps(response.choices[0].message.model_dump(exclude_none=True), ensure_ascii=False)
        reply, used = json.loads(whole.encode(errors="replace")), response.usage
        cost = response._hidden_params.get("response_cost")
        request = Request(
            model=self.model,
            # Some local servers count nothing, and the caps and the hand-off need a figure.
            input_tokens=used.prompt_tokens
            or load_litellm().token_counter(messages=sent, use_default_image_token_count=True),
            cached_tokens=getattr(used.prompt_tokens_details, "cached_tokens", 0) or 0,
            output_tokens=used.completion_tokens,
            cost_usd=cost or None,
            retries=retries,
        )
        return Message(role="assistant", text=reply.get("content") or "", reply=reply, request=request)


def _wait(error: Exception, retries: int) -> float:
    """What the server asks for [s], or else 1, 2, 4... with jitter."""
    try:
        asked = float((getattr(error, "litellm_response_headers", None) or {})["retry-after"])
    except (KeyError, ValueError):
        asked = -1.0
    return min(asked if asked >= 0 else 2**retries * random.uniform(0.75, 1.25), MAX_WAIT_S)


def wire_messages(conversation: Conversation) -> list[dict[str, Any]]:
    """Tools answer in text, as every provider allows. Their images follow in one user message."""
    wire: list[dict[str, Any]] = []
    images: list[dict[str, Any]] = []
    for message, following in zip(conversation.messages, [*conversation.messages[1:], None], strict=True):
        images += [
            {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{conversation.image(name)}"}}
            for name in message.images
        ]
        if message.role == "assistant":
            wire.append(_sendable(message))
        elif message.role == "system":
            # Some chat templates take only one.
            earlier = [wire.pop()["content"]] if wire else []
            wire.append({"role": "system", "content": "\n\n".join([*earlier, message.text])})
        elif message.role == "tool":
            wire.append({"role": "tool", "tool_call_id": message.answers, "content": message.text})
            if images and (following is None or following.role != "tool"):
                caption = {"type": "text", "text": "The tools' images, in order:"}
                wire.append({"role": "user", "content": [caption, *images]})
                images = []
        else:
            wire.append({"role": message.role, "content": [{"type": "text", "text": message.text}, *images]})
            images = []
    return wire


def _sendable(message: Message) -> dict[str, Any]:
    """An assistant's message as it came, but for what providers refuse to take back."""
    reply = json.loads(json.dumps(message.reply))
    if not message.calls and not message.text.strip():
        reply["content"] = "(empty)"
    for call in reply.get("tool_calls") or []:
        try:
            whole = isinstance(json.loads(call["function"]["arguments"]), dict)
        except (KeyError, ValueError, RecursionError):
            whole = False
        if not whole:
            call["function"]["arguments"] = "{}"
    return reply
