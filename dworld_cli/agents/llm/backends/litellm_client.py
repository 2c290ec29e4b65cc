"""A model behind litellm: the wire messages, what each provider needs beside them, tokens and cost."""

import contextlib
import json
import os
import time
import warnings
from typing import Any

from dworld_cli.agents.llm.backends import provider_errors
from dworld_cli.agents.llm.backends.model_backend import ContextFull, NoReply
from dworld_cli.agents.llm.background import in_background
from dworld_cli.agents.llm.transcript import Conversation, Ending, Message, Request
from dworld_cli.formats.errors import BadInput, DworldError
from dworld_cli.formats.settings import Settings

EXAMPLE_MODEL = "anthropic/claude-sonnet-5-5"
MAX_IMAGES = 70  # Claude takes 100 a request, and one reply's tools may add some.
USABLE = 0.75
"""The share of a model's window at which its conversation is handed off."""
OLLAMA_WINDOW = 32_768
"""Unless `context_tokens` is set. Ollama takes the memory for all of it."""
IMAGE_TOKENS, TOKENS_PER_S = 800, 50
"""For estimates: what an image counts as, and how fast a model writes."""
_ENDINGS = {"length": Ending.CUT_OFF, "content_filter": Ending.REFUSED}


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
        litellm = load_litellm()
        try:
            name, provider = litellm.get_llm_provider(model)[:2]
        except litellm.BadRequestError as error:
            raise BadInput(
                f"unknown agent {model!r}; give builtin, package.module:factory, replay:RECORD, or a "
                f"litellm model as PROVIDER/NAME, such as {EXAMPLE_MODEL}"
            ) from error
        # Other providers have ways to log in that litellm's check does not know.
        if provider in ("openai", "anthropic") and (
            missing := litellm.validate_environment(model)["missing_keys"]
        ):
            raise BadInput(f"model {model}: set {', '.join(missing)} in the environment")
        self.model, self.settings = model, settings
        self._options: dict[str, Any] = {"max_retries": 0}
        self._listed = litellm.model_cost.get(model) or litellm.model_cost.get(name) or {}
        window = self._listed.get("max_input_tokens")
        if provider in ("ollama", "ollama_chat"):
            # litellm's other route pastes the tools into the prompt.
            self.model = f"ollama_chat/{name}"
            window = _ollama_window(self.model, settings)
            self._options |= {"num_ctx": window, "extra_body": {"truncate": False, "shift": False}}
        if provider == "anthropic" or "claude" in model.lower():
            # The other providers cache a repeated prefix unasked.
            points = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
            self._options["cache_control_injection_points"] = points
            # litellm would send a thinking block between two calls back ahead of both, which Claude refuses.
            if "parallel_tool_calls" in (litellm.get_supported_openai_params(name, provider) or ()):
                self._options["parallel_tool_calls"] = False
        self.context_tokens = min(settings.context_tokens, int(USABLE * (window or 2**40)))

    def full(self, conversation: Conversation) -> bool:
        last = conversation.replies[-1].request if conversation.replies else None
        images = sum(len(message.images) for message in conversation.messages)
        return last is not None and (
            last.input_tokens + last.output_tokens >= self.context_tokens or images >= MAX_IMAGES
        )

    def reply(self, conversation: Conversation, tools: list[dict[str, Any]], seconds: float) -> Message:
        litellm, messages = load_litellm(), wire_messages(conversation)
        # An older Ollama drops what does not fit, whatever it is told.
        if (window := self._options.get("num_ctx")) and (
            needed := _estimate(conversation, tools)
        ) > 0.9 * window:
            raise ContextFull(f"model {self.model}: about {needed:,} tokens, for a window of {window:,}")
        timeout, started = min(self.settings.request_timeout_s, seconds), time.monotonic()
        try:
            # In a thread: litellm's time-out is for each read, so a server that trickles would never end.
            response = in_background(
                lambda: litellm.completion(
                    self.model, messages, timeout=timeout, tools=tools, **self._options
                )
            ).result(timeout)
            return self._message(response, conversation, tools)
        except DworldError:
            raise  # The operator's, from a signal handler.
        except Exception as error:
            failure = provider_errors.classified(
                self.model, error, isinstance(error, litellm.ContextWindowExceededError)
            )
            if isinstance(error, TimeoutError | litellm.Timeout) or (
                getattr(error, "status_code", None) in provider_errors.TIMED_OUT
            ):
                billed = self._billed(_estimate(conversation, tools), time.monotonic() - started)
                failure = NoReply(
                    f"model {self.model}: the request timed out", getattr(failure, "delay_s", None), billed
                )
            raise failure from None

    def _billed(self, input_tokens: int, seconds: float) -> Request:
        """A request that was given up on, as if none of it was cached and the model wrote all that time."""
        output_tokens = min(round(TOKENS_PER_S * seconds), self._listed.get("max_output_tokens") or 2**40)
        cost = 0.0
        with contextlib.suppress(Exception):  # What litellm raises for a model without a price.
            cost = sum(load_litellm().cost_per_token(self.model, input_tokens, output_tokens))
        return Request(
            model=self.model, input_tokens=input_tokens, output_tokens=output_tokens, cost_usd=cost or None
        )

    def _message(self, response: Any, conversation: Conversation, tools: list[dict[str, Any]]) -> Message:
        choice, used = response.choices[0], response.usage
        whole = json.dumps(choice.message.model_dump(exclude_none=True), ensure_ascii=False)
        reply = json.loads(whole.encode(errors="replace"))
        request = Request(
            model=self.model,
            # Some local servers count nothing, and the caps and the hand-off need a figure.
            input_tokens=used.prompt_tokens or _estimate(conversation, tools),
            cached_tokens=getattr(used.prompt_tokens_details, "cached_tokens", 0) or 0,
            output_tokens=used.completion_tokens,
            cost_usd=response._hidden_params.get("response_cost") or None,
        )
        refusal = reply.get("refusal") or reply.get("provider_specific_fields", {}).get("refusal")
        ending = Ending.REFUSED if refusal else _ENDINGS.get(choice.finish_reason, Ending.WHOLE)
        text = refusal or reply.get("content") or ""
        return Message(role="assistant", text=text, reply=reply, request=request, ending=ending)


def _ollama_window(model: str, settings: Settings) -> int:
    """Ollama's own default is a few thousand tokens, less than the opening prompt."""
    chosen = settings.context_tokens != Settings().context_tokens
    wanted = round(settings.context_tokens / USABLE) if chosen else OLLAMA_WINDOW
    return min(wanted, load_litellm().get_model_info(model).get("max_input_tokens") or wanted)


def _estimate(conversation: Conversation, tools: list[dict[str, Any]]) -> int:
    """The tokens of a request."""
    texts = [json.dumps(tools), *(each.text + json.dumps(each.calls) for each in conversation.messages)]
    images = sum(len(message.images) for message in conversation.messages)
    return int(load_litellm().token_counter(text="\n".join(texts))) + IMAGE_TOKENS * images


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
    if not message.calls and not (reply.get("content") or "").strip():
        reply["content"] = "(empty)"
    for call in reply.get("tool_calls") or []:
        try:
            whole = isinstance(json.loads(call["function"]["arguments"]), dict)
        except (KeyError, ValueError, RecursionError):
            whole = False
        if not whole:
            call["function"]["arguments"] = "{}"
    return reply
