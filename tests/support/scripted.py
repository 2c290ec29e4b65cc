"""A loopback model provider that speaks OpenAI's, Anthropic's, Gemini's and Ollama's wire formats from a script."""

import base64
import io
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from dworld_cli.agents.llm.backends.litellm_client import load_litellm

KEY = "sk-scripted-0123456789abcdef"
MODELS = {"openai": "openai/gpt-4o", "anthropic": "anthropic/claude-sonnet-5-5"}


@dataclass
class Say:
    """A reply. Each call is (name, arguments); arguments given as text are sent as they are."""

    calls: list = field(default_factory=list)
    text: str = ""
    tokens: int = 1000
    ending: str = ""
    """The provider's word for why it stopped, if not the usual one."""


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    retry_after: str | None = "0"
    details: list = field(default_factory=list)


@dataclass
class Hang:
    """Send nothing, or trickle spaces, until the next request comes; then answer with `late`."""

    late: Say = field(default_factory=Say)
    trickle: bool = False


def call(name, **arguments):
    return name, arguments


def openai_body(say, number):
    calls = [
        {
            "id": f"call_{number}_{i}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for i, (name, given) in enumerate(say.calls)
    ]
    message = {"role": "assistant", "content": say.text or None} | ({"tool_calls": calls} if calls else {})
    return {
        "id": f"reply{number}",
        "object": "chat.completion",
        "created": 0,
        "choices": [
            {
                "index": 0,
                "message": message,
                "finish_reason": say.ending or ("tool_calls" if calls else "stop"),
            }
        ],
        "usage": {
            "prompt_tokens": say.tokens,
            "completion_tokens": 50,
            "total_tokens": say.tokens + 50,
            "prompt_tokens_details": {"cached_tokens": 400},
        },
    }


def anthropic_body(say, number):
    content = [{"type": "thinking", "thinking": "Hm.", "signature": f"signed{number}"}]
    content += [{"type": "text", "text": say.text}] if say.text else []
    content += [
        {"type": "tool_use", "id": f"toolu_{number}_{i}", "name": name, "input": given}
        for i, (name, given) in enumerate(say.calls)
    ]
    return {
        "id": f"reply{number}",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": say.ending or ("tool_use" if say.calls else "end_turn"),
        "usage": {"input_tokens": say.tokens - 400, "cache_read_input_tokens": 400, "output_tokens": 50},
    }


def gemini_body(say, number):
    parts = [{"text": say.text}] * bool(say.text)
    parts += [
        {"functionCall": {"name": n, "args": a}, "thoughtSignature": f"signed{number}"} for n, a in say.calls
    ]
    used = {"promptTokenCount": say.tokens, "candidatesTokenCount": 50, "totalTokenCount": say.tokens + 50}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": say.ending or "STOP"}
    return {"candidates": [candidate], "usageMetadata": used}


def ollama_body(say, number):
    calls = [{"function": {"name": name, "arguments": given}} for name, given in say.calls]
    message = {"role": "assistant", "content": say.text, "tool_calls": calls}
    counts = {"prompt_eval_count": say.tokens, "eval_count": 50}
    return {"message": message, "done": True, "done_reason": say.ending or "stop"} | counts


BODIES = {
    "/messages": anthropic_body,
    "generateContent": gemini_body,
    "/api/chat": ollama_body,
    "": openai_body,
}


def blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(messages):
    parts = (block for message in messages for block in blocks(message))
    return "\n".join(text_of([b]) if b["type"] == "tool_result" else b.get("text", "") for b in parts)


def news(request):
    """The messages since the model last spoke."""
    roles = [message["role"] for message in request["messages"]]
    return request["messages"][len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0 :]


def image_count(messages):
    return len(images(messages))


def images(messages):
    """The files, as base64."""
    found = (
        block for message in messages for block in blocks(message) if block["type"] in ("image", "image_url")
    )
    return [
        block["source"]["data"] if "source" in block else block["image_url"]["url"].partition(",")[2]
        for block in found
    ]


def tokens(request):
    """Its text and tools by OpenAI's tokenizer, and its images at 750 pixels a token."""
    files = images(request["messages"])
    text = json.dumps(request)
    for file in files:
        text = text.replace(file, "")
    sizes = (Image.open(io.BytesIO(base64.b64decode(file))).size for file in files)
    return load_litellm().token_counter(text=text) + sum(width * height // 750 for width, height in sizes)


def unanswered(request):
    """Tool calls without a result, which real providers refuse."""
    asked, answered = set(), set()
    for message in request.get("messages", []):
        asked |= {tool_call["id"] for tool_call in message.get("tool_calls", [])}
        asked |= {block["id"] for block in blocks(message) if block["type"] == "tool_use"}
        answered |= {message.get("tool_call_id")} | {block.get("tool_use_id") for block in blocks(message)}
    return asked - answered


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.endswith("/api/show"):
            self.start(200)
            window = int(request["name"].rpartition(":")[2])
            self.wfile.write(json.dumps({"model_info": {"scripted.context_length": window}}).encode())
            return
        with server.changed:
            server.requests.append(request)
            number = len(server.requests)
            server.changed.notify_all()
        step = Fail(400, "a tool call has no result") if unanswered(request) else server.script(request)
        with suppress(OSError):
            self.answer(step, number, request.get("model"))

    def answer(self, step, number, model):
        server = self.server
        if isinstance(step, Fail):
            self.start(step.status, step.retry_after)
            error = {
                "type": "error",
                "error": {"type": "scripted", "message": step.message, "details": step.details},
            }
            self.wfile.write(json.dumps(error).encode())
            return
        trickle = isinstance(step, Hang) and step.trickle
        if trickle:
            self.start(200)
        while isinstance(step, Hang):
            with server.changed:
                if server.changed.wait_for(lambda: server.closing or len(server.requests) > number, 0.05):
                    step = step.late
            if trickle:
                self.wfile.write(b" ")
        if not trickle:
            self.start(200)
        body = next(body for route, body in BODIES.items() if route in self.path)
        self.wfile.write(json.dumps(body(step, number) | {"model": model}).encode())

    def start(self, status, retry_after=None):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        if retry_after is not None:
            self.send_header("retry-after", retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


def in_turn(*steps):
    """A script that gives each step once, and the last for ever."""
    waiting = list(steps)
    return lambda _: waiting.pop(0) if len(waiting) > 1 else waiting[0]


@contextmanager
def provider(script, monkeypatch):
    """Serve `script(request) -> Say | Fail | Hang`, point litellm at it, and yield the requests so far.

    An Ollama model's tag is the length of its context.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.script, server.requests, server.changed, server.closing = script, [], threading.Condition(), False
    url = f"http://127.0.0.1:{server.server_port}"
    for name in "OPENAI", "ANTHROPIC", "GEMINI", "OLLAMA":
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
        monkeypatch.setenv(f"{name}_API_BASE", url)
        monkeypatch.setenv(f"{name}_BASE_URL", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server.requests
    finally:
        server.closing = True
        server.shutdown()
        server.server_close()
